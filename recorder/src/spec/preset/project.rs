//! The project that a preset is used in: its folders, and who commits to it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use ignore::gitignore::Gitignore;
use verbatim_format::UserError;

use super::Machine;

/// Folders that hold only build output or dependencies.
const SKIPPED: [&str; 11] = [
    "node_modules/",
    "target/",
    ".venv/",
    "__pycache__/",
    ".mypy_cache/",
    ".pytest_cache/",
    ".ruff_cache/",
    ".tox/",
    ".gradle/",
    ".next/",
    ".turbo/",
];
/// Some projects keep source under these names, so they are skipped only where git ignores them.
const SKIPPED_IF_IGNORED: [&str; 5] = ["build", "dist", "out", "vendor", "venv"];

pub(super) struct Project {
    /// Where the agent starts.
    pub cwd: PathBuf,
    /// The top of the working tree, or `cwd` if that is in none.
    pub top: PathBuf,
    /// The git folder of a worktree or submodule, which lies outside it.
    pub git_folder: Option<PathBuf>,
}

impl Project {
    pub fn find(cwd: &Path, machine: &Machine) -> Result<Self> {
        ensure!(
            !machine.home.starts_with(cwd),
            UserError::new(
                format!("a preset grants the current folder, and {} holds your whole home", cwd.display()),
                "change to a project's folder"
            )
        );
        // Some people keep their home in git, which does not make it the project.
        let mut folders = cwd.ancestors().take_while(|folder| !machine.home.starts_with(folder));
        let is_top = |folder: &&Path| folder.join(".git").is_file() || folder.join(".git/HEAD").is_file();
        let top = folders.find(is_top).unwrap_or(cwd);
        Ok(Self { cwd: cwd.into(), top: top.into(), git_folder: outer_git_folder(top) })
    }

    pub fn skip(&self) -> Vec<String> {
        let (ignored, _) = Gitignore::new(self.top.join(".gitignore"));
        let names = SKIPPED_IF_IGNORED.into_iter().filter(|name| ignored.matched(name, true).is_ignore());
        SKIPPED.into_iter().map(String::from).chain(names.map(|name| format!("/{name}/"))).collect()
    }

    /// The variables that give git the user's name and address, since the user's own settings are not inside.
    pub fn git_identity(&self, machine: &Machine) -> Vec<(&'static str, String)> {
        let name = git_setting(&self.cwd, &["user.name"]);
        let address = git_setting(&self.cwd, &["user.email"]).or_else(|| machine.variable("EMAIL"));
        let settings = [
            ("GIT_AUTHOR_NAME", &name),
            ("GIT_AUTHOR_EMAIL", &address),
            ("GIT_COMMITTER_NAME", &name),
            ("GIT_COMMITTER_EMAIL", &address),
        ];
        let value = |(variable, setting): (_, &Option<String>)| {
            Some((variable, machine.variable(variable).or(setting.clone())?))
        };
        settings.into_iter().filter_map(value).collect()
    }

    /// The same as git's settings, with stand-ins for what is not known.
    pub fn git_user(&self, machine: &Machine) -> String {
        let identity = self.git_identity(machine);
        let setting = |variable: &str, stand_in: &str| {
            let value = identity.iter().find(|(name, _)| *name == variable).map_or(stand_in, |(_, value)| &**value);
            value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', " ")
        };
        let name = setting("GIT_AUTHOR_NAME", "Your Name");
        format!("[user]\nname = \"{name}\"\nemail = \"{}\"\n", setting("GIT_AUTHOR_EMAIL", "you@example.com"))
    }
}

/// Follows a `.git` file, but only to a git folder that points back. An earlier session may have written the file.
fn outer_git_folder(top: &Path) -> Option<PathBuf> {
    let pointer = top.join(".git");
    let follow = |folder: &Path, path: &str| folder.join(path.trim()).canonicalize().ok();
    let read = |file: &Path| crate::read_text(Some(file).filter(|file| file.is_file())?).ok();
    let own = follow(top, read(&pointer)?.strip_prefix("gitdir:")?)?;
    let granted = match read(&own.join("gitdir")) {
        Some(back) => {
            let worktrees = own.parent().filter(|parent| parent.ends_with("worktrees"))?;
            worktrees.parent().filter(|_| follow(&own, &back) == Some(pointer))?
        }
        None => {
            let back = git_setting(&own, &["--file", "config", "core.worktree"])?;
            Some(&*own).filter(|_| follow(&own, &back).as_deref() == Some(top))?
        }
    };
    let is_git_folder = granted.join("HEAD").is_file() && granted.join("objects").is_dir();
    (is_git_folder && !granted.starts_with(top)).then(|| granted.into())
}

fn git_setting(folder: &Path, arguments: &[&str]) -> Option<String> {
    let mut git = Command::new("git");
    let output =
        git.args(["config", "--get"]).args(arguments).current_dir(folder).stdin(Stdio::null()).output().ok()?;
    let value = String::from_utf8(output.stdout).ok()?;
    Some(value.trim().to_owned()).filter(|value| !value.is_empty())
}
