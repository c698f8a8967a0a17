//! Aligns two sessions by what was asked and answered. Everything is compared but what [`Diff::ignored`] lists.

mod content;
mod ignored;
mod renaming;
mod resent;
mod sandbox;
mod snapshot;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use similar::{Algorithm, DiffOp, capture_diff_slices_deadline};
use verbatim_format::{Code, Digest, Journal, Kind, Origin, Status};
use verbatim_providers::api_of_path;

use self::content::ContentReader;
pub use self::ignored::Ignored;
pub use self::renaming::IdRenamer;
use self::resent::ResentCalls;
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
    /// Whether either session has text that is erased, masked or cut, which could hide a difference.
    pub has_hidden_text: bool,
    /// What was left out: first what always is, then each position at which either session had something.
    pub ignored: Vec<Ignored>,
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
    reader: ContentReader<'a>,
    entries: Vec<Entry>,
    model_calls: Vec<u64>,
    /// The last attempt of each call that the host made to a model, by the step of that call.
    attempts: HashMap<u64, u64>,
    has_hidden_text: bool,
}

/// Whether some of a step's text is no longer as it was sent, so that the step cannot be proven the same as another.
fn has_hidden_text(step: &Description) -> bool {
    // Only the host's message says that it kept less than the whole of a command or of a refused request.
    let is_cut = match step.explanation() {
        Some(_) if step.kind == Kind::Command => true,
        Some(message) if step.origin == Origin::Contained && step.outcome == Some(Status::Denied) => {
            step.code == Some(Code::JournalLimit) || message.ends_with("are not recorded")
        }
        _ => false,
    };
    step.erased || !step.facts.masks.is_empty() || is_cut
}

impl<'a> Side<'a> {
    fn read(journal: &'a Journal) -> Result<Self> {
        let reader = ContentReader { view: View::new(journal), normaliser: Default::default() };
        let mut side = Self {
            reader,
            entries: Vec::new(),
            model_calls: Vec::new(),
            attempts: HashMap::new(),
            has_hidden_text: false,
        };
        side.add_children(None, 0)?;
        Ok(side)
    }

    /// Walks the tree of steps and not their numbers, so that the order in which parallel calls ran makes no
    /// difference.
    fn add_children(&mut self, parent: Option<u64>, depth: usize) -> Result<()> {
        anyhow::ensure!(depth < MAX_DEPTH, "its steps are nested more than {MAX_DEPTH} deep");
        let journal = self.reader.view.journal();
        for outline in journal.children(parent).into_iter().filter_map(|step| journal.outline(step)) {
            if let Some(call) =
                parent.filter(|_| self.reader.view.kind(&outline).is_ok_and(|kind| kind == Kind::Exchange))
            {
                self.has_hidden_text |= has_hidden_text(&self.reader.view.describe_briefly(outline.step)?);
                self.attempts.insert(call, outline.step);
                continue;
            }
            if is_noise(journal, &outline) || outline.kind == Kind::Print {
                continue;
            }
            let step = self.reader.view.describe(outline.step)?;
            self.has_hidden_text |= has_hidden_text(&step);
            self.model_calls.extend((step.kind == Kind::Model).then_some(step.step));
            self.add(&step, StepHalf::Call)?;
            self.add_children(Some(step.step), depth + 1)?;
            self.add(&step, StepHalf::Result)?;
        }
        Ok(())
    }

    fn add(&mut self, step: &Description, part: StepHalf) -> Result<()> {
        let target = if matches!(step.kind, Kind::Model | Kind::Approval | Kind::Process) { "" } else { &step.target };
        // The server of an outside process's request is compared with the content, where a loopback port may vary.
        let is_relayed = self.reader.view.journal().outline(step.step).is_some_and(|it| it.kind == Kind::Exchange);
        let target = if is_relayed { target.splitn(4, '/').last().unwrap_or_default() } else { target };
        // So is the id by which a response is fetched.
        let is_poll = is_relayed && api_of_path(&step.target).is_some();
        let target = if is_poll { "" } else { target };
        let key = json!([step.component, step.kind, step.action, target, part]).to_string();
        let mut content = self.content(step, part, false)?;
        content.sort_all_objects();
        let [key, content] = [key, content.to_string()].map(|text| Digest::of(text.as_bytes()));
        self.entries.push(Entry { step: step.step, part, key, content, is_erased: step.erased });
        Ok(())
    }

    /// What is compared of one half of a step. With `parse`, JSON bodies are taken apart to show where they differ.
    fn content(&mut self, described: &Description, part: StepHalf, parse: bool) -> Result<Value> {
        let step = self.reader.view.journal().step(described.step)?;
        match part {
            StepHalf::Result => self.reader.result(&step, described, parse),
            StepHalf::Call if described.kind != Kind::Model => self.reader.call(&step, parse),
            // Each later request repeats all that differed before it, so only what is new in it counts here.
            StepHalf::Call if self.model_calls.first() != Some(&described.step) => self.reader.later_model_call(&step),
            StepHalf::Call => self.reader.whole_model_call(&step),
        }
    }

    /// All of one half of a model call, or of an attempt at one.
    fn whole_content(&mut self, number: u64, part: StepHalf) -> Result<Value> {
        let step = self.reader.view.journal().step(number)?;
        if part == StepHalf::Call {
            return self.reader.whole_model_call(&step);
        }
        let described = self.reader.view.describe_briefly(number)?;
        self.reader.result(&step, &described, true)
    }

    /// The entries in a range, without the result of any step whose call is also there.
    fn one_entry_per_step(&self, range: Range<usize>) -> Vec<Entry> {
        let entries = self.entries[range].iter().copied();
        let calls: HashSet<_> =
            entries.clone().filter(|entry| entry.part == StepHalf::Call).map(|entry| entry.step).collect();
        entries.filter(|entry| entry.part == StepHalf::Call || !calls.contains(&entry.step)).collect()
    }

    fn summary(&mut self, step: u64) -> Result<String> {
        let step = self.reader.view.describe(step)?;
        Ok(format!("{} {}", step.kind.into_str(), step.headline(80)))
    }

    fn content_at(&mut self, position: usize, parse: bool) -> Result<Value> {
        let Entry { step, part, .. } = self.entries[position];
        let step = self.reader.view.describe(step)?;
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
    let has_hidden_text = a.has_hidden_text || b.has_hidden_text;
    if changes.is_empty() && !has_hidden_text {
        changes.extend(model_traffic_change(&mut a, &mut b)?);
    }
    let ignored = Ignored::always().chain(a.reader.normaliser.ignored.union(&b.reader.normaliser.ignored).cloned());
    Ok(Diff { changes, has_hidden_text, ignored: ignored.collect() })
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

/// Finds the first model call that differs although all the steps are alike: in the history that it resends, or in what
/// the host itself sent to the provider and received.
fn model_traffic_change<'a>(a: &mut Side<'a>, b: &mut Side<'a>) -> Result<Option<Change>> {
    a.reader.normaliser.numbers_ids = true;
    b.reader.normaliser.numbers_ids = true;
    let mut calls = ResentCalls::new([a.reader.view.journal(), b.reader.view.journal()]);
    for (one, other) in a.model_calls.clone().into_iter().zip(b.model_calls.clone()) {
        let mut halves = vec![(one, other, StepHalf::Call)];
        if let (Some(one), Some(other)) = (a.attempts.get(&one), b.attempts.get(&other)) {
            halves.extend([StepHalf::Call, StepHalf::Result].map(|part| (*one, *other, part)));
        }
        for (one, other, part) in halves {
            if part == StepHalf::Call && calls.are_surely_alike([&mut a.reader, &mut b.reader], [one, other])? {
                continue;
            }
            let fields = fields(&a.whole_content(one, part)?, &b.whole_content(other, part)?);
            if !fields.is_empty() {
                return Ok(Some(Change { a: Some(one), b: Some(other), part, summary: a.summary(one)?, fields }));
            }
        }
    }
    Ok(None)
}
