use std::fs;

use tempfile::TempDir;
use verbatim_egress::placeholders::placeholder;
use verbatim_format::{FolderGrant, Home, Limits, Watch};

use super::protected::check_process;
use super::*;

/// A folder with `project/src` in it, whose real path is given.
fn scratch() -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    fs::create_dir_all(root.join("project/src")).unwrap();
    (folder, root)
}

fn load(root: &Path, text: &str) -> Result<Spec> {
    let path = root.join("project/spec.toml");
    fs::write(&path, text).unwrap();
    Spec::load(&path)
}

fn cause<T>(result: Result<T>) -> String {
    format!("{:#}", result.err().expect("it is refused"))
}

#[test]
fn a_process_and_its_servers_have_grants_of_their_own_and_no_harness() {
    let (_folder, root) = scratch();
    let text = r#"
        [process]
        folders = [{ path = ".", writable = true, skip = ["target"], hide = [".env"] }]
        secrets = { KEY = { file = "../auth.json", field = "a.b", hosts = ["a.example"] } }
        home_files = { ".agent/auth" = "${KEY} ${OTHER}" }
        [tools.git]
        command = ["server", "--stdio"]
        folders = [{ path = ".", at = "/work", snapshot = false }]
        cwd = "src"
        watch = []
    "#;
    let spec = load(&root, text).unwrap();
    assert_eq!(spec.grants().iter().map(|(name, _)| name).collect::<Vec<_>>(), ["process", "git"]);
    let project = root.join("project").to_string_lossy().into_owned();
    let ProcessSpec { grants, home_files, .. } = spec.process.unwrap();
    let expected = FolderGrant {
        at: project.clone(),
        root: project.clone(),
        writable: true,
        skip: vec!["target".into()],
        hide: vec![".env".into()],
        no_snapshot: false,
    };
    assert_eq!(grants.folders, [expected]);
    assert_eq!(grants.limits, Limits::of_process());
    assert_eq!(home_files[".agent/auth"], format!("{} ${{OTHER}}", placeholder("KEY")));
    let process = grants.process.unwrap();
    assert_eq!((process.cwd, process.kept_home, process.watch), (project, None, vec![Watch::Commands]));
    let server = &spec.servers[0];
    assert_eq!(server.command, ["server", "--stdio"]);
    assert!(server.grants.folders[0].no_snapshot);
    let process = server.grants.process.as_ref().unwrap();
    assert_eq!((process.cwd.as_str(), process.watch.len()), ("/work/src", 0));
}

#[test]
fn a_mistake_in_a_process_is_named_with_its_line() {
    let (_folder, root) = scratch();
    let process = "[process]\nhosts = []";
    let component = "[tools.x]\ncomponent = 'builtin:files'";
    for (table, line, expected) in [
        (process, "stores = ['a']", "`stores` is only for a component"),
        (process, "limits.memory = '1GiB'", "`memory` is only for a component"),
        (process, "system = 'x'", "this key belongs under [harness]"),
        (process, "command = 'claude --print'", "a command is a list"),
        (process, "command = []", "a command is a list"),
        (process, "cwd = 'src'", "`cwd` is"),
        (process, "folders = [{ path = '/' }]", "a folder at / would overlap"),
        (process, "folders = [{ path = '.', at = '/run' }]", "a folder at /run would overlap"),
        (process, "folders = [{ path = '.', at = '/etc/ssl' }]", "a folder at /etc/ssl would overlap"),
        (process, "folders = [{ path = '.', hide = ['./.env'] }]", "`./.env` is no pattern"),
        (process, "folders = [{ path = '.', hide = ['#a'] }]", "`#a` is no pattern"),
        (process, r"folders = [{ path = '.', hide = ['a\\/'] }]", r"`a\\/` is no pattern"),
        (process, "folders = [{ path = '.', skip = ['[a'] }]", "`[a` is no pattern"),
        (process, "folders = [{ path = '.', hide = ['src'] }, { path = 'src' }]", "this folder is granted, but `hide`"),
        (process, "approve = ['write']", "a process cannot be stopped at the gate `write`"),
        (process, "home = 'mine'", "unknown variant `mine`"),
        (process, "home_files = { '../a' = '' }", "name a file by its path from the home"),
        (process, "home_files = { a = '', 'a/b' = '' }", "a/b lies beneath another"),
        (process, "env = { 'A=B' = '' }", "a variable needs a name"),
        (process, "secrets = { A = { env = 'A', field = 'b', hosts = [] } }", "`field` names a string"),
        (process, "[tools.process]\ncomponent = 'builtin:files'", "this tool cannot be named `process`"),
        (process, "[tools.x]\ncomponent = 'builtin:files'\ncommand = ['a']", "a tool has a `component` or a `command`"),
        (process, "[tools.x]", "a tool needs a `component` or a `command`"),
        (component, "home = 'kept'", "`home` is only for [process]"),
        (component, "folders = [{ path = '.', at = '/a', hide = ['a'] }]", "`hide` is only for [process]"),
        (component, "folders = [{ path = '.' }]", "a component's folder needs `at`"),
    ] {
        let cause = cause(load(&root, &format!("{table}\n{line}")));
        assert!(cause.contains(&format!("line 3: {expected}")), "{line}: {cause}");
    }
}

#[test]
fn what_a_sandbox_can_protect_may_be_in_a_process_s_folder_and_nothing_else() {
    let (_folder, root) = scratch();
    let project = root.join("project");
    fs::write(project.join("tool.wasm"), "").unwrap();
    fs::write(project.join("src/token"), "").unwrap();
    os::symlink(&root, &project.join("link")).unwrap();
    let check = |rest: &str, home: &str, journal: &str| {
        let folder = "[process]\nfolders = [{ path = '.', writable = true, hide = ['/src/token'] }]";
        check_process(
            &load(&root, &format!("{folder}\n{rest}"))?,
            &Home::at(&root.join(home)),
            Some(&project.join(journal)),
        )
    };
    let secret = |file| format!("secrets.A = {{ file = '{file}', hosts = [] }}");
    let tool = |file| format!("[tools.x]\ncomponent = '{file}'");

    let kept = check(&format!("{}\n{}", secret("src/token"), tool("tool.wasm")), "home", "run.vbj").unwrap();
    assert_eq!(kept, [project.join("spec.toml"), project.join("tool.wasm")]);
    for (result, expected) in [
        (check("", "project/home", "run.vbj"), "holds Verbatim's home"),
        (check("", "home", "link/run.vbj"), "holds a link that leads to the journal"),
        (check(&secret("token"), "home", "run.vbj"), "holds a secret's file"),
        (check(&secret("link/project/src/token"), "home", "run.vbj"), "holds a link that leads to a secret's file"),
        (check(&tool("link/tool.wasm"), "home", "run.vbj"), "holds a link that leads to a component"),
        (check(&tool("gone.wasm"), "home", "run.vbj"), "which the process could write"),
    ] {
        let cause = cause(result);
        assert!(cause.contains(expected), "{cause}");
    }
}

#[test]
fn a_field_is_read_without_quoting_a_file_that_is_not_json() {
    let (_folder, root) = scratch();
    let file = root.join("auth.json");
    fs::write(&file, r#"{"tokens": {"access": "value", "count": 1}}"#).unwrap();
    assert_eq!(read_field(&file, "tokens.access").unwrap().as_deref(), Some("value"));
    assert_eq!(read_field(&file, "tokens.count").unwrap(), None);
    fs::write(&file, "sk-pasted").unwrap();
    assert_eq!(cause(read_field(&file, "a")), format!("{} is not JSON, from line 1", file.display()));
}
