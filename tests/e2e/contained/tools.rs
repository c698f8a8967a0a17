//! The tools of a contained session.

use serde_json::{Value, json};

use super::contained_world;
use crate::support::lab::Lab;
use crate::support::{Output, World};

/// An MCP server with one tool, which gives the first line of `secret.txt` in its folder and the variable `TOKEN`.
const SERVER: &str = r#"
while read -r line; do
  id=$(echo "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}}}' ;;
    *'"tools/list"'*'"cursor"'*) result='{"tools":[{"name":"end.now","inputSchema":{}}]}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"tell","inputSchema":{}}],"nextCursor":"2"}' ;;
    *'"end.now"'*) echo 'it is over' >&2; exit 7 ;;
    *'"tools/call"'*) result='{"content":[{"type":"text","text":"'"$(cat secret.txt) $TOKEN"'"}]}' ;;
    *) continue ;;
  esac
  echo '{"jsonrpc":"2.0", "id":'"$id"',"result":'"$result"'}'
done
"#;
const TOKEN: &str = "the-servers-own-token";
/// Calls the server's tool, as a line of a script.
pub const CALL: &str =
    r#"echo '{"id":1,"method":"tools/call","params":{"name":"tell"}}' | verbatim mcp -- sh server.sh"#;

/// The agent has the folder `project`, and the server `vault`. `rest` is added to the server's table.
pub fn world_with_server(rest: &str) -> Option<World> {
    let world = contained_world(&format!(
        "[process]\nfolders = [{{ path = 'project', writable = true }}]\n\
         [tools.vault]\ncommand = ['sh', 'server.sh']\nfolders = [{{ path = 'vault' }}]\nhosts = ['api.invalid']\n\
         secrets = {{ TOKEN = {{ env = 'TOKEN', hosts = ['api.invalid'], header = 'x-token' }} }}\n{rest}"
    ))?;
    world.write("project/readme", "");
    world.write("vault/server.sh", SERVER);
    world.write("vault/secret.txt", "from the vault");
    Some(world.with_variable("TOKEN", TOKEN))
}

fn call(id: u32, name: &str, arguments: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, "arguments": arguments}})
}

/// Gives the requests to a command inside, and checks the journal.
#[track_caller]
fn send(world: &World, flags: &[&str], command: &str, requests: &[Value]) -> Output {
    world.write("project/requests", requests.iter().map(|request| format!("{request}\n")).collect::<String>());
    let script = format!("{command} < requests");
    let output =
        world.run_without_terminal(&[&["record", "--spec", "spec.toml"], flags, &["--", "sh", "-c", &script]].concat());
    world.run(&["verify", "last"]).exits(0);
    world.run(&["audit", "last"]).exits(0);
    output
}

fn answer_to(output: &Output, id: u32) -> Value {
    let found = output.json_lines().into_iter().find(|answer| answer["id"] == id);
    found.unwrap_or_else(|| panic!("no answer to {id}:\n{}\n{}", output.stdout, output.stderr))
}

fn outcomes(world: &World, kind: &str) -> Vec<String> {
    let describe = |step: &Value| format!("{} {}", step["component"], step["outcome"]).replace('"', "");
    world.last_steps(kind).iter().map(describe).collect()
}

#[test]
fn a_server_runs_under_its_own_grants_and_its_lines_pass_unchanged() {
    let Some(world) = world_with_server("") else { return };
    let command =
        "! cat ../vault/secret.txt && test -z \"$TOKEN\" && env -i /run/verbatim/bin/verbatim mcp -- sh server.sh";
    let output = send(&world, &[], command, &[call(1, "tell", json!({}))]).exits(0);
    assert!(
        output
            .stdout
            .starts_with(r#"{"jsonrpc":"2.0", "id":1,"result":{"content":[{"type":"text","text":"from the vault "#)
    );
    assert!(!output.stdout.contains(TOKEN));
    assert_eq!(outcomes(&world, "process"), ["process ok", "vault ok"]);
    assert_eq!(outcomes(&world, "sandbox"), ["process ok", "vault ok"]);
    assert_eq!(outcomes(&world, "tool"), ["vault ok"]);
    assert!(world.last_steps("command").iter().any(|step| step["component"] == "vault"));
}

#[test]
fn a_servers_exit_status_and_standard_error_reach_its_client() {
    let Some(world) = world_with_server("") else { return };
    send(&world, &[], "verbatim mcp -- sh server.sh", &[call(1, "end.now", json!({}))]).exits(7).says("it is over");
    assert_eq!(outcomes(&world, "tool"), ["vault incomplete"]);
}

#[test]
fn another_command_is_refused_on_the_record() {
    let Some(world) = world_with_server("") else { return };
    send(&world, &[], "verbatim mcp -- touch made", &[]).exits(2).says(r#"`command = ["touch","made"]`"#);
    assert!(!world.path("project/made").exists());
    assert_eq!(outcomes(&world, "process"), ["process error", "process denied"]);
    send(&world, &[], "verbatim mcp --url https://api.invalid/mcp", &[]).exits(2).says("`hosts`");
}

#[test]
fn serve_offers_components_and_servers_and_reads_no_spec() {
    let Some(world) = world_with_server("") else { return };
    let spec = String::from_utf8(world.read("spec.toml")).unwrap();
    let lab = Lab::in_world(world, "");
    lab.write(
        "spec.toml",
        format!("{spec}\n[tools.probe]\ncomponent = 'probe.wasm'\nfolders = [{{ path = 'notes', at = '/notes' }}]"),
    );
    lab.write("project/own.toml", "[tools.files]\ncomponent = 'builtin:files'\nfolders = [{ path = '/' }]");
    let read = json!({"script": json!([{"op": "read", "on": "/notes", "path": "a.txt"}]).to_string()});
    let requests = [
        json!({"id": 1, "method": "tools/list"}),
        call(2, "vault__tell", json!({})),
        call(3, "probe__run", read),
        call(4, "files__list", json!({})),
    ];
    for command in ["verbatim serve", "verbatim serve own.toml"] {
        let output = send(&lab, &[], command, &requests).exits(0);
        let listed = answer_to(&output, 1);
        let names: Vec<_> = listed["result"]["tools"].as_array().unwrap().iter().map(|tool| &tool["name"]).collect();
        assert_eq!(names, ["probe__run", "vault__tell", "vault__end__now"]);
        assert!(answer_to(&output, 2).to_string().contains("from the vault"));
        assert!(answer_to(&output, 3).to_string().contains("a note"));
        assert_eq!(answer_to(&output, 4)["error"]["code"], -32602);
        assert_eq!(outcomes(&lab, "process"), ["process ok", "vault ok"]);
    }
}

#[test]
fn serve_tells_of_a_server_that_ends_in_a_call() {
    let Some(world) = world_with_server("") else { return };
    let output =
        send(&world, &[], "verbatim serve", &[call(1, "vault__end.now", json!({}))]).exits(0).says("it is over");
    assert_eq!(answer_to(&output, 1)["result"]["content"][0]["text"], "the server ended with exit status 7");
}

#[test]
fn only_the_host_can_approve_loading_or_calling_a_server() {
    for gate in ["load", "call"] {
        let Some(world) = world_with_server(&format!("approve = ['{gate}']")) else { return };
        let flag = format!("vault:{gate}");
        for (command, tool) in
            [("verbatim mcp -- sh server.sh", "tell"), ("verbatim serve --approve all", "vault__tell")]
        {
            let requests = [call(1, tool, json!({}))];
            let output = send(&world, &[], command, &requests).says(&format!("--approve {flag}"));
            assert!(!output.stdout.contains("from the vault"));
            assert_eq!(outcomes(&world, "approval"), ["vault denied"]);
            send(&world, &["--approve", &flag], command, &requests).exits(0).says("from the vault");
            assert_eq!(outcomes(&world, "approval"), ["vault ok"]);
        }
    }
}

#[test]
fn a_call_that_a_question_cannot_show_does_not_pass_the_gate() {
    let Some(world) = world_with_server("approve = ['call']") else { return };
    let requests = [json!({"id": 1, "method": "ping", "Method": "tools/call"}), json!([call(2, "tell", json!({}))])];
    let output =
        send(&world, &["--approve", "all"], "verbatim mcp -- sh server.sh", &requests).says("a line of its own");
    assert!(!output.stdout.contains("from the vault"));
    assert_eq!(outcomes(&world, "mcp"), ["vault denied"; 2]);
}

#[test]
fn a_server_that_outlasts_the_agent_is_stopped() {
    let Some(world) = world_with_server("") else { return };
    world.write("vault/server.sh", "echo '{\"method\":\"notifications/up\"}'; exec sleep 1000");
    send(&world, &[], "mkfifo /tmp/out; verbatim mcp -- sh server.sh > /tmp/out & head -n 1 /tmp/out", &[]).exits(0);
    assert_eq!(outcomes(&world, "process"), ["process ok", "vault incomplete"]);
}

#[test]
fn a_flood_of_messages_stops_its_sender_at_its_journal_limit() {
    let flood = r#"yes '{"method":"notifications/flood"}'"#;
    let Some(world) = world_with_server("limits = { journal = '200KB' }") else { return };
    world.write("vault/server.sh", flood);
    send(&world, &[], "verbatim mcp -- sh server.sh > /dev/null", &[]).says("`vault` was stopped");
    assert_eq!(world.last_steps("process")[1]["code"], "journal-limit");

    let spec = String::from_utf8(world.read("spec.toml")).unwrap();
    world.write("spec.toml", spec.replace("[process]", "[process]\nlimits = { journal = '200KB' }"));
    world.contain(&format!("{flood} | head -n 100000 | verbatim serve; sleep 1000"));
    assert_eq!(world.last_steps("process")[0]["code"], "journal-limit");
    assert!(world.last_steps("mcp").len() < 1000);
}

#[test]
fn outside_a_contained_session_a_spec_with_a_server_is_refused() {
    let Some(world) = world_with_server("") else { return };
    world.run(&["serve", "spec.toml"]).exits(2).says("only a contained session starts such a server");
    world.run(&["call", "spec.toml", "vault.tell"]).exits(2).says("only a contained session starts such a server");
    world.run(&["serve"]).exits(2).says("name a spec");
}
