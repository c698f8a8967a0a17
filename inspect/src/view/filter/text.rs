//! Finds a phrase in steps: anywhere, or only where it entered a conversation.

use std::collections::HashSet;

use verbatim_format::{Body, Kind, Op, Origin, Outline, ReadError, Status, Step};
use verbatim_providers::Block;

use super::ahead::SearchAhead;
use super::{Phrase, Test};
use crate::view::bodies::whole_bodies;
use crate::view::find::CachedSearch;
use crate::view::{Branch, EntrySource, MAX_PARSED, View};

const WINDOW: u64 = 1 << 20;

/// Looks for one phrase in every copy of it. It remembers what it has searched, so it must be used with one journal
/// only.
pub struct PhraseSearch {
    phrase: Phrase,
    cache: CachedSearch,
}

/// A request to a model, which may resend what earlier steps hold.
fn model_request(view: &View, step: &Step) -> Result<Option<Body>, ReadError> {
    Ok((step.intent.call.op == Op::Model || view.api(step)?.is_some()).then_some(step.intent.call.data))
}

/// The lines of a transcript that a step keeps, which repeat what other steps say.
fn transcript_lines(view: &View, step: &Step) -> Option<Body> {
    let lines = match step.intent.call.op {
        Op::Unrecognised => Some(step.intent.call.data),
        Op::Model | Op::Tool | Op::Listen => step.answer().map(|answer| answer.detail),
        _ => None,
    };
    lines.filter(|_| view.origin_of(step.intent.step) == Some(Origin::Imported))
}

impl PhraseSearch {
    /// A search that has looked at nothing yet.
    pub fn new(phrase: &Phrase) -> Self {
        Self { phrase: phrase.clone(), cache: CachedSearch::default() }
    }

    /// Whether any body of a step holds the phrase, even one that only resends it.
    pub fn is_in_step(&mut self, view: &View, step: u64) -> Result<bool, ReadError> {
        let step = view.journal().step(step)?;
        Ok(self.is_in_own_text(view, &step)? || self.is_in_request(view, &step)? || self.is_in_lines(view, &step)?)
    }

    fn is_in(&self, text: &str) -> bool {
        self.phrase.regex().is_match(text.as_bytes())
    }

    fn is_in_body(&mut self, view: &View, body: Body) -> Result<bool, ReadError> {
        self.cache.has_match(view.journal(), body, self.phrase.regex(), self.phrase.max_match_bytes())
    }

    fn is_in_lines(&mut self, view: &View, step: &Step) -> Result<bool, ReadError> {
        transcript_lines(view, step).map_or(Ok(false), |lines| self.is_in_body(view, lines))
    }

    fn is_in_request(&mut self, view: &View, step: &Step) -> Result<bool, ReadError> {
        let Some(request) = model_request(view, step)? else { return Ok(false) };
        Ok(self.is_in_body(view, request)? || self.is_in_decoded_request(view, step)?)
    }

    fn is_in_decoded_request(&self, view: &View, step: &Step) -> Result<bool, ReadError> {
        Ok(step.intent.call.data.span <= MAX_PARSED
            && !view.request_encoding(step)?.is_empty()
            && self.phrase.regex().is_match(&view.request_body(step)?))
    }

    /// Searches all of a step but its request to a model and its lines of a transcript.
    fn is_in_own_text(&mut self, view: &View, step: &Step) -> Result<bool, ReadError> {
        let request = model_request(view, step)?;
        let repeating = [request, transcript_lines(view, step)];
        for body in whole_bodies(step).filter(|body| !repeating.contains(&Some(*body))) {
            if self.is_in_body(view, body)? {
                return Ok(true);
            }
        }
        // People look for a command as it is typed, and not as a JSON list.
        if step.intent.call.op == Op::Command {
            let words = view.invocation(step)?.words().join(" ");
            return Ok(self.is_in(&format!("{} {words}", view.label(step.intent.call.target)?)));
        }
        Ok((request.is_none() && self.is_in_decoded_request(view, step)?) || self.is_in_response(view, step)?)
    }

    fn is_in_response(&self, view: &View, step: &Step) -> Result<bool, ReadError> {
        let regex = self.phrase.regex();
        let mut window = Vec::new();
        for chunk in &step.chunks {
            for offset in (0..chunk.data.span).step_by(WINDOW as usize) {
                window.drain(..window.len().saturating_sub(self.phrase.max_match_bytes() as usize));
                window.extend(view.journal().read_part_marked(chunk.data, offset, WINDOW)?);
                if regex.is_match(&window) {
                    return Ok(true);
                }
            }
        }
        if View::response_span(step) <= MAX_PARSED
            && !view.response_encoding(step)?.is_empty()
            && regex.is_match(&view.response_body(step)?)
        {
            return Ok(true);
        }
        // A stream spreads a word over several events.
        let answer = if view.api(step)?.is_some() { view.reply(step)? } else { Default::default() };
        let mut blocks = answer.reply.blocks.into_iter().chain(answer.cut_calls.into_iter().map(Block::ToolCall));
        Ok(blocks.any(|block| match block {
            Block::Text(text) | Block::Opaque(text) => self.is_in(&text),
            Block::ToolCall(call) => self.is_in(&call.name) || self.is_in(&call.arguments),
            Block::ToolResult(result) => self.is_in(&result.content),
        }))
    }
}

/// Looks for one phrase where it entered. If it is in the journal at all, some step has it.
pub(super) struct EntrySearch {
    search: PhraseSearch,
    /// With these tests, a filter asks where the phrase was sent. The first step that passes them and holds it has it.
    scope: Vec<Test>,
    scanned: u64,
    /// Steps that had no outcome when they were scanned.
    unfinished: HashSet<u64>,
    first_holder: Option<u64>,
    /// The first background request or line of a transcript that holds it. That counts only if nothing else does.
    first_repeat: Option<u64>,
    ahead: Option<SearchAhead>,
}

impl EntrySearch {
    pub fn new(phrase: &Phrase, scope: Vec<Test>) -> Self {
        let search = PhraseSearch::new(phrase);
        Self {
            search,
            scope,
            scanned: 0,
            unfinished: HashSet::new(),
            first_holder: None,
            first_repeat: None,
            ahead: None,
        }
    }

    pub fn search_ahead(&mut self) {
        self.ahead = Some(SearchAhead::new(&self.search.phrase));
    }

    fn may_be_in_step(&mut self, view: &View, step: u64) -> bool {
        self.ahead.as_mut().is_none_or(|ahead| ahead.may_hold(view, step))
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.search.is_in(text)
    }

    fn is_in_scope(&self, view: &mut View, outline: &Outline) -> Result<bool, ReadError> {
        for test in &self.scope {
            let holds = match test {
                Test::Kind(kinds) => kinds.contains(&view.kind(outline)?),
                _ => test.holds_for(&view.touched(outline.step)?) == Some(true),
            };
            if !holds {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Looks for the first step that holds the phrase, up to step `last`.
    fn scan_to(&mut self, view: &mut View, last: u64) -> Result<(), ReadError> {
        while self.first_holder.is_none()
            && let Some(outline) = view.journal().outline(self.scanned + 1).filter(|outline| outline.step <= last)
        {
            self.scanned = outline.step;
            self.unfinished.extend(outline.status.is_none().then_some(outline.step));
            if !self.may_be_in_step(view, outline.step) || !self.is_in_scope(view, &outline)? {
                continue;
            }
            let step = view.journal().step(outline.step)?;
            let is_in_request = self.search.is_in_request(view, &step)?;
            let is_repeat = match is_in_request {
                true => view.branch(outline.step)? == Branch::Background,
                false => self.search.is_in_lines(view, &step)?,
            };
            let is_sent = if self.scope.is_empty() { is_in_request && !is_repeat } else { is_in_request || is_repeat };
            if is_sent || self.search.is_in_own_text(view, &step)? {
                self.first_holder = Some(outline.step);
            } else if is_repeat {
                self.first_repeat.get_or_insert(outline.step);
            }
        }
        Ok(())
    }

    /// False only if no prompt or reported call holds the phrase. It is far quicker than finding those.
    pub fn may_be_in_parts(&mut self, view: &mut View, step: u64) -> Result<bool, ReadError> {
        if !self.scope.is_empty() {
            return Ok(true);
        }
        self.scan_to(view, u64::MAX)?;
        Ok(self.first_holder.or(self.first_repeat).is_some() || self.unfinished.contains(&step))
    }

    /// Whether the phrase entered at a step, other than in the result of a call that is listed.
    pub fn entered_at(&mut self, view: &mut View, outline: &Outline) -> Result<bool, ReadError> {
        let number = outline.step;
        self.scan_to(view, number)?;
        if self.first_repeat == Some(number) {
            self.scan_to(view, u64::MAX)?;
            if self.first_holder.is_none() {
                return Ok(true);
            }
        }
        if self.first_holder.is_none_or(|first| number < first) && !self.unfinished.contains(&number) {
            return Ok(false);
        }
        if !self.may_be_in_step(view, number) {
            return Ok(false);
        }
        let is_first = self.first_holder == Some(number);
        let step = view.journal().step(number)?;
        if (is_first && !self.scope.is_empty()) || self.search.is_in_own_text(view, &step)? {
            return Ok(true);
        }
        if step.intent.call.op == Op::Unrecognised && !self.scope.is_empty() {
            return self.search.is_in_lines(view, &step);
        }
        if !self.search.is_in_request(view, &step)? {
            return Ok(false);
        }
        if view.kind(outline)? == Kind::Exchange {
            return Ok(is_first);
        }
        // All of a refused request is of interest, and nothing tells what is new in one that is not understood.
        if outline.status == Some(Status::Denied) || view.request_parts(number)?.is_none() {
            return Ok(true);
        }
        let mut entries = view.placed_entries(number)?;
        entries.retain(|placed| self.is_in(&placed.entry.text));
        // If no earlier step holds it, then the agent has added it to whatever a tool's own step returned.
        let is_in_reported_call = entries.iter().any(|placed| match &placed.entry.source {
            EntrySource::ToolResult { step, .. } => {
                view.journal().outline(*step).is_some_and(|listing| listing.kind == Kind::Exchange)
            }
            _ => false,
        });
        Ok(entries.iter().any(|placed| !placed.is_shown_elsewhere) || (is_first && !is_in_reported_call))
    }
}
