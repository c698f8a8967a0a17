use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::json;

use super::import;
use crate::support::World;

/// The second body is `{"ok":true}` in gzip. The third is plain, whatever its header says.
const CASSETTE: &str = r#"interactions:
- request:
    body: '{"model":"m","messages":[{"role":"user","content":"hi"}]}'
    headers:
      Authorization:
      - Bearer sk-live-0123456789
      X-Private:
      - an-unlisted-credential
      Content-Type: &type
      - application/json
    method: POST
    uri: https://api.example.com/v1/chat/completions
  response:
    body:
      string: '{"error":{"message":"bad key sk-live-0123456789"}}'
    headers:
      Content-Type: *type
      Date:
      - Sun, 01 Mar 2026 09:30:00 GMT
      Set-Cookie:
      - session=cookie-0123456789
    status: {code: 401, message: Unauthorized}
- request:
    body: !!python/object/new:_io.BytesIO
      state: !!python/tuple
      - !!binary |
        /wAB
      - 0
      - null
    headers: {}
    method: PUT
    uri: https://me:pw@files.example.com/a?api_key=query-0123456789&page=2
  response:
    body:
      string: !!binary |
        H4sIAAAAAAACA6tWys9WsiopKk2t
        BQCQX9SnCwAAAA==
    headers:
      Content-Encoding: [gzip]
    status: {code: 200, message: OK}
- request: {body: null, headers: {}, method: GET, uri: "http://old.example.com/"}
  response: {content: "{}", headers: {content-encoding: gzip}, status_code: 200}
- request:
    headers: {X-Api-Key: [odd-0123456789], X-Private: [an-unlisted-credential]}
    note: no URL, and odd-0123456789
metadata: {by: a test}
version: 1
"#;

#[test]
fn interactions_become_exchanges_with_plain_bodies_and_no_credentials() {
    let (report, steps) = import(&World::new(), CASSETTE);
    assert_eq!(report["unrecognised_types"], json!({"interaction": 1, "metadata": 1}));
    assert_eq!(report["left_out"], json!({"headers that a recording does not keep": 6}));
    let first = ["kind", "outcome", "status", "message", "began"].map(|field| steps[0][field].clone());
    assert_eq!(json!(first), json!(["model", "error", 401, "bad key [credential]", "2026-03-01T09:30:00.000000Z"]));
    let second = json!({
        "target": {"text": "PUT https://files.example.com/a?api_key=[credential]&page=2"},
        "request": {"base64": "/wAB"},
        "response_head": {"text": "200\n"},
        "response": {"text": r#"{"ok":true}"#},
    });
    assert_eq!(steps[1]["bodies"], second);
    assert_eq!(
        (&steps[2]["bodies"]["response"]["text"], &steps[2]["bodies"]["response_head"]["text"]),
        (&json!("{}"), &json!("200\n"))
    );
    let everything = json!(steps).to_string();
    assert!(everything.contains("no URL") && !everything.contains("0123456789") && !everything.contains("unlisted"));
    assert_eq!(import(&World::new(), format!("\u{feff}{}", CASSETTE.replace('\n', "\r\n"))).1, steps);
}

#[test]
fn a_cassette_that_cannot_be_read_is_refused_with_the_cause() {
    let world = World::new();
    let levels = (1..12).map(|level| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(10)));
    let bomb = format!("interactions: []\na0: &a0 [x]\n{}", levels.collect::<String>());
    let deep = format!("interactions: {}", "[".repeat(100_000));
    for (content, cause) in [
        (&CASSETTE[..60], "line 3"),
        ("interactions: 7", "no list of `interactions`"),
        ("interactions: []\nversion: 2", "version 2"),
        ("{\n\"interactions\": [", "not valid JSON"),
        (&bomb, "not valid YAML"),
        (&deep, "not valid YAML"),
    ] {
        world.write("a.yaml", content);
        world.run(&["import", "a.yaml"]).exits(2).says(cause);
    }
    assert!(!world.home().root().exists());
}

#[test]
fn the_cassettes_of_pydantic_ai_and_langchain_give_model_steps_with_their_prompts() {
    let asked = json!({"model": "m", "messages": [{"role": "user", "content": "Which colour?"}]});
    let choice = json!({"index": 0, "message": {"role": "assistant", "content": "Teal"}, "finish_reason": "stop"});
    let answered = json!({"object": "chat.completion", "choices": [choice]});
    let chunk = json!({"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": {"content": "Teal"}, "finish_reason": "stop"}]});
    let start = "method: POST, uri: 'https://api.example.com/v1/chat/completions'";
    let parsed = format!(
        "interactions:\n- request: {{{start}, parsed_body: {asked}}}\n  response: {{status: {{code: 200}}, parsed_body: {answered}}}"
    );
    let typed = format!(
        "version: 1\ninteractions:\n- request: {{{start}, body: {{type: json, content: {asked}}}}}\n  \
         response: {{status: 200, body: {{type: json, content: {answered}}}}}\n  note: kept too"
    );
    let blanked = "headers: {Content-Type: '**REDACTED**'}";
    let stream = json!(format!("data: {chunk}\n\ndata: [DONE]\n\n"));
    let lists = format!(
        "requests:\n- {{method: POST, uri: '**REDACTED**', {blanked}, body: '{asked}'}}\n\
         responses:\n- {{status: {{code: 200}}, {blanked}, body: {{string: {stream}}}}}"
    );
    let mut compressed = GzEncoder::new(Vec::new(), Default::default());
    compressed.write_all(lists.as_bytes()).unwrap();
    for (cassette, kept) in [(parsed.into_bytes(), 0), (typed.into_bytes(), 1), (compressed.finish().unwrap(), 0)] {
        let (report, steps) = import(&World::new(), cassette);
        let model =
            json!([steps[0]["kind"], steps[0]["text"], steps[0]["bodies"]["request"]["text"], report["unrecognised"]]);
        assert_eq!(model, json!(["model", "Teal", asked.to_string(), kept]));
    }
}

#[test]
fn headers_in_a_list_are_left_out_and_counted() {
    let request = json!({"uri": "https://a.example/", "headers": [["Authorization", "Bearer list-0123456789"]]});
    let (report, steps) = import(&World::new(), json!({"interactions": [{"request": request}]}).to_string());
    assert_eq!(report["left_out"], json!({"headers that a recording does not keep": 1}));
    assert!(!json!(steps).to_string().contains("list-0123456789"));
}

#[test]
fn a_response_keeps_the_headers_that_clients_act_on() {
    let link = |token: &str| format!("<https://a.example/?page=2&access_token={token}>; rel=\"next\"");
    let headers = json!({"ETag": ["v1"], "Link": [link("abc0123456789")], "Set-Cookie": ["id=1"]});
    let request = json!({"method": "GET", "uri": "https://a.example/", "headers": {}, "body": null});
    let response = json!({"status": {"code": 200}, "headers": headers, "body": {"string": "[]"}});
    let cassette = format!("interactions:\n- request: {request}\n  response: {response}\n");
    let (report, steps) = import(&World::new(), cassette);
    let head = format!("200\netag: v1\nlink: {}\n", link("[credential]"));
    assert_eq!(steps[0]["bodies"]["response_head"]["text"], head);
    assert_eq!(report["left_out"], json!({"headers that a recording does not keep": 1}));
}
