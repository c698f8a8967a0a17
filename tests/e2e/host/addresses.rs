//! The address rules, with a resolver and a connector that reach nothing.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::Output;
use crate::support::in_process::{self, Imaginary};
use crate::support::lab::{Lab, Recorded};

const PUBLIC: &str = "192.0.2.1";

fn addresses(text: &str) -> Vec<IpAddr> {
    text.split(' ').map(|address| address.parse().unwrap()).collect()
}

fn public() -> Arc<Imaginary> {
    Imaginary::new(|_| addresses(PUBLIC))
}

/// Each request is `[METHOD ]URL`. Gives what the network saw too.
fn send(lab: &Lab, network: Arc<Imaginary>, requests: &[&str]) -> (Recorded, Vec<String>) {
    let operation = |request: &&str| {
        let (method, url) = request.split_once(' ').unwrap_or(("GET", request));
        json!({"op": "http", "method": method, "url": url})
    };
    let journal = lab.new_journal();
    let script = requests.iter().map(operation).collect::<Value>();
    let workload = in_process::load(lab, "spec.toml");
    let act = |session: &_| in_process::probe(session, "probe", &script);
    let stdout = in_process::record(lab, &journal, workload, network.clone(), |same| same, act);
    (lab.check(journal, Output { status: 0, stdout, stderr: String::new() }), network.seen.lock().unwrap().clone())
}

#[track_caller]
fn assert_reaches_only(grants: &str, reached: &[&str], refused: &[&str]) {
    let lab = Lab::new(grants);
    let (recorded, seen) = send(&lab, public(), refused);
    assert_eq!(
        (recorded.refusals(), seen),
        (vec!["not-granted"; refused.len()], Vec::new()),
        "{:?}",
        recorded.results()
    );
    let (recorded, seen) = send(&lab, public(), reached);
    assert_eq!(recorded.refusals(), [""; 0], "{:?}", recorded.results());
    assert_eq!(seen.iter().filter(|seen| seen.starts_with(PUBLIC)).count(), reached.len());
}

#[test]
fn a_name_matches_on_whole_labels_and_no_other_is_looked_up() {
    assert_reaches_only(
        "hosts = ['Good.Example', '*.wild.example', 'bücher.example']",
        &[
            "http://good.example/",
            "http://GOOD.example./",
            "http://good.example:80/",
            "http://a.b.wild.example/",
            "http://xn--bcher-kva.example/",
        ],
        &[
            "http://good.example.evil.example/",
            "http://evilgood.example/",
            "http://sub.good.example/",
            "http://good.example@evil.example/",
            "http://good.example\0.evil.example/",
            "http://good.exa\tmple/",
            "http://good.example:81/",
            "http://good.example../",
            "http://wild.example/",
            "http://.wild.example/",
            "http://evilwild.example/",
            "ftp://good.example/",
        ],
    );
    assert_reaches_only("hosts = []", &[], &["http://good.example/"]);
}

#[test]
fn a_scheme_a_port_methods_and_paths_narrow_a_grant() {
    assert_reaches_only(
        "hosts = ['a.example:443', 'https://b.example', { host = 'c.example', methods = ['get'], paths = ['/repos'] }]",
        &["https://a.example/", "https://b.example/", "http://c.example/repos", "http://c.example/repos/x?y=/"],
        &[
            "http://a.example/",
            "http://b.example/",
            "POST http://c.example/repos",
            "http://c.example/repos2",
            "http://c.example/repos/../admin",
            "http://c.example/repos/%2e%2e/admin",
            "http://c.example/repos/..%2fadmin",
            "http://c.example/repos/..;/admin",
        ],
    );
}

#[test]
fn a_granted_name_never_leads_to_a_blocked_address() {
    const BLOCKED: [&str; 16] = [
        "127.0.0.1",
        "0.0.0.0",
        "10.1.2.3",
        "172.31.0.1",
        "192.168.1.1",
        "169.254.169.254",
        "100.100.100.200",
        "224.0.0.1",
        "::1",
        "::",
        "::ffff:127.0.0.1",
        "64:ff9b::a00:1",
        "2002:a9fe:a9fe::",
        "fe80::1",
        "fd00:ec2::254",
        "192.0.2.1 10.0.0.1",
    ];
    let network = Imaginary::new(|name| addresses(BLOCKED[name[1..name.find('.').unwrap()].parse::<usize>().unwrap()]));
    let urls: Vec<_> = (0..BLOCKED.len()).map(|number| format!("http://n{number}.good.example/")).collect();
    let (recorded, seen) =
        send(&Lab::new("hosts = ['*.good.example']"), network, &urls.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(recorded.refusals(), ["blocked-address"; BLOCKED.len()]);
    assert!(seen.iter().all(|seen| seen.ends_with(".good.example")), "{seen:?}");
}

#[test]
fn the_address_that_was_checked_is_the_one_dialled() {
    let has_answered = AtomicBool::new(false);
    let network = Imaginary::new(move |_| {
        addresses(if has_answered.swap(true, Ordering::Relaxed) { "127.0.0.1" } else { PUBLIC })
    });
    let (recorded, seen) = send(&Lab::new("hosts = ['good.example']"), network, &["http://good.example/"; 2]);
    assert_eq!(seen, ["good.example", "192.0.2.1:80", "good.example"]);
    assert_eq!(recorded.refusals(), ["blocked-address"]);
}

#[test]
fn local_grants_one_host_and_port_in_any_spelling() {
    let lab = Lab::new("local = ['127.0.0.1:9000', 'git.corp:443']");
    let spellings = ["0x7f.0.0.1:9000", "0177.0.0.1:9000", "2130706433:9000", "127.1:9000", "git.corp:443"];
    let others =
        ["127.0.0.1:9001", "127.0.0.2:9000", "0.0.0.0:9000", "[::ffff:10.0.0.1]:9000", "localhost:9000", "git.corp"];
    let urls: Vec<_> = spellings.iter().chain(&others).map(|authority| format!("http://{authority}/")).collect();
    let (recorded, seen) =
        send(&lab, Imaginary::new(|_| addresses("10.0.0.7")), &urls.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(seen, [&["127.0.0.1:9000"; 4][..], &["git.corp", "10.0.0.7:443"]].concat());
    assert_eq!(recorded.refusals(), ["not-granted"; 6]);
}

#[test]
fn a_secret_is_not_sent_over_plain_http_to_a_public_host() {
    let lab = Lab::new("hosts = ['good.example']\nsecrets = { TOKEN = { file = 'token', hosts = ['good.example'] } }");
    lab.write("token", "a-long-secret-value");
    let request = |url| json!({"op": "http", "url": url, "headers": [["authorization", "Bearer ${TOKEN}"]]});
    let script = json!([request("http://good.example/"), request("https://good.example/")]);
    let workload = in_process::load(&lab, "spec.toml");
    let stdout = in_process::record(
        &lab,
        "j.vbj",
        workload,
        public(),
        |same| same,
        |session| in_process::probe(session, "probe", &script),
    );
    let recorded = lab.check("j.vbj".into(), Output { status: 0, stdout, stderr: String::new() });
    let used: Vec<_> = recorded.of_kind("http").iter().map(|step| step["facts"]["secrets"].clone()).collect();
    assert_eq!(used, [json!([]), json!(["TOKEN header:authorization"])]);
}

#[test]
fn two_sessions_in_one_process_share_no_memory_store_or_tool() {
    let lab = Lab::new("");
    for (folder, tool) in [("one", "first"), ("two", "second")] {
        lab.write(
            &format!("{folder}/spec.toml"),
            format!("name = 'same'\n[tools.{tool}]\ncomponent = '../probe.wasm'\nstores = ['cache']"),
        );
    }
    let get = json!({"op": "kv-get", "store": "cache", "key": "k"});
    let set = json!({"op": "kv-set", "store": "cache", "key": "k", "text": "mine"});
    let [one, two] = ["one/spec.toml", "two/spec.toml"].map(|spec| in_process::load(&lab, spec));
    in_process::record(
        &lab,
        "1.vbj",
        one,
        public(),
        |same| same,
        |first| {
            in_process::probe(first, "first", &json!([{"op": "set-global", "value": 7}, set]));
            let look = json!([{"op": "get-global"}, get]);
            in_process::record(
                &lab,
                "2.vbj",
                two,
                public(),
                |same| same,
                |second| {
                    assert_eq!(in_process::probe(second, "second", &look), r#"[{"ok":0},{"ok":null}]"#);
                    assert!(in_process::probe(second, "first", &look).starts_with("there is no tool `first__run`"));
                },
            );
            assert_eq!(in_process::probe(first, "first", &look), r#"[{"ok":0},{"ok":"mine"}]"#);
        },
    );
    lab.run(&["replay", "1.vbj", "2.vbj"]).exits(0);
}
