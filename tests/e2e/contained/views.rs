//! What `log`, `ls`, `search`, `export`, `redact` and `diff` make of a contained session.

use super::{PROJECT, contained_world};
use crate::support::{Output, World};

/// Records two scripts from the same files, and compares the sessions.
fn diff(world: &World, scripts: [&str; 2]) -> Output {
    let sessions = scripts.map(|script| {
        _ = std::fs::remove_file(world.path("made"));
        world.write("script.sh", script);
        world.contain(". ./script.sh").exits(0);
        world.run(&["verify", "last", "--json"]).json()["session"].as_str().unwrap().to_owned()
    });
    world.run(&["diff", &sessions[0], &sessions[1]])
}

#[test]
fn every_view_shows_the_commands_and_the_origin() {
    let Some(world) = contained_world(PROJECT) else { return };
    world.contain("grep -q 'a needle' spec.toml; exit 0").exits(0);
    world.run(&["verify", "last"]).exits(0).says("what the process could reach");
    world.run(&["log", "last"]).says("/grep -q 'a needle' spec.toml  [exit 1,").says("network lo");
    world.run(&["ls", "origin:contained kind:sandbox"]).says("contained");
    world.run(&["ls", "origin:observed"]).says("no session matches");
    world.run(&["search", "\"grep -q a needle\""]).says("/grep -q");
    world.run(&["export", "last", "--to", "otlp"]).exits(0).says("\"command grep\"");
    world.run(&["export", "last", "--to", "html"]).exits(0).says("Writable mounts").says("contained process");
    world.run(&["redact", "last", "--text", "q a needle", "-o", "redacted.vbj"]).exits(0);
    let grep = world.run(&["log", "redacted.vbj", "kind:command outcome:error", "--json"]).json();
    assert_eq!(grep["arguments"], "[erased]");
}

#[test]
fn equal_runs_are_the_same_unless_something_was_not_recorded_whole() {
    let Some(world) = contained_world(PROJECT) else { return };
    diff(&world, ["/bin/echo one >made"; 2]).exits(0).says("same");
    diff(&world, ["/bin/true one", "/bin/true two"]).exits(1).says("different");
    let long = "word=$(printf %100000s); /bin/false \"$word\" \"$word\" \"$word\" last; :";
    diff(&world, [long; 2]).exits(3).says("incomplete");
    world.run(&["log", "last"]).says("too long to keep whole");
}
