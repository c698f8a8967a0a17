//! Collects what Verbatim saw happen: requests, connections, and changes to files and stores.

use verbatim_format::http::split_target;
use verbatim_format::{FileAction, Op, Status, Step, StoreAction};
use verbatim_snapshot::{ChangeKind, ManifestLine};

use super::Collector;
use super::calls::{data_in_url, file_item};
use crate::case::display_text;
use crate::summary::causes::host_and_path;
use crate::summary::data::Payload;
use crate::summary::intent::FileUse;
use crate::summary::items::{Item, Subject, without_query};
use crate::summary::project::Place;
use crate::summary::report::{Basis, Risk};

pub(super) const LOOK_UP: &str = "look up";
const MAX_URL: u64 = 16 << 10;

impl Collector<'_> {
    /// The call that a step is an effect of: the tool step above it, or the command that a process is running.
    fn caller_of(&self, step: &Step) -> Option<usize> {
        let above = self.tool_steps.iter().rev().find(|(tool, _)| Some(*tool) == step.intent.parent);
        above.map(|(_, item)| *item).or_else(|| self.running_command())
    }

    fn add_effect(&mut self, mut item: Item, status: Option<Status>, caller: Option<usize>) -> Option<usize> {
        item.is_recorded = true;
        item.add_outcome(status);
        let position = self.items.add(item)?;
        let item = &mut self.items.all[position];
        item.add_outcome(status);
        caller.into_iter().for_each(|caller| item.add_caller(caller));
        Some(position)
    }

    pub(super) fn add_model_request(&mut self, step: &Step, status: Option<Status>, basis: Basis) {
        if step.intent.call.op != Op::Exchange {
            return;
        }
        if status == Some(Status::Denied) {
            return self.add_request(step, status, basis);
        }
        let target = display_text(self.journal, step.intent.call.target);
        let (host, _) = host_and_path(split_target(&target).1);
        let item = Item::new(Subject::ModelHost, step.intent.step, "model call to", host, basis);
        if self.add_effect(item, status, None).is_some() && !self.model_hosts.contains(host) {
            self.model_hosts.insert(host.into());
        }
    }

    pub(super) fn add_request(&mut self, step: &Step, status: Option<Status>, basis: Basis) {
        let call = &step.intent.call;
        let target = self.journal.read_text(call.target, MAX_URL).unwrap_or_default();
        let (method, url) = split_target(&target);
        let mut item = Item::new(Subject::Request, step.intent.step, method, without_query(url), basis);
        if !call.data.is_empty() {
            item.add_risk(Risk::Upload);
        }
        item.is_during_call = !self.waiting.is_empty() || call.op != Op::Exchange;
        let Some(item) = self.add_effect(item, status, self.caller_of(step)) else { return };
        let in_url = data_in_url(url);
        // The walk follows data into the bodies of components.
        let is_followed = if call.data.is_empty() { !in_url.is_empty() } else { call.op == Op::Exchange };
        if is_followed {
            self.payloads.add(Payload { item, step: step.intent.step, in_url, named_body: None });
        }
    }

    pub(super) fn add_connection(&mut self, step: &Step, status: Option<Status>, basis: Basis) {
        let call = &step.intent.call;
        let target = display_text(self.journal, call.target);
        let (action, target) =
            if call.op == Op::Dns { (LOOK_UP, target.trim_end_matches('.')) } else { ("open", &*target) };
        let item = Item::new(Subject::Request, step.intent.step, action, target, basis);
        self.add_effect(item, status, self.caller_of(step));
    }

    pub(super) fn add_file_step(&mut self, step: &Step, status: Option<Status>, basis: Basis) {
        let call = &step.intent.call;
        let is_refused = status == Some(Status::Denied);
        let (usage, action) = match &call.op {
            Op::File { action: FileAction::Remove | FileAction::RemoveFolder, .. } | Op::Store(StoreAction::Delete) => {
                (FileUse::Delete, "delete")
            }
            Op::File { action: FileAction::Rename { .. }, .. } => (FileUse::Write, "move"),
            // Opening the file has counted already.
            Op::File { action, .. } if !action.has_path() && !is_refused => return,
            op if op.is_change() => (FileUse::Write, "write"),
            _ if is_refused => (FileUse::Read, if call.op == Op::Path { "open" } else { "read" }),
            _ => return,
        };
        let mut shown = display_text(self.journal, call.target);
        match &call.op {
            Op::Store(_) => shown = format!("store {shown}, key {}", display_text(self.journal, call.detail)),
            _ if action == "move" => shown += &format!(" to {}", display_text(self.journal, call.detail)),
            _ => {}
        }
        // A process can falsify the paths that it tries.
        let (place, basis) = match call.op {
            Op::Path => (self.project.place(&shown), Basis::Reported),
            _ => (Place { shown, is_outside: false }, basis),
        };
        let number = step.intent.step;
        let item = file_item(number, usage, action, &place, basis);
        let item = item.unwrap_or_else(|| Item::new(Subject::File(usage), number, action, &place.shown, basis));
        self.add_effect(item, status, self.caller_of(step));
    }

    pub(super) fn add_snapshot(&mut self, step: &Step, basis: Basis) {
        let call = &step.intent.call;
        let caller = if self.ended.is_empty() { self.running_command() } else { self.only_command(self.ended.iter()) };
        self.ended.clear();
        if display_text(self.journal, call.target) == "start" {
            return;
        }
        let whole = self.journal.read(call.data);
        let mut is_partial = whole.is_err() || step.answer().is_some_and(|answer| answer.status != Status::Ok);
        let manifest = whole.or_else(|_| self.journal.read_marked(call.data)).unwrap_or_default();
        for line in ManifestLine::parse_all(&manifest) {
            let Some(line) = line else {
                is_partial = true;
                continue;
            };
            let (usage, action) = match line.change {
                Some(ChangeKind::Created) => (FileUse::Write, "create"),
                Some(ChangeKind::Modified) => (FileUse::Write, "modify"),
                Some(ChangeKind::Deleted) => (FileUse::Delete, "delete"),
                None => continue,
            };
            let place = self.project.place_real(&line.path().to_string_lossy());
            if let Some(item) = file_item(step.intent.step, usage, action, &place, basis) {
                self.add_effect(item, Some(Status::Ok), caller);
            }
        }
        if is_partial {
            let mut item = Item::new(Subject::File(FileUse::Read), step.intent.step, "snapshot", "of the files", basis);
            item.add_risk(Risk::Unread);
            self.add_effect(item, Some(Status::Ok), None);
        }
    }
}
