use verbatim_format::{EndReason, Opening, Origin};

use crate::support::World;

fn record(world: &World, name: &str) -> String {
    let recording = world.home().record(Some(&world.path(name)), Opening::new("empty", Origin::Observed)).unwrap();
    recording.seal(EndReason::Completed).unwrap();
    recording.writer.start().session.to_string()
}

#[test]
fn a_journal_is_found_by_file_folder_id_or_last() {
    let world = World::new();
    world.run(&["verify", "last"]).exits(2).says("nothing has been recorded");
    let session = record(&world, "a.vbj");
    for name in ["a.vbj", ".", &session, &session[..6], "last"] {
        assert_eq!(world.run(&["verify", "--json", name]).exits(0).json()["session"], session);
    }
}

#[test]
fn trust_comes_from_outside_the_file() {
    let recorder = World::new();
    let stranger = World::new().with_variable("NO_COLOR", "1");
    record(&recorder, "a.vbj");
    stranger.write("a.vbj", recorder.read("a.vbj"));
    stranger.run(&["verify", "a.vbj"]).exits(3).says("untrusted");
    assert!(!stranger.home().root().exists(), "verify writes nothing");

    let key = recorder.run(&["key", "show"]).exits(0).stdout;
    stranger.run(&["verify", "a.vbj", "--key", key.trim()]).exits(0);
    stranger.write("keys.txt", format!("\u{feff}# the recorder\r\n\r\n{}\r\n", key.trim()));
    stranger.run(&["verify", "a.vbj", "--key", "keys.txt"]).exits(0);
    let other = stranger.run(&["key", "show"]).stdout;
    recorder.run(&["verify", "a.vbj", "--key", other.trim()]).exits(3).says("untrusted");
    recorder.run(&["verify", "a.vbj", "--key", "nonsense"]).exits(2).says("verbatim key show");
}

#[test]
fn over_several_journals_no_goes_before_could_not_run_before_unproven() {
    let world = World::new();
    record(&world, "good.vbj");
    let good = world.read("good.vbj");
    world.write("cut.vbj", &good[..good.len() - 1]);
    world.write("long.vbj", [&good[..], b"x"].concat());
    world.run(&["verify", "good.vbj", "cut.vbj"]).exits(3);
    world.run(&["verify", "cut.vbj", "missing.vbj"]).exits(2);
    let reports = world.run(&["verify", "--json", "missing.vbj", "long.vbj", "cut.vbj"]).exits(1).json_lines();
    assert_eq!([&reports[0]["verdict"], &reports[1]["verdict"]], ["broken", "unsealed"]);
}
