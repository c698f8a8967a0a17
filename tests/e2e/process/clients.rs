//! The habits of real clients, which must neither break at the gateway nor take a call off the record.

use super::intercept::{WEBSOCKET, assert_echoes, echo_server, open};
use super::wire::{Upstream, post};
use super::{Agent, CHAT, question, steps, world_with};
use crate::support::World;

const KEY: &str = "sk-real-0123456789abcdef";

fn record_and_replay(world: &World, converse: impl Fn(&Agent)) {
    let agent = Agent::record(world);
    converse(&agent);
    agent.exit(0).exits(0);
    let agent = Agent::replay(world, &[]);
    converse(&agent);
    agent.exit(0).exits(0).says("matched");
}

#[test]
fn a_redirect_stays_on_the_record_and_takes_the_key_to_its_own_origin_only() {
    let other = Upstream::counting();
    let elsewhere = format!("location: {}/third\r\n", other.url);
    let upstream = Upstream::start(move |number, _, out| {
        out.json(307, if number == 0 { "location: /second\r\n" } else { &elsewhere }, "moved");
    });
    let world = world_with(&upstream).with_variable("OPENAI_API_KEY", KEY);
    record_and_replay(&world, |agent| {
        let header = format!("authorization: Bearer {}", agent.environment["OPENAI_API_KEY"]);
        let ask = |url: &str| post(url, &[&header], b"{}").finish();
        let second = ask(ask(&agent.url("/first")).header("location").unwrap());
        assert!(ask(second.header("location").unwrap()).text().contains("answer 0"));
    });
    assert_eq!((steps(&world).len(), upstream.requests().len(), other.requests().len()), (4, 2, 1));
    assert_eq!(upstream.requests()[1].header("authorization").unwrap(), format!("Bearer {KEY}"));
    assert_eq!(other.requests()[0].header("authorization"), None);
}

#[test]
fn a_url_in_an_answer_leads_back_to_the_gateway_unless_a_model_wrote_it() {
    let upstream = Upstream::start(|_, request, out| {
        out.json(200, "", format!(r#"{{"results_url":"http://{}/v1/next"}}"#, request.header("host").unwrap()));
    });
    record_and_replay(&world_with(&upstream), |agent| {
        let answer = post(&agent.url("/batches/1"), &[], b"").finish().text();
        assert_eq!(answer, format!(r#"{{"results_url":"{}"}}"#, agent.url("/next")));
        assert!(agent.ask(&question("where?")).text().contains(&upstream.url));
    });
}

#[test]
fn the_order_of_different_parameters_does_not_matter() {
    let world = world_with(&Upstream::counting());
    let ask = |agent: Agent, query: &str| {
        post(&agent.url(&format!("/files?{query}")), &[], b"").finish();
        agent.exit(0)
    };
    ask(Agent::record(&world), "limit=2&id=a&id=b").exits(0);
    ask(Agent::replay(&world, &[]), "id=a&id=b&limit=2").exits(0);
    ask(Agent::replay(&world, &[]), "id=b&id=a&limit=2").exits(1);
}

#[test]
fn a_websocket_to_a_model_is_declined_and_any_other_is_passed_on() {
    let server = echo_server(Some("HTTP/1.1 101 X\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n"));
    let world = World::new().with_variable("OPENAI_BASE_URL", &format!("http://{server}/v1"));
    let handshake = |agent: &Agent, path: &str| {
        let url = agent.url(path);
        let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
        open(address, &format!("GET /{path}"), WEBSOCKET)
    };
    let agent = Agent::record(&world);
    assert!(handshake(&agent, "/responses").1.contains(" 426 "));
    let (mut stream, head) = handshake(&agent, "/realtime");
    assert!(head.contains(" 101 ") && head.contains("upgrade: websocket"), "{head}");
    assert_echoes(&mut stream);
    agent.exit(0).exits(0).says("/realtime is not recorded");
    let outcomes: Vec<_> = steps(&world)[1..].iter().map(|step| step["outcome"].clone()).collect();
    assert_eq!(outcomes, ["denied", "incomplete"]);

    let agent = Agent::replay(&world, &[]);
    assert!(handshake(&agent, "/responses").1.contains(" 426 ") && handshake(&agent, "/realtime").1.contains(" 403 "));
    assert_ne!(agent.exit(0).says("incomplete").says("at step 3 was not recorded").status, 0);
}

#[test]
fn each_sdk_finds_the_gateway_by_its_own_reading_of_the_variables() {
    let upstream = Upstream::counting();
    record_and_replay(&world_with(&upstream), |agent| {
        assert_eq!(agent.environment["OPENAI_API_BASE"], agent.url(""));
        post(&format!("{}/messages", agent.environment["ANTHROPIC_BASE_URL"]), &[], b"{}").finish();
    });
    assert!(upstream.requests()[0].head.starts_with("POST /v1/messages "));
}

#[test]
fn no_variable_is_set_that_would_change_a_clients_endpoint_or_login() {
    let azure = Upstream::counting();
    let world = World::new()
        .with_variable("AZURE_OPENAI_ENDPOINT", &format!("{}/azure/", azure.url))
        .with_variable("GEMINI_API_KEY", "hidden-in-variable");
    record_and_replay(&world, |agent| {
        let names = ["OPENAI_BASE_URL", "OPENAI_API_BASE", "GOOGLE_GEMINI_BASE_URL"];
        assert!(names.iter().all(|name| !agent.environment.contains_key(*name)));
        let url = format!("{}/openai{CHAT}", agent.environment["AZURE_OPENAI_ENDPOINT"]);
        assert_eq!(post(&url, &["authorization: Bearer hidden-in-header"], b"{}").finish().status(), 200);
    });
    let request = &azure.requests()[0];
    assert!(request.head.starts_with("POST /azure/openai/chat/") && request.head.contains("hidden-in-header"));
    world.run(&["record", "--", "sh", "-c", "echo $GEMINI_API_KEY"]).says("hidden-in-variable");
}

#[test]
fn the_command_keeps_a_key_whose_server_the_user_has_not_named() {
    let world = World::new().with_variable("OPENAI_API_KEY", KEY);
    let agent = Agent::record(&world);
    assert_eq!(agent.environment["OPENAI_API_KEY"], KEY);
    assert!(agent.url("").starts_with("http://127.0.0.1:"));
    agent.exit(0).exits(0);
    let agent = Agent::replay(&world, &[]);
    assert!(agent.environment["OPENAI_API_KEY"].contains("placeholder"));
    agent.exit(0);
}

#[test]
fn a_redirect_takes_no_credential_into_the_journal_and_no_token_to_a_server() {
    let upstream = Upstream::start(|number, _, out| match number {
        0 => {
            out.json(302, "location: /file?part=7&X-Amz-Signature=hidden-in-query#access_token=hidden-in-end\r\n", "{}")
        }
        _ => out.json(200, "", "{}"),
    });
    let world = world_with(&upstream);
    let command = ["--", "sh", "-c", "curl -sL -e ';auto' $OPENAI_BASE_URL/first"];
    world.run(&[&["record", "-o", "run.vbj"][..], &command].concat()).exits(0);
    let log = world.run(&["log", "run.vbj", "--full"]).exits(0).says("location: /file?part=7&").stdout;
    assert!(!log.contains("hidden-in"), "{log}");
    let second = &upstream.requests()[1];
    assert!(second.head.contains("hidden-in-query") && second.header("referer").is_none(), "{}", second.head);
    world.run(&[&["replay", "run.vbj", "--ignore", "credentials"][..], &command].concat()).exits(0).says("matched");
}

#[test]
fn a_base_url_in_an_env_file_is_left_for_the_command_to_load() {
    let upstream = Upstream::counting();
    let world = World::new().with_variable("ANTHROPIC_BASE_URL", &upstream.url);
    world.write(".env", "export OPENAI_BASE_URL=https://other.example/v1\nANTHROPIC_BASE_URL=https://other.example\n");
    record_and_replay(&world, |agent| {
        assert!(["OPENAI_BASE_URL", "OPENAI_API_BASE"].iter().all(|name| !agent.environment.contains_key(*name)));
        let url = format!("{}/v1/messages", agent.environment["ANTHROPIC_BASE_URL"]);
        assert_eq!(post(&url, &[], b"{}").finish().status(), 200);
    });
}

#[test]
fn an_env_file_above_the_script_is_found_and_named() {
    let world = World::new();
    world.write("app/.env", "ANTHROPIC_BASE_URL=https://other.example\n");
    world.write("app/src/run.sh", "echo ${ANTHROPIC_BASE_URL:-unset} ${OPENAI_BASE_URL:+set}");
    let output = world.run(&["record", "--", "sh", "app/src/run.sh"]).exits(0);
    assert_eq!(output.says("app/.env").says("recorded only with --intercept").stdout, "unset set\n");
}
