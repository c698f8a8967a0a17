//! `audit --suggest --spec`, which edits the spec that it is given.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use serde_json::{Value, json};
use verbatim_format::{Grants, HostGrant};
use verbatim_recorder::Spec;
use verbatim_recorder::spec::narrow::Narrowed;

use crate::support::World;
use crate::support::lab::Lab;

const WIDE: &str = r#"# Our agent.
[tools.idle]
component = "types.wasm"  # never called

[harness]
component = "puppet.wasm"
system = """
Be kind. 👩‍🔬"""

# The tool that does the work.
[tools.probe]
component = "./probe.wasm"   # built by make
folders = [
    # What it reads.
    { path = "notes", at = "/notes", writable = true },  # the notes
    { path = "private", at = "/private" },  # not needed
    # What it writes.
    { path = "out", at = "/out", writable = true },
]
# Ask before you add a host.
hosts = ["*.example"]
stores = ['spare', 'cache']
limits = { time = "90s" }
"#;

const NARROW: &str = r#"# Our agent.

[harness]
component = "puppet.wasm"
system = """
Be kind. 👩‍🔬"""

# The tool that does the work.
[tools.probe]
component = "./probe.wasm"   # built by make
folders = [
    # What it reads.
    { path = "notes", at = "/notes" },  # the notes
    # What it writes.
    { path = "out", at = "/out", writable = true },
]
# Ask before you add a host.
stores = ['cache']
limits = { time = "90s" }
"#;

fn work() -> Value {
    json!([
        {"op": "read", "on": "/notes", "path": "a.txt"},
        {"op": "write", "on": "/out", "path": "a", "text": "x"},
        {"op": "kv-set", "store": "cache", "key": "k", "text": "v"},
    ])
}

#[test]
fn the_edited_spec_keeps_its_comments_paths_and_line_ends_and_what_went_is_listed() {
    let lab = Lab::new("");
    lab.write("spec.toml", WIDE);
    let recorded = lab.probe(work());
    let suggest = ["audit", &recorded.journal, "--suggest", "--spec", "link.toml"];
    std::os::unix::fs::symlink("spec.toml", lab.path("link.toml")).unwrap();
    let as_on_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for (wide, narrow) in [(WIDE.into(), NARROW.into()), (as_on_windows(WIDE), as_on_windows(NARROW))] {
        lab.write("spec.toml", &wide);
        std::fs::set_permissions(lab.path("spec.toml"), PermissionsExt::from_mode(0o640)).unwrap();
        let printed = lab.run(&suggest).exits(0);
        assert_eq!(printed.stdout, narrow);
        let listed = "  idle: the whole tool, which never ran\n  probe: writing in /notes\n  probe: the folder /private\n  \
                      probe: the host *.example\n  probe: the store spare\n";
        printed.says(listed);
        assert_eq!(lab.read("spec.toml"), wide.as_bytes());

        assert_eq!(lab.run(&[&suggest[..], &["--write"]].concat()).exits(0).says(listed).stdout, "");
        assert_eq!(lab.read("spec.toml"), narrow.as_bytes());
        assert_eq!(lab.path("spec.toml").metadata().unwrap().permissions().mode() & 0o777, 0o640);
        assert_eq!(lab.run(&suggest).exits(0).says("nothing to take away").stdout, narrow);
    }
    assert_eq!(lab.probe(work()).results(), recorded.results());
}

#[test]
fn the_file_is_not_written_unless_every_session_is_proven_to_fit() {
    let lab = Lab::new("");
    lab.write("spec.toml", WIDE);
    let journal = lab.probe(work()).journal;
    let stranger = World::new();
    stranger.write(&journal, lab.read(&journal));
    let too_tight = WIDE.replace(", 'cache'", "");
    for (world, spec, mode, status, reason) in [
        (&*lab, too_tight.as_str(), 0o644, 1, "does not fit"),
        (&stranger, WIDE, 0o644, 3, "cannot be proven"),
        (&*lab, WIDE, 0o444, 2, "read-only"),
    ] {
        world.write("spec.toml", spec);
        for folder in ["notes", "out"].into_iter().filter(|folder| !world.path(folder).exists()) {
            std::os::unix::fs::symlink(lab.path(folder), world.path(folder)).unwrap();
        }
        std::fs::set_permissions(world.path("spec.toml"), PermissionsExt::from_mode(mode)).unwrap();
        world.run(&["audit", &journal, "--suggest", "--spec", "spec.toml", "--write"]).exits(status).says(reason);
        assert_eq!(world.read("spec.toml"), spec.as_bytes());
    }
}

/// The same grants, in each form that TOML has for them.
const FORMS: [&str; 3] = [
    r#"[tools.t]
component = "t.wasm"
folders = [{ writable = true, path = "a", at = "/a" }, { path = "b", at = "/b", writable = true }]
env.A = "1"
hosts = [ # stays
  "a.example", # one
  # stays
  { host = "*.b.example", methods = ["GET", "PUT"] } # two
]
env.B = "2"
# stays
secrets = { S = { env = "S", hosts = ["a.example", "*.b.example"] }, T = { env = "T", hosts = ["a.example"] } }
stores = ["x", "y",]"#,
    r#"[tools.t]
component = "t.wasm"
stores = ["x", "y"]
# stays
[[tools.t.folders]]
path = "a"
at = "/a"
# stays
writable = true
[[tools.t.hosts]]
host = "a.example"
[[tools.t.folders]]
path = "b"
at = "/b"
writable = true
[[tools.t.hosts]]
host = "*.b.example"
methods = ["GET", "PUT"]
[tools.t.env]
A = "1"
B = "2"
[tools.t.secrets.S]
env = "S"
hosts = ["a.example", "*.b.example"]
[tools.t.secrets.T]
env = "T"
hosts = ["a.example"]
"#,
    r#"# stays
tools.t = { component = "t.wasm", env.A = "1", env.B = "2", stores = ["x", "y"], secrets.S.env = "S", secrets.S.hosts = ["a.example", "*.b.example"], secrets.T = { env = "T", hosts = ["a.example"] }, hosts = ["a.example", { host = "*.b.example", methods = ["GET", "PUT"] }], folders = [{ path = "a", at = "/a", writable = true }, { path = "b", at = "/b", writable = true }] }
"#,
];

fn tool_grants(world: &World) -> Grants {
    Spec::load(&world.path("spec.toml")).unwrap().grants().pop().unwrap().1
}

fn get(host: &str, path: &str) -> HostGrant {
    HostGrant { host: host.into(), methods: vec!["GET".into()], paths: vec![path.into()] }
}

#[test]
fn any_needs_in_any_form_of_toml_give_exactly_those_grants() {
    let world = World::new();
    let mut random = fastrand::Rng::with_seed(18);
    for form in FORMS.into_iter().cycle().take(300) {
        world.write("spec.toml", form);
        let mut needed = tool_grants(&world);
        needed.hosts = ["a", "x.b", "y.b"].map(|name| get(&format!("https://{name}.example"), "/v1")).into();
        needed.hosts.retain(|_| random.bool());
        needed.folders.retain(|_| random.bool());
        needed.folders.iter_mut().for_each(|folder| folder.writable = random.bool());
        needed.env.retain(|_, _| random.bool());
        needed.stores.retain(|_| random.bool());
        needed.secrets.retain(|_| random.bool());
        needed.secrets.iter_mut().for_each(|secret| secret.hosts = vec!["https://a.example".into()]);
        let narrowed = Narrowed::of(&world.path("spec.toml"), &[("t".into(), needed.clone())]).unwrap();
        world.write("spec.toml", &narrowed.text);
        assert_eq!(tool_grants(&world), needed, "{}", narrowed.text);
        assert_eq!(narrowed.text.matches("# stays").count(), form.matches("# stays").count(), "{}", narrowed.text);
    }
}

#[test]
fn an_inline_table_on_several_lines_keeps_the_comments_of_the_keys_that_stay() {
    let world = World::new();
    for comma in [",", ""] {
        let lines = ["  A = '1', # a\n".to_owned(), "  B = '2', # b\n".to_owned(), format!("  C = '3'{comma} # c\n")];
        let spec = format!("[tools.t]\ncomponent = 't.wasm'\nenv = {{ # all\n{}}}\n", lines.join("  # stays\n"));
        world.write("spec.toml", &spec);
        for (name, line) in ["A", "B", "C"].into_iter().zip(&lines) {
            let mut needed = tool_grants(&world);
            needed.env.remove(name);
            let narrowed = Narrowed::of(&world.path("spec.toml"), &[("t".into(), needed)]).unwrap();
            assert_eq!(narrowed.text, spec.replace(line.as_str(), ""));
        }
    }
}

#[test]
fn the_saved_spec_keeps_its_owner_and_group() {
    let world = World::new();
    let path = world.path("spec.toml");
    world.write("spec.toml", FORMS[0]);
    // Only root can give a file away. For any other user, the file stays their own.
    let _ = std::os::unix::fs::chown(&path, Some(4321), Some(4321));
    let before = path.metadata().unwrap();
    Narrowed::of(&path, &[("t".into(), Grants::default())]).unwrap().save().unwrap();
    let after = path.metadata().unwrap();
    assert!(after.len() < before.len());
    assert_eq!((after.uid(), after.gid()), (before.uid(), before.gid()));
}

#[test]
fn an_edit_that_would_widen_a_grant_or_overwrite_a_change_is_refused() {
    let world = World::new();
    world.write("spec.toml", FORMS[0]);
    let narrow = |needed| Narrowed::of(&world.path("spec.toml"), &[("t".into(), needed)]);
    let any_method = HostGrant { methods: Vec::new(), ..get("https://x.b.example", "/v1") };
    let error = narrow(Grants { hosts: vec![any_method], ..Grants::default() }).err().unwrap();
    assert!(error.to_string().contains("would grant more"), "{error}");

    let narrowed = narrow(Grants::default()).unwrap();
    world.write("spec.toml", FORMS[1]);
    assert!(narrowed.save().unwrap_err().to_string().contains("was changed"));
    assert_eq!(world.read("spec.toml"), FORMS[1].as_bytes());
}
