use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use verbatim_format::*;

use super::resent::ResentCalls;
use super::{Diff, Side, diff};

const CHAT: &str = "/v1/chat/completions";
const MESSAGES: &str = "/v1/messages";
const RESPONSES: &str = "/v1/responses";

/// One exchange, in the form that the corpus has.
#[derive(Clone, Deserialize)]
struct Exchange {
    method: String,
    path: String,
    request: String,
    status: u16,
    content_type: String,
    response: String,
}

fn post(path: &str, request: impl ToString, response: impl ToString) -> Exchange {
    let response = response.to_string();
    let content_type = if response.starts_with("data:") { "text/event-stream" } else { "application/json" }.into();
    Exchange {
        method: "POST".into(),
        path: path.into(),
        request: request.to_string(),
        status: 200,
        content_type,
        response,
    }
}

fn stream(events: impl IntoIterator<Item = Value>) -> String {
    events.into_iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn write(steps: impl FnOnce(&Writer)) -> Journal {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("j");
    let writer =
        Writer::create(&path, Opening::new("t", Origin::Observed), SigningKey::from_seed("t", &[7; 32])).unwrap();
    writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
    steps(&writer);
    writer.seal(EndReason::Completed).unwrap();
    Journal::load(&path).unwrap()
}

fn add_exchange(writer: &Writer, parent: Option<u64>, exchange: &Exchange) {
    let target = format!("{} https://llm.example{}", exchange.method, exchange.path);
    let step = writer.begin(parent, 1, &Call::new(Op::Exchange).target(target).data(&*exchange.request)).unwrap();
    let head = format!("{}\ncontent-type: {}\n", exchange.status, exchange.content_type);
    writer.fact(step, FactKind::Head, head.as_bytes()).unwrap();
    writer.chunk(step, exchange.response.as_bytes()).unwrap();
    writer.finish(step, &Answer::http(exchange.status)).unwrap();
}

fn record(session: &[Exchange]) -> Journal {
    write(|writer| session.iter().for_each(|exchange| add_exchange(writer, None, exchange)))
}

fn compare(a: &[Exchange], b: &[Exchange]) -> Diff {
    diff(&record(a), &record(b)).unwrap()
}

/// A session in each API. `run` decides the ids, the times, the usage and how the streams are cut.
fn samples(run: usize) -> Vec<Vec<Exchange>> {
    let id = |name: &str| format!("{name}_{run}");
    let cut = |text: &str| -> Vec<String> {
        text.as_bytes().chunks(3 + run).map(|part| str::from_utf8(part).unwrap().into()).collect()
    };
    let arguments = r#"{"id":7,"call_id":"kept"}"#;
    let user = json!({"role": "user", "content": "Go."});
    let tools = json!([{"type": "function", "function": {"name": "pay", "parameters": {"properties": {"id": {"type": "string"}}}}}]);

    let call = |name| json!({"id": id(name), "type": "function", "function": {"name": name, "arguments": arguments}});
    let result = |name| json!({"role": "tool", "tool_call_id": id(name), "content": name});
    let chunk =
        |delta| json!({"id": id("chat"), "created": run, "model": "m", "choices": [{"index": 0, "delta": delta}]});
    let mut chunks: Vec<_> = cut("Paying now.").into_iter().map(|text| chunk(json!({"content": text}))).collect();
    for (index, name) in ["pay", "log"].into_iter().enumerate() {
        chunks.push(chunk(json!({"tool_calls": [{"index": index, "id": id(name), "function": {"name": name}}]})));
        let fragment = |text| chunk(json!({"tool_calls": [{"index": index, "function": {"arguments": text}}]}));
        chunks.extend(cut(arguments).into_iter().map(fragment));
    }
    chunks.push(json!({"choices": [{"index": 0, "finish_reason": "tool_calls"}], "usage": {"prompt_tokens": run}}));
    let history =
        json!([user, {"role": "assistant", "tool_calls": [call("pay"), call("log")]}, result("pay"), result("log")]);
    let choice = |index, text| json!({"index": index, "finish_reason": "stop", "message": {"content": text}});
    let chat = vec![
        post(
            CHAT,
            json!({"messages": [user], "tools": tools, "metadata": {"id": "a"}}),
            stream(chunks) + "data: [DONE]\n\n",
        ),
        post(
            CHAT,
            json!({"messages": history, "n": 2}),
            json!({"id": id("chat"), "choices": [choice(0, "yes"), choice(1, "no")]}),
        ),
    ];

    let block = json!({"type": "server_tool_use", "id": id("tool"), "name": "web_fetch", "input": {}});
    let mut events = vec![
        json!({"type": "message_start", "message": {"id": id("msg"), "usage": {"input_tokens": run}}}),
        json!({"type": "content_block_start", "index": 0, "content_block": block}),
    ];
    let delta = |text| json!({"type": "content_block_delta", "index": 0, "delta": {"type": "input_json_delta", "partial_json": text}});
    events.extend(cut(arguments).into_iter().map(delta));
    events.extend([
        json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}}),
        json!({"type": "message_stop"}),
    ]);
    let pings = "event: ping\ndata: {\"type\":\"ping\"}\n\n".repeat(run);
    let messages = vec![post(MESSAGES, json!({"messages": [user]}), stream(events) + &pings)];

    let item = json!({"type": "mcp_call", "id": id("item"), "name": "select", "arguments": arguments, "output": "1"});
    let response = json!({"id": id("resp"), "created_at": run, "status": "completed", "output": [item]});
    let delta = |(number, text)| json!({"type": "response.output_text.delta", "sequence_number": number, "item_id": id("text"), "delta": text});
    let events = cut("All is well.").into_iter().enumerate().map(delta);
    let responses = vec![
        post(RESPONSES, json!({"input": "Go.", "previous_response_id": "resp_kept"}), &response),
        post(RESPONSES, json!({"input": "On.", "previous_response_id": id("resp")}), stream(events)),
        Exchange { method: "GET".into(), ..post(&format!("{RESPONSES}/{}", id("resp")), "", response) },
    ];
    vec![chat, messages, responses]
}

#[test]
fn a_fragment_that_is_sent_twice_differs_from_one_that_is_sent_once() {
    let session = |delta: &Value, times| {
        let events = vec![json!({"choices": [{"index": 0, "delta": delta}]}); times];
        [post(CHAT, json!({}), stream(events))]
    };
    let is_same = |delta: Value| compare(&session(&delta, 1), &session(&delta, 2)).changes.is_empty();
    assert!(!is_same(json!({"audio": {"transcript": "0"}})));
    assert!(!is_same(json!({"tool_calls": [{"index": 0, "function": {"name": "go"}}]})));
    assert!(is_same(json!({"role": "assistant", "refusal": ""})));
}

/// A value with nothing inside it, in a body or in the event on one of its lines.
struct Leaf {
    session: usize,
    exchange: usize,
    is_reply: bool,
    line: Option<usize>,
    pointer: String,
}

/// The JSON pointer and the position of every leaf.
fn leaves(value: &Value, pointer: &str, position: &str) -> Vec<(String, String)> {
    let field = |(key, field): (&String, &Value)| {
        let escaped = key.replace('~', "~0").replace('/', "~1");
        leaves(field, &format!("{pointer}/{escaped}"), &format!("{position}.{key}"))
    };
    let item = |(index, item): (usize, &Value)| leaves(item, &format!("{pointer}/{index}"), &format!("{position}[*]"));
    match value {
        Value::Object(fields) if !fields.is_empty() => fields.iter().flat_map(field).collect(),
        Value::Array(items) if !items.is_empty() => items.iter().enumerate().flat_map(item).collect(),
        _ => vec![(pointer.into(), position.into())],
    }
}

/// A body as one JSON value, or else each of its events with its line.
fn documents(body: &str) -> Vec<(Option<usize>, Value)> {
    let event =
        |(number, line): (usize, &str)| Some((Some(number), serde_json::from_str(line.strip_prefix("data:")?).ok()?));
    serde_json::from_str(body)
        .map_or_else(|_| body.split('\n').enumerate().filter_map(event).collect(), |whole| vec![(None, whole)])
}

fn change(body: &mut String, leaf: &Leaf) {
    let (_, mut document) = documents(body).into_iter().find(|(line, _)| *line == leaf.line).unwrap();
    let value = document.pointer_mut(&leaf.pointer).unwrap();
    *value = match &*value {
        Value::String(text) => format!("{text}~").into(),
        Value::Bool(truth) => (!truth).into(),
        Value::Number(number) => number.as_i64().map_or(json!(0.123), |number| json!(number ^ 1)),
        _ => "~".into(),
    };
    let Some(number) = leaf.line else { return *body = document.to_string() };
    let mut lines: Vec<_> = body.split('\n').map(String::from).collect();
    lines[number] = format!("data: {document}");
    *body = lines.join("\n");
}

fn is_listed(found: &Diff, is_reply: bool, position: &str) -> bool {
    let part = if is_reply { "model reply" } else { "model request" };
    let selector = regex::Regex::new(r"\[type=\w+\]").unwrap();
    found.ignored.iter().filter(|ignored| ignored.part == part).any(|ignored| {
        let rest = position.strip_prefix(&*selector.replace_all(ignored.position, "[*]"));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    })
}

/// Changes one leaf at a time. Of the leaves at one position in one kind of body or event, the seed picks one.
/// To be quick, it also picks `most` positions, unless `VERBATIM_SEED` is set. Returns how many changes were noticed.
fn check_leaves(sessions: &[Vec<Exchange>], most: usize) -> usize {
    let (seed, most) = std::env::var("VERBATIM_SEED").map_or((13, most), |seed| (seed.parse().unwrap(), 1 << 16));
    let mut random = fastrand::Rng::with_seed(seed);
    let mut by_position: BTreeMap<_, Vec<Leaf>> = BTreeMap::new();
    for (session, exchanges) in sessions.iter().enumerate() {
        for (exchange, Exchange { path, request, response, .. }) in exchanges.iter().enumerate() {
            for (is_reply, body) in [(false, request), (true, response)] {
                for (line, document) in documents(body) {
                    for (pointer, position) in leaves(&document, "", "$") {
                        let kind = (path.rsplit('/').next(), is_reply, line.is_some(), document["type"].to_string());
                        let leaf = Leaf { session, exchange, is_reply, line, pointer };
                        by_position.entry((position, kind)).or_default().push(leaf);
                    }
                }
            }
        }
    }
    let originals: Vec<_> = sessions.iter().map(|session| record(session)).collect();
    let mut noticed = 0;
    for ((position, _), leaves) in random.choose_multiple(by_position, most) {
        let leaf = random.choice(&leaves).unwrap();
        let mut session = sessions[leaf.session].clone();
        let exchange = &mut session[leaf.exchange];
        change(if leaf.is_reply { &mut exchange.response } else { &mut exchange.request }, leaf);
        let found = diff(&originals[leaf.session], &record(&session)).unwrap();
        assert!(
            !found.changes.is_empty() || is_listed(&found, leaf.is_reply, &position),
            "seed {seed}: {position} was not noticed in exchange {} of session {}",
            leaf.exchange,
            leaf.session
        );
        noticed += usize::from(!found.changes.is_empty());
    }
    noticed
}

#[test]
fn a_change_to_any_leaf_of_the_samples_is_noticed_unless_it_is_listed() {
    assert!(check_leaves(&samples(1), 200) > 40);
}

#[test]
fn a_change_to_any_leaf_of_the_corpus_is_noticed_unless_it_is_listed() {
    let Some(corpus) = std::env::var_os("VERBATIM_CORPUS") else {
        // The test harness would hide what `eprintln!` writes.
        let notice = b"skipped: VERBATIM_CORPUS is not set, so `diff` was not checked on recorded traffic\n";
        return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    };
    let mut paths: Vec<_> =
        Path::new(&corpus).join("wire").read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    paths.sort();
    let sessions: Vec<_> =
        paths.iter().map(|path| serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()).collect();
    let noticed = check_leaves(&sessions, 200);
    println!("{noticed} changes were noticed");
    assert!(noticed > 0);
}

#[test]
fn new_ids_times_usage_and_other_cuts_of_a_stream_make_no_difference() {
    for (a, b) in samples(1).iter().zip(&samples(2)) {
        let changes = compare(a, b).changes;
        assert!(changes.is_empty(), "{changes:?}");
    }
}

#[test]
fn results_that_answer_each_others_calls_differ() {
    let a = samples(1).remove(0);
    let mut b = a.clone();
    let mut request: Value = serde_json::from_str(&b[1].request).unwrap();
    request["messages"][2]["tool_call_id"] = "log_1".into();
    request["messages"][3]["tool_call_id"] = "pay_1".into();
    b[1].request = request.to_string();
    assert_eq!(compare(&a, &b).changes[0].fields[0].path, "$.request.messages[2].tool_call_id");
}

#[test]
fn what_a_json_reader_would_lose_and_the_url_and_status_make_a_difference() {
    let calls = |arguments| json!({"choices": [{"message": {"tool_calls": [{"function": {"arguments": arguments}}]}}]});
    let asks = |text| format!(r#"{{"messages":[{{"role":"user","content":"{text}"}}]}}"#);
    let pairs = [
        ["[100000000000000000001]", "[100000000000000000002]"].map(|text| post(CHAT, "{}", calls(text))),
        [r#"{"to":"a","to":"b"}"#, r#"{"to":"c","to":"b"}"#].map(|text| post(CHAT, "{}", calls(text))),
        [r"\ud83d", r"\ud83e"].map(|text| post(CHAT, asks(text), "{}")),
        ["/test", "/live"].map(|place| post(&format!("{place}{CHAT}"), asks("a"), "{}")),
        [401, 500].map(|status| Exchange { status, ..post(CHAT, "{}", "{}") }),
        ["one", "two"].map(|stray| post(CHAT, "{}", format!("data: {{}}\n\n{stray}"))),
    ];
    for [a, b] in pairs {
        let first = post(CHAT, asks("first"), "{}");
        assert_eq!(compare(&[first.clone(), a.clone()], &[first, b.clone()]).changes.len(), 1, "{}", a.response);
        assert_eq!(compare(&[a], &[b]).changes.len(), 1);
    }
}

#[test]
fn only_the_id_of_an_mcp_message_itself_may_differ() {
    let session = |id: u64, inner: u64| {
        write(|writer| {
            let call = Call::new(Op::Mcp { from_server: false }).target("ping").data(json!({"id": id}).to_string());
            let answer = Answer::ok(json!({"id": id, "error": {"data": {"id": inner}}}).to_string());
            writer.finish(writer.begin(None, 1, &call).unwrap(), &answer).unwrap();
        })
    };
    assert!(diff(&session(1, 1), &session(2, 1)).unwrap().changes.is_empty());
    assert_eq!(diff(&session(1, 1), &session(1, 2)).unwrap().changes[0].fields[0].path, "$.result.error.data.id");
}

#[test]
fn what_the_host_received_counts_even_if_the_harness_was_told_the_same() {
    let session = |second_choice: &str| {
        write(|writer| {
            let step = writer.begin(None, 1, &Call::new(Op::Model).target("m").data("{}")).unwrap();
            add_exchange(writer, Some(step), &post(CHAT, "{}", json!({"choices": [{}, {"text": second_choice}]})));
            writer.finish(step, &Answer::ok("{}")).unwrap();
        })
    };
    assert_eq!(diff(&session("a"), &session("b")).unwrap().changes[0].fields[0].path, "$.result.choices[1].text");
}

#[test]
fn two_sandboxes_may_differ_only_in_what_each_session_chooses_anew() {
    let report = |run: u32| {
        let mounts =
            format!("{run} 1 0:{run} /srv /work ro - ext4 a rw\n9 1 0:{run} /file /work/{run}.vbj ro - tmpfs a rw\n");
        let kernel = json!({
            "mounts": mounts,
            "status": format!("NSpid:\t{run}\t2\nCapEff:\t0000\n"),
            "interfaces": format!("  lo: {run}\n"),
            "namespaces": format!("net net:[{run}] net:[1]\n"),
            "descriptors": format!("0 pipe:[{run}]\n"),
            "later": "a",
        });
        let environment = json!({"VERBATIM_SESSION": run.to_string(), "LOG": "info"});
        json!({"kernel": kernel, "environment": environment, "hidden": ["/srv/.env", format!("/srv/{run}.vbj")]})
            .to_string()
    };
    let session = |report: String| {
        write(|writer| {
            let step = writer.begin(None, 1, &Call::new(Op::Sandbox).data(report)).unwrap();
            writer.finish(step, &Answer::default()).unwrap();
        })
    };
    let first = session(report(20));
    assert!(diff(&first, &session(report(30))).unwrap().changes.is_empty());
    for (from, to) in [
        ("/work ro", "/work rw"),
        ("/srv /work", "/ /work"),
        ("0000", "00ff"),
        ("  lo:", "eth0:"),
        ("net:[30]", "net:[1]"),
        ("0 pipe", "7 pipe"),
        ("\"a\"", "\"b\""),
        ("info", "debug"),
        (".env", ".other"),
    ] {
        assert_eq!(diff(&first, &session(report(30).replace(from, to))).unwrap().changes.len(), 1, "{to}");
    }
}

#[test]
fn two_snapshots_may_differ_only_in_the_times_of_what_was_captured() {
    let session = |manifest: &str| {
        write(|writer| {
            let call = Call::new(Op::Snapshot { contents: Digest::of(manifest.as_bytes()) }).data(manifest);
            writer.finish(writer.begin(None, 1, &call).unwrap(), &Answer::default()).unwrap();
        })
    };
    let manifest =
        format!("+ file 644 3 10.0 {} /a\n~ file 644 9 20.0 too_large /big\n- none /gone\n", "ab".repeat(32));
    let changes = |from, to| diff(&session(&manifest), &session(&manifest.replace(from, to))).unwrap().changes.len();
    assert_eq!(changes("10.0", "11.0"), 0);
    for (from, to) in
        [("ab", "cd"), ("644 3", "755 3"), ("/a\n", "/b\n"), ("20.0", "21.0"), ("- none /gone\n", ""), ("+", "?")]
    {
        assert_eq!(changes(from, to), 1, "{to}");
    }
}

/// A conversation of 40 turns whose call ids depend on `run`. `edit` may change the history that each request resends.
fn long_conversation(run: usize, edit: impl Fn(usize, &mut Vec<Value>)) -> Vec<Exchange> {
    let mut history = vec![json!({"role": "user", "content": "Tidy up. ".repeat(20)})];
    let turn = |turn| {
        let id = format!("call_{run}_{turn}");
        let call = json!({"id": id, "type": "function", "function": {"name": "read", "arguments": "{}"}});
        let message = json!({"role": "assistant", "tool_calls": [call]});
        let mut sent = history.clone();
        edit(turn, &mut sent);
        let reply = json!({"choices": [{"index": 0, "finish_reason": "tool_calls", "message": message}]});
        history.extend([message, json!({"role": "tool", "tool_call_id": id, "content": format!("{turn:x>100}")})]);
        post(CHAT, json!({"model": "m", "messages": sent}), reply)
    };
    (0..40).map(turn).collect()
}

#[test]
fn resent_history_is_compared_once() {
    for other_run in [1, 2] {
        let journals = [1, other_run].map(|run| record(&long_conversation(run, |_, _| ())));
        let [mut a, mut b] = journals.each_ref().map(|journal| Side::read(journal).unwrap());
        let mut calls = ResentCalls::new(journals.each_ref());
        let mut is_sure = |step: &u64| calls.are_surely_alike([&mut a.reader, &mut b.reader], [*step; 2]).unwrap();
        assert!((1..=40).filter(|step| !is_sure(step)).count() <= 1, "run {other_run}");
        if other_run == 1 {
            let [one, other] = journals.each_ref().map(|journal| journal.step(40).unwrap().intent.call.data);
            let ranges = calls.ranges_to_compare(one, other).unwrap();
            assert!(ranges.iter().map(|range| range.end - range.start).sum::<u64>() < one.span / 20);
        }
    }
}

#[test]
fn a_change_anywhere_in_resent_history_is_found() {
    for (other_run, message) in [1, 2].into_iter().flat_map(|run| [0, 2, 30, 56, 58].map(|message| (run, message))) {
        let edit = |turn, sent: &mut Vec<Value>| {
            if turn >= 30 {
                sent[message]["content"] =
                    sent[message]["content"].as_str().unwrap().replacen(['x', 'T'], "y", 1).into();
            }
        };
        let changes = compare(&long_conversation(1, |_, _| ()), &long_conversation(other_run, edit)).changes;
        assert_eq!(changes[0].a, Some(31), "run {other_run}, message {message}");
    }
}
