//! Replays a Verbatim journal inside `cargo test`.
//!
//! ```
//! # let folder = tempfile::tempdir()?;
//! verbatim::Replay::of("fixtures/golden/demo.vbj")
//! #   .home(folder.path())
//!     .assert_matched();
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! This is the whole of Verbatim's Rust API. The `verbatim-*` crates are internal, and may change in any release.

#![warn(missing_docs)]

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use verbatim_format::{Home, Journal};
use verbatim_recorder::Engine;
use verbatim_recorder::spec::LimitChanges;
use verbatim_replayer::component;

/// What `verbatim replay` does, for one journal.
///
/// A recorded session can test a new build of one of its components:
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// let report = verbatim::Replay::of("fixtures/golden/demo.vbj")
/// #   .home(folder.path())
///     .with("files", "recorder/components/fetch.wasm")
///     .run()?;
/// assert_eq!(report.verdict(), verbatim::Verdict::Diverged);
/// println!("at step {:?}:\n{report}", report.diverged_at());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a replay does nothing until it is run"]
pub struct Replay {
    journal: PathBuf,
    replacements: Vec<(String, PathBuf)>,
    limits: Vec<String>,
    home: Option<PathBuf>,
}

/// The verdicts of `verbatim replay`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Everything happened as recorded.
    Matched,
    /// A component did something else.
    Diverged,
    /// The journal is damaged, or was tampered with.
    Broken,
    /// Nothing differed, but not all of the session could be replayed.
    Incomplete,
}

/// What a replay found. It displays as `verbatim replay` prints it.
#[derive(Clone, Debug)]
pub struct Report {
    verdict: Verdict,
    step: Option<u64>,
    text: String,
}

/// The replay could not be run: a file is missing, or a replacement is not a component.
#[derive(Debug)]
pub struct Error(String);

impl Replay {
    /// A replay of the journal in this file.
    pub fn of(journal: impl AsRef<Path>) -> Self {
        Self { journal: journal.as_ref().into(), replacements: Vec::new(), limits: Vec::new(), home: None }
    }

    /// Runs this build in place of the named component, as `--with` does.
    pub fn with(mut self, name: &str, component: impl AsRef<Path>) -> Self {
        self.replacements.push((name.into(), component.as_ref().into()));
        self
    }

    /// Sets the most that the journal may give its components, as `--limit` does: `"memory=2GiB"`.
    pub fn limit(mut self, limit: &str) -> Self {
        self.limits.push(limit.into());
        self
    }

    /// Uses this folder for trusted keys, large components and compiled code, in place of `VERBATIM_HOME`.
    pub fn home(mut self, folder: impl AsRef<Path>) -> Self {
        self.home = Some(folder.as_ref().into());
        self
    }

    /// Replays the journal. A divergence is a report, not an error.
    pub fn run(&self) -> Result<Report, Error> {
        let report =
            self.replay().map_err(|error| Error(verbatim_format::text::inert(&format!("{error:#}")).into()))?;
        let verdict = match report.verdict {
            component::Verdict::Matched => Verdict::Matched,
            component::Verdict::Diverged => Verdict::Diverged,
            component::Verdict::Broken => Verdict::Broken,
            component::Verdict::Incomplete => Verdict::Incomplete,
        };
        Ok(Report {
            verdict,
            step: report.divergence.as_ref().map(|found| found.step),
            text: report.describe(&self.journal),
        })
    }

    /// Replays the journal, and panics with the report unless it matched.
    ///
    /// ```should_panic
    /// verbatim::Replay::of("no-such-journal.vbj").assert_matched();
    /// ```
    #[track_caller]
    pub fn assert_matched(&self) {
        match self.run() {
            Ok(report) => assert!(report.verdict == Verdict::Matched, "{report}"),
            Err(error) => panic!("{error}"),
        }
    }

    fn replay(&self) -> anyhow::Result<component::Report> {
        let journal =
            Arc::new(Journal::load(&self.journal).with_context(|| format!("cannot read {}", self.journal.display()))?);
        let home = self.home.as_deref().map_or_else(Home::from_environment, |folder| Ok(Home::at(folder)))?;
        let engine = Engine::new(&home)?;
        let mut options = component::Options::default();
        for limit in &self.limits {
            options.ceiling = limit.parse::<LimitChanges>().map_err(anyhow::Error::msg)?.apply(options.ceiling);
        }
        self.replacements.iter().try_for_each(|(name, path)| options.replace(&engine, name, path))?;
        Ok(component::replay(&engine, &journal, &journal.report(&home.trust()?), &options, |_| {}))
    }
}

impl Report {
    /// Only [`Verdict::Matched`] is a pass.
    pub fn verdict(&self) -> Verdict {
        self.verdict
    }

    /// The step of the first divergence.
    pub fn diverged_at(&self) -> Option<u64> {
        self.step
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.text)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Error {}
