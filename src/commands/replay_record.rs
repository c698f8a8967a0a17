//! The part of `replay` that records a command for a test suite.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use verbatim_format::{Home, UserError};
use verbatim_recorder::process::{CommandLine, block_on};
use verbatim_replayer::suite::{LiveTest, Mode, Outcome, Test};

use super::record::NONE_INTERCEPTED;
use crate::arguments::TrustArguments;
use crate::exit::Exit;
use crate::policy::PolicyArguments;
use crate::{output, secrets};

#[derive(clap::Args)]
#[group(id = "recording", multiple = false, requires = "command")]
#[command(next_help_heading = "With a command")]
pub struct Arguments {
    /// Record the command if the journal's file does not exist, unless the variable CI is set
    #[arg(long)]
    record_if_missing: bool,
    /// Record the command again, and replace the journal if its calls have changed
    #[arg(long)]
    record_all: bool,
    /// The same, but answer the calls that still match from the journal
    #[arg(long)]
    record_changed: bool,
}

impl Arguments {
    pub fn mode(&self) -> Mode {
        let flags = [
            (self.record_if_missing, Mode::Missing),
            (self.record_all, Mode::All),
            (self.record_changed, Mode::Changed),
        ];
        flags.into_iter().find_map(|(is_given, mode)| is_given.then_some(mode)).unwrap_or(Mode::None)
    }
}

pub fn run(test: Test, line: &CommandLine, trust: &TrustArguments, json: bool) -> Result<Exit> {
    PolicyArguments::default().refuse_observed("record the journal where no policy applies")?;
    let path = test.journal.clone();
    ensure!(
        test.mode != Mode::Missing || std::env::var_os("CI").is_none_or(|value| value.is_empty()),
        UserError::new(
            format!("{} does not exist, and nothing is recorded while CI is set", path.display()),
            "record it on your own machine and commit it"
        )
    );
    line.check()?;
    let home = Home::from_environment()?;
    let (live, ran) = block_on(async {
        let live = Arc::new(LiveTest::open(&home, test, &trust.trust(&home)?, trust.is_given()).await?);
        let ran = live.run(line).await;
        anyhow::Ok((live, ran))
    })??;
    let draft = live.seal(ran)?;
    let status = draft.recorded.status;
    if let Some(cause) = &draft.recorded.refusal {
        output::note_labelled("warning", format!("a call was not made: {cause}"));
    }
    // A command that makes no call has more likely gone around the proxy, so it removes no journal.
    let outcome = if draft.is_empty() && status == 0 {
        output::note(NONE_INTERCEPTED);
        Outcome::Empty
    } else {
        secrets::erase_from_confined_steps(&home, draft.path()).context("the recording was not kept")?;
        let (outcome, message) = draft.keep()?;
        output::note(format!("verbatim: {message}"));
        outcome
    };
    if json {
        output::print_report(&path, &json!({"outcome": outcome, "status": status}))?;
    }
    Ok(if outcome == Outcome::Discarded && status == 0 { Exit::No } else { Exit::Forwarded(status) })
}
