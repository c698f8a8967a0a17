//! The system prompt, options and tools of a fork's spec take effect from the chosen step.

use serde_json::{Value, json};

use crate::support::lab::{FOLDERS, Lab, Recorded};
use crate::support::wire::{Upstream, completion};

const OLD: &str = "system = 'Be brief.'\noptions = { temperature = 1, seed = 7 }";
const NEW: &str = "system = 'Be kind.'\noptions = { temperature = 0 }\n[tools.fetch]\ncomponent = 'builtin:fetch'";

/// Asks for a file until it has been given two results.
fn reader() -> Upstream {
    Upstream::start(|_, request, out| {
        let results = request.text().matches("tool_call_id").count();
        let function = json!({"name": "files__read", "arguments": r#"{"path": "/notes/a.txt"}"#});
        let message = json!({"role": "assistant", "tool_calls": [{"id": format!("c{results}"), "function": function}]});
        let call = json!({"choices": [{"message": message, "finish_reason": "tool_calls"}]});
        out.json(200, "", if results < 2 { call.to_string() } else { completion("Done.") });
    })
}

fn model(server: &Upstream) -> String {
    format!("[model]\napi = 'openai-chat'\nurl = '{}'\nname = 'm'", server.url)
}

fn lab(server: &Upstream) -> Lab {
    let lab = Lab::new("");
    let files = format!("[tools.files]\ncomponent = 'builtin:files'\n{FOLDERS}");
    for (name, harness) in [("old", OLD), ("new", NEW)] {
        lab.write(&format!("{name}.toml"), format!("{}\n{files}\n[harness]\n{harness}", model(server)));
    }
    lab
}

fn model_step(recorded: &Recorded, position: usize) -> String {
    recorded.of_kind("model")[position]["step"].to_string()
}

/// The system prompt, the two options, whether `fetch` is offered, and the number of messages of the last request.
fn last_sent(server: &Upstream) -> Value {
    let sent: Value = serde_json::from_str(&server.requests().last().unwrap().text()).unwrap();
    let has_fetch = sent["tools"].to_string().contains("fetch__get");
    let messages = sent["messages"].as_array().unwrap();
    json!([messages[0]["content"], sent["temperature"], sent["seed"], has_fetch, messages.len()])
}

#[test]
fn a_fork_sends_the_earlier_turns_with_the_new_settings_and_records_both_honestly() {
    let server = reader();
    let lab = lab(&server);
    let parent = lab.record(&["run", "old.toml", "hello"]);
    let fork = lab.record(&["fork", &parent.journal, "--at", &model_step(&parent, 1), "--spec", "new.toml"]);
    assert_eq!((server.requests().len(), last_sent(&server)), (5, json!(["Be kind.", 0, null, true, 6])));
    let logged = lab.run(&["log", &fork.journal, "kind:model", "--json", "--full"]).json_lines();
    let mentions =
        |step: &Value, field: &str| ["brief", "kind."].map(|word| step["bodies"][field].to_string().contains(word));
    assert_eq!(
        [mentions(&logged[0], "request"), mentions(&logged[0], "request_detail")],
        [[true, false], [false, true]]
    );
    assert_eq!(
        [mentions(&logged[1], "request"), mentions(&logged[1], "request_detail")],
        [[false, true], [false, false]]
    );

    // A fork of the fork follows it under the same spec, and can go back to the first.
    let at = model_step(&fork, 2);
    let same = lab.record(&["fork", &fork.journal, "--at", &at, "--spec", "new.toml"]);
    assert!(!same.output.exits(0).stderr.contains("changes"));
    lab.record(&["fork", &fork.journal, "--at", &at, "--spec", "old.toml"]).output.exits(0);
    assert_eq!((server.requests().len(), last_sent(&server)), (7, json!(["Be brief.", 1, 7, false, 6])));

    let told = fork.output.exits(0).says("the system prompt is changed").says("the option `seed` is removed");
    assert!(!told.says("the tool `fetch__get` is added").stderr.contains("warning"));
}

#[test]
fn a_fork_with_new_settings_can_be_resumed() {
    use verbatim_format::Journal;
    use verbatim_format::frame::{Frame, MAGIC, kind};

    let server = reader();
    let lab = lab(&server);
    let parent = lab.record(&["run", "old.toml", "hello"]);
    let fork = lab.record(&["fork", &parent.journal, "--at", &model_step(&parent, 1), "--spec", "new.toml"]);
    let last_call: u64 = model_step(&fork, 2).parse().unwrap();
    let whole = lab.read(&fork.journal);
    let mut end = MAGIC.len();
    // The copy ends at the first checkpoint after the intent of the last model call.
    for frame in Frame::split(&whole[MAGIC.len()..]) {
        end += frame.size();
        if frame.kind == kind::CHECKPOINT {
            lab.write("cut.vbj", &whole[..end]);
            if Journal::load(&lab.path("cut.vbj")).unwrap().step_count() >= last_call {
                break;
            }
        }
    }
    let resume = |spec| lab.record(&["resume", "cut.vbj", "--spec", spec, "--again", "--unknown", "retry"]).output;
    resume("new.toml").exits(0);
    assert_eq!((server.requests().len(), last_sent(&server)), (6, json!(["Be kind.", 0, null, true, 6])));
    resume("old.toml").exits(0).says("keeps that list").says("the system prompt is changed");
    assert_eq!(last_sent(&server), json!(["Be brief.", 1, 7, true, 6]));
}

#[test]
fn a_journal_of_the_first_release_is_forked_with_new_settings() {
    let server = reader();
    let lab = lab(&server);
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/golden");
    lab.run(&["key", "trust", &format!("{golden}/agent.pub")]).exits(0);
    let fork = lab.record(&["fork", &format!("{golden}/agent.vbj"), "--at", "24", "--spec", "new.toml"]);
    fork.output.exits(0).says("the earlier build of builtin:agent");
    assert_eq!((server.requests().len(), last_sent(&server)), (1, json!(["Be kind.", 0, null, true, 7])));
}

#[test]
fn a_change_that_never_reaches_the_model_is_reported() {
    let server = Upstream::counting();
    let lab = Lab::new(&model(&server));
    let parent = lab.puppet(json!([{"op": "ask", "text": "first"}, {"op": "ask", "text": "second"}]));
    let spec = format!("{}\n[harness]\ncomponent = 'puppet.wasm'\n{NEW}", model(&server));
    lab.write("new.toml", &spec);
    let fork = |at: &str, more: &[&str]| {
        lab.record(&[&["fork", &parent.journal, "--at", at, "--spec", "new.toml"], more].concat()).output.exits(0)
    };
    // This harness sends the tools that it is given, and none of its settings.
    let at = model_step(&parent, 1);
    fork(&at, &[])
        .says("on to the model:\n  the system prompt is added\n  the option `temperature` is added\nverbatim");
    assert_eq!(last_sent(&server), json!(["second", null, null, true, 1]));
    fork(&at, &["--result", "made up"]).says("no model call was made live");
}

#[test]
fn new_settings_do_not_excuse_another_conversation() {
    let server = Upstream::counting();
    let lab = Lab::new(&model(&server));
    let parent = lab.puppet(json!([{"op": "ask", "text": "first"}, {"op": "ask", "text": "second"}]));
    let other = lab.rebuild("puppet", &json!([{"op": "ask", "text": "other"}]));
    lab.write("new.toml", format!("{}\n[harness]\ncomponent = '{other}'\n{NEW}", model(&server)));
    let fork = lab.run(&["fork", &parent.journal, "--at", &model_step(&parent, 1), "--spec", "new.toml"]);
    fork.exits(2).says("$.request.messages[0].blocks[0].text");
    assert_eq!(server.requests().len(), 2);
}
