//! Did the grants hold? Recorded facts are judged against the grants by rules written here, apart from the gate's.
//!
//! Nothing here may call the recorder's matchers or believe its verdicts: a fault in them must show as `violated`.

mod addresses;
mod approvals;
mod base_spec;
mod calls;
mod case;
mod effect;
mod files;
mod flows;
mod hosts;
mod limits;
mod mentions;
mod needs;
mod outside;
mod pass;
mod report;
mod requests;
mod spelling;
mod suggest;
mod tally;
#[cfg(test)]
mod tests;
mod windows;

use std::ops::ControlFlow;

use verbatim_format::{Grants, Journal, Trust};

pub use self::base_spec::{BaseComponent, BaseModel, BaseSpec};
pub use self::report::{
    Access, ComponentReport, Decision, Encoding, Finding, Flow, FlowEnd, GrantKind, Listing, Reach, Report, Ruling,
    Use, Verdict,
};
pub use self::suggest::Suggestion;

/// Judges a journal against the grants that it declares, or against `spec`'s, which are found by component name.
pub fn audit(journal: &Journal, trust: &Trust, spec: Option<&[(String, Grants)]>) -> Report {
    audit_with_progress(journal, trust, spec, |_, _| ControlFlow::Continue(())).expect("nothing cancels it")
}

/// `progress` hears the steps done and the steps in all, many times a second. If it breaks, there is no report.
///
/// Whatever of the journal is not yet indexed is indexed first.
pub fn audit_with_progress(
    journal: &Journal,
    trust: &Trust,
    spec: Option<&[(String, Grants)]>,
    mut progress: impl FnMut(u64, u64) -> ControlFlow<()>,
) -> Option<Report> {
    pass::run(journal, trust, spec, &mut progress).continue_value()
}

type Progress<'a> = &'a mut dyn FnMut(u64, u64) -> ControlFlow<()>;
