//! Journals written record by record, so that they can say what no honest host would.

mod evidence;
mod files;
mod flows;
mod others;
mod outside;
mod requests;
mod test_journal;

use serde_json::{Value, json};
use verbatim_format::{self as format, *};

use self::test_journal::*;
use super::{ComponentReport, Decision, Report, Verdict, audit};
