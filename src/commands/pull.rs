use anyhow::Result;
use verbatim_archive::remote::{Bucket, Puller};
use verbatim_format::Home;

use super::push;
use crate::arguments::TrustArguments;
use crate::exit::Exit;

/// Copy journals, their components and file contents, and ledger checkpoints from S3-compatible storage into this home
#[derive(clap::Args)]
#[command(after_help = "\
Nothing is overwritten, and what arrives broken is not kept. With --key, nor is what those keys did not sign.
If it is interrupted, run it again. The storage is set as for `verbatim push`.

Example: verbatim pull s3://evidence/agents --key fleet.pub")]
pub struct Arguments {
    /// s3://BUCKET/PREFIX
    url: String,
    /// Only these sessions, by id or the start of one
    #[arg(value_name = "SESSION")]
    sessions: Vec<String>,
    #[command(flatten)]
    trust: TrustArguments,
    /// Print one JSON object for each thing copied or passed over
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: Arguments) -> Result<Exit> {
    let home = Home::from_environment()?;
    let bucket = Bucket::open(&arguments.url)?;
    let trust = arguments.trust.trust(&home)?;
    let puller = Puller { bucket: &bucket, home: &home, trust: &trust, requires_trust: arguments.trust.is_given() };
    push::report_transfers("Pulling", arguments.json, |listener| puller.pull(&arguments.sessions, listener))
}
