//! Judges a file step that failed outside every folder. Unless it is a look that libraries make by themselves, it
//! counts as a refusal, whatever the host called it.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use verbatim_format::{Body, FileAction, Journal};

use super::case::StepAudit;
use super::files::{OUTSIDE, normalise};
use super::report::Decision;

const ABOVE: &str = "it looked at a folder above a granted one, and found nothing";
const BUILD: &str = "it looked for Python's modules where they were when it was built, and found nothing";
const FILELESS: &str = "it looked for the file of Python code that has none, and found nothing";

#[derive(Default)]
pub(super) struct AbsentPaths {
    /// The first name of each path at which any component has a folder. None if some grants cannot be read.
    granted_tops: OnceCell<Option<BTreeSet<String>>>,
}

fn top(path: &str) -> &str {
    path.split('/').nth(1).unwrap_or_default()
}

fn granted_tops(journal: &Journal) -> Option<BTreeSet<String>> {
    let mut tops = BTreeSet::new();
    for component in journal.components() {
        let folders = journal.read_grants(&component).ok()?.into_iter().flat_map(|grants| grants.folders);
        tops.extend(folders.map(|folder| top(&normalise(&folder.at)).to_owned()));
    }
    Some(tops)
}

impl AbsentPaths {
    pub fn judge(&self, case: &mut StepAudit, action: &FileAction, given: Body) {
        let Some(given) = case.text(given, "the path") else { return };
        match self.reason_to_allow(case, action, &given) {
            Some(reason) => case.rule(Decision::Allowed, reason),
            None => {
                case.rule(Decision::Refused, OUTSIDE);
                case.list_refusal();
            }
        }
    }

    fn reason_to_allow(&self, case: &StepAudit, action: &FileAction, given: &str) -> Option<&'static str> {
        if !action.has_path() || given.split('/').any(|name| name == "..") {
            return None;
        }
        let path = normalise(given);
        let is_status = matches!(action, FileAction::Stat { .. } | FileAction::Identify { .. } | FileAction::ReadLink);
        let prefix = format!("{}/", path.trim_end_matches('/'));
        if is_status && case.declared.folders.iter().any(|folder| normalise(&folder.at).starts_with(&prefix)) {
            return Some(ABOVE);
        }
        if is_status && path.starts_with("/<") && path.ends_with('>') && !path[1..].contains('/') {
            return Some(FILELESS);
        }
        let opens_modules = matches!(action, FileAction::Open { mode, .. }
            if !mode.changes() && (mode.directory || path.ends_with(".py")));
        let top = top(&path);
        let is_numbered = matches!(top.len(), 1 | 2) && top.chars().all(|character| character.is_ascii_digit());
        let is_from_build = is_numbered || ["python", "world", "bundled"].contains(&top);
        let granted = self.granted_tops.get_or_init(|| granted_tops(case.journal)).as_ref()?;
        ((is_status || opens_modules) && is_from_build && !granted.contains(top)).then_some(BUILD)
    }
}
