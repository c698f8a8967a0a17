//! Builds small sandboxes around a shell.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Write};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, thread};

use tempfile::TempDir;
use verbatim_isolation::{Change, Error, Mount, Plan, Prepared, Running, Stdio, prepare, probe};

/// Set in a copy of this test binary that [`again`] starts.
pub const IS_COPY: &str = "VERBATIM_TEST_COPY";
/// Names a folder of the user's that lies in root's folders, when root has started these tests as that user.
pub const OWN_IN_FOREIGN: &str = "VERBATIM_TEST_OWN_FOLDER";

/// Leaves the test on a machine that allows no sandbox.
macro_rules! needs_sandbox {
    () => {
        if let Some(cause) = $crate::support::obstacle() {
            return $crate::support::skip(cause);
        }
    };
}

pub fn obstacle() -> Option<&'static str> {
    static CAUSE: OnceLock<Option<String>> = OnceLock::new();
    let find = || match probe() {
        Ok(()) => None,
        Err(Error::Unavailable { cause, .. }) => Some(cause),
        Err(error) => panic!("{error}"),
    };
    CAUSE.get_or_init(find).as_deref()
}

/// Writes to the real standard error, which the test harness does not capture.
pub fn skip(cause: &str) {
    let line = format!("skipped {}: {cause}\n", thread::current().name().unwrap_or("a test"));
    io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A plan that runs `script` with the system's programs.
pub fn plan(script: &str) -> Plan {
    let mut mounts = vec![Mount::Proc, Mount::Dev, Mount::Memory { at: "/tmp".into() }];
    for path in ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc/alternatives"].map(Path::new) {
        match fs::read_link(path) {
            Ok(target) => mounts.push(Mount::Link { at: path.into(), target }),
            Err(_) if path.exists() => mounts.push(bind(path, path, false)),
            Err(_) => {}
        }
    }
    Plan {
        mounts,
        command: ["bash", "-c", script].map(Into::into).into(),
        environment: vec![("PATH".into(), "/usr/bin:/bin".into())],
        cwd: "/".into(),
        ..Plan::default()
    }
}

pub fn plan_with(mounts: impl IntoIterator<Item = Mount>, script: &str) -> Plan {
    let mut plan = plan(script);
    plan.mounts.extend(mounts);
    plan
}

pub fn bind(source: impl Into<PathBuf>, at: impl Into<PathBuf>, writable: bool) -> Mount {
    Mount::Bind { source: source.into(), at: at.into(), writable }
}

/// A temporary folder whose files each hold their own name, and its real path.
pub fn folder(files: &[&str]) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().canonicalize().unwrap();
    for name in files {
        fs::create_dir_all(path.join(name).parent().unwrap()).unwrap();
        fs::write(path.join(name), name).unwrap();
    }
    (folder, path)
}

/// The host's ends of a sandbox's standard streams. Errors go to the output too.
pub struct Pipes {
    pub input: PipeWriter,
    pub output: BufReader<PipeReader>,
}

impl Pipes {
    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        line.trim_end().into()
    }

    /// Returns only when every process that holds the output is gone.
    pub fn rest(self) -> String {
        drop(self.input);
        io::read_to_string(self.output).unwrap()
    }
}

pub fn prepared(plan: &Plan) -> Result<(Prepared, Pipes), Error> {
    let (inner_input, input) = io::pipe().unwrap();
    let (output, inner_output) = io::pipe().unwrap();
    let error = inner_output.try_clone().unwrap().into();
    let stdio = Stdio { input: inner_input.into(), output: inner_output.into(), error, terminal: None };
    Ok((prepare(plan, stdio)?, Pipes { input, output: BufReader::new(output) }))
}

pub fn started(plan: &Plan) -> (Running, Pipes) {
    let (prepared, pipes) = prepared(plan).unwrap();
    (prepared.start(drop).unwrap(), pipes)
}

pub fn run(plan: &Plan) -> (Change, String) {
    let (mut running, pipes) = started(plan);
    let output = pipes.rest();
    (running.wait().unwrap(), output)
}

/// The output of a plan that must succeed.
#[track_caller]
pub fn output(plan: &Plan) -> String {
    let (change, output) = run(plan);
    assert_eq!(change, Change::Exited(0), "{output}");
    output
}

/// Runs each command in turn, and requires that it is found and fails.
#[track_caller]
pub fn assert_all_fail(mounts: impl IntoIterator<Item = Mount>, commands: &[&str]) {
    let attempt = |command| format!("({command}) >/dev/null 2>&1; case $? in 0|127) cat <<'.';;\n{command}\n.\nesac\n");
    assert_eq!(output(&plan_with(mounts, &commands.iter().map(attempt).collect::<String>())), "");
}

#[track_caller]
pub fn setup_error(plan: &Plan) -> String {
    match prepared(plan).map(drop) {
        Err(Error::Setup(cause)) => cause,
        other => panic!("{other:?}"),
    }
}

pub fn null_stdio() -> Stdio {
    let null = || File::options().read(true).write(true).open("/dev/null").unwrap().into();
    Stdio { input: null(), output: null(), error: null(), terminal: None }
}

/// Gives the command that runs the current test again behind `wrapper`, or None in that copy.
pub fn again(wrapper: &[&str]) -> Option<Command> {
    let mut command = Command::new("env");
    command.args(wrapper).arg(env::current_exe().unwrap()).args(["--exact", thread::current().name().unwrap()]);
    command.env(IS_COPY, "1");
    env::var_os(IS_COPY).is_none().then_some(command)
}

#[track_caller]
pub fn assert_passes(mut command: Command) {
    let output = command.output().unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && !text.contains("ok. 0 passed"), "{text}{}", output.stderr.escape_ascii());
}
