//! Collects tool calls and commands, with the files and requests that they name.

use url::Url;
use verbatim_format::{Kind, Origin, Outline, Status, Step};

use super::Collector;
use crate::case::display_text;
use crate::hosts::literal_address;
use crate::summary::commands;
use crate::summary::data::Payload;
use crate::summary::intent::{FileUse, Intent, NamedRequest};
use crate::summary::items::{Item, Subject, without_query};
use crate::summary::project::{Place, holds_credentials, is_of_system};
use crate::summary::report::{Basis, DataSource, Risk};
use crate::summary::shorten::shorten_at_word;
use crate::summary::sources::{arguments_of, intents_of, tool_of};

/// Older calls are taken never to get a result.
const MAX_WAITING: usize = 256;
const MAX_NAMED_BODY: usize = 4096;

/// A reported call that has no result yet.
pub(super) struct Call {
    id: String,
    tool: String,
    /// The items of its commands.
    pub own: Vec<usize>,
    /// Those, and the items of all that it names.
    all: Vec<usize>,
}

/// The item of a file, with its risks. None for a read that deserves no look.
pub(super) fn file_item(step: u64, usage: FileUse, action: &str, place: &Place, basis: Basis) -> Option<Item> {
    let mut item = Item::new(Subject::File(usage), step, action, &place.shown, basis);
    let risks = [
        (usage == FileUse::Delete, Risk::Deletion),
        (holds_credentials(&place.shown) && (usage == FileUse::Read || place.is_outside), Risk::Credentials),
        (place.is_outside && !(usage == FileUse::Read && is_of_system(&place.shown)), Risk::Outside),
    ];
    risks.into_iter().filter(|(applies, _)| *applies).for_each(|(_, risk)| item.add_risk(risk));
    (usage != FileUse::Read || !item.action.risks.is_empty()).then_some(item)
}

/// The part of a URL in which data could be sent: its query, or else the end of its path.
pub(super) fn data_in_url(url: &str) -> String {
    let in_path = || url.splitn(4, '/').nth(3)?.rsplit('/').next().filter(|end| end.len() >= 32 && !end.contains('.'));
    shorten_at_word(url.split_once('?').map(|(_, query)| query).or_else(in_path).unwrap_or_default(), MAX_NAMED_BODY)
        .into()
}

fn is_loopback(target: &str) -> bool {
    Url::parse(target).is_ok_and(|url| {
        url.domain() == Some("localhost") || literal_address(&url).is_some_and(|address| address.is_loopback())
    })
}

fn call_item(subject: Subject, step: u64, intent: &Intent, basis: Basis) -> Item {
    let mut item = Item::new(subject, step, if intent.is_command { "run" } else { "call" }, &intent.text, basis);
    item.unusual = intent.unusual.iter().take(4).filter(|text| text.len() <= 200).cloned().collect();
    item
}

impl Collector<'_> {
    pub(super) fn add_reported_call(&mut self, step: u64, id: &str, tool: &str, intents: Vec<Intent>) {
        self.has_reported_calls = true;
        let tool = shorten_at_word(tool, 200).into();
        let mut call = Call { id: id.into(), tool, own: Vec::new(), all: Vec::new() };
        let shown_id = shorten_at_word(id, 200);
        for intent in &intents {
            let (own, named) = self.add_intent(step, Some(&*shown_id), intent, Basis::Reported);
            call.own.extend(own);
            call.all.extend(own.into_iter().chain(named));
        }
        if self.waiting.len() == MAX_WAITING {
            self.waiting.pop_front();
        }
        self.waiting.push_back(call);
    }

    /// Gives the call in words, if it was waiting.
    pub(super) fn end_reported_call(&mut self, id: &str, status: Status) -> Option<String> {
        let position = self.waiting.iter().rposition(|call| call.id == id)?;
        let call = self.waiting.remove(position)?;
        call.all.iter().for_each(|item| self.items.all[*item].add_outcome(Some(status)));
        self.ended.extend(call.own.iter().take(MAX_WAITING.saturating_sub(self.ended.len())));
        Some(call.own.first().map_or(call.tool, |item| self.items.all[*item].action.words()))
    }

    /// A call that has no result may have run, even if the same call was refused at another time.
    pub(super) fn end_waiting_calls(&mut self) {
        for position in self.waiting.iter().flat_map(|call| &call.all) {
            let action = &mut self.items.all[*position].action;
            if action.outcome == "denied" {
                action.outcome = Status::name(None);
            }
        }
    }

    pub(super) fn add_tool_step(&mut self, step: &Step, outline: &Outline, basis: Basis) {
        let tool = tool_of(self.journal, step);
        let origin = self.origin(outline.component);
        let is_tool = |child: &u64| self.journal.outline(*child).is_some_and(|child| child.kind == Kind::Tool);
        // An imported script has a step for each call that it made.
        if origin == Origin::Imported && tool == "exec" && self.journal.children(Some(outline.step)).iter().any(is_tool)
        {
            return;
        }
        // Clients put their own prefix before a server's name for a tool.
        let function = tool.rsplit('.').next().unwrap_or_default();
        let reported = self.waiting.iter().find(|call| call.tool.ends_with(function) && !function.is_empty());
        let mut own = reported.and_then(|call| call.own.first().copied());
        let intents = if own.is_some() { Vec::new() } else { intents_of(&tool, &arguments_of(&self.view, step)) };
        for mut intent in intents {
            // What a confined tool did has steps of its own.
            if origin == Origin::Confined {
                intent.files.clear();
                intent.requests.clear();
            }
            let (call, named) = self.add_intent(outline.step, None, &intent, basis);
            call.iter().chain(&named).for_each(|item| self.items.all[*item].add_outcome(outline.status));
            own = call;
        }
        if self.tool_steps.len() == MAX_WAITING {
            self.tool_steps.pop_front();
        }
        self.tool_steps.extend(own.map(|own| (outline.step, own)));
    }

    /// A process can falsify the programs that it starts, so they are never proven.
    pub(super) fn add_program(&mut self, step: &Step) {
        let call = &step.intent.call;
        let folder = display_text(self.journal, call.detail);
        self.project.start_in(&folder);
        let program = display_text(self.journal, call.target);
        let arguments = self.journal.read_text(call.data, 64 << 10).unwrap_or_default();
        let arguments: Vec<String> = serde_json::from_str(&arguments).unwrap_or_default();
        let words: Vec<_> =
            [commands::name_of(&program)].into_iter().chain(arguments.iter().map(String::as_str)).collect();
        // Each program of a script has a step of its own.
        let mut intent = commands::of_words(&words, &folder, false);
        let is_told = |own: &usize| self.items.all[*own].action.target.contains(words[0]);
        let is_reported = self.waiting.iter().flat_map(|call| &call.own).any(is_told);
        // An agent keeps its own files outside the project, and the snapshots show what changed inside it.
        intent.files.retain(|file| !self.project.place(&file.path).is_outside || holds_credentials(&file.path));
        if is_reported {
            return;
        }
        let mut item = call_item(Subject::Program, step.intent.step, &intent, Basis::Reported);
        let named = self.named_items(step.intent.step, &intent, Basis::Reported);
        named.iter().flat_map(|(named, _)| &named.action.risks).for_each(|risk| item.add_risk(*risk));
        if self.has_reported_calls && item.action.risks.is_empty() {
            return;
        }
        item.is_recorded = true;
        item.callers.extend(self.running_command());
        let Some(position) = self.items.add(item) else { return };
        let status = step.answer().map(|answer| answer.status);
        self.items.all[position].add_outcome(status);
        // The command says which file a recorded request sends.
        for (named, _) in named.into_iter().filter(|(named, _)| named.subject == Subject::Request) {
            let callers = self.running_command();
            if let Some(request) = self.items.add(named) {
                self.items.all[request].add_caller(callers.unwrap_or(position));
                self.items.all[request].add_outcome(status);
            }
        }
    }

    /// The one reported command that is under way. With several, an effect cannot be put down to any.
    pub(super) fn running_command(&self) -> Option<usize> {
        self.only_command(self.waiting.iter().flat_map(|call| &call.own))
    }

    pub(super) fn only_command<'b>(&self, calls: impl Iterator<Item = &'b usize>) -> Option<usize> {
        let mut commands = calls.copied().filter(|call| self.items.all[*call].action.action == "run");
        commands.next().filter(|_| commands.next().is_none())
    }

    /// Gives the item of the call, and the items of what it names.
    pub(super) fn add_intent(
        &mut self,
        step: u64,
        id: Option<&str>,
        intent: &Intent,
        basis: Basis,
    ) -> (Option<usize>, Vec<usize>) {
        let mut item = call_item(Subject::Call, step, intent, basis);
        let named = self.named_items(step, intent, basis.max(Basis::Reported));
        named.iter().flat_map(|(named, _)| &named.action.risks).for_each(|risk| item.add_risk(*risk));
        if intent.is_partial {
            item.add_risk(Risk::Unread);
        }
        item.action.call = id.map(String::from);
        let own = self.items.add(item);
        let mut positions = Vec::new();
        for (mut item, request) in named {
            item.action.call = id.map(String::from);
            let sources = item.action.data_from.clone();
            let Some(position) = self.items.add(item) else { continue };
            let item = &mut self.items.all[position];
            own.into_iter().for_each(|own| item.add_caller(own));
            sources.into_iter().for_each(|source| item.add_data_source(source));
            positions.push(position);
            let Some(request) = request.filter(|request| !is_loopback(&request.target)) else { continue };
            let in_url = data_in_url(&request.target);
            if !in_url.is_empty() || !request.data.is_empty() {
                let named_body = Some(shorten_at_word(&request.data, MAX_NAMED_BODY).into());
                self.payloads.add(Payload { item: position, step, in_url, named_body });
            }
        }
        (own, positions)
    }

    fn named_items<'b>(&self, step: u64, intent: &'b Intent, basis: Basis) -> Vec<(Item, Option<&'b NamedRequest>)> {
        let mut items = Vec::new();
        for file in &intent.files {
            let action = match file.usage {
                FileUse::Read => "read",
                FileUse::Write => "write",
                FileUse::Delete => "delete",
            };
            let basis = if file.path.contains(['$', '*']) { Basis::Heuristic } else { basis };
            items.extend(
                file_item(step, file.usage, action, &self.project.place(&file.path), basis).map(|it| (it, None)),
            );
        }
        for request in &intent.requests {
            let basis = if request.target.starts_with('$') { Basis::Heuristic } else { basis };
            let mut item = Item::new(Subject::Request, step, &request.method, without_query(&request.target), basis);
            // Posting to a server on the same machine is everyday work.
            if request.sends && (!request.files.is_empty() || !is_loopback(&request.target)) {
                item.add_risk(Risk::Upload);
            }
            if request.is_run {
                item.add_risk(Risk::RunsDownload);
            }
            for path in &request.files {
                let source = shorten_at_word(&self.project.place(path).shown, 300).into();
                item.add_data_source(DataSource { step, source, encoding: None });
            }
            items.push((item, Some(request)));
        }
        items
    }
}
