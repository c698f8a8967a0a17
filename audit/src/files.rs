//! Judges file steps by where they really led.

use std::collections::HashMap;

use verbatim_format::{Body, FactKind, FileAction, FileType, FolderGrant, Gate};

use super::absent::AbsentPaths;
use super::approvals;
use super::case::{StepAudit, display_text};
use super::effect::Effect;
use super::hosts::beneath;
use super::report::{Access, Decision, GrantKind};
use super::report_builder::describe_folder;

pub(super) const OUTSIDE: &str = "no granted folder holds this path";

#[derive(Clone)]
enum Handle {
    /// The empty `/` that every component is offered.
    Virtual,
    Real(OpenedPath),
}

#[derive(Clone)]
struct OpenedPath {
    real: String,
    /// The path as the component knows it.
    given: String,
    /// The position of the declared folder through which it was reached.
    folder: Option<usize>,
    /// It was opened for a change, so one approval covers all changes through it.
    is_for_changes: bool,
    /// The declaration under which that approval was due. A fork declares the component again, and must ask again.
    approved_under: Option<u32>,
    is_folder: bool,
    /// What is written through it takes the file's place at a sync.
    is_replacement: bool,
}

/// The handles that one instance opened. Those of its granted folders are not stored here.
#[derive(Default)]
pub(super) struct Handles {
    opened: HashMap<u32, Handle>,
    absent: AbsentPaths,
}

/// One of the files that a step names. A rename or link names two.
struct PathArgument {
    handle: u32,
    given: Body,
    fact: FactKind,
}

impl Handles {
    fn get(&self, case: &StepAudit, handle: u32) -> Option<Handle> {
        let Some(index) = (handle as usize).checked_sub(1) else { return Some(Handle::Virtual) };
        self.opened.get(&handle).cloned().or_else(|| {
            let FolderGrant { at, root, .. } = case.declared.folders.get(index)?.clone();
            Some(Handle::Real(OpenedPath {
                real: root,
                given: at,
                folder: Some(index),
                is_for_changes: false,
                approved_under: None,
                is_folder: true,
                is_replacement: false,
            }))
        })
    }

    pub fn judge(&mut self, case: &mut StepAudit, handle: u32, action: &FileAction) {
        if *action == FileAction::Close && case.effect != Effect::Refused {
            self.opened.remove(&handle);
            return;
        }
        if !action.has_path() {
            self.follow_reopening(case, handle);
        }
        let is_replacement = matches!(self.opened.get(&handle), Some(Handle::Real(opened)) if opened.is_replacement);
        let write = FileAction::Write { offset: None };
        let action = if is_replacement && *action == FileAction::Sync { &write } else { action };
        let call = &case.step.intent.call;
        let component = Some(case.step.intent.component);
        let found =
            self.judge_argument(case, action, PathArgument { handle, given: call.target, fact: FactKind::RealPath });
        if let FileAction::Rename { to } | FileAction::Link { to, .. } = action {
            self.judge_argument(
                case,
                action,
                PathArgument { handle: *to, given: call.detail, fact: FactKind::NewRealPath },
            );
        }
        match self.opened.get_mut(&handle) {
            _ if !action.changes() => {}
            Some(Handle::Real(opened_path)) if !action.has_path() && opened_path.is_for_changes => {
                if opened_path.approved_under != component && approvals::require(case, Gate::Write) {
                    opened_path.approved_under = component;
                }
            }
            // The handle is unknown, so it is also unknown whether approving its opening covered this change.
            _ if !action.has_path() && found.is_none() => {}
            _ => _ = approvals::require(case, Gate::Write),
        }
        if let (FileAction::Open { opened, .. }, Effect::Happened) = (action, case.effect) {
            match found {
                Some(found) => self.opened.insert(*opened, found),
                None => self.opened.remove(opened),
            };
        }
    }

    /// A fork opens an inherited handle again when it is first used, and records where it leads now.
    fn follow_reopening(&mut self, case: &mut StepAudit, handle: u32) {
        let Some(fact) = case.step.facts(FactKind::RealPath).last() else { return };
        match (read_real_path(case, fact), self.get(case, handle)) {
            (Some(real), Some(Handle::Real(old))) => {
                self.opened.insert(handle, Handle::Real(OpenedPath { real, folder: None, ..old }));
            }
            (Some(_), Some(Handle::Virtual)) => case.doubt("the empty `/` has a real path"),
            _ => drop(self.opened.remove(&handle)),
        }
    }

    /// Judges one path of a step, and returns where it led if that is known.
    fn judge_argument(&self, case: &mut StepAudit, action: &FileAction, name: PathArgument) -> Option<Handle> {
        let base = self.get(case, name.handle);
        if case.effect == Effect::Refused {
            explain_refusal(case, action, base);
            return None;
        }
        let facts: Vec<_> = case.step.facts(name.fact).collect();
        match (base, &facts[..]) {
            (_, [_, _, ..]) => case.doubt("it has more than one real path"),
            (base, [fact]) if action.has_path() => {
                let real = read_real_path(case, *fact)?;
                let folder = if let Some(Handle::Real(base)) = base { base.folder } else { None };
                let given = display_text(case.journal, name.given);
                let is_folder = case.step.answer().is_some_and(|answer| answer.file_type() == FileType::Directory);
                let is_for_changes = action.changes();
                let approved_under = Some(case.step.intent.component);
                let is_replacement = matches!(action, FileAction::Open { .. })
                    && case.step.answer().is_some_and(|answer| answer.opens_replacement());
                let opened_path =
                    OpenedPath { real, given, folder, is_for_changes, approved_under, is_folder, is_replacement };
                judge_path(case, action, &opened_path, true);
                return Some(Handle::Real(opened_path));
            }
            (None, _) => case.doubt("the journal does not show where its handle leads"),
            (Some(Handle::Virtual), _) if case.effect == Effect::Failed => self.absent.judge(case, action, name.given),
            (Some(Handle::Virtual), _) => return judge_virtual(case, action, name.given),
            (Some(Handle::Real(base)), _) if !action.has_path() => {
                judge_path(case, action, &base, true);
                return Some(Handle::Real(base));
            }
            (Some(Handle::Real(_)), _) if case.effect == Effect::Happened => {
                case.doubt("its real path is not recorded")
            }
            (Some(Handle::Real(base)), _) => {
                let given = case.text(name.given, "the path")?;
                // Only a path without `..` shows where it would have led. Any other is judged as a look at its handle's
                // folder.
                match beneath(&base.given, &given).filter(|rest| rest.split('/').all(|part| part != "..")) {
                    Some(rest) => {
                        let real = normalise(&format!("{}/{rest}", base.real));
                        judge_path(case, action, &OpenedPath { real, given, is_folder: false, ..base }, false);
                    }
                    None => judge_path(case, &FileAction::List, &base, false),
                }
            }
        }
        None
    }
}

/// Resolves `.` and `..` in an absolute path by their spelling alone.
pub(super) fn normalise(path: &str) -> String {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            part => parts.push(part),
        }
    }
    let mut normal = String::with_capacity(path.len() + 1);
    normal.extend(parts.iter().flat_map(|part| ["/", part]));
    if normal.is_empty() { "/".into() } else { normal }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(parent, _)| if parent.is_empty() { "/" } else { parent })
}

fn read_real_path(case: &mut StepAudit, fact: Body) -> Option<String> {
    let path = case.text(fact, "the real path")?;
    // The host resolves all but the last segment, so `..` can appear only there.
    if !path.starts_with('/') || parent(path.trim_end_matches('/')).split('/').any(|part| part == "..") {
        case.doubt("the real path is not understood");
        return None;
    }
    Some(normalise(&path))
}

/// Finds the position of the narrowest folder that holds the path, or says why that does not allow the access.
pub(super) fn folder_for(folders: &[FolderGrant], path: &str, is_change: bool) -> Result<usize, String> {
    let holds = |folder: &FolderGrant| folder.root.starts_with('/') && beneath(&folder.root, path).is_some();
    let holders = folders.iter().enumerate().filter(|(_, folder)| holds(folder));
    match holders.max_by_key(|(_, folder)| (folder.root.len(), is_change && folder.writable)) {
        Some((_, folder)) if is_change && !folder.writable => Err(read_only(folder)),
        Some((index, _)) => Ok(index),
        None => Err(OUTSIDE.into()),
    }
}

fn read_only(folder: &FolderGrant) -> String {
    format!("a change is not granted by {}", describe_folder(folder))
}

/// `is_fact` is false if the location is only inferred from a path that failed.
fn judge_path(case: &mut StepAudit, action: &FileAction, opened_path: &OpenedPath, is_fact: bool) {
    use FileAction::{Link, MakeFolder, Remove, RemoveFolder, Rename, Symlink, Sync};
    let has_happened = case.effect == Effect::Happened;
    // A change that fails on a handle needs no more access than opening the handle did.
    let is_change = action.changes() && (has_happened || action.has_path());
    // To add or remove a name changes the folder that holds it. A link needs the same right at both ends.
    let changes_a_name = matches!(action, MakeFolder | RemoveFolder | Remove | Rename { .. } | Link { .. } | Symlink);
    // An attempt that failed needs the right to either.
    let is_for_holder = has_happened || folder_for(&case.grants.folders, &opened_path.real, is_change).is_err();
    let judged = if changes_a_name && is_for_holder { parent(&opened_path.real) } else { &opened_path.real };
    if has_happened && *action != Sync {
        case.reached(if is_change { Access::Write } else { Access::Read }, &opened_path.real);
    }
    let allowed = match folder_for(&case.grants.folders, judged, is_change) {
        Ok(allowed) => allowed,
        Err(reason) if is_fact && has_happened => {
            return case.violate(&format!("it reached {}: {reason}", opened_path.real));
        }
        Err(reason) => return case.forbid(&reason),
    };
    // Several grants can hold a path. The one that the component went through is the one that it used, unless a
    // narrower one allowed the change.
    let folders = &case.grants.folders;
    let declared = opened_path.folder.and_then(|index| case.declared.folders.get(index));
    let through = folders.iter().position(|folder| {
        declared.is_some_and(|declared| (&declared.at, &declared.root) == (&folder.at, &folder.root))
            && beneath(&folder.root, judged).is_some()
    });
    let decides =
        |index: &usize| !is_change || folders[*index].writable && folders[*index].root == folders[allowed].root;
    let index = through.filter(decides).unwrap_or(allowed);
    case.allow(GrantKind::Folder, index);

    let touched = if opened_path.is_folder { &opened_path.real } else { parent(&opened_path.real) };
    for used in through.filter(|through| *through != index).into_iter().chain([index]) {
        let granted = &folders[used];
        let touched = beneath(&granted.root, touched).unwrap_or_default();
        case.builder.report.needs.folder(granted, touched, is_change && used == index);
    }
}

fn judge_virtual(case: &mut StepAudit, action: &FileAction, given: Body) -> Option<Handle> {
    if case.effect != Effect::Happened {
        return None;
    }
    let is_itself = normalise(&case.text(given, "the path")?) == "/";
    let is_harmless = match action {
        FileAction::Open { mode, .. } => !mode.changes(),
        FileAction::Stat { .. } | FileAction::Identify { .. } | FileAction::Sync => true,
        FileAction::List => case.json::<Vec<(u8, String)>>(case.answer_data(), "the listing")?.is_empty(),
        _ => false,
    };
    if !is_itself || !is_harmless {
        case.doubt("it succeeded outside every folder, and its real path is not recorded");
        return None;
    }
    case.rule(Decision::Allowed, "every component may look at an empty `/`");
    Some(Handle::Virtual)
}

fn explain_refusal(case: &mut StepAudit, action: &FileAction, base: Option<Handle>) {
    match base {
        Some(Handle::Virtual) => case.forbid(OUTSIDE),
        Some(Handle::Real(base)) if action.changes() => {
            if let Err(reason) = folder_for(&case.declared.folders, &base.real, true) {
                case.forbid(&reason);
            }
        }
        _ => {}
    }
}
