//! A sandbox's report in plain terms. It only shows what the kernel said; the audit judges it.

use std::collections::BTreeMap;

use verbatim_format::text::count;
use verbatim_format::{ReadError, SandboxReport, Step};

use super::View;

const MAX_REPORT: u64 = 4 << 20;
/// The lines of `status` that do not hold ids, which differ from run to run.
const PRIVILEGES: [&str; 3] = ["Cap", "NoNewPrivs", "Seccomp"];

/// One heading of a sandbox's report, and what stands beneath it.
#[derive(Clone, Debug, PartialEq)]
pub struct SandboxSection {
    /// What the lines are about.
    pub heading: &'static str,
    /// The recorded text, one item a line.
    pub lines: Vec<String>,
}

/// What a `sandbox` step holds.
pub struct Sandbox(pub SandboxReport);

/// A line of `/proc/PID/mountinfo`.
pub(crate) struct MountLine<'a> {
    /// The mounted folder, within its file system.
    pub root: &'a str,
    pub at: &'a str,
    pub options: &'a str,
    pub file_system: &'a str,
}

impl<'a> MountLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (mount, source) = line.split_once(" - ")?;
        let [_, _, _, root, at, options, ..] = mount.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Self { root, at, options, file_system: source.split(' ').next()? })
    }

    fn is_writable(&self) -> bool {
        !self.options.split(',').any(|option| option == "ro")
    }

    fn describe(&self) -> String {
        let [root, at] = [self.root, self.at].map(|path| path.replace("\\040", " "));
        match root {
            root if root == "/" || root == at => format!("{at}  ({})", self.file_system),
            root => format!("{at}  ({} {root})", self.file_system),
        }
    }
}

impl Sandbox {
    pub(crate) fn lines(&self, topic: &str) -> std::str::Lines<'_> {
        self.0.kernel.get(topic).map_or("", String::as_str).lines()
    }

    fn mounts(&self, is_writable: bool) -> Vec<String> {
        // A line that cannot be read is not called read-only.
        let describe = |line| match MountLine::parse(line) {
            Some(mount) => (mount.is_writable() == is_writable).then(|| mount.describe()),
            None => is_writable.then(|| line.to_owned()),
        };
        let mut mounts: Vec<_> = self.lines("mounts").filter_map(describe).collect();
        mounts.sort();
        mounts
    }

    pub(crate) fn interfaces(&self) -> Vec<String> {
        self.lines("interfaces").filter_map(|line| Some(line.split_once(':')?.0.trim().into())).collect()
    }

    pub(crate) fn namespaces(&self) -> Vec<String> {
        let describe = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
            [name, inside, outside] if inside == outside => format!("{name}: shared with the host"),
            [name, _, _] => format!("{name}: its own"),
            _ => line.into(),
        };
        self.lines("namespaces").map(describe).collect()
    }

    pub(crate) fn privileges(&self) -> Vec<String> {
        let lines = self.lines("status").filter(|line| PRIVILEGES.iter().any(|name| line.starts_with(name)));
        lines.map(|line| line.replace('\t', " ")).collect()
    }

    /// The report in a few words.
    pub fn summary(&self) -> String {
        let mounts = count(self.lines("mounts").count() as u64, "mount");
        let hidden = count(self.0.hidden.len() as u64, "path");
        format!(
            "{mounts}, {} writable; {hidden} hidden; network {}",
            self.mounts(true).len(),
            self.interfaces().join(", ")
        )
    }

    /// The report by subject, without the subjects on which it says nothing.
    pub fn sections(&self) -> Vec<SandboxSection> {
        let assignments =
            |variables: &BTreeMap<_, _>| variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
        let all = [
            ("Writable mounts", self.mounts(true)),
            ("Hidden from the process", self.0.hidden.clone()),
            ("Kept read-only", self.0.protected.clone()),
            ("Network interfaces", self.interfaces()),
            ("Namespaces", self.namespaces()),
            ("Privileges", self.privileges()),
            ("Open descriptors", self.lines("descriptors").map(String::from).collect()),
            ("Environment", assignments(&self.0.environment)),
            ("Read-only mounts", self.mounts(false)),
        ];
        all.into_iter()
            .filter(|(_, lines)| !lines.is_empty())
            .map(|(heading, lines)| SandboxSection { heading, lines })
            .collect()
    }
}

impl View<'_> {
    /// The report of a `sandbox` step, or None if it is too large, or damaged by an erasure.
    pub fn sandbox(&self, step: &Step) -> Result<Option<Sandbox>, ReadError> {
        let data = step.intent.call.data;
        if data.span > MAX_REPORT {
            return Ok(None);
        }
        Ok(serde_json::from_slice(&self.journal.read_marked(data)?).ok().map(Sandbox))
    }
}
