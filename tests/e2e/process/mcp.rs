use serde_json::{Value, json};

use super::wire::Upstream;
use super::{steps, without_sandbox, world_with};
use crate::support::{Output, World};

const BINARY: &str = env!("CARGO_BIN_EXE_verbatim");

const SERVER: &str = r#"
touch started
echo 'starting up'
while read -r line; do
  case $line in
    '['*) echo '[{"jsonrpc":"2.0","id":5,"result":{"n":5}},{"jsonrpc":"2.0","id":6,"result":{"n":6}}]' ;;
    *future/method*) printf '%s\n' '{ "jsonrpc":"2.0", "id":1, "result":{"t":"\ud83d","n":1.10} }' ;;
    *'"delete"'*) echo '{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":2,"progress":1}}'
      echo '{"jsonrpc":"2.0","id":2,"method":"elicitation/create","params":{}}' ;;
    *accept*) echo '{"jsonrpc":"2.0","id":2,"result":{"content":[],"isError":true,"key":"'$SERVER_TOKEN'"}}' ;;
    *crash*) exit 9 ;;
  esac
done
"#;

/// Sends each line of the file `client`, and then reads as many lines as the number before it says.
const CLIENT: &str = r#"
rm -f up down; mkfifo up down
(env -i PATH="$PATH" HOME="$HOME" SERVER_TOKEN=$(cat token) "$@" <up >down; echo $? >status) &
exec 3>up 4<down
while read -r count line; do
  printf '%s\n' "$line" >&3
  while [ $count -gt 0 ]; do IFS= read -r answer <&4; printf '%s\n' "$answer"; count=$((count-1)); done
done <client
exec 3>&-; cat <&4; wait
"#;

pub const CONVERSATION: &str = r#"2 {"jsonrpc":"2.0","id":1,"method":"future/method"}
0 {"jsonrpc":"2.0","method":"notifications/initialized"}
2 {"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"delete","arguments":{"what":"staging"},"_meta":{"progressToken":2}}}
1 {"jsonrpc":"2.0","id":2,"result":{"action":"accept"}}
1 [{"jsonrpc":"2.0","id":5,"method":"a"},{"jsonrpc":"2.0","id":6,"method":"b"}]
"#;

/// Runs a client that scrubs its environment, under `outer` and in no sandbox.
pub fn converse(world: &World, outer: &[&str], conversation: &str, inner: &[&str]) -> Output {
    converse_under(world, &without_sandbox(outer), conversation, inner)
}

pub fn converse_under(world: &World, outer: &[&str], conversation: &str, inner: &[&str]) -> Output {
    world.write("server.sh", SERVER);
    world.write("client", conversation);
    world.write("token", "hidden-0123456789");
    world.run(&[outer, &["--", "sh", "-c", CLIENT, "client", BINARY], inner].concat())
}

pub const RECORD: &[&str] = &["record", "-o", "run.vbj"];
pub const REPLAY: &[&str] = &["replay", "run.vbj"];
pub const REPLAY_MASKED: &[&str] = &["replay", "run.vbj", "--ignore", "credentials"];
pub const STDIO: &[&str] = &["mcp", "--", "sh", "server.sh"];

fn recorded() -> (World, String) {
    let world = world_with(&Upstream::counting());
    let heard = converse(&world, RECORD, CONVERSATION, STDIO).exits(0).says("4 MCP requests").stdout;
    std::fs::remove_file(world.path("started")).unwrap();
    (world, heard)
}

#[test]
fn a_server_joins_the_recording_and_is_not_started_in_replay() {
    let (world, heard) = recorded();
    assert!(
        heard
            .starts_with("starting up\n{ \"jsonrpc\":\"2.0\", \"id\":1, \"result\":{\"t\":\"\\ud83d\",\"n\":1.10} }\n")
    );
    assert_eq!(world.home().journals().unwrap().len(), 1);
    let steps = steps(&world);
    let call = steps.iter().find(|step| step["kind"] == "tool").unwrap();
    assert_eq!(
        (&call["component"], &call["target"], &call["outcome"]),
        (&json!("server.sh"), &json!("delete"), &json!("error"))
    );
    assert!(heard.contains("hidden-0123456789") && !json!(steps).to_string().contains("hidden-0123456789"));

    converse(&world, REPLAY, CONVERSATION, STDIO).exits(3).says("given a mask").says("--ignore credentials");
    let replayed = converse(&world, REPLAY_MASKED, CONVERSATION, STDIO).exits(0).says("matched");
    assert_eq!(replayed.stdout, heard.replace("hidden-0123456789", "[SERVER_TOKEN]"));
    assert!(!world.path("started").exists());
}

#[test]
fn replay_answers_with_the_live_id_and_token_in_their_own_type() {
    let (world, _) = recorded();
    let renamed =
        CONVERSATION.replace(r#""id":2,"method""#, r#""id":"two","method""#).replace(r#"Token":2"#, r#"Token":"p""#);
    let timed = r#"1 {"jsonrpc":"2.0","id":0.5,"method":"ping"}"#;
    let replayed = converse(&world, REPLAY_MASKED, &format!("{renamed}{timed}\n"), STDIO).exits(0);
    replayed.says(r#""id":"two","result""#).says(r#""progressToken":"p""#).says(r#""id":0.5,"result":{}"#);
}

#[test]
fn any_other_call_answer_notification_or_server_diverges() {
    let (world, heard) = recorded();
    let other_call = CONVERSATION
        .replace("staging", "production")
        .replace("\n2 {", "\n1 {")
        .replace("1 {\"jsonrpc\":\"2.0\",\"id\":2,\"result", "0 {\"jsonrpc\":\"2.0\",\"id\":2,\"result");
    converse(&world, REPLAY, &other_call, STDIO)
        .exits(1)
        .says("--ignore '$.params.arguments.what'")
        .says(r#""id":2,"error""#);
    converse(&world, REPLAY, &CONVERSATION.replace("accept", "decline"), STDIO).exits(1).says("at $.result.action");
    let notified =
        converse(&world, REPLAY, &format!("{CONVERSATION}0 {{\"method\":\"notifications/new\"}}\n"), STDIO).exits(1);
    assert_eq!(notified.stdout.lines().count(), heard.lines().count());
    converse(&world, REPLAY, "", &[STDIO, &["--write"]].concat()).exits(1).says("--ignore '$.command[2]'");
    assert!(!world.path("started").exists());
}

#[test]
fn a_call_that_followed_an_answer_must_not_come_first() {
    let world = world_with(&Upstream::counting());
    let server = ["mcp", "--", "sh", "-c", r#"while read -r line; do echo '{"id":1,"result":{}}'; done"#];
    let calls =
        |methods: [&str; 2]| methods.map(|method| format!("1 {}\n", json!({"id": 1, "method": method}))).concat();
    converse(&world, RECORD, &calls(["backup", "delete"]), &server).exits(0);
    converse(&world, REPLAY, &calls(["backup", "delete"]), &server).exits(0);
    let swapped = calls(["delete", "backup"]);
    converse(&world, REPLAY, &swapped, &server).exits(1).says("step 4 came before step 3").says("--ignore 'order'");
    converse(&world, &[REPLAY, &["--json"]].concat(), &swapped, &server).exits(1).says(r#""cause":"out_of_order""#);
    converse(&world, &[REPLAY, &["--ignore", "order"]].concat(), &swapped, &server).exits(0).says("ignoring order");
}

#[test]
fn calls_that_were_open_together_may_swap_but_not_become_notifications() {
    let world = world_with(&Upstream::counting());
    let server = ["mcp", "--", "sh", "-c", r#"read -r a; read -r b; printf '{"id":%s,"result":{}}\n' 1 2; cat"#];
    let [first, second] = [json!({"id": 1, "method": "a"}), json!({"id": 2, "method": "b"})];
    converse(&world, RECORD, &format!("0 {first}\n2 {second}\n"), &server).exits(0);
    converse(&world, REPLAY, &format!("0 {second}\n2 {first}\n"), &server).exits(0);
    converse(&world, REPLAY, &format!("0 {}\n1 {second}\n", json!({"method": "a"})), &server).exits(1).says("at $.id");
}

#[test]
fn a_server_that_died_dies_again_at_the_same_call() {
    let world = world_with(&Upstream::counting());
    for outer in [RECORD, REPLAY] {
        converse(&world, outer, "2 {\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"crash\"}\n", STDIO).exits(0);
        assert_eq!(world.read("status"), b"9\n");
    }
    assert!(steps(&world).iter().any(|step| step["code"] == "server-ended" && step["outcome"] == "incomplete"));
}

#[test]
fn alone_it_writes_a_journal_of_its_own_that_replays() {
    let world = World::new();
    let request = "{\"jsonrpc\":\"2.0\",\"id\":1,\"method\":\"future/method\"}\r\n";
    world.write("server.sh", SERVER);
    world.write("input", request);
    let mut command = world.command(&["mcp", "-o", "run.vbj", "--", "sh", "server.sh"]);
    let alone = Output::of(command.stdin(std::fs::File::open(world.path("input")).unwrap())).exits(0);
    world.run(&["verify", "run.vbj"]).exits(0).says("observed");
    assert_eq!(converse(&world, REPLAY, &format!("2 {request}"), STDIO).exits(0).stdout, alone.stdout);

    let orphan = world.with_variable("VERBATIM_SESSION", "gone");
    orphan.run(&["mcp", "--", "touch", "ran"]).exits(2).says("has ended");
    assert!(!orphan.path("ran").exists());
}

#[test]
fn a_remote_server_gets_the_headers_of_its_revision() {
    let upstream = Upstream::start(|_, request, mut out| {
        let message: Value = serde_json::from_slice(&request.body).unwrap_or_default();
        let answer = |result| {
            serde_json::to_string_pretty(&json!({"jsonrpc": "2.0", "id": message["id"], "result": result})).unwrap()
        };
        let schema =
            json!({"properties": {"at": {"properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}}});
        match message["method"].as_str().unwrap_or_default() {
            "initialize" => out.json(200, "mcp-session-id: s1\r\n", answer(json!({"protocolVersion": "2025-11-25"}))),
            "tools/list" => out.json(200, "", answer(json!({"tools": [{"name": "go", "inputSchema": schema}]}))),
            "tools/call" => {
                out.events();
                out.chunk("id: e1\ndata:\n\n");
            }
            "refused" => out.json(400, "", r#"{"jsonrpc":"2.0","id":null,"error":{"code":-32022,"message":"no"}}"#),
            _ if request.header("last-event-id") == Some("e1") => {
                out.events();
                out.chunk("data: {\"jsonrpc\":\"2.0\",\ndata: \"id\":3,\"result\":{\"resumed\":true}}\n\n");
            }
            _ => out.json(401, "", "who?"),
        }
    });
    let conversation = r#"1 {"jsonrpc":"2.0","id":1,"method":"initialize"}
1 {"jsonrpc":"2.0","id":2,"method":"tools/list"}
1 {"jsonrpc":"2.0","id":3,"method":"tools/call","params":{"name":"go","arguments":{"at":{"region":"é"}},"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}}}
1 {"jsonrpc":"2.0","id":4,"method":"refused"}
1 {"jsonrpc":"2.0","id":5,"method":"private"}
"#;
    let world = world_with(&upstream);
    let inner = ["mcp", "--url", &upstream.url, "--header", "Authorization: Bearer ${SERVER_TOKEN}"];
    let live = converse(&world, RECORD, conversation, &inner).exits(0).says("resumed").says("status 401");
    assert_eq!(live.json_lines()[3], json!({"jsonrpc": "2.0", "id": 4, "error": {"code": -32022, "message": "no"}}));
    // The bridge waits only briefly for the answer to its last request, so the server may have yet to read it.
    let is_ended = |_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        upstream.requests().last().unwrap().head.starts_with("DELETE ")
    };
    assert!((0..1200).any(is_ended));
    let requests = upstream.requests();
    let names =
        ["authorization", "mcp-session-id", "mcp-protocol-version", "mcp-method", "mcp-name", "mcp-param-region"];
    let headers = |number: usize| names.map(|name| requests[number].header(name).unwrap_or("-")).join(" ");
    assert_eq!(headers(1), "Bearer hidden-0123456789 s1 2025-11-25 - - -");
    assert_eq!(headers(2), "Bearer hidden-0123456789 s1 2026-07-28 tools/call go =?base64?w6k=?=");
    assert_eq!(converse(&world, REPLAY, conversation, &inner).exits(0).stdout, live.stdout);
    assert_eq!(upstream.requests().len(), requests.len());
}

#[test]
fn a_remote_server_is_reached_through_the_users_proxy_and_is_recorded_once() {
    let answer = r#"{"jsonrpc":"2.0","id":1,"result":{"found":true}}"#;
    let [proxy, server] = [(); 2].map(|()| Upstream::start(move |_, _, out| out.json(200, "", answer)));
    let world = world_with(&server).with_variable("HTTP_PROXY", &proxy.url);
    // This client passes its environment on.
    let client = r#"rm -f done; mkfifo done
        (echo '{"jsonrpc":"2.0","id":1,"method":"tools/list"}'; cat done) | "$0" mcp --url "$1" | (head -1; : >done)"#;
    // The command's `NO_PROXY` lists the gateway's address.
    let url = server.url.replace("127.0.0.1", "localhost");
    let command = ["--", "sh", "-c", client, BINARY, &url];
    world.run(&[&["record"][..], &command].concat()).exits(0).says("found");
    assert!(proxy.requests()[0].head.starts_with(&format!("POST {url}/ ")) && server.requests().is_empty());
    let intercepted = world.run(&[&["record", "--intercept"][..], &command].concat());
    intercepted.exits(0).says("found").says("0 other requests and 1 MCP request");
}
