use std::io::{Read, Write};
use std::process::Command;
use std::sync::{Arc, Barrier, OnceLock};
use std::time::Duration;

use verbatim_format::Journal;

use super::wire::{Upstream, post};
use super::{Agent, CHAT, completion, question, steps, world_with};
use crate::support::{Output, World};

const KEY: &str = "sk-real-0123456789abcdef";
const FIRST: &str = "data: {\"choices\":[{\"delta\":{\"content\":\"5 €\"}}]}\n\n";
const LAST: &str = ": ping\r\ndata: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\r\n\r\ndata: [DONE]\r\r";

pub fn gzip(text: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    flate2::read::GzEncoder::new(text.as_bytes(), Default::default()).read_to_end(&mut bytes).unwrap();
    bytes
}

fn everything_recorded(world: &World) -> String {
    serde_json::to_string(&steps(world)).unwrap()
}

#[test]
fn a_call_is_signed_on_disk_before_the_upstream_has_it() {
    let path = Arc::new(OnceLock::<std::path::PathBuf>::new());
    let seen = path.clone();
    let upstream = Upstream::start(move |_, _, out| {
        let is_proven =
            Journal::load(seen.get().unwrap()).unwrap().report(&verbatim_format::Trust::of([])).proven.step == 2;
        out.json(200, "x-other: kept\r\n", completion(&is_proven.to_string()));
    });
    let world = world_with(&upstream);
    path.set(world.path("run.vbj")).unwrap();
    let agent = Agent::record(&world);
    let body = r#"{ "model":"m", "messages":[{"role":"user","content":"\ud83d"}] }"#;
    let answer = agent.ask(body);
    assert_eq!((answer.text(), answer.header("x-other")), (completion("true"), Some("kept")));
    agent.exit(7).exits(7).says("recorded 1 model call");

    let request = &upstream.requests()[0];
    assert!(request.head.starts_with("POST /v1/chat/completions ") && request.text() == body);
    world.run(&["verify", "run.vbj"]).exits(0).says("observed");
    let steps = steps(&world);
    assert_eq!(
        (&steps[0]["status"], &steps[1]["kind"], &steps[1]["text"]),
        (&7.into(), &"model".into(), &"true".into())
    );
}

#[test]
fn the_real_key_reaches_its_own_upstream_and_nothing_else() {
    let upstream = Upstream::start(|number, _, mut out| {
        let echo = completion(&format!("you sent {KEY}"));
        if number == 0 {
            return out.json(200, &format!("content-encoding: gzip\r\nx-request-id: {KEY}\r\n"), gzip(&echo));
        }
        out.head(200, "");
        echo.bytes().for_each(|byte| out.chunk([byte]));
        out.end();
    });
    let world = world_with(&upstream).with_variable("OPENAI_API_KEY", KEY);
    let agent = Agent::record(&world);
    assert!(!format!("{:?}", agent.environment).contains(KEY));
    let placeholder = &agent.environment["OPENAI_API_KEY"];
    let header = format!("authorization: Bearer {placeholder}");
    for url in [agent.url(CHAT), agent.url(CHAT)] {
        let answer = post(&url, &[&header], question(placeholder).as_bytes()).finish();
        assert_eq!(answer.text(), completion(&format!("you sent {placeholder}")));
        assert!(!answer.head.contains(KEY) && answer.header("content-encoding").is_none());
    }
    post(&format!("{}/other", agent.environment["ANTHROPIC_BASE_URL"]), &[&header], b"").finish();
    agent.exit(0).exits(0);

    let requests = upstream.requests();
    assert_eq!(requests[0].header("authorization").unwrap(), format!("Bearer {KEY}"));
    assert!(!requests[0].text().contains(KEY) && !requests[2].head.contains(KEY));
    assert!(!everything_recorded(&world).contains(KEY));
}

#[test]
fn credentials_that_the_command_brings_pass_through_and_are_not_stored() {
    let upstream = Upstream::start(|_, request, out| out.json(401, "", request.header("authorization").unwrap()));
    let world = world_with(&upstream).with_variable("GITHUB_TOKEN", "hidden-in-variable");
    let agent = Agent::record(&world);
    let token = agent.url("").split('/').nth(3).unwrap().to_owned();
    let headers = ["authorization: Bearer hidden-in-header", "x-strange: hidden-in-other", "x-api-key: anything"];
    let body = question(&format!("say anything about hidden-in-variable and {token}"));
    post(&agent.url("/chat/completions?api-key=hidden-in-url&v=1"), &headers, body.as_bytes()).finish();
    agent.exit(0).exits(0);
    let request = &upstream.requests()[0];
    assert!(["header", "other", "url"].iter().all(|place| request.head.contains(&format!("hidden-in-{place}"))));
    assert_eq!(request.text(), body);
    let recorded = everything_recorded(&world);
    assert!(!recorded.contains("hidden-in") && !recorded.contains(&token), "{recorded}");
    assert!(recorded.contains("say anything about [GITHUB_TOKEN]"));

    let script = "A_KEY='hidden-in-script' run";
    let settings = r#"{"env": {"DB_PASSWORD": "hidden-in-json"}}"#;
    world
        .run(&["record", "--", "true", "--api-key", "hidden-in-word", "--token=hidden-in-pair", script, settings])
        .exits(0);
    assert!(!world.run(&["log", "last", "--json", "--full"]).says("--api-key").stdout.contains("hidden-in"));
}

#[test]
fn a_caller_without_the_token_is_not_served() {
    let upstream = Upstream::counting();
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    let url = agent.url(CHAT);
    let token = url.split('/').nth(3).unwrap();
    for wrong in ["", "v1", &token[..token.len() - 1]] {
        assert_eq!(post(&url.replace(token, wrong), &[], b"").finish().status(), 403);
    }
    agent.exit(0).exits(0).says("no call was recorded").says("its own base URL");
    assert!(upstream.requests().is_empty());
}

#[test]
fn each_event_is_passed_on_and_kept_while_the_stream_is_open() {
    let barrier = Arc::new(Barrier::new(2));
    let upstream_barrier = barrier.clone();
    let upstream = Upstream::start(move |_, _, mut out| {
        out.events();
        out.chunk(FIRST);
        upstream_barrier.wait();
        out.chunk(LAST);
        out.wait_for_hang_up();
    });
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    let mut response = post(&agent.url(CHAT), &[], question("price?").as_bytes());
    assert_eq!(response.next_chunk().unwrap(), FIRST.as_bytes());
    let is_kept = |_| {
        std::thread::sleep(Duration::from_millis(50));
        steps(&world)[1]["text"] == "5 €"
    };
    assert!((0..600).any(is_kept));
    barrier.wait();
    assert_eq!(response.next_chunk().unwrap(), LAST.as_bytes());
    drop(response);
    agent.exit(0).exits(0);
    assert_eq!(steps(&world)[1]["outcome"], "ok");
}

#[test]
fn a_response_that_goes_wrong_is_kept_and_goes_wrong_alike_in_replay() {
    let upstream = Upstream::start(|number, _, mut out| {
        if number == 4 {
            return;
        }
        out.events();
        FIRST.bytes().for_each(|byte| out.chunk([byte]));
        match number {
            0 => return,
            1 => {}
            2 => out.chunk("data: {\"error\":{\"message\":\"overloaded\"}}\n\n"),
            _ => out.chunk(LAST),
        }
        out.end();
    });
    let world = world_with(&upstream);
    let converse = |agent: Agent| {
        let answers =
            [(); 5].map(|()| agent.ask(&question("price?"))).map(|got| (got.status(), got.is_cut, got.text()));
        agent.exit(0).exits(0);
        answers
    };
    let live = converse(Agent::record(&world));
    assert_eq!(live[..2], [(200, true, FIRST.into()), (200, false, FIRST.into())]);
    assert_eq!(live[4].0, 502);
    let steps = steps(&world);
    let outcomes: Vec<_> = steps[1..].iter().map(|step| step["outcome"].as_str().unwrap()).collect();
    assert_eq!(outcomes, ["incomplete", "incomplete", "error", "ok", "error"]);
    assert!(steps[1..5].iter().all(|step| step["text"] == "5 €"));
    assert_eq!(converse(Agent::replay(&world, &[])), live);
}

#[test]
fn compressed_and_unknown_bodies_reach_the_upstream_unchanged_and_replay() {
    let binary: Vec<u8> = (0..=255).collect();
    let upstream = Upstream::start(|number, request, mut out| match number {
        0 => out.json(200, "", completion("unzipped")),
        1 => out.json(200, "", &request.body),
        _ => {
            out.head(200, "content-encoding: br\r\n");
            out.end();
        }
    });
    let world = world_with(&upstream);
    let zipped = gzip(&question("squeezed"));
    for start in [Agent::record, |world: &World| Agent::replay(world, &[])] {
        let agent = start(&world);
        assert_eq!(
            post(&agent.url(CHAT), &["content-encoding: gzip"], &zipped).finish().text(),
            completion("unzipped")
        );
        assert_eq!(post(&agent.url("/new/endpoint"), &[], &binary).finish().body, binary);
        let empty = post(&agent.url("/empty"), &["content-encoding: zstd"], b"").finish();
        assert_eq!((empty.status(), empty.body.len(), empty.header("content-encoding")), (200, 0, None));
        agent.exit(0).exits(0);
    }
    let requests = upstream.requests();
    assert_eq!((requests.len(), &requests[0].body, requests[0].header("content-encoding")), (3, &zipped, Some("gzip")));
    assert!(everything_recorded(&world).contains("squeezed"));
}

#[test]
fn a_signal_reaches_the_command_and_the_journal_is_sealed() {
    // A background job ignores SIGINT, and so would its children. They inherit no handler.
    signal_hook::flag::register_conditional_default(signal_hook::consts::SIGINT, std::sync::Arc::new(true.into()))
        .unwrap();
    for (signal, status) in [("INT", 130), ("TERM", 143)] {
        let world = world_with(&Upstream::counting());
        let agent = Agent::record(&world);
        Output::of(Command::new("sh").args(["-c", &format!("kill -{signal} {}", agent.child.id())])).exits(0);
        agent.wait().exits(status);
        world.run(&["verify", "run.vbj"]).exits(0);
    }
}

#[test]
fn the_command_has_the_terminal_and_gets_each_interrupt_once() {
    let world = world_with(&Upstream::counting());
    let script = "trap 'n=$((n+1))' INT; test -t 0 && test -t 1 && echo ready; until [ \"$n\" ]; do sleep 0.1; done; sleep 0.3; exit $((40+n))";
    let plain = world.command(&["record", "--", "sh", "-c", script]);
    let mut command = portable_pty::CommandBuilder::new(plain.get_program());
    command.args(plain.get_args());
    command.env_clear();
    plain.get_envs().for_each(|(name, value)| command.env(name, value.unwrap()));
    let terminal = portable_pty::native_pty_system().openpty(Default::default()).unwrap();
    let mut child = terminal.slave.spawn_command(command).unwrap();
    let mut screen = terminal.master.try_clone_reader().unwrap();
    let mut keyboard = terminal.master.take_writer().unwrap();
    let mut first = [0; 5];
    screen.read_exact(&mut first).unwrap();
    assert_eq!(&first, b"ready");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(child.wait().unwrap().exit_code(), 41);
}

#[test]
fn a_command_that_cannot_start_leaves_no_journal() {
    let world = world_with(&Upstream::counting());
    world.run(&["record", "-o", "run.vbj", "--", "no-such-agent"]).exits(2).says("cannot start `no-such-agent`");
    let world = world.with_variable("OPENAI_BASE_URL", "localhost:1");
    world.run(&["record", "-o", "run.vbj", "--", "true"]).exits(2).says("OPENAI_BASE_URL cannot be used");
    assert!(!world.path("run.vbj").exists());
}
