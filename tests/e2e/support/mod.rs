//! A scratch folder and home for each test, and the binary run inside them.

pub mod in_process;
pub mod lab;
pub mod terminal;
pub mod wire;

use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::Value;
use verbatim_format::Home;

/// The binary under test. An absolute path in `VERBATIM_BIN` selects another build, such as the last release.
pub fn binary() -> PathBuf {
    std::env::var_os("VERBATIM_BIN").map_or_else(|| env!("CARGO_BIN_EXE_verbatim").into(), PathBuf::from)
}

/// A working folder and a home, which are removed when the test ends.
pub struct World {
    root: tempfile::TempDir,
    environment: Vec<(String, String)>,
}

pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            status: output.status.code().expect("it was not killed"),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// The result of a command whose output was not captured.
    pub fn of_status(status: i32) -> Self {
        Self { status, stdout: String::new(), stderr: String::new() }
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        let is_said = self.stdout.contains(text) || self.stderr.contains(text);
        assert!(is_said, "{text:?} is missing. stdout:\n{}\nstderr:\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}:\n{}\n{}", self.stdout, self.stderr))
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl World {
    pub fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        std::fs::create_dir(root.path().join("work")).unwrap();
        Self { root, environment: Vec::new() }
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn home(&self) -> Home {
        Home::at(&self.root.path().join("home"))
    }

    /// The path of a file in the folder in which commands run.
    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("work").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        std::fs::read(self.path(name)).unwrap()
    }

    /// A command that runs the binary, with nothing of the caller's environment but `PATH`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(binary());
        command.args(arguments).current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", self.root.path());
        command.env("VERBATIM_HOME", self.home().root()).envs(self.environment.iter().cloned());
        command
    }

    /// Runs the binary under `setsid`, so that it cannot prompt on the terminal of whoever runs the tests.
    pub fn run_without_terminal(&self, arguments: &[&str]) -> Output {
        let inner = self.command(arguments);
        let mut outer = Command::new("setsid");
        outer.arg("--wait").arg(inner.get_program()).args(arguments).current_dir(self.path("")).stdin(Stdio::null());
        Output::of(outer.env_clear().envs(inner.get_envs().map(|(name, value)| (name, value.unwrap()))))
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        Output::of(&mut self.command(arguments))
    }
}
