use serde_json::{Value, json};
use verbatim_format::*;

use crate::support::lab::{FOLDERS, Lab, Recorded, probe_call};
use crate::support::wire::Upstream;

fn session() -> (Lab, Recorded) {
    let lab = Lab::new(FOLDERS);
    let script = json!([{"op": "read", "on": "/notes", "path": "a.txt"}, {"op": "write", "on": "/out", "path": "x", "text": "hi"}]);
    let recorded = lab.puppet(json!([{"op": "call", "calls": [probe_call(script)]}]));
    (lab, recorded)
}

/// The number of an outside process that every edited copy declares after the harness and the tool.
const OUTSIDE: u32 = 3;

pub(super) struct CopiedStep {
    parent: Option<u64>,
    component: u32,
    pub call: Call,
    pub answer: Answer,
}

/// Signs an edited copy of a journal, as a faulty host might have written it. `edit` must keep parents in their places.
pub(super) fn edited_copy(
    lab: &Lab,
    journal: &str,
    engine: Option<&str>,
    limits: Limits,
    edit: impl FnOnce(&mut Vec<CopiedStep>),
) -> String {
    let original = Journal::load(&lab.path(journal)).unwrap();
    let name = lab.new_journal();
    let engine = engine.map_or(original.start().unwrap().engine, Into::into);
    let recording = lab
        .home()
        .record(Some(&lab.path(&name)), Opening { engine, ..verbatim_recorder::component::confined_opening("retold") })
        .unwrap();
    for component in original.components() {
        let code = original.read_code(&component).unwrap().unwrap();
        let grants = original.read_grants(&component).unwrap().unwrap();
        let role = component.role;
        let origin = component.origin;
        let digest = component.digest;
        let grants = Grants { limits, ..grants };
        recording
            .writer
            .declare(Declaration { name: &component.name, role, origin, digest, code: &code, grants: Some(&grants) })
            .unwrap();
    }
    recording.writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
    let copy = |step: Step| CopiedStep {
        parent: step.intent.parent,
        component: step.intent.component,
        call: original.read_call(&step.intent.call).unwrap(),
        answer: original.read_answer(step.answer().unwrap()).unwrap(),
    };
    let mut steps = (1..=original.step_count()).map(|step| copy(original.step(step).unwrap())).collect();
    edit(&mut steps);
    for CopiedStep { parent, component, call, answer } in steps {
        recording.writer.finish(recording.writer.begin(parent, component, &call).unwrap(), &answer).unwrap();
    }
    recording.seal(EndReason::Completed).unwrap();
    name
}

#[test]
fn a_replay_needs_only_the_journal_and_repeats_no_effect() {
    let server = Upstream::counting();
    let lab = Lab::new(&format!("{FOLDERS}\n{}\nstores = ['s']", server.grant()));
    let script = json!([
        {"op": "read", "on": "/notes", "path": "a.txt"}, {"op": "write", "on": "/out", "path": "x", "text": "hi"},
        {"op": "http", "url": server.url}, {"op": "kv-increment", "store": "s", "key": "n"},
    ]);
    let journal = lab.probe(script).journal;
    let elsewhere = crate::support::World::new();
    std::fs::remove_file(lab.path("out/x")).unwrap();
    lab.run(&["replay", &journal]).exits(0);
    assert!(!lab.path("out/x").exists() && server.requests().len() == 1);
    assert_eq!(lab.probe(json!([{"op": "kv-get", "store": "s", "key": "n"}])).results(), ["1"]);

    elsewhere.write("j.vbj", lab.read(&journal));
    drop(lab);
    let report = elsewhere.run(&["replay", "j.vbj", "--json"]).exits(0).json();
    assert_eq!(json!([report["verdict"], report["trusted"], report["comparison"]]), json!(["matched", false, "exact"]));
    let stranger = SigningKey::generate().public().to_string();
    elsewhere.run(&["replay", "j.vbj", "--key", &stranger]).exits(3).says("not signed by the key that was given");
}

#[test]
fn each_kind_of_divergence_is_found_at_its_step() {
    let (lab, recorded) = session();
    let [tool, read, write] = [("call", "probe.run"), ("read", "a.txt"), ("write", "/x")]
        .map(|(action, target)| recorded.step(action, target) as usize);
    let found = |edit: &dyn Fn(&mut Vec<CopiedStep>)| -> Value {
        let journal = edited_copy(&lab, &recorded.journal, None, Limits::default(), edit);
        lab.run(&["replay", &journal])
            .exits(1)
            .says("recorded: ")
            .says("replayed: ")
            .says(&format!("verbatim view {journal} --step"));
        let divergence = lab.run(&["replay", &journal, "--json"]).json()["divergence"].take();
        json!([divergence["step"], divergence["component"], divergence["kind"], divergence["differences"][0]["path"]])
    };
    assert_eq!(
        found(&|steps| steps[write - 1].call.data = "ho".into()),
        json!([write, "probe", "other_arguments", "$.data"])
    );
    assert_eq!(found(&|steps| steps[write - 1].call.op = Op::Socket), json!([write, "probe", "other_call", null]));
    assert_eq!(found(&|steps| drop(steps.remove(write))), json!([tool, "probe", "extra_call", null]));
    assert_eq!(
        found(&|steps| steps[read - 1].answer.data = "a lie!".into()),
        json!([tool, "probe", "other_result", "$.result[0].ok"])
    );
    assert_eq!(
        found(&|steps| *steps[tool - 1].answer.fuel.as_mut().unwrap() += 1),
        json!([tool, "probe", "other_fuel", null])
    );
    let hidden = |parent| {
        move |steps: &mut Vec<CopiedStep>| {
            steps.push(CopiedStep { parent, component: 2, call: Call::new(Op::Dns), answer: Answer::default() })
        }
    };
    for parent in [Some(tool as u64), None, Some(read as u64)] {
        assert_eq!(found(&hidden(parent)), json!([recorded.steps.len() + 1, "probe", "missing_call", null]));
    }
}

#[test]
fn a_step_that_no_component_can_have_made_diverges_for_any_build() {
    let (lab, recorded) = session();
    let tool = recorded.step("call", "probe.run");
    for op in [Op::Exchange, Op::Mcp { from_server: false }, Op::Process, Op::Unrecognised] {
        for parent in [None, Some(tool)] {
            let journal = edited_copy(&lab, &recorded.journal, None, Limits::default(), |steps| {
                steps.push(CopiedStep { parent, component: 2, call: Call::new(op.clone()), answer: Answer::default() })
            });
            for options in [&[][..], &["--with", "probe=probe.wasm"]] {
                let report = lab.run(&[&["replay", &journal, "--json"], options].concat()).exits(1).json();
                assert_eq!(report["divergence"]["step"], recorded.steps.len() + 1, "{op:?} under {parent:?}");
            }
        }
    }
}

#[test]
fn a_step_of_an_outside_process_matches_only_if_it_is_evidence() {
    let (lab, recorded) = session();
    let replay = |op, answer| {
        let journal = edited_copy(&lab, &recorded.journal, None, Limits::default(), |steps| {
            steps.push(CopiedStep { parent: None, component: OUTSIDE, call: Call::new(op), answer })
        });
        lab.run(&["replay", &journal])
    };
    replay(Op::Process, Answer::default()).exits(0);
    replay(Op::Tool, Answer::error(Code::UnknownTool, "there is no such tool")).exits(0);
    let remove = Op::File { handle: 1, action: FileAction::Remove };
    for op in [remove, Op::Http { request: 1 }, Op::Clock { wall: true }, Op::Tool, Op::Unrecognised] {
        let reason = format!("step {} is of kind `{}`", recorded.steps.len() + 1, op.kind());
        replay(op, Answer::default()).exits(3).says(&reason);
    }
}

#[test]
fn fuel_is_compared_only_under_the_same_engine() {
    let (lab, recorded) = session();
    let journal = edited_copy(&lab, &recorded.journal, Some("wasmtime 1"), Limits::default(), |steps| {
        steps[0].answer.fuel = Some(1)
    });
    assert_eq!(lab.run(&["replay", &journal, "--json"]).exits(0).json()["fuel_compared"], false);
}

#[test]
fn what_was_not_executed_or_not_sealed_never_matches() {
    let (lab, recorded) = session();
    let tool = recorded.step("call", "probe.run") as usize;
    let unexecuted = edited_copy(&lab, &recorded.journal, None, Limits::default(), |steps| {
        steps[tool - 1].answer.fuel = None;
        steps.retain(|step| step.parent != Some(tool as u64));
    });
    lab.run(&["replay", &unexecuted]).exits(3).says("no execution is recorded");
    lab.run(&["replay", &edited_copy(&lab, &recorded.journal, None, Limits::default(), Vec::clear)])
        .exits(3)
        .says("no component was executed");

    let mut bytes = lab.read(&recorded.journal);
    for cut in (1..=40).map(|step| bytes.len() - step * 71) {
        lab.write(&format!("cuts/{cut}.vbj"), &bytes[..cut]);
    }
    lab.run(&["replay", "cuts"]).exits(3).says("40 journals: 40 incomplete");
    bytes[5000] ^= 1;
    lab.write("flipped.vbj", bytes);
    assert_eq!(lab.run(&["replay", "flipped.vbj", "--json"]).exits(1).json()["verdict"], "broken");
}

#[test]
fn a_journal_cannot_raise_limits_past_the_users() {
    let lab = Lab::new("");
    let recorded = lab.probe(json!([{"op": "echo"}]));
    let boundless = Limits {
        memory: u64::MAX,
        time: u64::MAX,
        fuel: u64::MAX,
        handles: u64::MAX,
        body: u64::MAX,
        journal: u64::MAX,
    };
    for (op, limit, name) in [
        ("grow-memory", "memory=32MiB", "memory"),
        ("spin", "time=100ms", "time"),
        ("spin", "fuel=1000000", "fuel"),
        ("open-handles", "time=1m", "handles"),
    ] {
        let arguments = json!({"script": json!([{"op": op}]).to_string()}).to_string();
        let journal =
            edited_copy(&lab, &recorded.journal, None, boundless, |steps| steps[0].call.data = arguments.into());
        lab.run(&["replay", &journal, "--limit", limit]).exits(3).says(&format!("`--limit {name}=…` raises that"));
    }
}

#[test]
fn a_batch_reports_in_order_and_as_junit_and_one_step_can_be_run_alone() {
    let (lab, recorded) = session();
    let diverging = edited_copy(&lab, &recorded.journal, None, Limits::default(), |steps| {
        steps[0].answer.data = "<&\u{1b}>".into()
    });
    lab.write("all/a.vbj", lab.read(&recorded.journal));
    lab.write("all/b.vbj", lab.read(&diverging));
    lab.write("all/deeper/c.vbj", "");
    let kept = lab.probe(json!([])).journal;
    lab.run(&["replay", "--junit", &kept, "all"]).exits(2).says("a journal is never overwritten");
    for own in ["key", "ledger/entries"].map(|name| lab.home().root().join(name)) {
        lab.run(&["replay", "--junit", own.to_str().unwrap(), "all"]).exits(2).says("Verbatim's home");
    }
    lab.run(&["replay", "all", "--limit", "journal=1"]).exits(2).says("writes no journal");
    let output = lab.run(&["replay", "all", "--json", "--junit", "replay.xml"]).exits(1);
    assert_eq!(
        output.json_lines().iter().map(|report| &report["verdict"]).collect::<Vec<_>>(),
        ["matched", "diverged", "incomplete"]
    );
    let xml = String::from_utf8(lab.read("replay.xml")).unwrap();
    assert!(
        xml.contains(r#"tests="3""#)
            && xml.contains(r#"failures="1""#)
            && xml.contains(r#"errors="1""#)
            && xml.contains("&lt;&amp;"),
        "{xml}"
    );

    let step = recorded.step("write", "/x").to_string();
    assert_eq!(lab.run(&["replay", &diverging, "--step", &step, "--json"]).exits(0).json()["executed"], 1);
    lab.run(&["replay", &diverging, "--step", "999"]).exits(3).says("its steps are 1 to");
}

#[test]
fn a_junit_file_is_xml_and_holds_no_likely_secret() {
    let lab = Lab::new("");
    let recorded = lab.probe(json!([]));
    let token = format!("ghp_{}", "a1B2c3D4e5F6".repeat(3));
    // The report shortens this text in the middle of the token.
    let text = format!("\u{fffe}\u{ffff} {} {token} and more", "word ".repeat(15));
    let journal =
        edited_copy(&lab, &recorded.journal, None, Limits::default(), |steps| steps[0].answer.data = text.into());
    let xml = |options: &[&str]| {
        lab.run(&[&["replay", &journal, "--junit", "replay.xml"], options].concat()).exits(1);
        String::from_utf8(lab.read("replay.xml")).unwrap()
    };
    let masked = xml(&[]);
    assert!(!masked.contains(['\u{fffe}', '\u{ffff}']) && masked.contains(r"\u{ffff}"), "{masked}");
    assert!(!masked.contains("a1B2c3") && masked.contains("and more"), "{masked}");
    assert!(xml(&["--keep-secrets"]).contains(&token));
    assert_eq!(lab.run(&["replay", &journal, "--junit", "missing/x.xml"]).exits(2).says("missing/x.xml").stdout, "");
}

#[test]
fn a_revoked_signer_matches_only_if_the_ledger_shows_that_it_sealed_before() {
    let (lab, recorded) = session();
    let signer = lab.run(&["key", "show"]).stdout.trim().to_owned();
    let elsewhere = Lab::new("");
    elsewhere.write("j.vbj", lab.read(&recorded.journal));
    elsewhere.run(&["key", "trust", &signer]).exits(0);
    elsewhere.run(&["key", "revoke", &signer]).exits(0);
    elsewhere.run(&["replay", "j.vbj", "--junit", "j.xml"]).exits(3).says("the journal's signer is revoked");
    assert!(String::from_utf8(elsewhere.read("j.xml")).unwrap().contains(r#"errors="1""#));
    let report = verbatim::Replay::of(elsewhere.path("j.vbj")).home(elsewhere.home().root()).run().unwrap();
    assert_eq!(report.verdict(), verbatim::Verdict::Incomplete);

    lab.run(&["key", "rotate"]).exits(0);
    lab.run(&["key", "revoke", &signer]).exits(0);
    lab.run(&["replay", &recorded.journal]).exits(0);
}
