//! Every text in a journal: the bodies of its own session and of its ancestors, and the streams that they make up.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;
use verbatim_format::frame::kind;
use verbatim_format::{Body, Call, Code, FileAction, Journal, Op, ReadError, Record, SessionId, Start, cbor};

/// Which body of which step.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Location {
    /// The session that holds the body, if it is one that this session was forked from.
    pub ancestor: Option<SessionId>,
    /// The step. It is `None` for a component's code or grants, and for bytes that no record names.
    pub step: Option<u64>,
    /// The name of the component that the body belongs to.
    pub component: Option<String>,
    /// Which body it is, such as `request` or `response`.
    pub part: &'static str,
    /// For a file's content, the first path that has it, unless that path matches too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
}

impl std::fmt::Display for Location {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let part = self.part.replace('_', " ");
        match (self.step, &self.component) {
            (Some(step), _) => write!(formatter, "step {step}, {part}")?,
            (None, Some(component)) => write!(formatter, "{part} of {component}")?,
            (None, None) => formatter.write_str(&part)?,
        }
        self.file.iter().try_for_each(|file| write!(formatter, " {file}"))?;
        self.ancestor.map_or(Ok(()), |session| write!(formatter, ", in the parent session {session}"))
    }
}

pub(super) enum Item<'a> {
    /// A body. One that is not whole is a part of a stream, and need not be searched alone.
    Body { location: Location, body: Body, is_whole: bool },
    /// Bodies that were already visited, and that make one text in this order.
    Stream(&'a [Body]),
    /// Text that lies in a record, and so cannot be erased.
    Unerasable { what: &'static str, text: &'a str },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Channel {
    Response,
    Read(u32),
    Write(u32),
    Receive(u32),
    Print { error: bool },
    Log,
    Say,
}

/// A step, and something that flows within it.
type StreamKey = (u64, Channel);
/// A stream, and where in its file a part of it lies, if it has such a place.
type StreamPlace = (StreamKey, Option<u64>);

#[derive(Default)]
struct SessionScan {
    ancestor: Option<SessionId>,
    /// The number of the first frame that is not this session's.
    end: u64,
    components: Vec<String>,
    /// For each step that is under way: its component, and the stream that its result goes on.
    open: HashMap<u64, (u32, Option<StreamPlace>)>,
    streams: BTreeMap<StreamKey, Vec<(Option<u64>, Body)>>,
}

type Visit<'a, E> = &'a mut dyn FnMut(Item) -> Result<(), E>;

impl SessionScan {
    fn locate(&self, step: Option<u64>, component: u32, part: &'static str) -> Location {
        let component = self.components.get((component as usize).wrapping_sub(1)).cloned();
        Location { ancestor: self.ancestor, step, component, part, file: None }
    }

    fn extend(&mut self, place: Option<StreamPlace>, body: Body) {
        if let Some((key, offset)) = place.filter(|_| !body.is_empty()) {
            self.streams.entry(key).or_default().push((offset, body));
        }
    }

    fn take<E>(&mut self, record: &Record, visit: Visit<E>) -> Result<(), E> {
        let component_of = |session: &Self, step| session.open.get(&step).map_or(0, |(component, _)| *component);
        let (step, component, parts) = match record {
            Record::Component(component) => {
                visit(Item::Unerasable { what: "component_name", text: &component.name })?;
                self.components.push(component.name.clone());
                (None, component.id, ["code", "grants", ""])
            }
            Record::Context(item) => (None, 0, [item.kind.into(), "", ""]),
            Record::Intent(intent) => {
                let (sent, received) = channels(&intent.call);
                let key = |channel| ((intent.parent.unwrap_or(0), channel), file_offset(&intent.call.op));
                self.extend(sent.map(key), intent.call.data);
                self.open.insert(intent.step, (intent.component, received.map(key)));
                (Some(intent.step), intent.component, ["target", "request_detail", "request"])
            }
            Record::Fact(fact) => (Some(fact.step), component_of(self, fact.step), ["fact", "", ""]),
            Record::Chunk(chunk) => {
                self.extend(Some(((chunk.step, Channel::Response), None)), chunk.data);
                (Some(chunk.step), component_of(self, chunk.step), ["response", "", ""])
            }
            Record::Outcome(outcome) => {
                visit(Item::Unerasable {
                    what: "failure_code",
                    text: &outcome.answer.code.as_ref().map(Code::to_string).unwrap_or_default(),
                })?;
                let (component, key) = self.open.remove(&outcome.step).unwrap_or_default();
                let chunks = Some((outcome.step, Channel::Response)).filter(|key| self.streams.contains_key(key));
                self.extend(key.or(chunks.map(|key| (key, None))), outcome.answer.data);
                (Some(outcome.step), component, ["response", "response_detail", "message"])
            }
            Record::End(_) => return Ok(()),
        };
        for (body, part) in record.bodies().into_iter().zip(parts).filter(|(body, _)| !body.is_empty()) {
            let is_whole = !matches!(record, Record::Chunk(_));
            visit(Item::Body { location: self.locate(step, component, part), body, is_whole })?;
        }
        match record {
            Record::Outcome(outcome) => self.end_streams(outcome.step..outcome.step + 1, visit),
            _ => Ok(()),
        }
    }

    fn end_streams<E>(&mut self, steps: std::ops::Range<u64>, visit: Visit<E>) -> Result<(), E> {
        let keys = (steps.start, Channel::Response)..(steps.end, Channel::Response);
        for ((_, channel), parts) in self.streams.extract_if(keys, |_, _| true) {
            let bodies: Vec<_> = parts.iter().map(|(_, body)| *body).collect();
            if bodies.len() > 1 || channel == Channel::Response {
                visit(Item::Stream(&bodies))?;
            }
            let sorted = in_file_order(&parts);
            if sorted.len() > 1 && sorted != bodies {
                visit(Item::Stream(&sorted))?;
            }
        }
        Ok(())
    }
}

/// The reads or writes of a file by their offsets. Those that repeat an offset follow, as another pass over the file.
fn in_file_order(parts: &[(Option<u64>, Body)]) -> Vec<Body> {
    let mut passes = HashMap::<u64, usize>::new();
    let mut sorted = BTreeMap::new();
    for (offset, body) in parts.iter().filter_map(|(offset, body)| Some(((*offset)?, *body))) {
        let pass = passes.entry(offset).and_modify(|pass| *pass += 1).or_default();
        sorted.insert((*pass, offset), body);
    }
    sorted.into_values().collect()
}

fn file_offset(op: &Op) -> Option<u64> {
    match *op {
        Op::File { action: FileAction::Read { offset, .. }, .. } => Some(offset),
        Op::File { action: FileAction::Write { offset }, .. } => offset,
        _ => None,
    }
}

/// The streams that a call's data and its answer's data go on.
fn channels(call: &Call<Body>) -> (Option<Channel>, Option<Channel>) {
    match call.op {
        Op::File { handle, action: FileAction::Read { .. } } => (None, Some(Channel::Read(handle))),
        Op::File { handle, action: FileAction::Write { .. } } => (Some(Channel::Write(handle)), None),
        Op::Receive { request, .. } => (None, Some(Channel::Receive(request))),
        // A log message between two writes to standard error must not hide a text that they make up.
        Op::Print { .. } if !call.detail.is_empty() => (Some(Channel::Log), None),
        Op::Print { error } => (Some(Channel::Print { error }), None),
        Op::Say => (Some(Channel::Say), None),
        _ => (None, None),
    }
}

/// Visits the texts of the first `frames` frames, and returns the length of their run. `progress` is called with the
/// number of the file's bytes read so far.
pub(super) fn for_each<E: From<ReadError>>(
    journal: &Journal,
    frames: u64,
    progress: &mut dyn FnMut(u64),
    visit: Visit<E>,
) -> Result<u64, E> {
    let mut sessions = Vec::<SessionScan>::new();
    let mut next_end = u64::MAX;
    let mut run = 0;
    let mut done = 0;
    journal.for_each_frame(|number, frame| {
        done += frame.size() as u64;
        progress(done);
        if number >= frames {
            return Ok(());
        }
        while let Some(mut parent) = sessions.pop_if(|session| session.end <= number) {
            parent.end_streams(0..u64::MAX, visit)?;
        }
        let unreadable = || ReadError::Malformed(format!("frame {number} is not understood"));
        match (frame.kind, sessions.last_mut()) {
            (kind::START, outer) => {
                let start: Start = cbor::decode(frame.payload).ok_or_else(unreadable)?;
                visit(Item::Unerasable { what: "session_name", text: &start.name })?;
                visit(Item::Unerasable { what: "key_name", text: start.signer.name() })?;
                for text in start.settings.values() {
                    visit(Item::Unerasable { what: "session_settings", text })?;
                }
                let ancestor = outer.map(|_| start.session);
                sessions.push(SessionScan { ancestor, end: next_end, ..SessionScan::default() });
                next_end = start.parent.map_or(0, |parent| parent.frames.saturating_add(number + 1));
            }
            (kind::RECORD, Some(session)) => {
                session.take(&cbor::decode(frame.payload).ok_or_else(unreadable)?, visit)?;
            }
            (kind::PIECE | kind::ERASED | kind::COPY, _) => run += frame.span().map_or(0, u64::from),
            _ => (),
        }
        Ok::<_, E>(())
    })?;
    sessions.iter_mut().try_for_each(|session| session.end_streams(0..u64::MAX, visit))?;
    Ok(run)
}
