//! Groups of arguments that several commands take: filters, labels, trusted keys and checkpoints.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbatim_egress::credentials;
use verbatim_egress::scrub::Scrubber;
use verbatim_format::ledger::Checkpoint;
use verbatim_format::{Home, Invocation, Label, PublicKey, Trust, UserError, WitnessKey};
use verbatim_inspect::view::Filter;

use crate::files::read_signed;
use crate::keys::read_all_keys;

#[derive(clap::Args)]
pub struct FilterArguments {
    /// Text or terms, all of which must hold for one step
    #[arg(allow_hyphen_values = true)]
    filter: Option<String>,
    /// Terms that were not quoted as one argument. They are kept apart so that a flag after them is still a flag.
    #[arg(hide = true)]
    more: Vec<String>,
}

impl FilterArguments {
    pub fn parse(&self) -> Result<Filter> {
        Ok(Filter::parse(&self.filter.iter().chain(&self.more).cloned().collect::<Vec<_>>().join(" "))?)
    }
}

// The arguments of a command that records. A doc comment here would replace that command's help.
#[derive(clap::Args)]
pub struct Labelled<T: clap::Args> {
    #[command(flatten)]
    own: T,
    /// Give the session this label, which `ls` and `search` find with label:KEY=VALUE. May be repeated
    #[arg(long = "label", value_name = "KEY=VALUE", help_heading = None)]
    labels: Vec<Label>,
}

impl<T: clap::Args> Labelled<T> {
    /// Labels whatever is recorded from now on, and gives the command's own arguments.
    pub fn apply(self) -> Result<T> {
        ensure!(self.labels.len() <= Label::MAX_COUNT, "a session has at most {} labels", Label::MAX_COUNT);
        let mut keys = HashSet::new();
        for key in self.labels.iter().map(Label::key) {
            ensure!(keys.insert(key), UserError::new(format!("two labels have the key `{key}`"), "give each key once"));
        }
        // A label is often made from a variable, and a CI job's URL of its repository holds a token.
        let scrubber = LazyCell::new(|| Scrubber::of(&credentials::of_this_process(&[])));
        let labels = self.labels.iter().map(|label| label.masked(|value| scrubber.scrub_text(value))).collect();
        Invocation { command: command_line(), labels }.apply();
        Ok(self.own)
    }
}

/// This program's command line, without the words that could be a prompt or a secret. A step holds those, where they
/// are masked and can be erased with it.
fn command_line() -> String {
    let is_flag = |word: &str| word.starts_with('-') && word.chars().all(|it| it == '-' || it.is_ascii_lowercase());
    let words = std::env::args_os().skip(1).enumerate().map(|(position, word)| {
        let text = word.to_string_lossy();
        let is_kept = position == 0 || is_flag(&text) || Path::new(&word).is_file();
        if is_kept { text.into_owned() } else { "…".into() }
    });
    format!("verbatim {}", words.collect::<Vec<_>>().join(" "))
}

#[derive(clap::Args)]
pub struct TrustArguments {
    /// Trust only this key, as `verbatim key show` prints it, or the keys in this file. May be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
}

impl TrustArguments {
    pub fn is_given(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The arguments as they were given.
    pub fn keys(&self) -> &[String] {
        &self.keys
    }

    /// The keys that were named, or else those that the home trusts.
    pub fn trust(&self, home: &Home) -> Result<Trust> {
        if !self.is_given() {
            return Ok(home.trust()?);
        }
        Ok(home.trust_only(read_all_keys::<PublicKey>(&self.keys)?)?)
    }
}

#[derive(clap::Args)]
pub struct CheckpointArguments {
    /// Also check history against this checkpoint of the ledger, which was kept elsewhere
    #[arg(long, value_name = "FILE", group = "signed")]
    checkpoint: Option<PathBuf>,
    /// Insist that this witness, or those in this file, cosigned the checkpoint. May be repeated
    #[arg(long = "witness", value_name = "KEY", requires = "signed")]
    witnesses: Vec<String>,
}

impl CheckpointArguments {
    pub fn witnesses(&self) -> Result<Vec<WitnessKey>> {
        read_all_keys(&self.witnesses)
    }

    /// Reads the checkpoint, if one was named, and checks its signatures.
    pub fn checkpoint(&self, trust: &Trust) -> Result<Option<Checkpoint>> {
        let Some(path) = &self.checkpoint else { return Ok(None) };
        let checkpoint: Checkpoint = read_signed(path, "a checkpoint")?;
        checkpoint
            .authenticate(trust, &self.witnesses()?)
            .with_context(|| format!("cannot rely on {}", path.display()))?;
        Ok(Some(checkpoint))
    }
}
