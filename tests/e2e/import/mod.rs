mod cassettes;
mod transcripts;

use serde_json::Value;

pub use self::transcripts::claude_transcript;
use crate::support::World;

/// The report of the import, and the steps with their bodies.
fn import(world: &World, content: impl AsRef<[u8]>) -> (Value, Vec<Value>) {
    world.write("a log é", content);
    let report = world.run(&["import", "--json", "a log é"]).exits(0).json();
    (report, world.run(&["log", "last", "--json", "--full"]).exits(0).json_lines())
}

#[test]
fn a_file_of_no_known_format_is_refused_and_leaves_no_journal() {
    let world = World::new();
    let wide: Vec<u8> = claude_transcript().encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [&b""[..], b"hello\n", b"{\"type\":\"summary\"}\n", &wide] {
        world.write("in", content);
        world.run(&["import", "in", "-o", "out.vbj"]).exits(2).says("not a Claude Code transcript");
    }
    world.run(&["import", "."]).exits(2).says("not a regular file");
    world.run(&["import", "in", "in", "-o", "out.vbj"]).exits(2).says("-o names one journal");
    assert!(!world.path("out.vbj").exists() && !world.home().root().exists());

    world.write("good", claude_transcript());
    world.run(&["import", "missing", "good"]).exits(2).says("cannot import missing").says("imported  ");
    world.run(&["verify", "last"]).exits(0).says("only that it has not changed since it was imported");
}
