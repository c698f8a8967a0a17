//! The programs that a contained process starts, and its attempts to connect.

use serde_json::json;

use super::{PROJECT, contained_world};

#[test]
fn each_program_is_a_step_under_its_parent_with_its_exit_status() {
    let Some(world) = contained_world(PROJECT) else { return };
    world.contain("env true 'two words'; (/bin/false); no-such-program; exit 7").exits(7);
    let commands = world.last_steps("command");
    let name = |index: usize| commands[index]["target"].as_str().unwrap().rsplit('/').next().unwrap();
    assert_eq!((0..commands.len()).map(name).collect::<Vec<_>>(), ["sh", "env", "true", "false"]);
    let fields = |field: &str| json!(commands.iter().map(|step| &step[field]).collect::<Vec<_>>());
    assert_eq!(fields("status"), json!([7, 0, 0, 1]));
    assert_eq!(fields("parent"), json!([1, commands[0]["step"], commands[1]["step"], commands[0]["step"]]));
    world.run(&["log", "last"]).exits(0).says("two words");
}

#[test]
fn a_connection_is_refused_on_the_record_unless_the_process_itself_listens_there() {
    let Some(world) = contained_world(PROJECT) else { return };
    let outside = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = outside.local_addr().unwrap().port();
    let script = format!(
        "perl -MIO::Socket::INET -e '$own = IO::Socket::INET->new(Listen => 5, LocalPort => 1234) or die;
         for $port (1234, {port}, {port}) {{ print IO::Socket::INET->new(\"127.0.0.1:$port\") ? \"yes \" : \"no \" }}'"
    );
    assert_eq!(world.contain(&script).exits(0).stdout, "yes no no ");
    let refused: Vec<_> = world.last_steps("socket").into_iter().map(|step| step["target"].clone()).collect();
    assert_eq!(refused, [format!("tcp connect 127.0.0.1:{port}")]);
}

#[test]
fn a_connection_is_judged_by_what_listens_at_its_address_when_it_is_made() {
    let Some(world) = contained_world(PROJECT) else { return };
    let script = "perl -MIO::Socket::INET -e 'for $port (2001 .. 2100) {
        IO::Socket::INET->new(\"127.0.0.1:$port\") and die;
        my $own = IO::Socket::INET->new(Listen => 5, LocalAddr => \"127.0.0.1:$port\") or die;
        IO::Socket::INET->new(\"127.0.0.2:$port\") and die;
        IO::Socket::INET->new(\"127.0.0.1:$port\") or die }'";
    world.contain(script).exits(0);
    let refused: Vec<_> = world.last_steps("socket").into_iter().map(|step| step["target"].clone()).collect();
    let attempts = |port| [1, 2].map(|host| format!("tcp connect 127.0.0.{host}:{port}"));
    assert_eq!(refused, (2001..=2100).flat_map(attempts).collect::<Vec<_>>());
}

#[test]
fn a_flood_of_programs_stops_the_process_on_the_record() {
    let Some(world) = contained_world(&format!("{PROJECT}limits = {{ journal = \"64KiB\" }}")) else { return };
    world.contain("while :; do /bin/true; done").exits(137).says("the command was stopped");
    assert_eq!(world.last_steps("process")[0]["code"], "journal-limit");
    world.run(&["verify", "last"]).exits(0);
    let commands = world.last_steps("command");
    let past_limit: Vec<_> = commands.iter().filter(|step| step["code"] == "journal-limit").collect();
    assert!(!past_limit.is_empty() && past_limit.iter().all(|step| step["outcome"] == "incomplete"), "{past_limit:?}");
    assert!(
        !world.run(&["audit", "last", "--json"]).json()["components"][0]["refusals"].to_string().contains("true\"")
    );
}

#[test]
fn a_lookup_for_ipv4_alone_is_answered() {
    let Some(world) = contained_world(&format!("{PROJECT}hosts = [\"api.example\"]")) else { return };
    world.contain("getent ahostsv4 api.example").exits(0).says("198.18.0.1");
}
