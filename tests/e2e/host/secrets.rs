use std::io::Write;

use serde_json::json;

use crate::support::World;
use crate::support::lab::{FOLDERS, Lab, Recorded};
use crate::support::wire::Upstream;

const SECRET: &str = "s3cret/value+0123456789";

fn lab(servers: &[&Upstream], place: &str) -> Lab {
    let local: Vec<_> = servers.iter().map(|server| server.address()).collect();
    let secret = format!("secrets = {{ TOKEN = {{ env = 'REAL', hosts = ['{}']{place} }} }}", local[0]);
    Lab::in_world(World::new().with_variable("REAL", SECRET), &format!("local = {local:?}\n{secret}\n{FOLDERS}"))
}

#[track_caller]
fn assert_unseen(lab: &Lab, recorded: &Recorded) {
    for text in [&recorded.output.stdout, &recorded.output.stderr, &lab.everything_in(&recorded.journal)] {
        assert!(!text.contains("0123456789"), "{text}");
    }
}

#[test]
fn a_value_goes_only_into_its_header_and_only_to_its_hosts() {
    let own = Upstream::counting();
    let other = Upstream::counting();
    let lab = lab(&[&own, &other], "");
    let headers = json!([["authorization", "Bearer ${TOKEN}"], ["x-title", "${TOKEN}"]]);
    let request = |server: &Upstream| json!({"op": "http", "method": "POST", "url": format!("{}/${{TOKEN}}?t=${{TOKEN}}", server.url), "headers": headers, "text": "${TOKEN}"});
    let basic = json!({"op": "http", "url": own.url, "basic": "me:${TOKEN}"});
    let recorded = lab.probe(json!([{"op": "environment"}, request(&own), request(&other), basic]));
    let placeholder = recorded.results()[0]["TOKEN"].as_str().unwrap().to_owned();
    let [first, second] = &own.requests()[..] else { panic!() };
    assert_eq!(first.header("authorization"), Some(&*format!("Bearer {SECRET}")));
    assert_eq!((first.head.matches(&placeholder).count(), first.text()), (3, placeholder.clone()));
    assert_eq!(second.header("authorization"), Some("Basic bWU6czNjcmV0L3ZhbHVlKzAxMjM0NTY3ODk="));
    assert_eq!(other.requests()[0].head.matches(&placeholder).count(), 4);
    assert_unseen(&lab, &recorded);
}

#[test]
fn a_value_goes_only_into_its_query_parameter() {
    let server = Upstream::start(|_, request, out| out.json(200, "", &request.head));
    let lab = lab(&[&server], ", query = 'key'");
    let url = format!("{}/?title=${{TOKEN}}&key=${{TOKEN}}&key=1;title=${{TOKEN}}", server.url);
    let recorded = lab.probe(json!([{"op": "http", "url": url, "headers": [["authorization", "${TOKEN}"]]}]));
    let head = &server.requests()[0].head;
    assert!(head.contains("&key=s3cret%2Fvalue%2B0123456789&") && head.matches("0123456789").count() == 1, "{head}");
    assert_unseen(&lab, &recorded);
}

#[test]
fn an_echo_is_scrubbed_however_it_comes() {
    let server = Upstream::start(|number, _, mut out| match number {
        0 => out.json(200, &format!("x-echo: {SECRET}\r\n"), format!("<{SECRET}>")),
        1 => {
            out.head(200, "");
            for byte in format!("<{SECRET}>").bytes() {
                out.chunk([byte]);
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            out.end();
        }
        2 => {
            let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
            write!(gzip, "<{SECRET}>").unwrap();
            out.json(200, "content-encoding: gzip\r\n", gzip.finish().unwrap());
        }
        _ => out.json(200, "content-encoding: rot13\r\n", SECRET),
    });
    let lab = lab(&[&server], "");
    let request = json!({"op": "http", "url": server.url, "headers": [["authorization", "${TOKEN}"], ["accept-encoding", "gzip"]]});
    let recorded = lab.probe(json!([request, request, request, request, {"op": "environment"}]));
    let results = recorded.results();
    let scrubbed = format!("<{}>", results[4]["TOKEN"].as_str().unwrap());
    assert!(results[..3].iter().all(|response| response["body"] == *scrubbed), "{results:?}");
    assert!(!results[2]["headers"].to_string().contains("gzip"));
    assert_eq!(results[3], "HTTP-response-content-coding");
    assert_unseen(&lab, &recorded);
}

#[test]
fn a_copy_of_a_value_cannot_be_read_from_a_granted_file_or_a_prompt() {
    let lab = lab(&[&Upstream::counting()], "");
    lab.write("notes/env", format!("A=1\nTOKEN={SECRET}\n"));
    let read =
        |offset, length| json!({"op": "read", "on": "/notes", "path": "env", "offset": offset, "length": length});
    let recorded = lab.probe(json!([read(0, 4), read(0, 100), read(20, 1), {"op": "echo", "text": SECRET}]));
    assert_eq!(recorded.results()[..3], ["A=1\n", "not-permitted", "not-permitted"]);
    assert_unseen(&lab, &recorded);
    assert_unseen(&lab, &lab.puppet(json!([{"op": "say", "text": SECRET}])));
}

#[test]
fn a_value_that_is_masked_in_arguments_or_a_prompt_is_on_the_record() {
    let lab = lab(&[&Upstream::counting()], "");
    let script = |op| json!([{"op": op, "text": SECRET}]);
    for (recorded, text) in [(lab.probe(script("echo")), "request"), (lab.puppet(script("say")), "response")] {
        let steps = lab.run(&["log", &recorded.journal, "--json"]).exits(0).json_lines();
        let masks: Vec<_> = steps.iter().filter_map(|step| step["facts"]["masks"].as_array()).flatten().collect();
        let [mask] = masks[..] else { panic!("{masks:?}") };
        assert_eq!((&mask["text"], &mask["length"]), (&json!(text), &json!(SECRET.len())));
    }
}

#[test]
fn a_value_in_a_file_cannot_be_damaged_so_that_the_rest_can_be_read() {
    let lab = lab(&[&Upstream::counting()], "");
    lab.write("out/env", format!("A=1\nTOKEN={SECRET}"));
    let write =
        |offset| json!({"op": "write", "on": "/out", "path": "env", "flags": ["write"], "offset": offset, "text": "B"});
    let cut = |size| json!({"op": "set-size", "on": "/out", "path": "env", "size": size});
    let read = json!({"op": "read", "on": "/out", "path": "env"});
    for offset in [10, 11, 32] {
        assert_eq!(lab.probe(json!([write(offset)])).refusals(), ["secret"]);
    }
    let recorded = lab.probe(json!([cut(32), write(0), read, cut(10), read]));
    assert_eq!(
        Vec::from_iter(recorded.results()),
        json!(["not-permitted", 1, "not-permitted", null, "B=1\nTOKEN="]).as_array().unwrap()[..]
    );
}

#[test]
fn the_models_key_is_known_to_a_session_that_has_no_model_and_is_refused_in_its_url() {
    let model = |url: &str| {
        format!("{FOLDERS}\n[model]\napi = 'openai-chat'\nurl = '{url}'\nname = 'm'\nkey = {{ env = 'REAL' }}")
    };
    let lab = Lab::in_world(World::new().with_variable("REAL", "key0123456789"), &model("http://model.invalid/v1"));
    lab.write("notes/env", "KEY=key0123456789");
    assert_eq!(lab.probe(json!([{"op": "read", "on": "/notes", "path": "env"}])).refusals(), ["secret"]);
    lab.grant(&model("http://model.invalid/v1?key=key0123456789"));
    lab.run(&["run", "spec.toml", "[]"]).exits(2).says("holds the value of a secret");
}

#[test]
fn a_slip_in_naming_a_secret_is_explained_without_showing_it() {
    let lab = Lab::new("secrets = { TOKEN = { env = 'ghp_pasted0123456789', hosts = ['a.invalid'] } }");
    let call = || lab.run(&["call", "spec.toml", "probe.run"]).exits(2);
    assert!(!call().says("is not set").stderr.contains("pasted"));
    lab.grant("secrets = { 'MY TOKEN' = { env = 'REAL', hosts = ['a.invalid'] } }");
    call().says("line 5").says("no space");
}
