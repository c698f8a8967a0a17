//! Judges whether the grants held, by comparing a journal's facts with them under rules that are written only here.
//!
//! This crate must not call the code that enforces grants, or believe its decisions. A fault in that code must show as
//! `violated`.

#![warn(missing_docs)]

mod absent;
mod addresses;
mod approvals;
mod calls;
mod case;
mod contained;
mod effect;
mod files;
mod flows;
mod hosts;
mod latest_grants;
mod limits;
mod mentions;
mod needs;
mod report;
mod report_builder;
mod requests;
mod sandbox;
mod shell;
mod side_threads;
mod suggest;
mod summary;
#[cfg(test)]
mod tests;
mod toml_values;
mod unconfined;
mod walk;
mod windows;

use std::ops::ControlFlow;

use verbatim_format::{Grants, Home, Journal, Trust};

pub use self::latest_grants::LatestGrants;
pub use self::report::{
    Access, ComponentReport, Decision, Encoding, Finding, Flow, FlowEnd, Given, GrantKind, GrantUsage, Listing, Report,
    Ruling, Use, Verdict,
};
pub use self::suggest::Suggestion;
pub use self::summary::{
    Action, Approval, Basis, Cause, DataSource, Line, ModelUsage, Prompt, Risk, Section, Summary, changed_paths,
};

/// Judges a journal against the grants that it declares, or against `spec`'s, which are found by component name.
pub fn audit(journal: &Journal, trust: &Trust, spec: Option<&[(String, Grants)]>) -> Report {
    audit_with_progress(journal, trust, spec, |_, _| ControlFlow::Continue(())).expect("nothing cancels it")
}

/// Does the same as [`audit`], and calls `progress` many times a second with the steps done and the total. Returns None
/// if `progress` breaks.
///
/// Any part of the journal that is not yet indexed is indexed first.
pub fn audit_with_progress(
    journal: &Journal,
    trust: &Trust,
    spec: Option<&[(String, Grants)]>,
    progress: impl FnMut(u64, u64) -> ControlFlow<()>,
) -> Option<Report> {
    audit_in_home(journal, trust, spec, None, progress)
}

/// Does the same as [`audit_with_progress`], and also follows data into requests from the snapshots' contents that
/// `home` keeps. The verdict does not depend on them.
pub fn audit_in_home(
    journal: &Journal,
    trust: &Trust,
    spec: Option<&[(String, Grants)]>,
    home: Option<&Home>,
    mut progress: impl FnMut(u64, u64) -> ControlFlow<()>,
) -> Option<Report> {
    walk::run(journal, trust, spec, home, &mut progress).continue_value()
}

type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> ControlFlow<()>;
