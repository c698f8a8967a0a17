//! What the agent read: the results of its tools, and the instructions that it gave the model.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::ControlFlow;

use serde_json::Value;
use verbatim_format::{Journal, Kind, Origin, Outline, Step};
use verbatim_inspect::view::{Entry, EntrySource, View};
use verbatim_providers::parse_json;

use super::intent::{FileUse, Intent};
use super::items::without_query;
use super::project::Project;
use super::shorten::shorten_at_word;
use super::tools;
use crate::Progress;
use crate::case::display_text;
use crate::report_builder::MAX_TARGET;

/// This much of the text in model traffic is kept from the walk. The rest is parsed again if it is needed.
const MAX_KEPT: usize = 8 << 20;
/// Only the start of a longer result is searched.
const MAX_RESULT: u64 = 4 << 20;
const MAX_ARGUMENTS: u64 = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SourceKind {
    Prompt,
    /// The agent's own instructions to the model.
    Instructions,
    /// A file that the agent adds to its instructions, such as `AGENTS.md`.
    InstructionFile,
    /// A result that only names files.
    Listing,
    Result,
}

pub(super) struct Source<'a> {
    pub kind: SourceKind,
    /// The step that read it.
    pub step: u64,
    /// The id of the call that read it, if `step` only lists that call.
    pub call: Option<&'a str>,
    /// The first step whose action could follow from it.
    pub entered: u64,
    /// The file, page or tool.
    pub name: String,
    /// The arguments of the call that read it.
    pub arguments: &'a str,
    pub text: &'a str,
}

#[derive(Default)]
pub(super) struct Sources {
    kept: HashMap<u64, Vec<Entry>>,
    size: usize,
}

impl Sources {
    pub fn keep(&mut self, step: u64, entries: Vec<Entry>) {
        let size = |entry: &Entry| match &entry.source {
            EntrySource::ToolResult { arguments, .. } => entry.text.len() + arguments.len(),
            _ => entry.text.len(),
        };
        self.size += entries.iter().map(size).sum::<usize>() + 256;
        if self.size <= MAX_KEPT {
            self.kept.insert(step, entries);
        }
    }

    /// Visits what was read up to step `last`, in the order of the steps.
    pub fn for_each(
        &self,
        view: &mut View,
        project: &Project,
        last: u64,
        progress: Progress,
        mut visit: impl FnMut(&Source),
    ) -> ControlFlow<()> {
        let journal = view.journal();
        let mut model_steps = None;
        for outline in (1..=last).filter_map(|step| journal.outline(step)) {
            progress(journal.step_count(), journal.step_count())?;
            let number = outline.step;
            match view.kind(&outline) {
                Ok(Kind::Model) if outline.kind == Kind::Exchange || is_imported(journal, &outline) => {
                    let entries = match self.kept.get(&number) {
                        Some(kept) => Cow::Borrowed(kept.as_slice()),
                        None => Cow::Owned(view.entries(number).unwrap_or_default()),
                    };
                    // An import has a step for each prompt and each result.
                    let is_new = |entry: &&Entry| {
                        outline.kind == Kind::Exchange || matches!(entry.source, EntrySource::Instructions)
                    };
                    entries.iter().filter(is_new).for_each(|entry| visit_entry(entry, number, project, &mut visit));
                }
                Ok(Kind::User) => {
                    for text in view.prompts(number).unwrap_or_default() {
                        visit(&Source::unnamed(SourceKind::Prompt, number, &text));
                    }
                }
                Ok(Kind::Tool) => {
                    let Ok(step) = journal.step(number) else { continue };
                    let model_steps = model_steps.get_or_insert_with(|| own_model_steps(journal, last));
                    let arguments = arguments_of(view, &step);
                    let result = step.answer().and_then(|answer| journal.read_text(answer.data, MAX_RESULT).ok());
                    let (kind, name) = describe(&tool_of(journal, &step), &arguments, project);
                    let text = &plain_text(&result.unwrap_or_default());
                    let entered = entry_of_result(journal, &outline, model_steps);
                    visit(&Source { kind, step: number, call: None, entered, name, arguments: &arguments, text });
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }
}

impl<'a> Source<'a> {
    fn unnamed(kind: SourceKind, step: u64, text: &'a str) -> Self {
        Self { kind, step, call: None, entered: step, name: "the agent's instructions".into(), arguments: "", text }
    }
}

pub(super) fn is_imported(journal: &Journal, outline: &Outline) -> bool {
    journal.component(outline.component).is_some_and(|component| component.origin == Origin::Imported)
}

/// The name of the tool at a step of kind `tool`.
pub(super) fn tool_of(journal: &Journal, step: &Step) -> String {
    let target = display_text(journal, step.intent.call.target);
    target.strip_prefix("tools/call ").unwrap_or(&target).into()
}

pub(super) fn arguments_of(view: &View, step: &Step) -> String {
    let is_small = step.intent.call.data.span <= MAX_ARGUMENTS;
    is_small.then(|| view.tool_arguments(step).ok()).flatten().unwrap_or_default()
}

/// Some tools take free text instead of JSON.
pub(super) fn intents_of(tool: &str, arguments: &str) -> Vec<Intent> {
    tools::intents(tool, &parse_json(arguments.as_bytes()).unwrap_or_else(|_| arguments.into()))
}

fn own_model_steps(journal: &Journal, last: u64) -> Vec<u64> {
    (1..=last).filter(|step| journal.outline(*step).is_some_and(|outline| outline.kind == Kind::Model)).collect()
}

/// A result can lead to nothing until its tool has ended and the model has been called again.
fn entry_of_result(journal: &Journal, tool: &Outline, model_steps: &[u64]) -> u64 {
    let last_child = tool.has_children.then(|| journal.children(Some(tool.step)).pop()).flatten();
    let ended = last_child.unwrap_or(tool.step);
    match model_steps.partition_point(|step| *step <= ended) {
        // The caller is outside the journal.
        0 => ended + 1,
        next => model_steps.get(next).copied().unwrap_or(u64::MAX),
    }
}

fn visit_entry(entry: &Entry, number: u64, project: &Project, visit: &mut impl FnMut(&Source)) {
    match &entry.source {
        EntrySource::Prompt => visit(&Source::unnamed(SourceKind::Prompt, number, &entry.text)),
        // The agent wrote it, so whatever it holds came from somewhere earlier.
        EntrySource::Delegation => {}
        EntrySource::Instructions => {
            let mut source = Source::unnamed(SourceKind::Instructions, number, "");
            let mut start = 0;
            let mut end = 0;
            for line in entry.text.split_inclusive('\n') {
                if let Some(path) = instruction_file(line.trim()) {
                    source.text = &entry.text[start..end];
                    visit(&source);
                    source.kind = SourceKind::InstructionFile;
                    source.name = shorten_at_word(&project.place(&path).shown, MAX_TARGET).into();
                    start = end + line.len();
                }
                end += line.len();
            }
            visit(&Source { text: &entry.text[start..], ..source });
        }
        EntrySource::ToolResult { step, id, tool, arguments, .. } => {
            let (kind, name) = describe(tool, arguments, project);
            let text = &plain_text(&entry.text);
            visit(&Source { kind, step: *step, call: Some(id), entered: number, name, arguments, text });
        }
    }
}

/// Reads the heading that Claude Code, Codex, Gemini CLI or opencode puts before a file of instructions.
fn instruction_file(line: &str) -> Option<String> {
    if let Some(folder) = line.strip_prefix("# AGENTS.md instructions for ") {
        return Some(format!("{folder}/AGENTS.md"));
    }
    let rest =
        ["Contents of ", "--- Context from: ", "Instructions from: "].iter().find_map(|it| line.strip_prefix(it))?;
    Some(rest[..rest.find(".md")? + 3].into())
}

/// Names a result by the one file or page that its call read, or else by the call.
fn describe(tool: &str, arguments: &str, project: &Project) -> (SourceKind, String) {
    let intents = intents_of(tool, arguments);
    let files = intents.iter().flat_map(|intent| intent.paths(FileUse::Read)).map(|path| project.place(path).shown);
    let pages = intents.iter().flat_map(|intent| &intent.requests).map(|request| without_query(&request.target).into());
    let read: Vec<String> = files.chain(pages).take(2).collect();
    let runs_more =
        intents.iter().any(|intent| intent.is_command && intent.requests.is_empty() && !intent.unusual.is_empty());
    let is_listing = intents.iter().all(|intent| intent.is_listing);
    let name = match &read[..] {
        [only] if !runs_more && !is_listing => shorten_at_word(only, MAX_TARGET).into(),
        _ => {
            let calls: Vec<_> = intents.iter().map(|intent| shorten_at_word(&intent.text, 100)).take(3).collect();
            format!("the result of `{}`", calls.join("; "))
        }
    };
    (if is_listing { SourceKind::Listing } else { SourceKind::Result }, name)
}

/// Many tools wrap their output in JSON, whose escapes would hide its lines and quotes.
fn plain_text(result: &str) -> String {
    let mut text = String::with_capacity(result.len());
    for line in result.split_inclusive('\n') {
        let is_escaped = line.starts_with(['{', '[', '"']) && line.contains('\\');
        match is_escaped.then(|| parse_json(line.as_bytes()).ok()).flatten() {
            Some(value) => push_strings(&value, &mut text),
            None => text += line,
        }
    }
    text
}

fn push_strings(value: &Value, text: &mut String) {
    match value {
        Value::String(string) => text.extend([string.as_str(), "\n\n"]),
        Value::Array(items) => items.iter().for_each(|item| push_strings(item, text)),
        Value::Object(fields) => fields.values().for_each(|field| push_strings(field, text)),
        _ => {}
    }
}
