//! Runs commands in a copy of the golden files, and writes down all that a user would see.

use std::collections::HashSet;
use std::fmt::Write;
use std::fs::File;
use std::path::Path;

use regex::{Captures, Regex};
use walkdir::WalkDir;

use crate::support::{Output, World};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const SESSION_ID: &str = r"\b[0-9a-f]{32}\b";

/// The commands of one test, each with its stdout, stderr and exit status.
pub struct Transcript {
    pub world: World,
    text: String,
    /// The ids of the golden sessions, which never vary and so are shown as they are.
    golden_sessions: HashSet<String>,
}

impl Transcript {
    /// Starts with the golden journals in the working folder, and the golden home, which trusts their signers.
    pub fn new() -> Self {
        let world = World::new();
        let golden = Path::new(ROOT).join("fixtures/golden");
        let first_release = WalkDir::new(&golden).into_iter().filter_entry(|entry| entry.file_name() != "second");
        for entry in first_release.map(Result::unwrap).filter(|entry| entry.file_type().is_file()) {
            let name = entry.path().strip_prefix(&golden).unwrap();
            let copy =
                name.strip_prefix("home").map_or(world.path("").join(name), |name| world.home().root().join(name));
            std::fs::create_dir_all(copy.parent().unwrap()).unwrap();
            verbatim_format::os::write_new(&copy, &std::fs::read(entry.path()).unwrap()).unwrap();
        }
        // All tests share their compiled code.
        let compiled = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compiled");
        std::fs::create_dir_all(&compiled).unwrap();
        verbatim_format::os::symlink(&compiled, &world.home().root().join("compiled")).unwrap();
        world.run(&["key", "trust", "key.pub"]).exits(0);

        let mut damaged = world.read("process.vbj");
        damaged[1000] ^= 1;
        world.write("damaged.vbj", damaged);
        world.write("notes/a.txt", "a note");
        world.write("puppet.wasm", std::fs::read(format!("{ROOT}/fixtures/components/built/puppet.wasm")).unwrap());
        world.write(
            "spec.toml",
            "name = 'notes'\n[harness]\ncomponent = 'puppet.wasm'\n\
             [tools.files]\ncomponent = 'builtin:files'\nfolders = [{ path = 'notes', at = '/notes' }]\n",
        );
        let reports = world.run(&["verify", ".", "../home", "--json"]).json_lines();
        let golden_sessions =
            reports.iter().filter_map(|report| report["session"].as_str()).map(String::from).collect();
        Self { world, text: String::new(), golden_sessions }
    }

    /// Runs `verbatim` with these arguments, which are split as a shell would split them.
    pub fn run(&mut self, arguments: &str) -> &mut Self {
        self.run_with_input(arguments, "")
    }

    /// Runs a command with this text on its standard input.
    pub fn run_with_input(&mut self, arguments: &str, input: &str) -> &mut Self {
        self.world.write("../input", input);
        let output = Output::of(self.command(arguments).stdin(File::open(self.world.path("../input")).unwrap()));
        self.add(arguments, output)
    }

    /// Runs a command whose stdout is a pipe that nobody reads.
    pub fn run_into_closed_pipe(&mut self, arguments: &str) -> &mut Self {
        let (reader, mut writer) = std::io::pipe().unwrap();
        drop(reader);
        // A process that another test is starting can hold the reading end for a moment.
        while std::io::Write::write_all(&mut writer, b"\n").is_ok() {}
        let output = Output::of(self.command(arguments).stdout(writer));
        self.add(&format!("{arguments} | (closed)"), output)
    }

    /// Runs a command that only prepares for later ones, and leaves it out of the transcript.
    #[track_caller]
    pub fn prepare(&mut self, arguments: &str) -> &mut Self {
        Output::of(&mut self.command(arguments)).exits(0);
        self
    }

    /// Replaces text that varies from run to run. The pattern must match, so that none outlives its reason.
    #[track_caller]
    pub fn mask(&mut self, pattern: &str, replacement: &str) -> &mut Self {
        let pattern = Regex::new(pattern).unwrap();
        assert!(pattern.is_match(&self.text), "{pattern} matches nothing in:\n{}", self.text);
        self.text = pattern.replace_all(&self.text, replacement).into_owned();
        self
    }

    /// Replaces Verbatim's version, whichever build is under test.
    #[track_caller]
    pub fn mask_version(&mut self) -> &mut Self {
        let printed = self.world.run(&["--version"]).exits(0).stdout;
        let version = printed.trim().strip_prefix("verbatim ").unwrap();
        self.mask(&format!(r"{}\b", regex::escape(version)), "[VERSION]")
    }

    /// Compares the transcript with a snapshot, once the scratch path and the ids of new sessions are replaced.
    #[track_caller]
    pub fn assert_snapshot(&self, name: &str) {
        let scratch = self.world.home().root().parent().unwrap().to_owned();
        let mut text = self.text.clone();
        for path in [scratch.canonicalize().unwrap(), scratch] {
            text = text.replace(path.to_str().unwrap(), "[SCRATCH]");
        }
        let text = Regex::new(SESSION_ID).unwrap().replace_all(&text, |id: &Captures| {
            if self.golden_sessions.contains(&id[0]) { id[0].to_owned() } else { "[SESSION]".into() }
        });
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, text);
        });
    }

    fn command(&self, arguments: &str) -> std::process::Command {
        let mut command = self.world.command(&[]);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    fn add(&mut self, arguments: &str, output: Output) -> &mut Self {
        writeln!(self.text, "$ verbatim {arguments}").unwrap();
        for (stream, text) in [("stdout", output.stdout), ("stderr", output.stderr)] {
            if !text.is_empty() {
                let ending = if text.ends_with('\n') { "" } else { "[no newline]\n" };
                write!(self.text, "--- {stream}\n{text}{ending}").unwrap();
            }
        }
        writeln!(self.text, "--- exit {}\n", output.status).unwrap();
        self
    }
}
