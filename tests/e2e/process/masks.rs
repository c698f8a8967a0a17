//! Credentials stay out of the journal, each masking is on the record, and no masking makes a replay pass falsely.

use serde_json::{Value, json};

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
    for (name, status) in [("key", 3), ("sort_key", 3), ("next_token", 3), ("api-key", 0)] {
        let upstream = Upstream::counting();
        let world = world_with(&upstream);
        let ask = |agent: Agent, value: &str| {
            post(&agent.url(&format!("/items?{name}={value}")), &[], b"").finish();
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
