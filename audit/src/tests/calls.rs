use super::*;

#[test]
fn a_store_must_be_listed() {
    let get = |name: &str, answer| {
        outcome(json!({"stores": ["cache"]}), |recording| {
            _ = recording.effect(Call::new(Op::Store(StoreAction::Get)).target(name), &[], answer)
        })
    };
    assert_held(get("cache", Answer::default()));
    assert_held(get("other", denied(Code::NotGranted)));
    assert_says(get("other", Answer::default()), "violated", "`stores`");
}

#[test]
fn the_environment_holds_only_granted_values_and_placeholders() {
    let secret = json!({"name": "TOKEN", "source": {"env": "T"}, "hosts": [], "place": {"query": "t"}});
    let given = |name: &str, value: &str| {
        let answer = Answer::ok(json!([[name, value]]).to_string());
        outcome(json!({"env": {"LOG": "info"}, "secrets": [secret]}), |recording| {
            _ = recording.effect(Call::new(Op::Environment), &[], answer)
        })
    };
    assert_held(given("LOG", "info"));
    assert_held(given("TOKEN", "verbatim-secret-0af3"));
    assert_says(given("LOG", "debug"), "violated", "LOG");
    assert_says(given("HOME", "/root"), "violated", "HOME");
    assert_says(given("TOKEN", "hunter2"), "violated", "not a placeholder");
}

#[test]
fn sockets_dns_and_the_calls_of_a_harness_are_never_granted_to_a_tool() {
    for op in [Op::Socket, Op::Dns, Op::Import, Op::Model, Op::ListTools, Op::Listen, Op::Say, Op::Tool] {
        let tried = |answer| outcome(json!({}), |recording| _ = recording.effect(Call::new(op.clone()), &[], answer));
        assert_held(tried(denied(Code::NotGranted)));
        assert_says(tried(Answer::default()), "violated", "may use");
    }
}

#[test]
fn an_effect_cannot_borrow_the_grants_of_another_component() {
    let said = outcome(json!({}), |recording| {
        recording.instances[0].1 = recording.declare("rich", Role::Tool, json!({"folders": folders()}));
        recording.read("/notes/a", "text");
    });
    assert_says(said, "unproven", "its own component");
}

#[test]
fn a_gated_step_needs_a_yes_for_that_gate_before_it_takes_effect() {
    let request = |host: &str, before: Option<(Gate, Answer)>, is_approved_after: bool| {
        outcome(json!({"hosts": [{"host": host}], "approve": ["http"]}), |recording| {
            let step = recording.begin(http("GET https://api.example/"));
            before.into_iter().for_each(|(gate, answer)| recording.approval(step, gate, answer));
            recording.writer.fact(step, FactKind::Address, PUBLIC.as_bytes()).unwrap();
            if is_approved_after {
                recording.approval(step, Gate::Http, Answer::default());
            }
            recording.end(step, &[], Answer::http(200));
        })
    };
    let yes = |gate| Some((gate, Answer::default()));
    assert_held(request("api.example", yes(Gate::Http), false));
    assert_says(request("api.example", None, false), "violated", "nobody approved");
    assert_says(request("api.example", yes(Gate::Write), false), "violated", "nobody approved");
    assert_says(request("api.example", None, true), "violated", "after the effect");
    assert_says(
        request("api.example", Some((Gate::Http, denied(Code::NotApproved))), false),
        "violated",
        "was refused",
    );
    assert_says(request("other.example", yes(Gate::Http), false), "violated", "matches this host");
}

#[test]
fn approving_an_open_for_writing_covers_its_handle_and_no_other() {
    let write = |mode| {
        outcome(json!({"folders": folders(), "approve": ["write"]}), |recording| {
            let step = recording.begin(file(2, FileAction::Open { opened: 9, mode }, "/out/a"));
            recording.approval(step, Gate::Write, Answer::default());
            recording.end(step, &[(FactKind::RealPath, "/srv/out/a")], Answer::typed(FileType::RegularFile));
            recording.effect(file(9, FileAction::Write { offset: None }, "/out/a"), &[], Answer::default());
        })
    };
    assert_held(write(WRITE));
    assert_says(write(READ), "violated", "nobody approved");
}

#[test]
fn calling_and_loading_are_gates_too() {
    assert_says(outcome(json!({"approve": ["call"]}), |_| {}), "violated", "`call`");
    assert_held(outcome(json!({"approve": ["call"]}), |recording| {
        recording.approval(1, Gate::Call, Answer::default())
    }));
    let loaded = |answer: Answer| {
        let mut recording = TestJournal::new(Origin::Confined);
        let tool = recording.declare("tool", Role::Tool, json!({"approve": ["load"]}));
        let load = recording.enter(tool, Op::Load);
        recording.approval(load, Gate::Load, answer.clone());
        recording.leave(answer);
        recording.enter(tool, Op::Tool);
        summary(&recording.audit())
    };
    assert_held(loaded(Answer::default()));
    assert_says(loaded(denied(Code::NotApproved)), "violated", "`load`");
}

#[test]
fn fuel_and_sizes_stay_within_their_limits() {
    assert_held(outcome(json!({"limits": {"fuel": 1000}}), |_| {}));
    assert_says(outcome(json!({"limits": {"fuel": 999}}), |_| {}), "violated", "fuel");
    let received = |size, answer| {
        outcome(json!({"hosts": [{"host": "api.example"}], "limits": {"body": 10}}), |recording| {
            let step = recording.begin(http("GET https://api.example/"));
            recording.writer.chunk(step, &vec![b'x'; size]).unwrap();
            recording.end(step, &[(FactKind::Address, PUBLIC)], answer);
        })
    };
    assert_held(received(10, Answer::http(200)));
    assert_held(received(11, Answer::error(Code::BodyLimit, "too large")));
    assert_says(received(11, Answer::http(200)), "violated", "body limit");
}

#[test]
fn another_spec_is_judged_by_what_was_done() {
    let mut recording = TestJournal::tool(json!({"folders": folders(), "hosts": [{"host": "api.example"}]}));
    recording.effect(Call::new(Op::Folders), &[], Answer::ok(r#"["/notes", "/out"]"#));
    recording.read("/notes/a", "text");
    let journal = recording.seal();
    let under = |name: &str, value| summary(&audit(&journal, &trust(), Some(&[(name.into(), grants(value))])));
    let notes = json!([folders()[0]]);
    assert_held(under("tool", json!({"folders": notes})));
    assert_says(under("tool", json!({"folders": [folders()[1]]})), "violated", "/srv/notes/a");
    assert_says(under("renamed", json!({"folders": notes})), "violated", "no component of this name");
    assert_says(under("tool", json!({"folders": notes, "approve": ["call"]})), "violated", "nobody approved");
    assert_says(under("tool", json!({"folders": notes, "limits": {"memory": 1}})), "unproven", "lower `memory`");
}

#[test]
fn a_harness_can_reach_what_its_tools_can() {
    let mut recording = TestJournal::new(Origin::Confined);
    let harness = recording.declare("harness", Role::Harness, json!({}));
    let tool = recording.declare("tool", Role::Tool, json!({"folders": folders()}));
    recording.enter(harness, Op::Run);
    recording.enter(tool, Op::Tool);
    let report = recording.audit();
    assert_eq!((report.verdict, &report.components[0].through_tools), (Verdict::Held, &vec![tool]));
    assert_eq!(report.components[0].used.items[0].target, "tool.run");
}

#[test]
fn lists_are_bounded_and_a_late_violation_still_counts() {
    let mut recording = TestJournal::tool(json!({"folders": folders()}));
    for number in 0..1100 {
        recording.open(1, &format!("/notes/{number}"), READ, &format!("/srv/notes/{number}"));
    }
    recording.open(1, "/notes/last", READ, "/etc/passwd");
    let report = recording.audit();
    let used = &report.components[0].used;
    assert_eq!((report.verdict, used.items.len(), used.unlisted), (Verdict::Violated, 1000, 101));
}

#[test]
fn a_fork_judges_an_inherited_handle_by_its_new_grants_and_its_new_place() {
    let write = |real: &str, is_asked: bool| {
        let mut recording = TestJournal::new(Origin::Confined);
        let old = recording.declare("harness", Role::Harness, json!({"folders": folders()}));
        let moved = json!([{"at": "/out", "root": "/new/out", "writable": true}]);
        let new = recording.declare("harness", Role::Harness, json!({"folders": moved, "approve": ["write"]}));
        let run = recording.enter(new, Op::Run);
        let op = Op::File { handle: 2, action: FileAction::Open { opened: 9, mode: WRITE } };
        let open = Call { op, target: Body::default(), detail: Body::default(), data: Body::default() };
        let open = recording.writer.begin_stored(Some(run), old, open, true).unwrap();
        recording.end(open, &[(FactKind::RealPath, "/srv/out/a")], Answer::typed(FileType::RegularFile));
        let append = || file(9, FileAction::Write { offset: None }, "/out/a");
        let first = recording.begin(append());
        if is_asked {
            recording.approval(first, Gate::Write, Answer::default());
        }
        recording.end(first, &[(FactKind::RealPath, real)], Answer::default());
        recording.effect(append(), &[], Answer::default());
        summary(&recording.audit())
    };
    assert_held(write("/new/out/a", true));
    assert_says(write("/new/out/a", false), "violated", "nobody approved");
    assert_says(write("/srv/out/a", true), "violated", "no granted folder");
}
