//! The part of `replay` that runs a contained session again.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use verbatim_format::{Journal, Report as Checked};
use verbatim_recorder::Spec;
use verbatim_replayer::contained::{self, Options, Report};
use verbatim_snapshot::JournalContents;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "For a contained session")]
pub struct Arguments {
    /// Take the folders that no snapshot holds from this spec. Another home's session is run only with it
    #[arg(long, value_name = "SPEC", conflicts_with = "command")]
    spec: Option<PathBuf>,
}

impl Arguments {
    pub fn spec(&self) -> Result<Option<Spec>> {
        self.spec.as_deref().map(Spec::load).transpose()
    }
}

pub fn replay(journal: &Arc<Journal>, checked: &Checked, options: &Options) -> Result<Report> {
    contained::replay(journal, checked, &JournalContents::of(journal, options.home)?, options)
}
