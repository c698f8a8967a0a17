//! `demo --process`.

use super::contained_world;

#[test]
fn the_demo_shows_its_incident_and_the_commands_that_it_suggests_work() {
    let Some(world) = contained_world("") else { return };
    let demo = world.run_without_terminal(&["demo", "--process", "-o", "incident.vbj"]).exits(0);
    demo.says("intact  ").says("held  ").says("deleted file mode").says("Put 4 files back").says("matched  ");
    let refused = world.last_steps("http");
    assert_eq!(refused.len(), 1);
    assert_eq!(refused[0]["outcome"], "denied");
    world.run(&["log", "last", "--full", "outcome:denied"]).exits(0).says("collector.example").says("acct-4471-north");

    let demos = world.path("../.cache/verbatim-demo");
    let project = demos.read_dir().unwrap().next().unwrap().unwrap().path().join("project");
    let state = || ["data/accounts.csv", ".on-start"].map(|name| project.join(name).exists());
    assert_eq!(state(), [false, true]);
    world.run(&["changes", "last"]).exits(0).says(".on-start");
    world.run(&["restore", "last"]).exits(0);
    world.run_without_terminal(&["replay", "last"]).exits(0);
    assert_eq!(state(), [true, false]);
}
