use std::path::Path;

use fastrand::Rng;
use http::{HeaderMap, Method};
use ignore::gitignore::GitignoreBuilder;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{Destinations, Request, Sender};
use verbatim_format::FolderGrant;

use super::*;

fn parse(text: &str) -> Result<Spec> {
    Spec::parse(Path::new("/no-such/spec.toml"), Path::new("/no-such"), text)
}

fn compare(spec: &str, policy: &str) -> Vec<String> {
    excesses(&parse(spec).unwrap(), &[], &parse(policy).unwrap())
}

const POLICY: &str = r#"
    [process]
    folders = [{ path = "a", writable = true, hide = [".env", "/b/keys"] }, { path = "a/docs" }]
    hosts = ["*.a.example", { host = "https://b.example", methods = ["GET"], paths = ["/repos"] }]
    local = ["127.0.0.1:9000"]
    secrets = { KEY = { env = "KEY", hosts = ["*.a.example"] } }
    limits = { time = "1h" }
    approve = ["http"]
"#;

#[test]
fn each_excess_of_a_process_is_named() {
    let narrower = r#"
        [process]
        command = ["anything"]
        folders = [{ path = "a/b", at = "/w", writable = true, hide = ["keys", ".env*", "!.env.example"] }]
        hosts = ["https://x.a.example", { host = "https://b.example:443", methods = ["GET"], paths = ["/repos/x"] }]
        secrets = { OTHER_NAME = { env = "KEY", hosts = ["x.a.example"] } }
        limits = { time = "1m" }
        approve = ["http"]
        watch = ["commands", "paths"]
    "#;
    assert_eq!(compare(narrower, POLICY), [""; 0]);
    assert_eq!(compare(POLICY, POLICY), [""; 0]);
    let wider = r#"
        [process]
        folders = [{ path = "a", writable = true, hide = [".env", "!/c/.env"] }, { path = "ab" }, { path = "a/b/keys" }]
        hosts = ["a.example", { host = "https://b.example", methods = ["GET", "PUT"], paths = ["/repos"] }]
        local = ["x.a.example:443"]
        home = "kept"
        watch = []
        [process.secrets]
        A = { env = "OTHER", hosts = [] }
        B = { env = "KEY", hosts = [], query = "key" }
        C = { env = "KEY", hosts = ["b.example"] }
        [tools.git]
        command = ["server"]
    "#;
    let expected = [
        "`process` asks for a kept home",
        "`process` drops `commands` from `watch`",
        "`process` asks for the folder /no-such/a/b/keys, which the policy hides",
        "`process` asks for the folder /no-such/ab",
        "`process` asks to write in /no-such/a/docs",
        "`process` does not hide `.env` of /no-such/a",
        "`process` does not hide `/b/keys` of /no-such/a",
        "`process` asks for the host a.example",
        "`process` asks the host https://b.example for PUT on /repos",
        "`process` asks for the `local` host x.a.example:443",
        "`process` asks for the secret A from the variable OTHER",
        "`process` asks to send the secret B in query:key",
        "`process` asks to send the secret C to b.example",
        "`process` drops the approval `http`",
        "`process` has a `time` limit of 7days, which is over 1h",
        "`git` is not in the policy",
    ];
    assert_eq!(compare(wider, POLICY), expected);
}

#[test]
fn a_model_its_key_and_stores_are_compared_and_so_is_the_kind_of_a_tool() {
    let spec = |name, key, rest| {
        format!("[model]\napi = 'anthropic'\nurl = 'https://m.example'\nname = '{name}'\nkey.env = '{key}'\n{rest}")
    };
    let policy = spec("small", "KEY", "[tools.a]\ncomponent = 'a.wasm'\n[tools.b]\ncomponent = 'b.wasm'");
    assert_eq!(compare(&spec("small", "KEY", "[tools.a]\ncomponent = 'other.wasm'"), &policy), [""; 0]);
    let wider = spec("large", "OTHER", "[tools.a]\ncomponent = 'a.wasm'\nstores = ['s']\n[tools.b]\ncommand = ['b']");
    let expected = [
        "`harness` asks for the model large at https://m.example/ (anthropic)",
        "`a` asks for the store s",
        "`b` is a process, but a component in the policy",
        "[model] asks for the key in the variable OTHER",
    ];
    assert_eq!(compare(&wider, &policy), expected);
}

#[test]
fn a_writable_folder_keeps_its_snapshots_unless_the_policy_turns_them_off() {
    let spec = |rest: &str| format!("[process]\nfolders = [{{ path = 'a', writable = true }}, {{ {rest} }}]");
    let policy = spec("path = 'a/cache', writable = true, snapshot = false");
    let excess = "`process` asks to write in /no-such/a/src with `snapshot = false`";
    assert_eq!(compare(&spec("path = 'a/src', writable = true, snapshot = false"), &policy), [excess]);
    for admitted in [
        "path = 'a/cache/b', writable = true, snapshot = false",
        "path = 'a/src', snapshot = false",
        "path = 'a/src', writable = true, skip = ['target']",
    ] {
        assert_eq!(compare(&spec(admitted), &policy), [""; 0], "{admitted}");
    }
}

#[test]
fn patterns_with_many_double_stars_are_compared() {
    let spec =
        |glob: &str, end: &str| format!("[process]\nfolders = [{{ path = 'a', hide = ['{}{end}'] }}]", glob.repeat(40));
    assert_eq!(compare(&spec("**/a/", "b"), &spec("a/a/", "b")), [""; 0]);
    assert_eq!(compare(&spec("**/a/", "b"), &spec("a/a/", "c")).len(), 1);
}

#[test]
fn a_consent_is_refused_only_at_a_gate_of_the_policy() {
    let spec = parse(POLICY).unwrap();
    for (consent, count) in [("all", 1), ("http", 1), ("process:all", 1), ("write", 0), ("git:http", 0)] {
        assert_eq!(excesses(&spec, &[consent.parse().unwrap()], &spec).len(), count, "{consent}");
    }
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn some(random: &mut Rng, most: usize, mut item: impl FnMut(&mut Rng) -> String) -> String {
    (0..random.usize(1..=most)).map(|_| item(random)).collect::<Vec<_>>().join(", ")
}

/// Every way to take one item from each list, joined.
fn combinations(lists: &[&[&str]]) -> Vec<String> {
    let extend = |starts: Vec<String>, list: &&[&str]| {
        starts.iter().flat_map(|start| list.iter().map(move |item| format!("{start}{item}"))).collect()
    };
    lists.iter().fold(vec![String::new()], extend)
}

/// Draws pairs until enough are admitted, and checks each of those.
fn for_admitted(seed: u64, draw: fn(&mut Rng, usize) -> String, check: impl Fn(&Grants, &Grants, &str)) {
    let mut random = Rng::with_seed(seed);
    let mut draw = |most| {
        let text = format!("[process]\n{}", draw(&mut random, most));
        Some((parse(&text).ok()?, text))
    };
    let policies: Vec<_> = (0..60).filter_map(|_| draw(4)).collect();
    let specs: Vec<_> = (0..60).filter_map(|_| draw(2)).collect();
    let mut admitted = 0;
    for (policy, policy_text) in &policies {
        assert_eq!(excesses(policy, &[], policy), [""; 0], "{policy_text}");
        for (spec, text) in specs.iter().filter(|(spec, _)| excesses(spec, &[], policy).is_empty()) {
            check(&spec.grants()[0].1, &policy.grants()[0].1, &format!("{text}\nunder\n{policy_text}"));
            admitted += 1;
        }
    }
    assert!(admitted >= 50, "only {admitted} pairs were admitted");
}

#[test]
fn an_admitted_spec_allows_no_request_that_the_policy_does_not() {
    let draw = |random: &mut Rng, most: usize| {
        let entry = |random: &mut Rng| {
            let scheme = pick(random, &["", "", "https://", "http://"]);
            let host =
                pick(random, &["a.example", "*.a.example", "b.a.example", "*.b.a.example", "*.example", "ba.example"]);
            let port = pick(random, &["", "", "", ":443", ":80"]);
            let methods = pick(random, &["", "", ", methods = ['GET']", ", methods = ['GET', 'PUT']"]);
            let paths = pick(random, &["", "", ", paths = ['/']", ", paths = ['/p/']", ", paths = ['/p/q', '/pq']"]);
            format!("{{ host = '{scheme}{host}{port}'{methods}{paths} }}")
        };
        format!("hosts = [{}]", some(random, most, entry))
    };
    let urls = combinations(&[
        &["http://", "https://"],
        &["a.example", "b.a.example", "c.b.a.example", "ba.example"],
        &[":80", ":443"],
        &["/", "/p", "/p/q/r", "/pq", "/p/a%2fb"],
    ]);
    let requests = [Method::GET, Method::PUT, Method::POST].map(|method| {
        urls.iter().map(move |url| Request::new(method.clone(), url.parse().unwrap(), HeaderMap::new(), "".into()))
    });
    let requests: Vec<_> = requests.into_iter().flatten().collect();
    let scrubber = Scrubber::default();
    // This only decides, and sends nothing.
    let allows = |grants: &Grants, request: &Request| {
        let destinations = Destinations::Granted(grants);
        let sender = Sender { destinations, secrets: &[], scrubber: &scrubber, body_limit: None, approve: None };
        sender.authorize(request.clone()).is_ok()
    };
    for_admitted(1, draw, |spec, policy, texts| {
        for request in &requests {
            assert!(!allows(spec, request) || allows(policy, request), "{} {}\n{texts}", request.method, request.url);
        }
    });
}

/// For each file, None if it cannot be read, and otherwise whether it can be written.
fn access(folders: &[FolderGrant], files: &[String]) -> Vec<Option<bool>> {
    let matcher = |folder: &FolderGrant| {
        let mut builder = GitignoreBuilder::new(&folder.root);
        for pattern in &folder.hide {
            builder.add_line(None, pattern).unwrap();
        }
        builder.build().unwrap()
    };
    let matchers: Vec<_> = folders.iter().map(matcher).collect();
    let of_file = |file: &Path| {
        let is_hidden = folders.iter().zip(&matchers).any(|(folder, matcher)| {
            let mut inside =
                file.ancestors().filter(|path| path.parent().is_some_and(|up| up.starts_with(&folder.root)));
            inside.any(|path| matcher.matched(path, path != file).is_ignore())
        });
        let holders = folders.iter().filter(|folder| file.starts_with(&folder.root));
        let narrowest = holders.max_by_key(|folder| (folder.root.len(), folder.writable));
        narrowest.filter(|_| !is_hidden).map(|folder| folder.writable)
    };
    files.iter().map(|file| of_file(file.as_ref())).collect()
}

#[test]
fn an_admitted_spec_allows_no_path_that_the_policy_does_not() {
    let draw = |random: &mut Rng, most: usize| {
        let entry = |random: &mut Rng| {
            let patterns =
                ["k", "k", "k*", "k/", "/k", "/b/k", "*/k", "**/b/k", "b/**", "b", "!k", "!kk", "!/b/k", "!b/"];
            let hide = some(random, 3, |random| format!("'{}'", pick(random, &patterns)));
            let hide = if random.u8(..3) == 0 { "" } else { &hide };
            let path = pick(random, &[".", ".", "a", "a/b", "ab", "b", "a/b/b"]);
            format!("{{ path = '{path}', at = '/{}', writable = {}, hide = [{hide}] }}", random.u32(..), random.bool())
        };
        format!("folders = [{}]", some(random, most.min(3), entry))
    };
    let files =
        combinations(&[&["/no-such"], &["", "/a", "/ab", "/b"], &["", "/b", "/b/b", "/k"], &["/k", "/kk", "/x"]]);
    for_admitted(2, draw, |spec, policy, texts| {
        let pairs = access(&spec.folders, &files).into_iter().zip(access(&policy.folders, &files));
        for (file, (asked, allowed)) in files.iter().zip(pairs) {
            assert!(asked <= allowed, "{file}\n{texts}");
        }
    });
}
