//! The journals of a test suite: recording one, recording it again, and replaying it inside a test.
//!
//! Only [`LiveTest`] reaches a network. The command line and the pytest plugin both record through it.

mod draft;
mod failures;
mod files;
mod live;
mod missing;
mod sameness;
mod words;

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::Deserialize;
use verbatim_egress::scrub::Credential;
use verbatim_format::{Journal, Trust};

pub use self::draft::{Draft, Outcome};
pub use self::live::LiveTest;
pub use self::missing::NoJournal;
use crate::process::{Replayer, Rules};

/// When a test is recorded.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// If it has no journal.
    Missing,
    /// Never.
    None,
    /// Always, with every call live.
    All,
    /// Always, with the calls that still match answered from its journal.
    Changed,
}

/// One test, or one command that stands for a test.
pub struct Test {
    /// Where its journal is, or is to be.
    pub journal: PathBuf,
    /// When it is recorded.
    pub mode: Mode,
    /// Its command line.
    pub words: Vec<String>,
    /// The parts of its requests that may differ.
    pub rules: Rules,
    /// Whether a recording is kept although a call failed.
    pub keeps_errors: bool,
    /// The credentials that it is known to have.
    pub credentials: Vec<Credential>,
}

impl Test {
    /// Whether its journal's file exists.
    pub fn has_journal(&self) -> Result<bool> {
        self.journal.try_exists().with_context(|| self.cannot_read())
    }

    /// Whether it is to be recorded, and not replayed.
    pub fn is_live(&self) -> Result<bool> {
        Ok(match self.mode {
            Mode::Missing => !self.has_journal()?,
            Mode::None => false,
            Mode::All | Mode::Changed => true,
        })
    }

    /// The back end that replays it. The journal must agree with its text.
    pub fn replayer(&self, trust: &Trust) -> Result<Replayer> {
        let mut replayer = self.open_journal(trust, false)?;
        replayer.check_text();
        replayer.keep_sent_calls();
        Ok(replayer)
    }

    fn open_journal(&self, trust: &Trust, needs_trust: bool) -> Result<Replayer> {
        Ok(Replayer::open(self.load()?, trust, needs_trust, self.suite_rules(), self.credentials.clone()))
    }

    fn load(&self) -> Result<Journal> {
        Journal::load(&self.journal).with_context(|| self.cannot_read())
    }

    fn suite_rules(&self) -> Rules {
        let mut rules = self.rules.clone();
        rules.sets_traces_aside = true;
        rules
    }

    fn cannot_read(&self) -> String {
        format!("cannot read {}", self.journal.display())
    }
}
