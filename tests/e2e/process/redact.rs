use serde_json::json;

use super::record::gzip;
use super::wire::{Upstream, post};
use super::{Agent, CHAT, completion, question, world_with};
use crate::redact::assert_erased;

const NAME: &str = "Zoë Quillfeather";

#[test]
fn text_is_erased_from_recorded_traffic_and_replay_stops_there() {
    let upstream = Upstream::start(|number, _, mut out| match number {
        1 => {
            out.events();
            for letter in NAME.chars() {
                out.chunk(format!("data: {}\n\n", json!({"choices": [{"delta": {"content": letter}}]})));
            }
            out.chunk("data: {\"choices\":[{\"delta\":{},\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n");
            out.end();
        }
        2 => out.json(200, "content-encoding: gzip\r\n", gzip(&completion(NAME))),
        _ => out.json(200, "", completion("harmless")),
    });
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    agent.ask(&question("first"));
    agent.ask(&question("who?"));
    post(&agent.url(CHAT), &["content-encoding: gzip"], &gzip(&question(NAME))).finish();
    agent.ask(&question(NAME).replace('ë', "\\u00eb"));
    agent.exit(0).exits(0);

    std::fs::rename(world.path("run.vbj"), world.path("original.vbj")).unwrap();
    let report = world.run(&["redact", "original.vbj", "--text", NAME, "-o", "run.vbj", "--json"]).exits(0).json();
    let erased = report["erased"]
        .as_array()
        .unwrap()
        .iter()
        .map(|spot| format!("{} {}", spot["step"], spot["part"].as_str().unwrap()));
    assert_eq!(erased.collect::<Vec<_>>(), ["3 response", "4 request", "4 response", "5 request"]);
    assert_erased(&world, "original.vbj", "run.vbj", "Quillfeather");

    let agent = Agent::replay(&world, &[]);
    assert_eq!(agent.ask(&question("first")).text(), completion("harmless"));
    assert_eq!(agent.ask(&question("who?")).status(), 400);
    agent.exit(0).exits(3).says("incomplete");
}

#[test]
fn steps_can_be_erased_in_rounds_and_the_other_calls_stay_readable() {
    let answers = ["The first answer, which is private.", "The second answer, about Quillfeather.", "The last answer."];
    let upstream = Upstream::start(move |number, _, out| out.json(200, "", completion(answers[number])));
    let world = world_with(&upstream);
    let agent = Agent::record(&world);
    agent.ask(&question("one"));
    agent.ask(&question("two"));
    agent.ask(&question(&format!("You said: {}", answers[1])));
    agent.exit(0).exits(0);

    world.run(&["redact", "run.vbj", "--step", "2", "-o", "once.vbj"]).exits(0);
    let steps = world.run(&["log", "once.vbj", "--json"]).json_lines();
    assert_eq!((&steps[3]["kind"], &steps[3]["text"]), (&json!("model"), &json!(answers[2])));
    world.run(&["redact", "once.vbj", "--step", "3", "-o", "twice.vbj"]).exits(0);
    assert_erased(&world, "once.vbj", "twice.vbj", "Quillfeather");

    world.run(&["redact", "run.vbj", "--text", "completions", "-o", "bare.vbj"]).exits(0);
    world.run(&["redact", "bare.vbj", "--step", "3", "-o", "never.vbj"]).exits(2).says("redact the original");
}
