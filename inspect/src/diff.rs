//! Aligns two sessions by what was asked and answered. Times, identifiers and routine steps are left out.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use crate::view::{Description, View, is_noise};
use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};
use verbatim_format::{Digest, Journal, Kind, Op, Status};

use crate::compare::{body, without_handles};
use crate::json_diff::differences;

/// After this long, the rest is aligned roughly: more is reported as changed, and nothing is missed.
const PATIENCE: Duration = Duration::from_secs(5);
const MAX_FIELDS: usize = 4;
const MAX_DEPTH: usize = 64;

/// A step's call comes before the steps beneath it, and its result after them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Call,
    Result,
}

#[derive(Debug, Serialize)]
pub struct Change {
    /// The step in each session. One that is only in the other has none.
    pub a: Option<u64>,
    pub b: Option<u64>,
    pub part: Part,
    pub summary: String,
    pub fields: Vec<Field>,
}

#[derive(Debug, Serialize)]
pub struct Field {
    pub path: String,
    pub a: Option<String>,
    pub b: Option<String>,
}

pub struct Diff {
    pub changes: Vec<Change>,
    /// Some text of either session is erased, so it may differ unseen.
    pub has_erasures: bool,
}

#[derive(Clone, Copy)]
struct Entry {
    step: u64,
    part: Part,
    /// Entries with the same place are taken for versions of each other.
    place: Digest,
    content: Digest,
    is_erased: bool,
}

struct Side<'a> {
    view: View<'a>,
    entries: Vec<Entry>,
    model_calls: Vec<u64>,
    has_erasures: bool,
}

/// Providers and clients make these up anew each time.
fn without_ids(mut value: Value) -> Value {
    fn strip(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|name, _| !matches!(name.as_str(), "id" | "call_id" | "tool_call_id" | "tool_use_id"));
                // Beneath these, an `id` is the tool's own business.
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
        side.add_beneath(None, 0)?;
        Ok(side)
    }

    /// By the tree and not by number, so that the order in which parallel calls ran makes no difference.
    fn add_beneath(&mut self, parent: Option<u64>, depth: usize) -> Result<()> {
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
            self.add(&step, Part::Call)?;
            self.add_beneath(Some(step.step), depth + 1)?;
            self.add(&step, Part::Result)?;
        }
        Ok(())
    }

    fn add(&mut self, step: &Description, part: Part) -> Result<()> {
        let target = if matches!(step.kind, Kind::Model | Kind::Approval | Kind::Process) { "" } else { &step.target };
        let place = json!([step.component, step.kind, step.action, target, part]).to_string();
        let mut content = self.content(step, part, false)?;
        content.sort_all_objects();
        let [place, content] = [place, content.to_string()].map(|text| Digest::of(text.as_bytes()));
        self.entries.push(Entry { step: step.step, part, place, content, is_erased: step.erased });
        Ok(())
    }

    fn whole_request(&self, number: u64) -> Result<Vec<u8>> {
        Ok(self.view.request_body(&self.view.journal().step(number)?)?)
    }

    /// Bodies are compared as they are. With `parse`, those that are JSON are taken apart, to show where they differ.
    fn content(&mut self, described: &Description, part: Part, parse: bool) -> Result<Value> {
        let journal = self.view.journal();
        let step = journal.step(described.step)?;
        let call = &step.intent.call;
        let message = |bytes: Vec<u8>| {
            if matches!(call.op, Op::Mcp { .. }) { without_ids(body(&bytes, true)) } else { body(&bytes, parse) }
        };
        Ok(match (part, &described.model) {
            (Part::Call, _) if described.kind == Kind::Model => {
                // Each later request repeats all that differed before it, so only what is new in it counts here.
                let sent = match call.op {
                    _ if self.model_calls.first() == Some(&described.step) => {
                        body(&self.whole_request(described.step)?, true)
                    }
                    Op::Model => Value::Null,
                    _ => json!(self.view.news(&step)?.map(|news| news.messages)),
                };
                json!({"model": described.target, "request": without_ids(sent)})
            }
            (Part::Call, _) => {
                let has_detail = matches!(call.op, Op::File { .. } | Op::Http { .. });
                let op = matches!(call.op, Op::File { .. } | Op::Store(_)).then(|| without_handles(&call.op));
                let detail = if has_detail { body(&journal.read_marked(call.detail)?, false) } else { Value::Null };
                let arguments = message(self.view.request_body(&step)?);
                json!({"target": described.target, "op": op, "detail": detail, "arguments": arguments})
            }
            (Part::Result, Some(model)) => {
                let calls: Vec<_> = model
                    .tool_calls
                    .iter()
                    .map(|call| json!({"name": call.name, "arguments": call.arguments}))
                    .collect();
                json!({"outcome": Status::name(described.outcome), "text": model.text, "tool_calls": calls})
            }
            (Part::Result, None) => {
                let numbers = step.answer().filter(|_| matches!(call.op, Op::Store(_))).map(|answer| &answer.numbers);
                let result = message(self.view.response_body(&step)?);
                json!({"outcome": described.result(), "numbers": numbers, "result": result})
            }
        })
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

fn fields(a: &Value, b: &Value) -> Vec<Field> {
    differences(a, b, MAX_FIELDS)
        .into_iter()
        .map(|found| Field { path: found.path, a: found.recorded, b: found.replayed })
        .collect()
}

pub fn diff(a: &Journal, b: &Journal) -> Result<Diff> {
    let (mut a, mut b, mut changes) = (Side::read(a)?, Side::read(b)?, Vec::new());
    let [places_a, places_b] = [&a, &b].map(|side| side.entries.iter().map(|entry| entry.place).collect::<Vec<_>>());
    for edit in capture_diff_slices_deadline(Algorithm::Myers, &places_a, &places_b, Some(Instant::now() + PATIENCE)) {
        let (in_a, in_b) = (edit.old_range(), edit.new_range());
        if matches!(edit, DiffOp::Equal { .. }) {
            for (one, other) in in_a.zip(in_b) {
                let (Entry { step, part, content, is_erased, .. }, twin) = (a.entries[one], b.entries[other]);
                if content != twin.content && !is_erased && !twin.is_erased {
                    let mut compare =
                        |parse| anyhow::Ok(fields(&a.content_at(one, parse)?, &b.content_at(other, parse)?));
                    let fields =
                        Some(compare(true)?).filter(|fields| !fields.is_empty()).map_or_else(|| compare(false), Ok)?;
                    changes.push(Change { a: Some(step), b: Some(twin.step), part, summary: a.summary(step)?, fields });
                }
            }
            continue;
        }
        // An erased target hides which step is which.
        let pairs = in_a.clone().zip(in_b.clone()).map(|(one, other)| [a.entries[one], b.entries[other]]);
        if in_a.len() == in_b.len() && pairs.into_iter().all(|pair| pair.iter().any(|entry| entry.is_erased)) {
            continue;
        }
        for (side, positions, is_a) in [(&mut a, in_a, true), (&mut b, in_b, false)] {
            let entries = side.entries[positions].to_vec();
            let calls: HashSet<_> =
                entries.iter().filter(|entry| entry.part == Part::Call).map(|entry| entry.step).collect();
            for Entry { step, part, .. } in
                entries.into_iter().filter(|entry| entry.part == Part::Call || !calls.contains(&entry.step))
            {
                let summary = side.summary(step)?;
                changes.push(Change {
                    a: is_a.then_some(step),
                    b: (!is_a).then_some(step),
                    part,
                    summary,
                    fields: Vec::new(),
                });
            }
        }
    }
    let has_erasures = a.has_erasures || b.has_erasures;
    if changes.is_empty() && !has_erasures {
        changes.extend(rewritten_history(&mut a, &b)?);
    }
    Ok(Diff { changes, has_erasures })
}

/// The first model call whose request differs although all that led to it is alike.
fn rewritten_history(a: &mut Side, b: &Side) -> Result<Option<Change>> {
    for (one, other) in a.model_calls.clone().into_iter().zip(b.model_calls.iter().copied()) {
        let requests = [a.whole_request(one)?, b.whole_request(other)?];
        if requests[0] != requests[1] {
            let [sent_a, sent_b] = requests.map(|request| json!({"request": without_ids(body(&request, true))}));
            if sent_a != sent_b {
                let (summary, fields) = (a.summary(one)?, fields(&sent_a, &sent_b));
                return Ok(Some(Change { a: Some(one), b: Some(other), part: Part::Call, summary, fields }));
            }
        }
    }
    Ok(None)
}
