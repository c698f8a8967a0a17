//! Aligns two sessions by what was asked and answered. Times, identifiers and routine steps are left out.

use std::collections::HashSet;
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};
use verbatim_format::{Digest, Journal, Kind, Op, Status};

use crate::compare::{body, without_handles};
use crate::json_diff::differences;
use crate::view::{Description, View, is_noise};

/// After this long, the remaining steps are aligned roughly. More is then reported as changed, but nothing is missed.
const ALIGNMENT_TIME_LIMIT: Duration = Duration::from_secs(5);
const MAX_FIELDS: usize = 4;
const MAX_DEPTH: usize = 64;

/// One half of a step. A step's call is ordered before the steps beneath it, and its result after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StepHalf {
    /// What was asked.
    Call,
    /// What was answered.
    Result,
}

/// A step that differs between the sessions, or that only one of them has.
#[derive(Debug, Serialize)]
pub struct Change {
    /// The step's number in the first session, if it is there.
    pub a: Option<u64>,
    /// The step's number in the second session, if it is there.
    pub b: Option<u64>,
    /// The half of the step that differs.
    pub part: StepHalf,
    /// The step's kind and headline.
    pub summary: String,
    /// The first few fields that differ. It is empty if only one session has the step.
    pub fields: Vec<FieldChange>,
}

/// One field of a step that differs between the sessions.
#[derive(Debug, Serialize)]
pub struct FieldChange {
    /// The field's path, such as `$.arguments.url`.
    pub path: String,
    /// An excerpt of its value in the first session, if it is there.
    pub a: Option<String>,
    /// An excerpt of its value in the second session, if it is there.
    pub b: Option<String>,
}

/// How two sessions differ.
pub struct Diff {
    /// The changes, in the order of the steps.
    pub changes: Vec<Change>,
    /// Whether either session has erased text, which could hide a difference.
    pub has_erasures: bool,
}

/// One half of a step, reduced to the digests by which it is aligned and compared.
#[derive(Clone, Copy)]
struct Entry {
    step: u64,
    part: StepHalf,
    /// Entries with the same key are aligned as versions of the same step.
    key: Digest,
    content: Digest,
    is_erased: bool,
}

/// One of the two sessions.
struct Side<'a> {
    view: View<'a>,
    entries: Vec<Entry>,
    model_calls: Vec<u64>,
    has_erasures: bool,
}

/// Removes the identifiers that providers and clients make up anew on each run.
fn without_ids(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !matches!(name.as_str(), "id" | "call_id" | "tool_call_id" | "tool_use_id"));
                // Under these keys, an `id` is the tool's own data.
                fields
                    .iter_mut()
                    .filter(|(name, _)| !matches!(name.as_str(), "arguments" | "params" | "result" | "input_schema"))
                    .for_each(|(_, field)| strip(field));
            }
            Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    strip(&mut value);
    value
}

impl<'a> Side<'a> {
    fn read(journal: &'a Journal) -> Result<Self> {
        let mut side =
            Self { view: View::new(journal), entries: Vec::new(), model_calls: Vec::new(), has_erasures: false };
        side.add_children(None, 0)?;
        Ok(side)
    }

    /// Walks the tree of steps and not their numbers, so that the order in which parallel calls ran makes no
    /// difference.
    fn add_children(&mut self, parent: Option<u64>, depth: usize) -> Result<()> {
        anyhow::ensure!(depth < MAX_DEPTH, "its steps are nested more than {MAX_DEPTH} deep");
        let journal = self.view.journal();
        for outline in journal.children(parent).into_iter().filter_map(|step| journal.outline(step)) {
            let is_attempt = self.view.kind(&outline)? == Kind::Exchange && self.model_calls.last() == parent.as_ref();
            if is_noise(journal, &outline) || is_attempt && parent.is_some() || outline.kind == Kind::Print {
                continue;
            }
            let step = self.view.describe(outline.step)?;
            self.has_erasures |= step.erased;
            self.model_calls.extend((step.kind == Kind::Model).then_some(step.step));
            self.add(&step, StepHalf::Call)?;
            self.add_children(Some(step.step), depth + 1)?;
            self.add(&step, StepHalf::Result)?;
        }
        Ok(())
    }

    fn add(&mut self, step: &Description, part: StepHalf) -> Result<()> {
        let target = if matches!(step.kind, Kind::Model | Kind::Approval | Kind::Process) { "" } else { &step.target };
        let key = json!([step.component, step.kind, step.action, target, part]).to_string();
        let mut content = self.content(step, part, false)?;
        content.sort_all_objects();
        let [key, content] = [key, content.to_string()].map(|text| Digest::of(text.as_bytes()));
        self.entries.push(Entry { step: step.step, part, key, content, is_erased: step.erased });
        Ok(())
    }

    fn whole_request(&self, number: u64) -> Result<Vec<u8>> {
        Ok(self.view.request_body(&self.view.journal().step(number)?)?)
    }

    /// What is compared of one half of a step. With `parse`, JSON bodies are taken apart to show where they differ.
    fn content(&mut self, described: &Description, part: StepHalf, parse: bool) -> Result<Value> {
        let journal = self.view.journal();
        let step = journal.step(described.step)?;
        let call = &step.intent.call;
        let message = |bytes: Vec<u8>| {
            if matches!(call.op, Op::Mcp { .. }) { without_ids(body(&bytes, true)) } else { body(&bytes, parse) }
        };
        Ok(match (part, &described.model) {
            (StepHalf::Call, _) if described.kind == Kind::Model => {
                // Each later request repeats all that differed before it, so only what is new in it counts here.
                let sent = match call.op {
                    _ if self.model_calls.first() == Some(&described.step) => {
                        body(&self.whole_request(described.step)?, true)
                    }
                    Op::Model => Value::Null,
                    _ => json!(self.view.new_messages(&step)?.map(|news| news.messages)),
                };
                json!({"model": described.target, "request": without_ids(sent)})
            }
            (StepHalf::Call, _) => {
                let has_detail = matches!(call.op, Op::File { .. } | Op::Http { .. });
                let op = matches!(call.op, Op::File { .. } | Op::Store(_)).then(|| without_handles(&call.op));
                let detail = if has_detail { body(&journal.read_marked(call.detail)?, false) } else { Value::Null };
                let arguments = message(self.view.request_body(&step)?);
                json!({"target": described.target, "op": op, "detail": detail, "arguments": arguments})
            }
            (StepHalf::Result, Some(model)) => {
                let calls: Vec<_> = model
                    .tool_calls
                    .iter()
                    .map(|call| json!({"name": call.name, "arguments": call.arguments}))
                    .collect();
                json!({"outcome": Status::name(described.outcome), "text": model.text, "tool_calls": calls})
            }
            (StepHalf::Result, None) => {
                let numbers = step.answer().filter(|_| matches!(call.op, Op::Store(_))).map(|answer| &answer.numbers);
                let result = message(self.view.response_body(&step)?);
                json!({"outcome": described.result(), "numbers": numbers, "result": result})
            }
        })
    }

    /// The entries in a range, without the result of any step whose call is also there.
    fn one_entry_per_step(&self, range: Range<usize>) -> Vec<Entry> {
        let entries = self.entries[range].iter().copied();
        let calls: HashSet<_> =
            entries.clone().filter(|entry| entry.part == StepHalf::Call).map(|entry| entry.step).collect();
        entries.filter(|entry| entry.part == StepHalf::Call || !calls.contains(&entry.step)).collect()
    }

    fn summary(&mut self, step: u64) -> Result<String> {
        let step = self.view.describe(step)?;
        Ok(format!("{} {}", step.kind.into_str(), step.headline(80)))
    }

    fn content_at(&mut self, position: usize, parse: bool) -> Result<Value> {
        let Entry { step, part, .. } = self.entries[position];
        let step = self.view.describe(step)?;
        self.content(&step, part, parse)
    }
}

fn fields(a: &Value, b: &Value) -> Vec<FieldChange> {
    differences(a, b, MAX_FIELDS)
        .into_iter()
        .map(|found| FieldChange { path: found.path, a: found.recorded, b: found.replayed })
        .collect()
}

/// Compares two sessions, step by step.
pub fn diff(a: &Journal, b: &Journal) -> Result<Diff> {
    let mut a = Side::read(a)?;
    let mut b = Side::read(b)?;
    let mut changes = Vec::new();
    let [keys_a, keys_b] = [&a, &b].map(|side| side.entries.iter().map(|entry| entry.key).collect::<Vec<_>>());
    for edit in
        capture_diff_slices_deadline(Algorithm::Myers, &keys_a, &keys_b, Some(Instant::now() + ALIGNMENT_TIME_LIMIT))
    {
        let in_a = edit.old_range();
        let in_b = edit.new_range();
        if matches!(edit, DiffOp::Equal { .. }) {
            for (index_a, index_b) in in_a.zip(in_b) {
                changes.extend(compare_aligned(&mut a, index_a, &mut b, index_b)?);
            }
            continue;
        }
        // Steps whose targets are erased cannot be aligned, and may well be the same steps.
        let mut pairs = a.entries[in_a.clone()].iter().zip(&b.entries[in_b.clone()]);
        if in_a.len() == in_b.len() && pairs.all(|(one, other)| one.is_erased || other.is_erased) {
            continue;
        }
        for Entry { step, part, .. } in a.one_entry_per_step(in_a) {
            changes.push(Change { a: Some(step), b: None, part, summary: a.summary(step)?, fields: Vec::new() });
        }
        for Entry { step, part, .. } in b.one_entry_per_step(in_b) {
            changes.push(Change { a: None, b: Some(step), part, summary: b.summary(step)?, fields: Vec::new() });
        }
    }
    let has_erasures = a.has_erasures || b.has_erasures;
    if changes.is_empty() && !has_erasures {
        changes.extend(rewritten_history(&mut a, &b)?);
    }
    Ok(Diff { changes, has_erasures })
}

/// How two aligned entries differ, if they do and neither is erased.
fn compare_aligned(a: &mut Side, index_a: usize, b: &mut Side, index_b: usize) -> Result<Option<Change>> {
    let one = a.entries[index_a];
    let other = b.entries[index_b];
    if one.content == other.content || one.is_erased || other.is_erased {
        return Ok(None);
    }
    let mut compare = |parse| anyhow::Ok(fields(&a.content_at(index_a, parse)?, &b.content_at(index_b, parse)?));
    let mut fields = compare(true)?;
    if fields.is_empty() {
        // The bodies are equal as JSON, so the difference is in how they are written.
        fields = compare(false)?;
    }
    Ok(Some(Change { a: Some(one.step), b: Some(other.step), part: one.part, summary: a.summary(one.step)?, fields }))
}

/// Finds the first model call whose request differs although all the steps that led to it are alike.
fn rewritten_history(a: &mut Side, b: &Side) -> Result<Option<Change>> {
    for (one, other) in a.model_calls.clone().into_iter().zip(b.model_calls.iter().copied()) {
        let requests = [a.whole_request(one)?, b.whole_request(other)?];
        if requests[0] != requests[1] {
            let [sent_a, sent_b] = requests.map(|request| json!({"request": without_ids(body(&request, true))}));
            if sent_a != sent_b {
                let summary = a.summary(one)?;
                let fields = fields(&sent_a, &sent_b);
                return Ok(Some(Change { a: Some(one), b: Some(other), part: StepHalf::Call, summary, fields }));
            }
        }
    }
    Ok(None)
}
