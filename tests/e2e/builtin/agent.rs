use fastrand::Rng;
use serde_json::{Value, json};
use verbatim_providers::{
    Api, Block, Message, Request, Role, ToolResult, encode_request, read_reply, read_request, repair_history,
};

use super::provider::{self, Item, Scripted, Stop, call};
use super::rules;
use crate::support::Output;
use crate::support::lab::{FOLDERS, Lab, Recorded};
use crate::support::terminal::Terminal;
use crate::support::wire::Upstream;

const APIS: [Api; 4] = [Api::OpenAiChat, Api::OpenAiResponses, Api::Anthropic, Api::Gemini];
const READ: &str = r#"{"path": "/notes/a.txt"}"#;
const WRITE: &str = r#"{"path": "/out/x", "content": "hi"}"#;

fn lab(api: Api, server: &Upstream, more: &str) -> Lab {
    let lab = Lab::new("");
    let model = format!("[model]\napi = '{api}'\nurl = '{}'\nname = 'm'", server.url);
    lab.write("spec.toml", format!("{model}\n[tools.files]\ncomponent = 'builtin:files'\n{FOLDERS}\n{more}"));
    lab
}

fn answer(text: &'static str) -> Scripted {
    (vec![Item::Text(text)], Stop::End)
}

fn bodies(server: &Upstream) -> Vec<Value> {
    server.requests().iter().map(|request| serde_json::from_slice(&request.body).unwrap()).collect()
}

/// Runs the agent on one message, and gives the requests too.
fn play(api: Api, more: &str, replies: Vec<Scripted>) -> (Recorded, Vec<Value>) {
    let server = provider::start(api, move |number, _| replies[number].clone());
    (lab(api, &server, more).record(&["run", "spec.toml", "hello"]), bodies(&server))
}

fn results(api: Api, body: &Value) -> Vec<String> {
    let messages = read_request(api, body.to_string().as_bytes()).unwrap().request.messages;
    let blocks = messages.into_iter().flat_map(|message| message.blocks);
    blocks.filter_map(|block| if let Block::ToolResult(result) = block { Some(result.content) } else { None }).collect()
}

#[test]
fn each_bad_call_gets_its_own_result_in_a_history_that_the_provider_takes() {
    let cases = [
        (call("", "files__read", r#"{"path": "/no"#), "the arguments are not JSON"),
        (call("", "files__read", READ), "a note"),
        (call("twice", "files__read", "[1]"), "must be a JSON object"),
        (call("twice", "files.read now", READ), "there is no tool `files.read now`"),
        (call("functions.read:0", "files__list", ""), "/notes/"),
        (call(&"x".repeat(70), "", "{}"), "there is no tool"),
    ];
    for api in APIS {
        let calls = (cases.iter().map(|(call, _)| call.clone()).collect::<Vec<_>>(), Stop::End);
        let (recorded, bodies) = play(api, "", vec![calls.clone(), calls, answer("Done.")]);
        assert_eq!(recorded.output.exits(0).stdout, "Done.\n");
        let results = results(api, &bodies[2]);
        assert_eq!(results.len(), 2 * cases.len());
        for (result, (_, expected)) in results.iter().zip(cases.iter().cycle()) {
            assert!(result.contains(expected), "{api}: {result}");
        }
    }
}

#[test]
fn an_overload_is_tried_again_at_any_event_and_its_calls_are_not_run() {
    for api in APIS {
        let midway = (vec![Item::Text("Half"), call("a", "files__write", WRITE)], Stop::Overloaded);
        let (recorded, bodies) = play(api, "", vec![(Vec::new(), Stop::Overloaded), midway, answer("Whole.")]);
        assert_eq!((recorded.of_kind("exchange").len(), recorded.of_kind("tool").len()), (3, 0), "{api}");
        assert_eq!(recorded.output.exits(0).says("trying again").stdout, "Whole.\n");
        assert_eq!(bodies[0], bodies[2]);
    }
}

#[test]
fn retries_end_at_their_limit_at_a_lasting_error_and_once_a_tool_has_run_at_the_provider() {
    let failures = APIS.map(|api| (api, (Vec::new(), Stop::Invalid), 1));
    let others = [
        (Api::Anthropic, (Vec::new(), Stop::Overloaded), 3),
        (Api::Anthropic, (vec![Item::Search], Stop::Overloaded), 1),
    ];
    for (api, reply, attempts) in failures.into_iter().chain(others) {
        let (recorded, bodies) = play(api, "", vec![reply; 4]);
        recorded.output.exits(1).says("the model call failed");
        assert_eq!(bodies.len(), attempts, "{api}");
    }
}

#[test]
fn a_paused_turn_is_sent_back_until_it_ends() {
    let replies = vec![
        (vec![Item::Reasoning, Item::Text("Searching."), Item::Search], Stop::Paused),
        (vec![Item::SearchResult, Item::Text("More. ")], Stop::Paused),
        answer("Bern."),
    ];
    let (recorded, bodies) = play(Api::Anthropic, "", replies);
    assert_eq!(recorded.output.exits(0).stdout, "Searching.\n\nMore. \n\nBern.\n");
    let kinds: Vec<_> = rules::items(&bodies[2]["messages"][1]["content"]).iter().map(|block| &block["type"]).collect();
    assert_eq!(json!(kinds), json!(["thinking", "text", "server_tool_use", "web_search_tool_result", "text"]));

    let endless = vec![(vec![Item::Text("Wait")], Stop::Paused); 3];
    play(Api::Anthropic, "[harness]\nmax_steps = 3", endless).0.output.exits(1).says("step limit of 3");
}

#[test]
fn a_call_that_gemini_could_not_read_is_asked_for_again() {
    let replies =
        vec![(Vec::new(), Stop::MalformedCall), (vec![call("", "files__read", READ)], Stop::End), answer("Done.")];
    let (recorded, bodies) = play(Api::Gemini, "", replies);
    assert_eq!(recorded.output.exits(0).stdout, "Done.\n");
    assert!(bodies[1]["contents"][2].to_string().contains("Make it again"));
    assert_eq!(results(Api::Gemini, &bodies[2]), ["a note"]);
}

#[test]
fn every_provider_takes_the_schemas_of_all_types_and_a_name_that_starts_with_a_digit() {
    for api in APIS {
        let server = provider::start(api, move |number, body| {
            let mut names = rules::tools(api, body).into_iter().filter_map(|tool| tool["name"].as_str());
            let name = names.find(|name| name.ends_with("1st__echo-u64")).unwrap();
            let echo = call("a", name, r#"{"value": "18446744073709551615"}"#);
            if number == 0 { (vec![echo], Stop::End) } else { answer("Done.") }
        });
        let tools = "[tools.1st]\ncomponent = 'types.wasm'\n[tools.web]\ncomponent = 'builtin:fetch'";
        lab(api, &server, tools).record(&["run", "spec.toml", "hello"]).output.exits(0);
        assert_eq!(results(api, &bodies(&server)[1]), [u64::MAX.to_string()]);
    }
}

fn bad_reply(random: &mut Rng, stops: &[Stop]) -> Scripted {
    let long_id = "x".repeat(70);
    let item = |random: &mut Rng| match random.usize(..6) {
        0 | 1 => Item::Text(random.choice(["", " \n", "Well, ", "so"]).unwrap()),
        2 => Item::Reasoning,
        _ => call(
            random.choice(["", "a", "a", "call00001", "no-id-00001", "é :0", &long_id]).unwrap(),
            random.choice(["files__read", "files__read", "", "no such.tool", &long_id]).unwrap(),
            random.choice([READ, "", "null", "[1]", "{\"pa", "{}{}", r#"{"path": "/notes/blank"}"#]).unwrap(),
        ),
    };
    ((0..random.usize(..6)).map(|_| item(random)).collect(), *random.choice(stops).unwrap())
}

#[test]
fn no_series_of_bad_replies_ends_a_conversation() {
    const MESSAGES: usize = 30;
    for (seed, api) in (0..).map(|seed: u64| seed * 1000).zip(APIS) {
        let server = provider::start(api, move |number, _| {
            let stops =
                [Stop::End, Stop::End, Stop::End, Stop::Length, Stop::Refusal, Stop::Paused, Stop::MalformedCall];
            let (items, stop) = bad_reply(&mut Rng::with_seed(seed + number as u64), &stops);
            (items, if number % 7 == 3 { Stop::Overloaded } else { stop })
        });
        let lab = lab(api, &server, "[harness]\nsystem = 'Be brief.'");
        lab.write("notes/blank", "\n");
        let mut terminal = Terminal::run(&lab, &["run", "spec.toml", "-o", "j.vbj"]);
        let status = terminal.shows(">").press(&"go on\n".repeat(MESSAGES)).press("\u{4}").ends();
        assert_eq!(status, 0, "{api}: {}", terminal.screen());
        let recorded = lab.check("j.vbj".into(), Output::of_status(status));
        assert_eq!(recorded.steps.iter().filter(|step| step["action"] == "say").count(), MESSAGES, "{api}");
        assert!(recorded.of_kind("tool").len() >= 5, "{api}");
    }
}

/// Another harness, or a fork to another provider, can give the host any history.
#[test]
fn any_history_is_repaired_into_one_that_every_provider_takes() {
    let mut refused_without_repair = 0;
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let origin = random.choice(APIS).unwrap();
        let message = |random: &mut Rng| {
            let result = |id: &str, content: &str| {
                Block::ToolResult(ToolResult { id: id.into(), content: content.into(), is_error: false })
            };
            let blocks = [result("a", "5"), result("", ""), Block::Text(" ".into()), Block::Text("Hi".into())];
            match random.usize(..5) {
                0 => Message { role: Role::System, blocks: vec![Block::Text("Be brief.".into())] },
                1 | 2 => Message { role: Role::User, blocks: blocks.into_iter().filter(|_| random.bool()).collect() },
                _ => {
                    let (items, stop) = bad_reply(random, &[Stop::End]);
                    let stream = provider::stream(origin, &items, stop);
                    let blocks = read_reply(origin, 200, "text/event-stream", stream.as_bytes()).reply.blocks;
                    Message { role: Role::Assistant, blocks }
                }
            }
        };
        let request = Request { messages: (0..8).map(|_| message(&mut random)).collect(), ..Request::default() };
        for api in APIS {
            let check = |request: &Request| {
                rules::check(api, &serde_json::from_slice(&encode_request(api, "m", request)?).unwrap())
            };
            refused_without_repair += usize::from(check(&request).is_err());
            let mut repaired = request.clone();
            repair_history(api, &mut repaired);
            assert_eq!(check(&repaired), Ok(()), "seed {seed}, {api}");
            let mut again = repaired.clone();
            repair_history(api, &mut again);
            assert_eq!(again, repaired, "seed {seed}, {api}");
        }
    }
    assert!(refused_without_repair > 1000, "{refused_without_repair}");
}
