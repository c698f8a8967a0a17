//! What is new in a model request. The history that it resends is neither read nor parsed again.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use serde_json::Value;
use verbatim_format::{Body, Digest, Hex, Journal, Kind, Op, Origin, ReadError, Step};
use verbatim_providers::{Api, Message, RequestView};

use super::View;
use super::agents::METADATA_KEY;
use super::mend::Fragment;
use super::message_list::{Item, SplitRequest, bare_head};

/// This is enough for several conversations at once.
const CACHED_LAYOUTS: NonZeroUsize = NonZeroUsize::new(32).unwrap();
const CACHED_REQUESTS: NonZeroUsize = NonZeroUsize::new(4).unwrap();
/// Clients move cache marks among their last few messages, so reading must be able to resume before those.
const RESUME_POINTS: usize = 8;
/// Only the settings can come before a request's history, and they rarely change in more places than this.
const COPIES_TRIED: usize = 4;
/// A client changes these in a message that it sends again.
const UNSTABLE_KEYS: [&str; 3] = ["cache_control", "cachePoint", "type"];
const NO_MESSAGES: Digest = Hex([0; 32]);

/// What a model request adds to the conversation.
#[derive(Clone, Debug, PartialEq)]
pub struct NewMessages {
    /// The model that the request names.
    pub model: Option<String>,
    /// The messages that follow both the model's last answer and those of an earlier request. In a first request, these
    /// are all of them. A request that is sent again has the same ones.
    pub messages: Vec<Message>,
}

/// A request without the first items of its message list, which are those of an earlier request.
pub(crate) struct ShortenedRequest {
    /// The earlier request's step.
    pub repeats: u64,
    pub skipped_items: usize,
    pub bytes: Vec<u8>,
}

/// The messages of a request that earlier requests did not have, and its place in a conversation.
pub(super) struct RequestParts {
    pub model: Option<String>,
    /// The system prompt, if it lies outside the list of messages.
    pub system: Vec<Message>,
    /// What comes before `answer` and is new to the journal, as when a conversation is resumed.
    pub history: Vec<Message>,
    /// The model's answer, if `new` directly follows one.
    pub answer: Vec<Message>,
    pub new: Vec<Message>,
    pub has_tools: bool,
    pub has_stop_sequences: bool,
    /// The JSON in which the client describes itself.
    pub metadata: String,
    /// Whether no erasure has cut a message in `new`.
    pub is_intact: bool,
    pub place: Place,
}

/// Where a request stands in its conversation. Each digest stands for all the messages up to some point.
#[derive(Clone, Copy)]
pub(super) struct Place {
    /// The conversation's first message that is no system prompt.
    pub root: Option<Digest>,
    /// What the model had been sent when it gave the answer that is resent.
    pub answered: Digest,
    /// What comes before the new messages, unless they begin the conversation.
    pub before_new: Option<Digest>,
    /// The whole request.
    pub asked: Digest,
}

/// An item of the message list from which a request that repeats everything before it can be read.
#[derive(Clone, Copy)]
struct ResumePoint {
    offset: u64,
    /// How many items come before it.
    items_before: usize,
    /// The digest of those items.
    before: Digest,
    root: Option<Digest>,
}

const FROM_THE_START: ResumePoint = ResumePoint { offset: 0, items_before: 0, before: NO_MESSAGES, root: None };

/// The bytes of a request that are read: those before its first message, and those from a resume point on.
#[derive(Clone, Copy)]
struct Window {
    /// It is `None` if the start of the list is erased.
    head: Option<Body>,
    from: ResumePoint,
    /// The step whose request has the items that are skipped, byte for byte.
    repeats: Option<u64>,
}

const WHOLE: Window = Window { head: None, from: FROM_THE_START, repeats: None };

struct Layout {
    step: u64,
    body: Body,
    head: Option<Body>,
    points: Vec<ResumePoint>,
}

/// Which of a window's items are which. Each range ends where the next begins.
#[derive(Clone, Copy)]
struct Division {
    window: Window,
    history: usize,
    answer: usize,
    new: usize,
    place: Place,
}

/// Divides the requests of a journal in order. It holds positions and digests, and no text.
pub(super) struct RequestIndex {
    scanned: u64,
    divisions: HashMap<u64, Division>,
    /// The step that first sent each sequence of items.
    first_sent: HashMap<Digest, u64>,
    layouts: LruCache<u64, Layout>,
    read: LruCache<u64, Arc<RequestParts>>,
}

impl Default for RequestIndex {
    fn default() -> Self {
        Self {
            scanned: 0,
            divisions: HashMap::new(),
            first_sent: HashMap::new(),
            layouts: LruCache::new(CACHED_LAYOUTS),
            read: LruCache::new(CACHED_REQUESTS),
        }
    }
}

/// Reads what is left of a range of a body that begins at `offset`.
fn fragments(journal: &Journal, range: Body, offset: u64) -> Result<Vec<Fragment>, ReadError> {
    match journal.read(range) {
        Err(ReadError::Erased) => {}
        bytes => return Ok(vec![Fragment { bytes: bytes?, end: offset + range.span }]),
    }
    let mut fragments = Vec::new();
    let mut last = Fragment { bytes: Vec::new(), end: offset };
    for extent in journal.extents(range)? {
        let end = last.end + extent.range.len() as u64;
        if !extent.is_erased {
            let start = extent.piece.start + extent.range.start as u64;
            last.bytes.extend(journal.read(Body { start, span: extent.range.len() as u64 })?);
        } else if fragments.is_empty() || !last.bytes.is_empty() {
            fragments.push(std::mem::take(&mut last));
        }
        last.end = end;
    }
    fragments.push(last);
    Ok(fragments)
}

fn add_text(value: &Value, text: &mut Vec<u8>) {
    match value {
        Value::String(string) => text.extend(string.bytes().chain([0xff])),
        Value::Array(items) => items.iter().for_each(|item| add_text(item, text)),
        Value::Object(fields) => {
            let stable = fields.iter().filter(|(key, _)| !UNSTABLE_KEYS.contains(&key.as_str()));
            stable.for_each(|(_, field)| add_text(field, text));
        }
        Value::Number(number) => text.extend(number.to_string().bytes().chain([0xff])),
        Value::Null | Value::Bool(_) => {}
    }
}

/// What lies before each item, and then after the last.
fn points_among(items: &[Item], from: ResumePoint) -> Vec<ResumePoint> {
    let mut points = Vec::with_capacity(items.len() + 1);
    let mut point = from;
    for item in items {
        points.push(ResumePoint { offset: item.start.unwrap_or(0), ..point });
        let mut text = point.before.0.to_vec();
        add_text(&item.value, &mut text);
        point.before = Digest::of(&text);
        point.items_before += 1;
        point.root = point.root.or((!item.is_system()).then_some(point.before));
    }
    points.push(point);
    points
}

impl RequestIndex {
    /// The offset from which a step's messages are read.
    #[cfg(test)]
    pub fn bytes_skipped(&self, step: u64) -> u64 {
        self.divisions[&step].window.from.offset
    }

    /// The windows through which a request may be read, the narrowest first.
    fn windows(&self, journal: &Journal, body: Body) -> Result<Vec<Window>, ReadError> {
        for (offset, source) in journal.copies(body)?.into_iter().take(COPIES_TRIED) {
            let holds_source = |layout: &&Layout| (layout.body.start..layout.body.end()).contains(&source.start);
            let Some(layout) = self.layouts.iter().map(|(_, layout)| layout).find(holds_source) else { continue };
            let copied = source.start - layout.body.start;
            let head = match layout.head {
                head if (offset, copied) == (0, 0) => head,
                Some(head) if copied < head.span => Some(Body { start: body.start, span: head.span - copied + offset }),
                _ => continue,
            };
            let repeated =
                layout.points.iter().rev().filter(|point| (copied..copied + source.span).contains(&point.offset));
            let moved = repeated.map(|point| ResumePoint { offset: point.offset - copied + offset, ..*point });
            let windows: Vec<_> = moved.map(|from| Window { head, from, repeats: Some(layout.step) }).collect();
            if !windows.is_empty() {
                return Ok(windows);
            }
        }
        Ok(Vec::new())
    }

    /// Returns `None` if the window is too narrow to show where the new messages begin.
    fn divide(&self, step: u64, window: Window, items: &[Item], points: &[ResumePoint]) -> Option<Division> {
        let sent_at = |position: usize| self.first_sent.get(&points[position].before).copied().unwrap_or(step);
        let end = items.iter().rposition(|item| !item.is_from_model).map_or(0, |last| last + 1);
        // A system prompt that another conversation also has does not make this one its continuation.
        let is_continued = |position: usize| points[position].root.is_some() && sent_at(position) != sent_at(end);
        let follows_answer = |position: usize| position > 0 && items[position - 1].is_from_model;
        let new = (0..end).rev().find(|position| follows_answer(*position) || is_continued(*position));
        let before_new = new.map(|new| points[new].before);
        let new = new.or((window.from.offset == 0).then_some(0))?;
        let answer = items[..new].iter().rposition(|item| !item.is_from_model).map_or(0, |last| last + 1);
        let history = (0..answer).find(|position| sent_at(position + 1) == step).unwrap_or(answer);
        let place =
            Place { root: points[end].root, answered: points[answer].before, before_new, asked: points[end].before };
        Some(Division { window, history, answer, new, place })
    }

    fn remember(&mut self, step: u64, mut layout: Layout, items: &[Item], points: &[ResumePoint]) {
        for point in &points[1..] {
            self.first_sent.entry(point.before).or_insert(step);
        }
        // An answer is read from its start, since the results that follow it name its calls.
        let can_resume = |position: &usize| {
            items[*position].start.is_some() && (*position == 0 || !items[position - 1].is_from_model)
        };
        layout.points.extend((0..items.len()).filter(can_resume).map(|position| points[position]));
        layout.points.drain(..layout.points.len().saturating_sub(RESUME_POINTS));
        self.layouts.put(layout.body.start, layout);
    }
}

impl RequestParts {
    fn new(request: &SplitRequest, division: &Division) -> Option<Self> {
        let Division { history, answer, new, mut place, .. } = *division;
        let head = request.read_head().ok()?;
        let items = &request.items;
        let resent = request.read_items(items.get(answer..new)?);
        let kept_at_provider = request.field("previous_response_id").map(|id| Digest::of(id.as_bytes()));
        place.before_new = place.before_new.or(kept_at_provider);
        Some(Self {
            model: head.model,
            system: head.request.messages,
            history: request.read_items(&items[history..answer]),
            // Whether an output is a tool's result can depend on the call before it.
            new: request.read_items(&items[answer..]).into_iter().skip(resent.len()).collect(),
            answer: resent,
            has_tools: request.field("tools").is_some(),
            has_stop_sequences: request.field("stop_sequences").is_some(),
            metadata: request.field(METADATA_KEY).unwrap_or_default().into(),
            is_intact: items[new..].iter().all(|item| item.is_intact),
            place,
        })
    }
}

impl View<'_> {
    fn split(&self, step: &Step, api: Option<Api>, window: Window) -> Result<Option<SplitRequest>, ReadError> {
        let body = step.intent.call.data;
        let offset = window.from.offset;
        if offset == 0 && !self.request_encoding(step)?.is_empty() {
            let bytes = self.request_body(step)?;
            return Ok(SplitRequest::new(api, vec![Fragment { end: bytes.len() as u64, bytes }]));
        }
        let mut rest = fragments(self.journal, Body { start: body.start + offset, span: body.span - offset }, offset)?;
        if offset == 0 {
            return Ok(SplitRequest::new(api, rest));
        }
        let mut head = match window.head {
            Some(head) => fragments(self.journal, head, 0)?,
            None => vec![Fragment { bytes: bare_head(api).into(), end: 0 }],
        };
        rest[0].bytes.splice(..0, head.pop().unwrap_or_default().bytes);
        head.append(&mut rest);
        let request = SplitRequest::new(api, head);
        Ok(request.filter(|request| request.items.first().is_some_and(|first| first.start == Some(offset))))
    }

    fn index_request(&mut self, step: &Step) -> Result<(), ReadError> {
        let number = step.intent.step;
        let body = step.intent.call.data;
        let api = self.api(step)?;
        let is_plain = self.request_encoding(step)?.is_empty();
        // A transcript's requests hold only what is new, so none of them continues another.
        let is_whole_history = step.intent.call.op == Op::Exchange || self.origin_of(number) != Some(Origin::Imported);
        let windows =
            if is_plain && is_whole_history { self.requests.windows(self.journal, body)? } else { Vec::new() };
        for (tried, window) in windows.iter().copied().chain([WHOLE]).enumerate() {
            let Some(request) = self.split(step, api, window)? else { continue };
            let points = points_among(&request.items, window.from);
            let Some(division) = self.requests.divide(number, window, &request.items, &points) else { continue };
            if is_whole_history {
                let own_head = request.list_start.map(|span| Body { start: body.start, span });
                let head = if window.from.offset == 0 { own_head } else { window.head };
                let earlier = windows.iter().skip(tried + 1).rev().map(|window| window.from);
                let layout = Layout {
                    step: number,
                    body: if is_plain { body } else { Body::default() },
                    head,
                    points: earlier.collect(),
                };
                self.requests.remember(number, layout, &request.items, &points);
            }
            if let Some(parts) = RequestParts::new(&request, &division) {
                self.requests.divisions.insert(number, division);
                self.requests.read.put(number, Arc::new(parts));
            }
            break;
        }
        Ok(())
    }

    /// Reads the request of a model step. Returns `None` if it is of another kind, or cannot be understood.
    pub(super) fn request_parts(&mut self, number: u64) -> Result<Option<Arc<RequestParts>>, ReadError> {
        while self.requests.scanned < number {
            let outline = self.journal.outline(self.requests.scanned + 1).ok_or(ReadError::NoStep(number))?;
            self.requests.scanned = outline.step;
            if matches!(outline.kind, Kind::Model | Kind::Exchange) && self.kind(&outline)? == Kind::Model {
                let step = self.journal.step(outline.step)?;
                let indexed =
                    if step.intent.call.data.span > self.max_parsed { Ok(()) } else { self.index_request(&step) };
                // A request that cannot be read does not keep the later ones from being shown.
                indexed.or_else(|error| if outline.step == number { Err(error) } else { Ok(()) })?;
            }
        }
        if let Some(parts) = self.requests.read.get(&number) {
            return Ok(Some(parts.clone()));
        }
        let Some(division) = self.requests.divisions.get(&number).copied() else { return Ok(None) };
        let step = self.journal.step(number)?;
        let request = self.split(&step, self.api(&step)?, division.window)?;
        let parts = request.and_then(|request| RequestParts::new(&request, &division)).map(Arc::new);
        Ok(parts.inspect(|parts| drop(self.requests.read.put(number, parts.clone()))))
    }

    /// What is new in the request of a step of kind `model`. Returns `None` if the request cannot be understood.
    pub fn new_messages(&mut self, step: &Step) -> Result<Option<NewMessages>, ReadError> {
        let Some(parts) = self.request_parts(step.intent.step)? else { return Ok(None) };
        let is_first = parts.place.before_new.is_none();
        let messages = parts.system.iter().filter(|_| is_first).chain(&parts.new).cloned().collect();
        Ok(Some(NewMessages { model: parts.model.clone(), messages }))
    }

    /// Reads a request without what it repeats of those that this was given before. Returns `None` if nothing can be
    /// left out. The requests need not be a session's conversation, so the view must be used for nothing else.
    pub(crate) fn shortened_request(&mut self, step: &Step) -> Result<Option<ShortenedRequest>, ReadError> {
        let body = step.intent.call.data;
        if body.span > self.max_parsed {
            return Ok(None);
        }
        self.index_request(step)?;
        let window = self.requests.divisions.get(&step.intent.step).map(|division| division.window);
        let Some(Window { head: Some(head), from, repeats: Some(repeats) }) = window else { return Ok(None) };
        let rest = Body { start: body.start + from.offset, span: body.span - from.offset };
        let bytes = [self.journal.read_marked(head)?, self.journal.read_marked(rest)?].concat();
        Ok(Some(ShortenedRequest { repeats, skipped_items: from.items_before, bytes }))
    }

    /// The whole request of a model step, or why it cannot be shown.
    pub(super) fn request(&self, step: &Step) -> Result<Result<RequestView, String>, ReadError> {
        if step.intent.call.data.span > self.max_parsed {
            return Ok(Err("the request is too large to be shown as one".into()));
        }
        let request = self.split(step, self.api(step)?, WHOLE)?;
        Ok(request.map_or(Err("the request is not understood".into()), |request| request.read_all()))
    }
}
