//! Journals written record by record, so that they can say what no honest host would.

mod calls;
mod causes;
mod contained;
mod evidence;
mod files;
mod flows;
mod mounts;
mod requests;
mod sandbox;
mod summary;
mod test_agent;
mod test_journal;
mod test_sandbox;
mod unconfined;

use serde_json::{Value, json};
use verbatim_format::{self as format, *};

use self::test_agent::*;
use self::test_journal::*;
use self::test_sandbox::*;
use super::{ComponentReport, Decision, Report, Verdict, audit};
