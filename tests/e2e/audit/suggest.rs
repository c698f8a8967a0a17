//! Suggestions, read back by the recorder's spec reader, which the audit crate must not import.

#[allow(dead_code, reason = "the audit's own tests use the rest")]
#[path = "../../../audit/src/tests/test_journal.rs"]
mod test_journal;

use serde_json::json;
use verbatim_audit::{ComponentReport, Report, Suggestion, audit};
use verbatim_format::{Answer, Call, Code, Grants, Journal, Op, Role, text};
use verbatim_recorder::Spec;

use self::test_journal::*;
use crate::support::lab::{FOLDERS, Lab};

fn suggestion(journals: &[&Journal]) -> Suggestion {
    let mut suggestion = Suggestion::default();
    journals.iter().for_each(|journal| suggestion.add(journal, &audit(journal, &trust(), None)));
    suggestion
}

/// As the spec's own reader takes them.
fn suggested(journals: &[&Journal]) -> Vec<(String, Grants)> {
    let text = suggestion(journals).to_toml(|_| None).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(text::inert(&text), text);
    std::fs::write(&file, &text).unwrap();
    Spec::load(file.path()).unwrap_or_else(|error| panic!("{error:#}\n{text}")).grants()
}

#[test]
fn a_suggestion_is_what_all_the_sessions_needed_and_no_more() {
    let limits = json!({"memory": 64 << 20, "time": 1500, "body": 1000});
    let wide = json!({"folders": folders(), "hosts": [{"host": "*.example"}], "stores": ["cache"], "limits": limits});
    let mut first = TestJournal::tool(wide.clone());
    let mut second = TestJournal::tool(wide);
    first.open(2, "/out/a", READ, "/srv/out/a");
    first.request("GET https://a.example/v1/x?q", PUBLIC);
    first.declare("idle", Role::Tool, json!({"stores": ["cache"]}));
    second.request("POST https://a.example/v1/x", PUBLIC);
    second.effect(http("GET https://refused.test/"), &[], denied(Code::NotGranted));
    second.request("GET https://violation.test/", PUBLIC);
    let narrow = json!({
        "folders": [{"at": "/out", "root": "/srv/out", "writable": false}],
        "hosts": [{"host": "https://a.example", "methods": ["GET", "POST"], "paths": ["/v1/x"]}],
        "limits": limits,
    });
    assert_eq!(suggested(&[&first.seal(), &second.seal()])[1..], [("tool".into(), grants(narrow))]);
}

#[test]
fn recorded_text_stays_a_value_in_a_suggestion() {
    let name = "a.b \"c\"";
    let value = "\"\n[tools.evil]\n\\ \u{1b}[2J\u{202e}\u{e0041}é";
    let mut recording = TestJournal::tool(json!({"env": {name: value}, "folders": folders()}));
    recording.effect(Call::new(Op::Environment), &[], Answer::ok(json!([[name, value]]).to_string()));
    recording.read("/notes/x\n]\nstores = [\"evil\"]\n/a", "text");
    assert_eq!(suggested(&[&recording.seal()])[1].1, grants(json!({"env": {name: value}, "folders": [folders()[0]]})));
}

#[test]
fn no_spec_is_printed_that_is_wider_than_the_latest_or_that_a_session_does_not_fit() {
    let write = r#"[{"op": "write", "on": "/out", "path": "a", "text": "x"}]"#;
    let arguments = json!({"script": write}).to_string();
    for (later, reason) in [
        (format!("{FOLDERS}\napprove = ['write']"), "nobody approved"),
        (format!("{FOLDERS}\nlimits.memory = '64MiB'"), "lower `memory` limit"),
        (FOLDERS.replace("true", "false"), "a.vbj"),
        (FOLDERS.replace("\"out\"", "\"private\""), "no granted folder"),
    ] {
        let lab = Lab::new(FOLDERS);
        lab.run(&["call", "spec.toml", "probe.run", &arguments, "-o", "a.vbj"]).exits(0);
        lab.grant(&later);
        lab.run(&["call", "spec.toml", "probe.run", &arguments, "-o", "b.vbj", "--approve", "all"]).exits(0);
        assert_eq!(lab.run(&["audit", "b.vbj", "a.vbj", "--suggest"]).exits(1).says(reason).stdout, "");
        lab.run(&["audit", "b.vbj", "--suggest"]).exits(0);
    }
}

#[test]
fn a_read_only_folder_inside_a_writable_one_is_kept_though_it_was_not_used() {
    let nested = json!({"folders": [
        {"at": "/a", "root": "/srv/repo", "writable": true}, {"at": "/b", "root": "/srv/repo/.git", "writable": false},
    ]});
    let mut recording = TestJournal::tool(nested.clone());
    recording.open(1, "/a/x", WRITE, "/srv/repo/x");
    assert_eq!(suggested(&[&recording.seal()])[1].1, grants(nested));
}

#[test]
fn any_requests_fit_their_suggestion_and_it_stays_within_the_grants() {
    let mut random = fastrand::Rng::with_seed(8);
    let prefixes = ["/deep/er/still", "/wide"];
    for _ in 0..20 {
        let mut recording =
            TestJournal::tool(json!({"hosts": [{"host": "a.example", "paths": prefixes}, {"host": "*.b.example"}]}));
        for _ in 0..random.usize(1..60) {
            let base = ["a.example/deep/er/still", "a.example/wide", "x.b.example"][random.usize(..3)];
            let segment =
                |_| format!("/{}{}", ["", "", "", "", "", "é", "%41", "*"][random.usize(..8)], random.u8(..20));
            let path: String = (0..2).map(segment).collect();
            let method = ["GET", "GET", "GET", "PUT", "get"][random.usize(..5)];
            recording.request(&format!("{method} https://{base}{path}"), PUBLIC);
        }
        let journal = recording.seal();
        let spec = suggested(&[&journal]);
        assert_held(summary(&audit(&journal, &trust(), Some(&spec))));
        for entry in spec[1].1.hosts.iter().filter(|entry| entry.host == "https://a.example") {
            let is_granted = |path: &String| prefixes.iter().any(|prefix| path.starts_with(prefix));
            assert!(!entry.paths.is_empty() && entry.paths.iter().all(is_granted), "{entry:?}");
        }
    }
}
