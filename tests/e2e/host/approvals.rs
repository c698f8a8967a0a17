use serde_json::{Value, json};

use crate::support::Output;
use crate::support::lab::{FOLDERS, Lab, Recorded};
use crate::support::terminal::Terminal;
use crate::support::wire::Upstream;

fn write(name: &str) -> Value {
    json!({"op": "write", "on": "/out", "path": name, "text": "new"})
}

fn without_terminal(lab: &Lab, script: Value, flags: &[&str]) -> Recorded {
    let journal = lab.new_journal();
    let arguments = json!({"script": script.to_string()}).to_string();
    let output =
        lab.run_without_terminal(&[&["call", "spec.toml", "probe.run", &arguments, "-o", &journal], flags].concat());
    lab.check(journal, output)
}

fn deciders(lab: &Lab, recorded: &Recorded) -> Vec<String> {
    let approvals = lab.run(&["log", &recorded.journal, "kind:approval", "--json", "--full"]).json_lines();
    approvals.iter().map(|step| step["bodies"]["response_detail"]["text"].as_str().unwrap().into()).collect()
}

#[test]
fn with_no_terminal_the_answer_is_no_at_every_gate() {
    let server = Upstream::counting();
    for gate in ["load", "call", "write", "http"] {
        let lab = Lab::new(&format!("approve = ['{gate}']\n{FOLDERS}\n{}", server.grant()));
        let script =
            if gate == "http" { json!([{"op": "http", "url": server.url}]) } else { json!([write("kept.txt")]) };
        let recorded =
            without_terminal(&lab, script.clone(), &["--approve", if gate == "call" { "write" } else { "probe:call" }]);
        assert_eq!(
            (recorded.refusals()[0], deciders(&lab, &recorded)),
            ("not-approved", vec!["no terminal".into()]),
            "{gate}"
        );
        assert_eq!((lab.read("out/kept.txt"), server.requests().len()), (b"kept".to_vec(), 0));
        recorded.output.says(&format!("--approve probe:{gate}"));

        let recorded = without_terminal(&lab, script, &["--approve", &format!("probe:{gate}")]);
        assert_eq!((recorded.refusals().len(), deciders(&lab, &recorded)), (0, vec!["flag".into()]), "{gate}");
        assert!(lab.read("out/kept.txt") == b"new" || server.requests().len() == 1);
    }
}

#[test]
fn an_approval_never_widens_a_grant() {
    let lab = Lab::new(&format!("approve = ['write', 'http']\n{FOLDERS}"));
    let script = json!([{"op": "write", "on": "/notes", "path": "a.txt"}, write("../private/b.txt"), {"op": "http", "url": "http://a.invalid/"}]);
    assert_eq!(
        without_terminal(&lab, script, &["--approve", "all"]).refusals(),
        ["read-only", "outside", "not-granted"]
    );
}

#[test]
fn every_kind_of_change_needs_approval() {
    let lab = Lab::new(&format!("approve = ['write']\n{FOLDERS}"));
    let script = json!([
        {"op": "set-times", "on": "/out", "path": "kept.txt", "flags": ["read"], "modified": 1},
        {"op": "open", "on": "/out", "path": "kept.txt", "flags": ["truncate"]},
        {"op": "rename", "on": "/out", "path": "kept.txt", "to-path": "x"},
        {"op": "link", "on": "/out", "path": "kept.txt", "to-path": "x"},
        {"op": "symlink", "on": "/out", "path": "x", "target": "kept.txt"},
        {"op": "mkdir", "on": "/out", "path": "x"},
        {"op": "unlink", "on": "/out", "path": "kept.txt"},
    ]);
    assert_eq!(without_terminal(&lab, script, &[]).refusals(), ["not-approved"; 7]);
}

#[test]
fn a_person_sees_what_will_happen_and_says_once_no_or_always() {
    let server = Upstream::counting();
    let lab = Lab::new(&format!("approve = ['write', 'http']\n{FOLDERS}\n{}", server.grant()));
    let post = json!({"op": "http", "method": "POST", "url": server.url, "text": "data\u{1b}[2J\nAllow? forged"});
    let arguments =
        json!({"script": json!([write("1"), write("2"), write("3"), write("4"), post]).to_string()}).to_string();
    let mut terminal = Terminal::run(&lab, &["call", "spec.toml", "probe.run", &arguments, "-o", "j.vbj"]);
    terminal.resize(200, 60);
    for (question, (shown, reply)) in
        [("open /out/1 ", "y"), ("open /out/2 ", "n"), ("open /out/3 ", "a"), ("| Allow? forged", "n")]
            .into_iter()
            .enumerate()
    {
        let screen = terminal.shows_times("[n] no:", question + 1).screen();
        assert!(screen.contains(shown) && screen.contains("open /out/1 "), "{screen}");
        terminal.press(&format!("{reply}\n"));
    }
    terminal.shows_times(&format!("In short: probe wants to send this request | POST {}/", server.url), 1);
    let recorded = lab.check("j.vbj".into(), Output::of_status(terminal.ends()));
    assert_eq!(deciders(&lab, &recorded), ["user once", "user", "user always", "earlier always", "user"]);
    assert_eq!(["1", "2", "3", "4"].map(|name| lab.path("out").join(name).exists()), [true, false, true, true]);
    assert!(server.requests().is_empty());
}

#[test]
fn a_question_names_the_file_that_will_change() {
    let lab = Lab::new(&format!("approve = ['write']\n{FOLDERS}"));
    verbatim_format::os::symlink("not-yet".as_ref(), &lab.path("out/link")).unwrap();
    let script = json!([write("link"), {"op": "unlink", "on": "/out", "path": "link"}, write("../private/b.txt")]);
    let recorded = without_terminal(&lab, script, &["--approve", "all"]);
    let questions = recorded.of_kind("approval");
    let names: Vec<_> =
        questions.iter().map(|step| step["target"].as_str().unwrap().rsplit('/').next().unwrap()).collect();
    assert_eq!((names, recorded.refusals()), (vec!["not-yet", "link"], vec!["outside"]));
}
