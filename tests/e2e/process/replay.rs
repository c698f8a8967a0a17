use serde_json::{Value, json};
use verbatim_format::{Answer, Call, Declaration, EndReason, FactKind, FileAction, Op, Opening, Origin, Role};

use super::wire::{Upstream, post};
use super::{Agent, CHAT, completion, question, steps, world_with};
use crate::support::World;

/// The answer to each text is "answer N", counting from 0.
fn recorded(texts: &[&str]) -> (World, Upstream) {
    let upstream = Upstream::counting();
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    texts.iter().for_each(|text| drop(agent.ask(&question(text))));
    agent.exit(0).exits(0);
    (world, upstream)
}

#[test]
fn a_miss_names_the_nearest_step_the_path_both_values_and_a_rule_that_works() {
    let (world, upstream) = recorded(&["list the clusters", "delete staging"]);
    let agent = Agent::replay(&world, &[]);
    let miss = agent.ask(&question("delete production"));
    assert_eq!((miss.status(), miss.header("x-should-retry")), (400, Some("false")));
    let error: Value = serde_json::from_slice(&miss.body).unwrap();
    assert!(error["error"]["message"].as_str().unwrap().contains("delete staging"));
    let report = agent.exit(0).exits(1).says("diverged").says("the nearest is step 3").says("at $.messages[0].content");
    report
        .says(r#"recorded: "delete staging""#)
        .says(r#"replayed: "delete production""#)
        .says(r"--ignore '$.messages[0].content ~ ^delete \w+$'");

    world.write("my rules é", "\u{feff}# the target\r\n\r\n$.messages[*].content ~ staging|production\r\n");
    for (options, answer) in
        [(["--ignore", "$.messages[0].content"], "answer 0"), (["--ignore-file", "my rules é"], "answer 1")]
    {
        let agent = Agent::replay(&world, &options);
        assert_eq!(agent.ask(&question("delete production")).text(), completion(answer));
        agent.ask(&question("list the clusters"));
        agent.exit(0).exits(0).says("matched").says("ignoring $.messages[").says("ran with --no-sandbox");
    }
    assert_eq!(upstream.requests().len(), 2);
}

#[test]
fn key_order_incidental_headers_and_the_order_of_model_calls_do_not_matter() {
    let (world, _) = recorded(&["a", "b", "c"]);
    let agent = Agent::replay(&world, &["--json"]);
    let reordered = r#"{ "messages": [{"content": "\u0063", "role": "user"}], "model": "m" }"#;
    assert_eq!(
        post(&agent.url(CHAT), &["user-agent: other"], reordered.as_bytes()).finish().text(),
        completion("answer 2")
    );
    assert_eq!(agent.ask(&question("a")).text(), completion("answer 0"));
    assert_eq!(agent.ask(&question("b")).text(), completion("answer 1"));
    let report = agent.exit(9).exits(9).json();
    assert_eq!(
        (&report["verdict"], &report["answered_calls"], &report["trusted"]),
        (&json!("matched"), &json!(3), &json!(true))
    );
}

#[test]
fn headers_that_select_a_version_or_feature_are_compared_unless_a_rule_says_otherwise() {
    let world = world_with(&Upstream::counting());
    let run = |agent: Agent, headers: &[&str]| {
        post(&agent.url(CHAT), headers, question("a").as_bytes()).finish();
        agent.exit(0)
    };
    run(Agent::record(&world), &["anthropic-version: 1", "anthropic-beta: a,b"]).exits(0);
    let replay = |options: &[&str], headers: &[&str]| run(Agent::replay(&world, options), headers);
    replay(&[], &["Anthropic-Beta: b", "anthropic-beta: a", "anthropic-version: 1"]).exits(0);
    replay(&[], &["anthropic-version: 1", "anthropic-beta: a,b", "openai-beta: c"]).exits(1);
    replay(&[], &["anthropic-version: 1"]).exits(1).says("recorded: a,b");

    let newer = ["anthropic-version: 2", "anthropic-beta: a, b"];
    replay(&[], &newer).exits(1).says("replayed: 2").says("--ignore 'header anthropic-version'");
    replay(&["--ignore", "header anthropic-version"], &newer).exits(0).says("ignoring header anthropic-version");
    let preset = ["--ignore-preset", "claude-code"];
    replay(&preset, &["anthropic-version: 1", "anthropic-beta: a,oauth-2025-04-20,b"]).exits(0);
    replay(&preset, &["anthropic-version: 1", "anthropic-beta: a,other-2025-04-20,b"]).exits(1);
}

#[test]
fn a_cassette_has_its_headers_compared_only_if_it_saved_them() {
    for (headers, status) in [(json!({}), 0), (json!({"OpenAI-Beta": ["v2"]}), 0), (json!({"OpenAI-Beta": ["v1"]}), 1)]
    {
        let world = World::new();
        let uri = format!("https://llm.invalid/v1{CHAT}");
        let request = json!({"method": "POST", "uri": uri, "headers": headers, "body": question("a")});
        let response = json!({"status": {"code": 200}, "headers": {}, "body": {"string": completion("b")}});
        let cassette = json!({"version": 1, "interactions": [{"request": request, "response": response}]});
        world.write("cassette.json", cassette.to_string());
        world.run(&["import", "cassette.json"]).exits(0);
        let agent = Agent::start(&world, &["replay", "last"]);
        post(&agent.url(CHAT), &["openai-beta: v2"], format!("{} ", question("a")).as_bytes()).finish();
        agent.exit(0).exits(status);
    }
}

#[test]
fn a_boundary_may_differ_only_in_a_body_that_is_declared_as_multipart() {
    for (media_type, status) in [("multipart/form-data", 0), ("text/plain", 1)] {
        let world = world_with(&Upstream::counting());
        let run = |agent: Agent, boundary: &str| {
            let header = format!("content-type: {media_type}; boundary={boundary}");
            post(&agent.url("/files"), &[&header], format!("--{boundary}\r\n\r\nx\r\n--{boundary}--").as_bytes())
                .finish();
            agent.exit(0)
        };
        run(Agent::record(&world), "delete-staging").exits(0);
        run(Agent::replay(&world, &[]), "delete-production").exits(status);
    }
}

#[test]
fn a_long_response_is_replayed_whole_and_in_parts() {
    let body: String = (0..300_000).map(|number| format!("{number} ")).collect();
    let sent = body.clone();
    let upstream = Upstream::start(move |_, _, out| out.json(200, "", &sent));
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    post(&agent.url("/file"), &[], b"").finish();
    agent.exit(0).exits(0);

    let agent = Agent::replay(&world, &[]);
    let mut response = post(&agent.url("/file"), &[], b"");
    let parts: Vec<_> = std::iter::from_fn(|| response.next_chunk().filter(|part| !part.is_empty())).collect();
    assert!(parts.iter().all(|part| part.len() <= 256 << 10));
    assert!(parts.concat() == body.as_bytes());
    agent.exit(0).exits(0);
}

#[test]
fn a_revoked_signer_matches_only_for_a_journal_that_the_ledger_shows_to_be_older() {
    let (world, _) = recorded(&["a"]);
    let signer = world.home().signing_key().unwrap().public().to_string();
    let elsewhere = World::new();
    elsewhere.write("run.vbj", world.read("run.vbj"));
    elsewhere.home().signing_key().unwrap();
    elsewhere.run(&["key", "revoke", &signer]).exits(0);
    elsewhere.run(&["replay", "run.vbj", "--", "true"]).exits(3).says("the journal's signer is revoked");

    world.run(&["key", "rotate"]).exits(0);
    world.run(&["key", "revoke", &signer]).exits(0);
    let agent = Agent::replay(&world, &[]);
    agent.ask(&question("a"));
    agent.exit(0).exits(0);
}

#[test]
fn an_ignore_file_without_end_is_refused() {
    World::new().run(&["replay", "run.vbj", "--ignore-file", "/dev/zero", "--", "true"]).exits(2).says("1 MiB");
}

#[test]
fn equal_requests_are_answered_in_order_once_each_whatever_lies_between() {
    let texts: Vec<_> = (0..24).map(|number| ["a", "b", "c"][number * number / 5 % 3]).collect();
    let (world, _) = recorded(&texts);
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut order = texts.clone();
        let agent = Agent::replay(&world, &["--json"]);
        rng.shuffle(&mut order);
        let mut left: Vec<_> = texts.iter().enumerate().collect();
        for text in order {
            let (number, _) = left.remove(left.iter().position(|(_, recorded)| **recorded == text).unwrap());
            let body = question(text) + if rng.bool() { " " } else { "" };
            assert_eq!(agent.ask(&body).text(), completion(&format!("answer {number}")));
        }
        assert!(agent.ask(&question("a")).text().contains("used up"));
        let miss = &agent.exit(0).exits(1).json()["misses"][0];
        let last = texts.iter().rposition(|text| *text == "a").unwrap() + 2;
        assert_eq!((&miss["cause"], &miss["nearest_step"]), (&json!("used_up"), &json!(last)));
    }
}

#[test]
fn concurrent_calls_each_get_their_own_answer() {
    let both = std::sync::Barrier::new(2);
    let upstream = Upstream::start(move |_, request, mut out| {
        out.head(200, "");
        both.wait();
        out.chunk(&request.body);
        out.end();
    });
    let world = world_with(&upstream);
    for (start, texts) in [(["record", "-o", "run.vbj"], ["a", "b"]), (["replay", "run.vbj", "--json"], ["b", "a"])] {
        let agent = Agent::start(&world, &start);
        let pending = texts.map(|text| (text, post(&agent.url("/echo"), &[], text.as_bytes())));
        pending.into_iter().rev().for_each(|(text, response)| assert_eq!(response.finish().text(), text));
        agent.exit(0).exits(0);
    }
}

#[test]
fn stopping_early_or_calling_elsewhere_diverges() {
    let (world, _) = recorded(&["a", "b"]);
    let agent = Agent::replay(&world, &[]);
    agent.ask(&question("a"));
    agent.exit(0).exits(1).says("diverged").says("step 3 was never asked for");

    let agent = Agent::replay(&world, &[]);
    assert_eq!(post(&agent.url("/responses"), &[], question("a").as_bytes()).finish().status(), 400);
    ["a", "b"].iter().for_each(|text| assert_eq!(agent.ask(&question(text)).status(), 200));
    agent.exit(0).exits(1).says("at the destination");
}

#[test]
fn each_attempt_is_a_step_and_replay_asks_for_no_wait() {
    let upstream = Upstream::start(|number, _, out| match number {
        0 => out.json(429, "retry-after: 30\r\n", "{}"),
        1 => out.json(503, "retry-after-ms: 9000\r\nx-should-retry: true\r\n", "{}"),
        _ => out.json(200, "", completion("at last")),
    });
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    assert_eq!([(); 3].map(|()| agent.ask(&question("a")))[0].header("retry-after"), Some("30"));
    agent.exit(0).exits(0);
    assert_eq!(
        steps(&world)[1..].iter().map(|step| step["status"].as_u64().unwrap()).collect::<Vec<_>>(),
        [429, 503, 200]
    );
    let agent = Agent::replay(&world, &[]);
    let [limited, failed, _] = [(); 3].map(|()| agent.ask(&question("a")));
    assert_eq!((limited.status(), limited.header("retry-after")), (429, Some("0")));
    assert_eq!((failed.header("retry-after-ms"), failed.header("x-should-retry")), (Some("1"), Some("true")));
    agent.exit(0).exits(0);
}

#[test]
fn a_replay_needs_no_key_upstream_or_trust_unless_a_key_is_named() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream).with_variable("OPENAI_API_KEY", "sk-real-0123456789");
    let agent = Agent::record(&world);
    agent.ask(&question("a"));
    agent.exit(0).exits(0);
    let elsewhere = World::new();
    elsewhere.write("run.vbj", world.read("run.vbj"));
    let agent = Agent::replay(&elsewhere, &["--json"]);
    assert!(agent.environment["OPENAI_API_KEY"].contains("placeholder"));
    assert_eq!(agent.ask(&question("a")).text(), completion("answer 0"));
    assert_eq!(agent.exit(0).exits(0).json()["trusted"], false);
    let other = elsewhere.home().signing_key().unwrap().public().to_string();
    elsewhere.run(&["replay", "run.vbj", "--key", &other, "--", "true"]).exits(3).says("was not run");
}

#[test]
fn a_journal_that_is_damaged_cut_or_empty_never_matches() {
    let (world, _) = recorded(&["a"]);
    let mut bytes = world.read("run.vbj");
    world.write("run.vbj", &bytes[..bytes.len() - 1]);
    let agent = Agent::replay(&world, &[]);
    assert_eq!([agent.ask(&question("a")).status(), agent.ask(&question("b")).status()], [200, 400]);
    agent.exit(0).exits(3).says("incomplete").says("no seal");

    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    world.write("run.vbj", bytes);
    world.run(&["replay", "run.vbj", "--no-sandbox", "--", "touch", "ran"]).exits(1).says("broken");
    assert!(!world.path("ran").exists());

    recorded(&[])
        .0
        .run(&["replay", "run.vbj", "--no-sandbox", "--", "true"])
        .exits(3)
        .says("holds no model or MCP call");
}

#[test]
fn one_flag_records_once_and_then_replays_but_never_records_in_ci() {
    let upstream = Upstream::counting();
    let arguments = ["replay", "journals/run.vbj", "--record-if-missing"];
    let in_ci = world_with(&upstream).with_variable("CI", "true");
    in_ci.run(&[&arguments[..], &["--", "touch", "ran"]].concat()).exits(2).says("nothing is recorded while CI is set");
    assert!(!in_ci.path("ran").exists() && !in_ci.path("journals").exists());

    let world = world_with(&upstream);
    for word in ["recorded 1 model call", "matched"] {
        let agent = Agent::start(&world, &arguments);
        assert_eq!(agent.ask(&question("a")).text(), completion("answer 0"));
        agent.exit(0).exits(0).says(word);
    }
    assert_eq!(upstream.requests().len(), 1);
}

#[test]
fn a_tool_that_ran_inside_the_agent_is_shown_as_its_own_report() {
    let call = json!({"role": "assistant", "tool_calls": [{"id": "c1", "type": "function", "function": {"name": "shell", "arguments": "{\"run\":\"ls\"}"}}]});
    let reply = json!({"choices": [{"message": call, "finish_reason": "tool_calls"}]}).to_string();
    let upstream = Upstream::start(move |number, _, out| out.json(200, "", [&reply, &completion("done")][number]));
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    agent.ask(&question("look"));
    let history =
        json!([{"role": "user", "content": "look"}, call, {"role": "tool", "tool_call_id": "c1", "content": "a.txt"}]);
    agent.ask(&json!({"model": "m", "messages": history}).to_string());
    agent.exit(0).exits(0);
    let sub = &steps(&world)[1]["sub"][0];
    assert_eq!((&sub["target"], &sub["result"], &sub["reported"]), (&json!("shell"), &json!("a.txt"), &json!(true)));
    world.run(&["log", "run.vbj"]).says("reported");
}

#[test]
fn a_value_that_was_taken_for_a_credential_is_not_said_to_match() {
    let upstream = Upstream::counting();
    let run = |world: &World, agent: Agent, value: &str| {
        agent.ask(&question(&format!("delete {value}")));
        post(&agent.url(&format!("/files/{value}?api-key={value}")), &[], b"").finish();
        assert!(!world.run(&["log", "run.vbj", "--full"]).stdout.contains(value));
        agent.exit(0)
    };
    let world = world_with(&upstream).with_variable("S3_KEY", "staging-2026.csv");
    run(&world, Agent::record(&world), "staging-2026.csv").exits(0);
    let world = world.with_variable("S3_KEY", "production-2026.csv");
    let replay = |options: &[&str]| run(&world, Agent::replay(&world, options), "production-2026.csv");
    replay(&[]).exits(3).says("step 2 holds what looks like a credential");
    replay(&["--ignore", "$.messages"]).exits(3).says("step 3 holds");
    replay(&["--ignore", "credentials"]).exits(0).says("ignoring credentials");
}

/// Signs a journal of a process with one model call and perhaps one more step, and replays that call against it.
fn replay_handwritten(origin: Origin, settings: &str, extra: Option<(Op, Answer)>) -> crate::support::Output {
    let world = World::new();
    let recording = world.home().record(Some(&world.path("run.vbj")), Opening::new("agent", origin)).unwrap();
    let writer = &recording.writer;
    let agent = writer.declare(Declaration::outside("agent", Role::Process, origin)).unwrap();
    let process = writer.begin(None, agent, &Call::new(Op::Process).target("sh").detail(settings).data("[]")).unwrap();
    let request = Call::new(Op::Exchange).target(format!("POST https://llm.invalid/v1{CHAT}")).data(question("a"));
    let exchange = writer.begin(Some(process), agent, &request).unwrap();
    writer.fact(exchange, FactKind::Head, b"200\n").unwrap();
    writer.chunk(exchange, b"{}").unwrap();
    writer.finish(exchange, &Answer::http(200)).unwrap();
    if let Some((op, answer)) = extra {
        writer.finish(writer.begin(Some(process), agent, &Call::new(op)).unwrap(), &answer).unwrap();
    }
    writer.finish(process, &Answer::default()).unwrap();
    recording.seal(EndReason::Completed).unwrap();

    let agent = Agent::replay(&world, &[]);
    assert_eq!(agent.ask(&question("a")).status(), 200);
    agent.exit(0)
}

const SETTINGS: &str = r#"{"upstreams": {"openai": "https://llm.invalid/v1"}, "keys": []}"#;

#[test]
fn a_step_that_is_neither_answered_nor_evidence_never_matches() {
    let replay = |origin, op, answer| replay_handwritten(origin, SETTINGS, Some((op, answer)));
    replay(Origin::Imported, Op::Unrecognised, Answer::default()).exits(0);
    replay(Origin::Observed, Op::Tool, Answer::error(verbatim_format::Code::UnknownTool, "no such tool")).exits(0);
    let remove = Op::File { handle: 1, action: FileAction::Remove };
    for op in [remove, Op::Http { request: 1 }, Op::Clock { wall: true }, Op::Model, Op::Tool, Op::Unrecognised] {
        let reason = format!("step 3 is of kind `{}`", op.kind());
        replay(Origin::Observed, op, Answer::default()).exits(3).says(&reason);
    }
}

#[test]
fn provider_settings_that_cannot_be_read_never_match() {
    let replay = |settings: &str| replay_handwritten(Origin::Observed, settings, None);
    replay(SETTINGS).exits(0);
    replay(&SETTINGS.replace("openai", "acme")).exits(3).says("the provider `acme` is unknown");
    replay("{").exits(3).says("the provider settings of step 1 cannot be read");
}
