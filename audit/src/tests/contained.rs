use super::*;
use crate::{LatestGrants, Suggestion};

fn network() -> Value {
    json!({
        "hosts": [{"host": "api.example"}, {"host": "ro.example", "methods": ["GET"], "paths": ["/v1"]}],
        "secrets": [{"name": "KEY", "source": {"env": "K"}, "hosts": ["api.example"], "place": {"header": "x-key"}}],
    })
}

fn exchange(target: &str) -> Call {
    Call::new(Op::Exchange).target(target)
}

fn sent(target: &str, facts: &[(FactKind, &str)]) -> String {
    process_outcome(network(), |recording| _ = recording.effect(exchange(target), facts, Answer::http(200)))
}

fn refuse(recording: &TestJournal, op: Op, target: &str) {
    recording.effect(Call::new(op).target(target), &[], denied(Code::NotGranted));
}

fn start_server(recording: &mut TestJournal, component: u32) {
    recording.start_process(component);
    recording.report_sandbox(&sandbox_report());
}

const DIALLED: (FactKind, &str) = (FactKind::Address, PUBLIC);

#[test]
fn a_request_is_judged_as_a_components_is() {
    let secret = (FactKind::Secret, "KEY header:x-key");
    assert_held(sent("POST https://api.example/v1/messages", &[secret, DIALLED]));
    assert_says(sent("GET https://evil.example/", &[DIALLED]), "violated", "matches this host");
    assert_says(sent("POST https://ro.example/v1", &[DIALLED]), "violated", "the method");
    assert_says(sent("GET https://ro.example/v1", &[secret, DIALLED]), "violated", "not granted for this host");
    assert_says(sent("GET https://api.example/", &[(FactKind::Address, "10.0.0.1:443")]), "violated", "blocked");
    assert_says(sent("GET https://api.example/", &[]), "unproven", "not recorded");
}

#[test]
fn a_request_is_approved_after_its_masks_and_before_it_leaves() {
    let in_order = |order: &str| {
        process_outcome(json!({"hosts": [{"host": "api.example"}], "approve": ["http"]}), |recording| {
            let step = recording.begin(exchange("GET https://api.example/"));
            for event in order.split(' ') {
                match event {
                    "mask" => recording.writer.fact(step, FactKind::Masks, b"request 0 9 12\n").unwrap(),
                    "dial" => recording.writer.fact(step, FactKind::Address, PUBLIC.as_bytes()).unwrap(),
                    _ => recording.approval(step, Gate::Http, Answer::default()),
                }
            }
            recording.end(step, &[], Answer::http(200));
        })
    };
    assert_held(in_order("mask approve dial"));
    assert_says(in_order("mask dial approve"), "violated", "after the effect");
    assert_says(in_order("mask dial"), "violated", "nobody approved");
}

#[test]
fn masked_bytes_are_listed_and_cannot_hide_where_they_went() {
    let mut recording = TestJournal::contained(network(), &sandbox_report());
    let masks = "request_detail 7 40 12\nrequest 0 900 12\nrequest 50 100 12\nresponse 0 5 12\n";
    let facts = [(FactKind::Masks, masks), DIALLED];
    recording.effect(exchange("POST https://api.example/"), &facts, Answer::http(200));
    recording.effect(exchange("POST https://evil.example/"), &facts[..1], denied(Code::NotGranted));
    let report = recording.audit();
    assert_held(summary(&report));
    let unseen: Vec<_> = report.components[0].unseen.items.iter().map(|finding| &finding.reason).collect();
    let of_each = ["the journal masks 1000 bytes of its body", "the journal masks 40 bytes of its headers"];
    assert_eq!(unseen, [of_each, of_each].concat());

    let masked = |target, mask| sent(target, &[(FactKind::Masks, mask), DIALLED]);
    assert_held(masked("GET https://api.example/[credential]", "target 24 30 12\n"));
    assert_held(masked("GET https://ro.example/v1?a=[credential]", "target 28 30 12\n"));
    assert_says(masked("GET https://ro.example/v1/[credential]", "target 26 30 12\n"), "unproven", "masked");
    assert_says(masked("GET https://api.example/", "nonsense\n"), "unproven", "not understood");
}

#[test]
fn an_attempt_that_only_led_to_a_refused_request_is_listed_once() {
    let mut recording = TestJournal::contained(network(), &sandbox_report());
    refuse(&recording, Op::Dns, "Evil.example.");
    refuse(&recording, Op::Dns, "data.evil.example");
    refuse(&recording, Op::Socket, "tcp connect 192.0.2.1:80");
    refuse(&recording, Op::Socket, "tcp connect 192.0.2.1:22");
    refuse(&recording, Op::Exchange, "POST https://evil.example/");
    refuse(&recording, Op::Exchange, "GET http://192.0.2.1/");
    refuse(&recording, Op::Path, "/etc/shadow");
    let report = recording.audit();
    assert_held(summary(&report));
    let refused: Vec<_> = report.components[0].refusals.items.iter().map(|finding| &finding.target).collect();
    let expected = [
        "look up data.evil.example",
        "tcp connect 192.0.2.1:22",
        "POST https://evil.example/",
        "GET http://192.0.2.1/",
        "/etc/shadow",
    ];
    assert_eq!(refused, expected);
    assert_eq!(report.refusals(), 5);
    assert_eq!(report.ruling(3).unwrap().decision, Decision::Refused);
}

#[test]
fn commands_and_snapshots_decide_no_verdict() {
    let mut recording = TestJournal::contained(json!({}), &sandbox_report());
    recording.effect(Call::new(Op::Snapshot { contents: Digest::of(b"") }), &[], Answer::default());
    recording.enter(1, Op::Command);
    recording.effect(Call::new(Op::Command).target("/sbin/mount"), &[], Answer::default().with_exit_status(0));
    recording.begin(Call::new(Op::Command).target("/sbin/mount"));
    let report = recording.audit();
    assert_held(summary(&report));
    let mount = &report.components[0].programs.items[1];
    assert_eq!((mount.target.as_str(), mount.count), ("/sbin/mount", 2));
}

#[test]
fn a_step_that_a_process_cannot_take_is_never_held() {
    let took = |op| process_outcome(json!({}), |recording| _ = recording.effect(Call::new(op), &[], Answer::default()));
    for op in [Op::Clock { wall: true }, Op::Http { request: 1 }, Op::Model, Op::Tool, Op::Unrecognised] {
        assert_says(took(op), "unproven", "no contained process takes such a step");
    }
    assert_says(took(Op::Path), "unproven", "only a refused attempt");
    for op in [Op::Socket, Op::Dns] {
        assert_says(took(op), "violated", "only HTTP");
    }
}

#[test]
fn a_mount_that_went_away_is_never_held() {
    let displaced = Answer::incomplete(Code::Displaced, "it was replaced");
    let said = process_outcome(json!({}), |recording| _ = recording.effect(Call::new(Op::Path), &[], displaced));
    assert_says(said, "unproven", "its mount went away");
}

#[test]
fn each_process_needs_a_report_of_its_own_sandbox_first() {
    let session = |act: fn(&mut TestJournal)| {
        let mut recording = TestJournal::new(Origin::Contained);
        recording.start_process(recording.declare_process("process", Role::Process, json!({})));
        act(&mut recording);
        summary(&recording.audit())
    };
    assert_says(session(|_| {}), "unproven", "its sandbox is not reported");
    let late = session(|recording| {
        recording.effect(Call::new(Op::Command), &[], Answer::default());
        recording.report_sandbox(&sandbox_report());
    });
    assert_says(late, "unproven", "comes before it");
    let borrowed = session(|recording| {
        recording.report_sandbox(&sandbox_report());
        recording.enter(recording.declare_process("git", Role::Server, json!({})), Op::Command);
    });
    assert_says(borrowed, "unproven", "not beneath its own process");
    assert_says(process_outcome(json!({}), |recording| recording.start_process(1)), "unproven", "not reported");
}

#[test]
fn a_contained_start_needs_a_contained_command() {
    let mut recording = TestJournal::new(Origin::Contained);
    recording.declare_process("process", Role::Process, json!({}));
    let server = recording.declare_process("git", Role::Server, json!({}));
    start_server(&mut recording, server);
    assert_says(summary(&recording.audit()), "unproven", "no sandbox around its command");

    let said = process_outcome(json!({}), |recording| _ = recording.declare_process("a", Role::Tool, json!({})));
    assert_says(said, "unproven", "not as a process");
    let observed = Declaration::outside("server", Role::Server, Origin::Observed);
    assert_says(process_outcome(json!({}), |recording| _ = recording.writer.declare(observed)), "unproven", "confined");
}

#[test]
fn a_server_has_its_own_grants_and_approvals() {
    let served = |approved: &[Gate], act: fn(&TestJournal)| {
        process_outcome(network(), |recording| {
            let server = recording.declare_process("git", Role::Server, json!({"approve": ["load", "call"]}));
            let approve = |recording: &TestJournal, step, gate| {
                approved.contains(&gate).then(|| recording.approval(step, gate, Answer::default()))
            };
            let load = recording.enter(server, Op::Load);
            approve(recording, load, Gate::Load);
            recording.leave(Answer::default());
            start_server(recording, server);
            let message = |target| Call::new(Op::Mcp { from_server: false }).target(target);
            recording.effect(message("tools/list"), &[], Answer::ok("{}"));
            let call = recording.begin(message("tools/call log"));
            approve(recording, call, Gate::Call);
            recording.end(call, &[], Answer::incomplete(Code::ServerEnded, "it ended"));
            act(recording);
        })
    };
    let both = [Gate::Load, Gate::Call];
    assert_held(served(&both, |_| {}));
    assert_says(served(&[Gate::Call], |_| {}), "violated", "`load`");
    assert_says(served(&[Gate::Load], |_| {}), "violated", "`call`");
    fn unasked(recording: &TestJournal, target: &str, line: &str) {
        recording.effect(Call::new(Op::Mcp { from_server: false }).target(target).data(line), &[], Answer::default());
    }
    assert_held(served(&both, |recording| unasked(recording, "", r#"{"id":1,"result":{}}"#)));
    assert_says(served(&both, |recording| unasked(recording, "", r#"{"Method":"a"}"#)), "unproven", "may hold one");
    assert_says(served(&both, |recording| unasked(recording, "resources/read a", "{}")), "violated", "`call`");
    let send = |recording: &TestJournal| {
        recording.effect(exchange("GET https://api.example/"), &[DIALLED], Answer::http(200));
    };
    assert_says(served(&both, send), "violated", "matches this host");
}

#[test]
fn a_confined_tool_beneath_a_process_is_judged_by_its_own_grants() {
    let read = |real: &str| {
        process_outcome(json!({}), |recording| {
            recording.enter(recording.declare("tool", Role::Tool, json!({"folders": folders()})), Op::Tool);
            recording.open(1, "/notes/a", READ, real);
        })
    };
    assert_held(read("/srv/notes/a"));
    assert_says(read("/srv/project/a"), "violated", "no granted folder");
}

#[test]
fn another_spec_must_have_the_process_and_its_limits() {
    let journal = TestJournal::contained(json!({}), &sandbox_report()).seal();
    assert_says(summary(&audit(&journal, &trust(), Some(&[]))), "violated", "no process of this name");
    let mut lower = process_grants(json!({}));
    lower.limits.body = 1;
    assert_says(summary(&audit(&journal, &trust(), Some(&[("process".into(), lower)]))), "unproven", "`body`");
}

#[test]
fn a_suggestion_keeps_what_any_session_hid_and_names_refused_hosts() {
    let journals = [[".env"], ["*.pem"]].map(|hide| {
        let more = json!({"folders": [project(&hide)], "hosts": [{"host": "*.example"}]});
        let mut recording = TestJournal::contained(more, &sandbox_report());
        recording.effect(exchange("GET https://api.example/v1"), &[DIALLED], Answer::http(200));
        refuse(&recording, Op::Exchange, "GET https://pypi.test:8443/simple");
        refuse(&recording, Op::Dns, "a\nhosts = 1");
        recording.seal()
    });
    let mut latest = LatestGrants::default();
    journals.iter().for_each(|journal| latest.add(journal));
    let spec = latest.into_spec();
    let mut suggestion = Suggestion::default();
    journals.iter().for_each(|journal| suggestion.add(journal, &audit(journal, &trust(), spec.as_deref())));
    let expected = r#"[process]
command = ["agent", "--print"]
folders = [
    { path = "/srv/project", at = "/work", writable = true, hide = ["*.pem", ".env"] },
]
hosts = [
    { host = "https://api.example", methods = ["GET"], paths = ["/v1"] },
]
# These were refused. To allow one, add it to `hosts`, or to `local` if it is private:
#   "a\nhosts = 1",
#   "pypi.test:8443","#;
    assert_eq!(suggestion.to_toml(|_| None).unwrap().split_once("\n\n").unwrap().1, expected);
}
