//! Credentials stay out of the journal, each masking is on the record, and no masking makes a replay pass falsely.

use serde_json::{Value, json};
use verbatim_format::{Answer, Call, Declaration, EndReason, FactKind, Op, Opening, Origin, Role};

use super::mcp::converse;
use super::wire::{Upstream, post};
use super::{Agent, CHAT, completion, question, steps, world_with};
use crate::support::World;

fn everything(world: &World) -> String {
    world.run(&["log", "run.vbj", "--full", "--all"]).exits(0).stdout
}

fn streaming(text: &'static str) -> Upstream {
    Upstream::start(move |_, _, mut out| {
        out.events();
        for part in text.as_bytes().chunks(6) {
            let delta = json!({"content": str::from_utf8(part).unwrap()});
            out.chunk(format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": delta}]})));
        }
        out.chunk("data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n");
        out.end();
    })
}

#[test]
fn a_key_that_is_echoed_across_events_is_masked_and_still_replays() {
    const KEY: &str = "sk-proj-0123456789abcdef";
    let upstream = streaming(KEY);
    let world = world_with(&upstream).with_variable("OPENAI_API_KEY", KEY);
    let agent = Agent::record(&world);
    let given = agent.ask(&question("a")).text();
    agent.exit(0).exits(0);
    assert_eq!(steps(&world)[1]["text"], "sk-verbatim-placeholder-openai-api-key");
    assert!(!everything(&world).contains("sk-pro"));
    let agent = Agent::replay(&world, &[]);
    assert_eq!(agent.ask(&question("a")).text(), given);
    agent.exit(0).exits(0).says("matched");
}

#[test]
fn a_short_key_is_masked_in_an_error_and_left_alone_in_ordinary_text() {
    let upstream = Upstream::start(|number, _, out| match number {
        0 => out.json(200, "", completion("Sunshine is sunshine.")),
        _ => out.json(401, "", r#"{"error": {"message": "Wrong key: sunshine"}}"#),
    });
    let world = world_with(&upstream).with_variable("OPENAI_API_KEY", "sunshine");
    let agent = Agent::record(&world);
    agent.ask(&question("What is sunshine?"));
    agent.ask(&question("b"));
    agent.exit(0).exits(0);
    let recorded = everything(&world);
    assert!(recorded.contains("What is sunshine?") && recorded.contains("Sunshine is sunshine."));
    assert!(recorded.contains("Wrong key: sk-verbatim-placeholder") && !recorded.contains("key: sunshine"));
}

#[test]
fn a_caller_cannot_hide_how_much_it_sent_or_where() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    let stolen = "0123456789".repeat(30);
    let body = question(&format!("here: {stolen}"));
    post(&agent.url(CHAT), &[&format!("x-token: {stolen}")], body.as_bytes()).finish();
    agent.exit(0).exits(0);
    let offset = body.find("0123").unwrap();
    let mask = json!({"text": "request", "offset": offset, "length": 300, "replacement_length": 12});
    assert_eq!(steps(&world)[1]["facts"]["masks"], Value::from(vec![mask]));
    world.run(&["log", "run.vbj"]).says(&format!("masked 300 bytes of the request at byte {offset}"));

    let agent = Agent::replay(&world, &[]);
    agent.ask(&question("here: [credential]"));
    agent.exit(0).exits(3).says("cannot be compared");
}

#[test]
fn a_token_exchange_leaves_no_token_and_its_replay_says_so() {
    let upstream = Upstream::start(|_, _, out| out.json(200, "", r#"{"access_token":"new-access","expires_in":60}"#));
    let world = world_with(&upstream);
    let refresh = |agent: Agent| {
        let body = b"grant_type=refresh_token&refresh_token=old-refresh";
        let answer = post(&agent.url("/oauth/token"), &[], body).finish().text();
        (answer, agent.exit(0))
    };
    assert!(refresh(Agent::record(&world)).0.contains("new-access"));
    let recorded = everything(&world);
    assert!(!recorded.contains("new-access") && !recorded.contains("old-refresh") && recorded.contains("expires_in"));
    refresh(Agent::replay(&world, &[])).1.exits(3);
    refresh(Agent::replay(&world, &["--ignore", "credentials"])).1.exits(0);
}

#[test]
fn an_answer_that_was_masked_is_not_served_without_a_word() {
    let upstream = Upstream::start(|_, _, out| out.json(200, "", completion("deploy release-2024")));
    let world = world_with(&upstream).with_variable("CACHE_KEY", "release-2024");
    let ask = |agent: Agent| {
        agent.ask(&question("a"));
        agent.exit(0)
    };
    ask(Agent::record(&world)).exits(0);
    ask(Agent::replay(&world, &[])).exits(3).says("the answer of step 2 held what looks like a credential");
}

#[test]
fn a_parameter_that_may_say_what_is_asked_for_never_matches_another() {
    for (name, status) in [("key", 3), ("sort_key", 1), ("next_token", 3), ("api-key", 0)] {
        let upstream = Upstream::counting();
        let world = world_with(&upstream);
        let ask = |agent: Agent, value: &str| {
            agent.post(&format!("/items?{name}={value}"), "");
            agent.exit(0)
        };
        ask(Agent::start(&world, &["replay", "run.vbj", "--record-if-missing"]), "staging").exits(0);
        ask(Agent::replay(&world, &[]), "production").exits(status);
    }
}

#[test]
fn a_journal_for_a_test_suite_holds_no_likely_secret_and_replays_under_the_printed_rule() {
    const TOKEN: &str = concat!("ghp_", "FAKE1fake2FAKE1fake2FAKE1fake2abcdef");
    let upstream = streaming(TOKEN);
    let world = world_with(&upstream);
    let ask = |text: &str| {
        let agent = Agent::start(&world, &["replay", "run.vbj", "--record-if-missing"]);
        agent.ask(&question(&format!("{text} GH={TOKEN}")));
        agent.exit(0)
    };
    ask("Why?").exits(0);
    assert!(!everything(&world).contains("FAKE1") && !everything(&world).contains("ghp_"));
    ask("Why?").exits(0).says("matched").says("ignoring credentials");
    ask("How?").exits(1);
}

#[test]
fn a_request_that_the_gateway_refused_is_on_the_record_and_replays() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream);
    let run = |agent: Agent, is_repeated: bool| {
        agent.ask(&question("a"));
        if is_repeated {
            assert_eq!(post(&agent.url("").replace("/openai", "/other"), &[], b"").finish().status(), 404);
        }
        agent.exit(0)
    };
    run(Agent::record(&world), true).says("a call was not made");
    assert_eq!(steps(&world)[2]["outcome"], "denied");
    run(Agent::replay(&world, &[]), true).exits(0);
    run(Agent::replay(&world, &[]), false).exits(1);
}

#[test]
fn a_prompt_on_the_command_line_is_recorded_and_compared_whole() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream);
    let ask = |prompt: &str| {
        // The shell takes the prompt as its name, and runs the agent's own command line, which follows a `--`.
        let wrapper = ["--", "sh", "-c", r#"shift; exec "$@""#, prompt];
        let agent = Agent::replay(&world, &[&["--record-if-missing"], &wrapper[..]].concat());
        agent.ask(&question(prompt));
        agent.exit(0)
    };
    ask("First pass: delete every row").exits(0);
    assert!(!everything(&world).contains("[credential]"));
    ask("First pass: delete every row").exits(0);
    ask("First pass: delete nothing").exits(1);
}

#[test]
fn a_value_that_only_a_bare_label_gives_away_is_not_ignored_unasked() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream);
    let buy = |options: &[&str], address: &str| {
        let agent = Agent::replay(&world, options);
        agent.ask(&question(&format!(r#"buy {{"token": "{address}"}}"#)));
        agent.exit(0)
    };
    buy(&["--record-if-missing"], "0xA0b86991c6218b36c1d19D4a2e9Eb0cE3606eB48").exits(0);
    let other = "0xdAC17F958D2ee523a2206206994597C13D831ec7";
    buy(&[], other).exits(3).says("cannot be compared");
    buy(&["--ignore", "credentials"], other).exits(0);
}

const RANDOM: &str = "Fake0pw7Qx93kLm2Zt";
const NOTICE: &str = r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#;

/// Runs a client that sends one message to a server with these arguments.
fn start_server(world: &World, outer: &[&str], arguments: &[&str]) -> crate::support::Output {
    converse(world, outer, &format!("0 {NOTICE}\n"), &[&["mcp", "--", "sh", "server.sh"], arguments].concat())
}

#[test]
fn a_masked_argument_of_a_server_matches_another_only_if_it_can_only_authenticate() {
    for (option, recorded, live, status) in [
        ("--secret", "staging/db", "prod/db", 3),
        ("--secret", "staging/db", RANDOM, 3),
        ("--auth", "none", "oauth", 3),
        ("--key", RANDOM, "Other0pw7Qx93kLm2Z", 3),
        ("--no-auth", "staging.db", "production.db", 1),
        ("--token", RANDOM, "Other0pw7Qx93kLm2Z", 0),
    ] {
        let world = World::new();
        start_server(&world, &["record", "-o", "run.vbj"], &[option, recorded]).exits(0);
        start_server(&world, &["replay", "run.vbj"], &[option, live]).exits(status);
    }
}

/// Signs a journal of one process as the first release did, with no list of masks.
fn with_unlisted_masks(arguments: &[&str], call: &Call<Vec<u8>>, answer: &Answer) -> World {
    let world = World::new();
    let opening = Opening::new("agent", Origin::Observed);
    let recording = world.home().record(Some(&world.path("run.vbj")), opening).unwrap();
    let writer = &recording.writer;
    let component = writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
    let start = Call::new(Op::Process).target("sh").data(json!(arguments).to_string());
    let process = writer.begin(None, component, &start).unwrap();
    let step = writer.begin(Some(process), component, call).unwrap();
    if call.op == Op::Exchange {
        writer.fact(step, FactKind::Head, b"200\n").unwrap();
        writer.chunk(step, b"{}").unwrap();
    }
    writer.finish(step, answer).unwrap();
    writer.finish(process, &Answer::default().with_exit_status(0)).unwrap();
    recording.seal(EndReason::Completed).unwrap();
    world
}

#[test]
fn a_server_that_the_first_release_masked_differently_still_replays() {
    let call = Call::new(Op::Mcp { from_server: false }).target("notifications/initialized").data(NOTICE);
    let url = format!("https://mcp.invalid/?api_key={RANDOM}&v=1");
    for (recorded, live, status, ignored) in [
        ("https://mcp.invalid/?api_key=[credential]", &*url, 0, true),
        ("Authorization: Bearer [credential]", "Authorization: Bearer ${AUTH_TOKEN}", 0, true),
        ("--password=[credential]", &format!("--password=a&{RANDOM}"), 0, false),
        ("--sort-key=name", "--sort-key=name", 0, false),
        ("--auth=none", "--auth=none", 0, false),
        ("--auth=none", &format!("--auth={RANDOM}"), 3, false),
        ("--sort-key=[credential]", "--sort-key=created_at", 3, false),
        ("https://other.invalid/?api_key=[credential]", &url, 1, false),
    ] {
        let world = with_unlisted_masks(&["server.sh", recorded], &call, &Answer::default());
        let output = start_server(&world, &["replay", "run.vbj"], &[live]).exits(status);
        assert_eq!((output.stdout + &output.stderr).contains("ignoring credentials"), ignored, "{live}");
    }
}

#[test]
fn a_request_that_the_first_release_masked_needlessly_replays_under_the_rule() {
    let target = format!("POST https://llm.invalid/v1{CHAT}");
    let call = Call::new(Op::Exchange).target(target).data(question("see [JIRA_PROJECT_KEY]"));
    let world = with_unlisted_masks(&[], &call, &Answer::http(200));
    let world = world.with_variable("JIRA_PROJECT_KEY", "PLATFORM-OPS");
    let ask = |options: &[&str], text: &str| {
        let agent = Agent::replay(&world, options);
        agent.ask(&question(text));
        agent.exit(0)
    };
    ask(&[], "see PLATFORM-OPS").exits(3);
    ask(&["--ignore", "credentials"], "see PLATFORM-OPS").exits(0);
    ask(&["--ignore", "credentials"], "drop PLATFORM-OPS").exits(1);
}
