//! Whenever `--with` says `matched` for a generated change, the new build does the same live.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::lab::Lab;
use crate::support::wire::Upstream;

/// Compiling is slow, so each new build is compared with the recordings of many scripts that differ a little from its own.
const BUILDS: u64 = 4;
const RECORDINGS: usize = 24;

const FOLDERS: &str = "folders = [{ path = 'work', at = '/a', writable = true }, \
                       { path = 'work', at = '/b', writable = true }]";
const HANDLES: [&str; 4] = ["reader", "writer", "linked", "other"];
const PATHS: [&str; 7] = ["f", "./f", "sub/../f", "soft", "hard", "g", "moved"];

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

fn openings() -> Vec<Value> {
    let how = [("f", "read"), ("f", "write"), ("soft", "write"), ("g", "write")];
    let open = |(name, (path, flag))| json!({"op": "open", "on": "/a", "path": path, "flags": [flag], "as": name});
    HANDLES.into_iter().zip(how).map(open).collect()
}

fn operation(rng: &mut Rng, url: &str) -> Value {
    let folder = pick(rng, &["/a", "/b"]);
    let path = pick(rng, &PATHS);
    let text = pick(rng, &["x", "yy", "zzz"]);
    match rng.u8(..12) {
        0..4 => json!({"op": "append", "on": pick(rng, &HANDLES), "text": text, "repeat": 3, "quiet": true}),
        4..7 => json!({"op": "stat-at", "on": folder, "path": path}),
        7 => json!({"op": "read", "on": folder, "path": path}),
        8 => json!({"op": "read", "on": pick(rng, &HANDLES)}),
        9 => json!({"op": "rename", "on": folder, "path": path, "to-path": "moved", "quiet": true}),
        10 => json!({"op": "set-size", "on": pick(rng, &HANDLES), "size": rng.u8(..9), "quiet": true}),
        _ => json!({"op": "http", "method": "POST", "url": url, "text": text, "quiet": true}),
    }
}

fn change(rng: &mut Rng, script: &mut Vec<Value>, url: &str) {
    let at = rng.usize(..script.len());
    let next = (at + 1) % script.len();
    let through_handles: Vec<_> =
        (0..script.len()).filter(|at| HANDLES.iter().any(|name| script[*at]["on"] == *name)).collect();
    match rng.u8(..10) {
        0..4 => script.swap(at, next),
        4 | 5 if !through_handles.is_empty() => script[pick(rng, &through_handles)]["on"] = pick(rng, &HANDLES).into(),
        6 => script[at]["chunk"] = rng.u8(1..5).into(),
        7 => script.insert(at, json!({"op": pick(rng, &["stderr", "wall-clock"]), "text": "a log", "quiet": true})),
        8 => drop(script.remove(at)),
        _ => script[at] = operation(rng, url),
    }
}

/// All that a live run leaves behind.
#[derive(Debug, PartialEq)]
struct Traces {
    files: BTreeMap<PathBuf, String>,
    requests: Vec<String>,
    results: Value,
}

fn run_live(lab: &Lab, server: &Upstream, spec: &str, script: &Value, journal: &str) -> Traces {
    let work = lab.path("work");
    if work.exists() {
        std::fs::remove_dir_all(&work).unwrap();
    }
    for name in ["f", "g", "sub/h"] {
        lab.write(&format!("work/{name}"), name);
    }
    verbatim_format::os::symlink("f".as_ref(), &work.join("soft")).unwrap();
    std::fs::hard_link(work.join("f"), work.join("hard")).unwrap();
    let earlier = server.requests().len();

    let arguments = json!({"script": script.to_string()}).to_string();
    let mut results = lab.run(&["call", spec, "probe.run", &arguments, "-o", journal]).exits(0).json();
    // No two runs see the same times.
    for stat in results.as_array_mut().unwrap().iter_mut().filter_map(|result| result.get_mut("ok")?.as_object_mut()) {
        stat.retain(|name, _| name != "accessed" && name != "modified");
    }
    let paths = work.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files = paths.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap_or_default())).collect();
    Traces { files, requests: server.requests()[earlier..].iter().map(|request| request.text()).collect(), results }
}

/// Gives the number of recordings that one generated build matches.
fn try_build(seed: u64) -> usize {
    let mut rng = Rng::with_seed(seed);
    let server = Upstream::start(|_, _, out| out.json(200, "", "{}"));
    let grants = format!("{FOLDERS}\n{}", server.grant());
    let lab = Lab::new(&grants);
    let whole = |script: &[Value]| Value::from([&openings(), script].concat());
    let own: Vec<_> = (0..9).map(|_| operation(&mut rng, &server.url)).collect();
    let build = lab.rebuild("probe", &whole(&own));
    lab.write("new.toml", format!("[tools.probe]\ncomponent = '{build}'\n{grants}"));
    let live = run_live(&lab, &server, "new.toml", &json!([]), "live.vbj");

    std::fs::create_dir(lab.path("old")).unwrap();
    let record = |number| {
        let mut script = own.clone();
        change(&mut rng, &mut script, &server.url);
        let traces = run_live(&lab, &server, "spec.toml", &whole(&script), &format!("old/{number:02}.vbj"));
        (script, traces)
    };
    let recordings: Vec<_> = (0..RECORDINGS).map(record).collect();
    let reports = lab.run(&["replay", "old", "--with", &format!("probe={build}"), "--json"]).json_lines();
    assert_eq!(reports.len(), RECORDINGS);
    let matches = recordings.iter().zip(reports).filter(|(_, report)| report["verdict"] == "matched");
    let check = |((script, recorded), _): (&(Vec<Value>, Traces), _)| {
        assert_eq!(recorded, &live, "seed {seed}\nrecorded: {}\nnew: {}", json!(script), json!(own));
        1
    };
    matches.map(check).sum()
}

#[test]
fn a_build_that_matches_leaves_the_same_files_and_requests_live() {
    let threads: Vec<_> = (0..BUILDS).map(|seed| std::thread::spawn(move || try_build(seed))).collect();
    let matched: usize = threads.into_iter().map(|thread| thread.join().unwrap()).sum();
    let all = BUILDS as usize * RECORDINGS;
    assert!((all / 5..all * 4 / 5).contains(&matched), "{matched} of {all} matched");
}
