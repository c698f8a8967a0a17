//! Decides whether a change to a file is granted, and asks for approval where the spec requires it.

use verbatim_format::{Answer, Call, Code, FileAction, Gate, NewTime};

use super::RelativePath;
use super::rights::follows_link;
use crate::component::live::{EffectResult, LiveHandler, excerpt};

impl LiveHandler {
    pub(super) fn permit_change(
        &mut self,
        step: u64,
        number: u32,
        action: &FileAction,
        call: &Call,
        paths: [Option<&RelativePath>; 2],
    ) -> EffectResult<()> {
        let target = String::from_utf8_lossy(&call.target);
        for (relative, given) in paths.into_iter().flatten().zip([&call.target, &call.detail]) {
            self.check_writable(relative, action, &String::from_utf8_lossy(given))?;
        }
        let handle = &self.files.handles[&number];
        if matches!(action, FileAction::Write { .. } | FileAction::Resize { .. }) && !handle.mode.write {
            return Err(Answer::error(Code::BadDescriptor, format!("{target} is not open for writing")).into());
        }
        if (action.has_path() || !handle.is_approved) && self.enforced().approve.contains(&Gate::Write) {
            let mut question = describe_change(action, call);
            for relative in paths.into_iter().flatten() {
                let follows = follows_link(action, relative.path);
                let path = self.files.disk.expected_path(relative.node, relative.path, follows)?;
                question += &format!("\non this machine: {}", path.display());
            }
            self.approve(step, Gate::Write, || question)?;
            self.files.handles.entry(number).and_modify(|handle| handle.is_approved = handle.mode.changes());
        }
        Ok(self.writer().commit()?)
    }
}

fn describe_change(action: &FileAction, call: &Call) -> String {
    let path = excerpt(&call.target);
    let other = excerpt(&call.detail);
    match action {
        FileAction::Open { mode, .. } => {
            let create = if mode.create { ", creating it if it is missing" } else { "" };
            let truncate = if mode.truncate { ", erasing what it holds" } else { "" };
            format!("open {path} and write anything to it{create}{truncate}")
        }
        FileAction::Write { .. } => format!("write this, and anything more, to {path}\n{}", excerpt(&call.data)),
        FileAction::Sync => format!("replace {path} with what was written for it"),
        FileAction::Resize { size } => format!("make {path} {size} bytes long"),
        FileAction::SetTimes { modified: NewTime::Keep, .. } => format!("set the access time of {path}"),
        FileAction::SetTimes { .. } => format!("set the times of {path}"),
        FileAction::MakeFolder => format!("make the folder {path}"),
        FileAction::RemoveFolder => format!("remove the empty folder {path}"),
        FileAction::Rename { .. } => format!("rename {path} to {other}, replacing what is there"),
        FileAction::Link { .. } => format!("give {path} the further name {other}"),
        FileAction::Symlink => format!("make {path} a symbolic link to {other}"),
        _ => format!("{} {path}", action.into_str()),
    }
}
