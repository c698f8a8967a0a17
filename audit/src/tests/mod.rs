//! Journals written record by record, so that they can say what no honest host would.

mod calls;
mod evidence;
mod files;
mod flows;
mod requests;
mod test_journal;
mod unconfined;

use serde_json::{Value, json};
use verbatim_format::{self as format, *};

use self::test_journal::*;
use super::{ComponentReport, Decision, Report, Verdict, audit};
