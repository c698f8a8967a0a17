//! What `init --preset` finds on a machine. The agents here are empty scripts; `tests/interop` runs the real ones.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use verbatim_format::{Grants, SecretSource};
use verbatim_recorder::Spec;

use crate::support::{Output, World};

/// A user whose home is `user`, with a project in `user/project`.
struct User(World);

impl User {
    fn new() -> Self {
        let user = Self(World::new());
        user.0.write("user/project/src/main.py", "");
        user.0.write("user/.gitconfig", "[user]\nname = Ada \\\"L\\\"\nemail = ada@example.com");
        user
    }

    fn path(&self, in_home: &str) -> String {
        self.0.path("user").canonicalize().unwrap().join(in_home).to_string_lossy().trim_end_matches('/').into()
    }

    fn install(&self, path: &str, text: &str) {
        self.0.write(&format!("user/{path}"), text);
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    fn link(&self, path: &str, target: &str) {
        fs::create_dir_all(verbatim_format::os::folder_of(self.path(path).as_ref())).unwrap();
        symlink(self.path(target), self.path(path)).unwrap();
    }

    fn git(&self, arguments: &str) -> Output {
        let mut git = Command::new("git");
        git.env_remove("XDG_CONFIG_HOME");
        Output::of(git.args(arguments.split(' ')).current_dir(self.path("project")).env("HOME", self.path(""))).exits(0)
    }

    fn init(&self, preset: &str, folder: &str, variables: &[(&str, &str)]) -> Output {
        fs::remove_file(self.path(&format!("{folder}/verbatim.toml"))).ok();
        let mut command = self.0.command(&["init", "--preset", preset]);
        command.current_dir(self.path(folder)).env("HOME", self.path(""));
        command.env("PATH", format!("{}:{}:/usr/local/bin:/usr/bin:/bin", self.path("project/bin"), self.path("bin")));
        Output::of(command.envs(variables.iter().copied()))
    }

    /// The spec's text, and its grants with every path from the user's home.
    fn preset(&self, preset: &str, folder: &str, variables: &[(&str, &str)]) -> (String, Grants) {
        self.init(preset, folder, variables).exits(0);
        let path = self.path(&format!("{folder}/verbatim.toml"));
        let text = fs::read_to_string(&path).unwrap();
        fs::write(&path, text.replace("\"~/", &format!("\"{}/", self.path("")))).unwrap();
        (text, Spec::load(path.as_ref()).unwrap().process.unwrap().grants)
    }

    /// Each folder from the home, marked `+` if it is writable. Those of the machine's own programs are left out.
    fn folders(&self, preset: &str, folder: &str) -> Vec<String> {
        let home = format!("{}/", self.path(""));
        let folders = self.preset(preset, folder, &[]).1.folders.into_iter();
        let folders = folders.inspect(|folder| assert_eq!(folder.no_snapshot, !folder.writable));
        let marked = |root: &str, writable| format!("{root}{}", if writable { "+" } else { "" });
        folders.filter_map(|folder| Some(marked(folder.root.strip_prefix(&home)?, folder.writable))).collect()
    }
}

#[test]
fn a_preset_grants_the_repository_from_a_subfolder_and_a_worktree_s_git_folder() {
    let user = User::new();
    assert_eq!(user.folders("codex", "project/src"), ["project/src+"]);
    for arguments in ["init -q", "add src/main.py", "commit -qm first", "worktree add -q ../other"] {
        user.git(arguments);
    }
    let (_, grants) = user.preset("codex", "project/src", &[]);
    assert_eq!(grants.folders[0].root, user.path("project"));
    assert_eq!(grants.process.unwrap().cwd, user.path("project/src"));
    assert_eq!(grants.env["GIT_COMMITTER_NAME"], "Ada \"L\"");
    assert_eq!(user.folders("codex", "other"), ["other+", "project/.git+"]);

    for git_folder in ["project/.git", "project/.git/worktrees/other"] {
        user.0.write("user/stranger/.git", format!("gitdir: {}", user.path(git_folder)));
        assert_eq!(user.folders("codex", "stranger"), ["stranger+"]);
    }
}

#[test]
fn a_preset_grants_where_the_agent_and_its_interpreter_are_installed() {
    let user = User::new();
    user.install(".local/share/claude/versions/2.1", "");
    user.link("bin/claude", ".local/share/claude/versions/2.1");
    assert_eq!(user.folders("claude-code", "project"), ["project+", ".local/share/claude/versions"]);

    user.install(".nvm/v22/bin/node", "");
    user.install(".nvm/v22/lib/node_modules/@openai/codex/bin/codex.js", "#!/usr/bin/env node\n");
    user.link("bin/node", ".nvm/v22/bin/node");
    user.link("bin/codex", ".nvm/v22/lib/node_modules/@openai/codex/bin/codex.js");
    assert_eq!(user.folders("codex", "project"), ["project+", ".nvm/v22/bin", ".nvm/v22/lib"]);
    assert!(user.preset("codex", "project", &[]).1.env["PATH"].contains(&user.path(".nvm/v22/bin")));
}

#[test]
fn a_preset_grants_neither_the_home_nor_a_folder_that_the_project_points_to() {
    let user = User::new();
    user.init("codex", "", &[]).exits(2).says("holds your whole home");
    user.install("codex", "");
    user.link("bin/codex", "codex");
    user.init("codex", "project", &[]).exits(2).says("install it in a folder of its own");
    user.install("private/script", "");
    user.link("project/bin/claude", "private/script");
    user.git("-C .. init -q");
    assert_eq!(user.folders("claude-code", "project"), ["project+"]);
}

#[test]
fn a_preset_names_the_sign_in_and_never_holds_it() {
    let user = User::new();
    user.init("claude-code", "project", &[]).exits(0).says("no sign-in for Claude Code was found");
    let login = |end: u64| format!(r#"{{"claudeAiOauth": {{"accessToken": "made-up-token", "expiresAt": {end}}}}}"#);
    user.0.write("user/.claude/.credentials.json", login(1));
    user.init("claude-code", "project", &[]).exits(0).says("has expired");
    user.0.write("user/.claude/.credentials.json", login(u64::MAX));
    user.0
        .write("user/.codex/auth.json", r#"{"tokens": {"access_token": "made-up-token", "account_id": "made-up-id"}}"#);
    let field = |file, field: &str| SecretSource::Field { file: user.path(file), field: field.into() };
    let variable = |name: &str| SecretSource::Env(name.into());
    for (preset, set, source, host) in [
        ("claude-code", "OTHER", field(".claude/.credentials.json", "claudeAiOauth.accessToken"), "api.anthropic.com"),
        ("claude-code", "ANTHROPIC_AUTH_TOKEN", variable("ANTHROPIC_AUTH_TOKEN"), "api.anthropic.com"),
        ("codex", "OTHER", field(".codex/auth.json", "tokens.access_token"), "chatgpt.com"),
        ("codex", "CODEX_API_KEY", variable("CODEX_API_KEY"), "api.openai.com"),
    ] {
        let (text, grants) = user.preset(preset, "project", &[(set, "made-up-key")]);
        assert!(!text.contains("made-up"), "{text}");
        let token = grants.secrets.last().unwrap();
        assert_eq!((&token.source, &token.hosts), (&source, &vec![format!("https://{host}")]));
    }
}

#[test]
fn a_base_url_takes_the_place_of_the_provider() {
    let user = User::new();
    let (_, grants) = user.preset("claude-code", "project", &[("ANTHROPIC_BASE_URL", "http://127.0.0.1:9/llm/")]);
    assert_eq!(grants.hosts, []);
    assert_eq!((&*grants.local[0].host, &*grants.local[0].paths[0]), ("http://127.0.0.1:9", "/llm/v1/messages"));
    assert_eq!(grants.secrets[0].hosts, ["http://127.0.0.1:9"]);
    assert_eq!(grants.env["ANTHROPIC_BASE_URL"], "http://127.0.0.1:9/llm");
}

#[test]
fn git_ignores_the_files_that_a_preset_hides() {
    let user = User::new();
    user.preset("claude-code", "project", &[]);
    let process = Spec::load(user.path("project/verbatim.toml").as_ref()).unwrap().process.unwrap();
    user.0.write("user/.config/git/ignore", &process.home_files[".config/git/ignore"]);
    for name in [".env", "src/.env.local", ".env.example"] {
        user.0.write(&format!("user/project/{name}"), "");
    }
    user.git("init -q");
    let ignored = user.git("check-ignore .env src/.env.local .env.example").stdout;
    assert_eq!(ignored, ".env\nsrc/.env.local\n");
}
