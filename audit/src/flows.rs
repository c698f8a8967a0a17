//! Finds bytes that were read and later put in a request.
//!
//! Short windows of every request are indexed first, up to a fixed number, and whatever is read then streams past
//! that index. So reads of any size are searched in full; only large requests are sampled.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use percent_encoding::percent_decode;
use url::{Position, Url};
use verbatim_format::http::{decode_headers, split_target};
use verbatim_format::text::shorten;
use verbatim_format::{Body, FileAction, Journal, Kind, Op, Step, StoreAction};

use super::Progress;
use super::case::display_text;
use super::effect::Effect;
use super::report::{Encoding, Flow, FlowEnd};
use super::report_builder::MAX_TARGET;
use super::windows::{TOKEN_WINDOW, WINDOW, WindowEntry, WindowIndex};

pub(super) const MAX_WINDOWS: usize = 200_000;
const MAX_FLOWS: usize = 1000;
const SLICE: u64 = 1 << 20;
/// These headers are skipped, because they say nothing about what was read.
const ROUTINE_HEADERS: [&str; 5] = ["accept", "accept-encoding", "content-length", "content-type", "user-agent"];

#[derive(Default)]
pub(super) struct Flows {
    windows: WindowIndex,
    /// What is read after this step can change nothing.
    last_request: u64,
    /// The instance and handle of the last file read, and its last bytes. A file arrives in several reads, and a window
    /// can span two.
    last_read: (Option<(Option<u64>, u32)>, u128),
    /// The flows, keyed by the request's step and then by the source.
    found: BTreeMap<(u64, String), Flow>,
    has_more: bool,
}

impl Flows {
    pub fn of_requests(journal: &Journal, steps: u64, progress: Progress) -> ControlFlow<(), Self> {
        let is_request =
            |step: &u64| journal.outline(*step).is_some_and(|step| matches!(step.kind, Kind::Http | Kind::Dns));
        let requests = || (1..=steps).filter(is_request);
        let mut entries = Vec::new();
        let mut last_request = 0;
        // A request's head and its body each have a share, so that a large body cannot hide a URL.
        let share = (MAX_WINDOWS / 2 / requests().count().max(1)).max(1);
        for step in requests().filter_map(|step| journal.step(step).ok()) {
            progress(0, steps)?;
            let number = step.intent.step;
            let body = step.intent.call.data;
            last_request = number;
            sample(&mut entries, number, &head_of(journal, &step), share);
            for slice in slices(journal, body) {
                progress(0, steps)?;
                sample(&mut entries, number, &slice, share.div_ceil(body.span.div_ceil(SLICE) as usize));
            }
        }
        ControlFlow::Continue(Self { windows: WindowIndex::of(entries), last_request, ..Self::default() })
    }

    /// Looks for what a step read in the requests after it.
    pub fn follow(&mut self, journal: &Journal, number: u64) {
        if number >= self.last_request {
            return;
        }
        let Ok(step) = journal.step(number) else { return };
        let Some(ReadData { bodies, file }) = data_read_by(&step) else { return };
        let mut window = if file.is_some() && self.last_read.0 == file { self.last_read.1 } else { 0 };
        let mut requests = BTreeMap::new();
        for slice in bodies.into_iter().flat_map(|body| slices(journal, body)) {
            self.windows.scan(&mut window, &slice, |request, encoding| {
                let known = requests.entry(request).or_insert(encoding);
                *known = (*known).max(encoding);
            });
        }
        if file.is_some() {
            self.last_read = (file, window);
        }
        for (request, encoding) in requests.split_off(&(number + 1)) {
            self.report(journal, &step, request, encoding);
        }
    }

    fn report(&mut self, journal: &Journal, source: &Step, request: u64, encoding: Encoding) {
        let call = &source.intent.call;
        let mut from = display_text(journal, call.target);
        if matches!(call.op, Op::Store(_)) {
            from = format!("store {from}, key {}", display_text(journal, call.detail));
        }
        let key = (request, shorten(&from, MAX_TARGET).into_owned());
        if self.found.len() == MAX_FLOWS && !self.found.contains_key(&key) {
            self.has_more = true;
            // From now on only a flow that is listed can change.
            self.last_request = self.found.last_key_value().map_or(0, |((request, _), _)| *request);
            return;
        }
        let Ok(sink) = journal.step(request) else { return };
        let to = display_text(journal, sink.intent.call.target);
        let origin = |target: &str| Url::parse(split_target(target).1).ok().map(|url| url.origin());
        // Data that returns to the origin that it came from has not spread.
        if matches!(call.op, Op::Http { .. }) && origin(&from).is_some_and(|from| Some(from) == origin(&to)) {
            return;
        }
        let component = |step: &Step| journal.component(step.intent.component).map(|it| it.name).unwrap_or_default();
        let flow = Flow {
            from: FlowEnd { step: source.intent.step, component: component(source), target: key.1.clone() },
            to: FlowEnd { step: request, component: component(&sink), target: shorten(&to, MAX_TARGET).into() },
            encoding,
            refused: Effect::of(journal, &sink) == Effect::Refused,
        };
        // Of several reads of one source, the last before the request is the likeliest.
        self.found.insert(key, flow);
    }

    pub fn finish(self) -> (Vec<Flow>, bool) {
        (self.found.into_values().collect(), self.has_more)
    }
}

/// What a step has read.
struct ReadData {
    bodies: Vec<Body>,
    /// The instance and the handle, if it is from a file.
    file: Option<(Option<u64>, u32)>,
}

pub(super) fn is_followed(step: &Step) -> bool {
    data_read_by(step).is_some_and(|data| !data.bodies.is_empty())
}

fn data_read_by(step: &Step) -> Option<ReadData> {
    let data = step.answer().map(|answer| answer.data).unwrap_or_default();
    match step.intent.call.op {
        Op::File { handle, action: FileAction::Read { .. } } => {
            Some(ReadData { bodies: vec![data], file: Some((step.intent.parent, handle)) })
        }
        Op::Store(StoreAction::Get) => Some(ReadData { bodies: vec![data], file: None }),
        Op::Http { .. } => Some(ReadData { bodies: step.chunks.iter().map(|chunk| chunk.data).collect(), file: None }),
        // Only what is read from files, stores and responses is followed.
        Op::Run
        | Op::Tool
        | Op::Load
        | Op::ListTools
        | Op::Model
        | Op::Exchange
        | Op::Mcp { .. }
        | Op::Process
        | Op::Unrecognised
        | Op::Sandbox
        | Op::Command
        | Op::Path
        | Op::Snapshot { .. }
        | Op::Listen
        | Op::Say
        | Op::Approval { .. }
        | Op::Environment
        | Op::Folders
        | Op::Print { .. }
        | Op::Clock { .. }
        | Op::Random { .. }
        | Op::Poll { .. }
        | Op::File { .. }
        | Op::Response { .. }
        | Op::Receive { .. }
        | Op::Abandon { .. }
        | Op::Store(_)
        | Op::Import
        | Op::Socket
        | Op::Dns => None,
    }
}

fn slices(journal: &Journal, body: Body) -> impl Iterator<Item = Vec<u8>> {
    (0..body.span).step_by(SLICE as usize).filter_map(move |offset| journal.read_part_marked(body, offset, SLICE).ok())
}

/// Takes about `share` windows, evenly from each form of the text.
pub(super) fn sample(entries: &mut Vec<WindowEntry>, step: u64, text: &[u8], share: usize) {
    let forms = forms_of(text);
    let stride = forms.iter().map(|(_, bytes)| bytes.len()).sum::<usize>().div_ceil(share).max(1);
    for (encoding, bytes) in &forms {
        let long = bytes.windows(WINDOW).step_by(stride).filter(|window| is_varied(window));
        let tokens = bytes.windows(TOKEN_WINDOW).step_by(stride).filter(|window| is_token(window));
        let keys = long.chain(tokens).map(|window| window.iter().fold(0, |key, byte| key << 8 | u128::from(*byte)));
        entries.extend(keys.map(|key| WindowEntry::new(key, step, *encoding)));
    }
}

/// Rules out padding, indentation and ruled lines.
fn is_varied(window: &[u8]) -> bool {
    let is_first = |at: &usize| window[..*at].iter().all(|earlier| *earlier != window[*at]);
    (0..window.len()).filter(is_first).nth(5).is_some()
}

fn is_token(window: &[u8]) -> bool {
    window.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
        && window.iter().any(u8::is_ascii_digit)
        && window.iter().any(u8::is_ascii_alphabetic)
        && is_varied(window)
}

/// The parts of a request's URL and headers that can carry data. The site's own name is left out, since visiting a site
/// that a file names is not a flow.
fn head_of(journal: &Journal, step: &Step) -> Vec<u8> {
    let call = &step.intent.call;
    let target = journal.read_text(call.target, SLICE).unwrap_or_default();
    let subdomains = |host: &str| host.rsplitn(3, '.').nth(2).unwrap_or_default().to_owned();
    let mut parts = match Url::parse(split_target(&target).1) {
        Ok(url) => vec![
            subdomains(url.domain().unwrap_or_default()).into_bytes(),
            url[Position::BeforeUsername..Position::BeforeHost].into(),
            url[Position::BeforePath..].into(),
        ],
        Err(_) if call.op == Op::Dns => vec![subdomains(&target).into_bytes()],
        Err(_) => vec![target.into_bytes()],
    };
    let headers = decode_headers(&journal.read_part_marked(call.detail, 0, SLICE).unwrap_or_default());
    let is_routine = |name: &str| ROUTINE_HEADERS.iter().any(|routine| routine.eq_ignore_ascii_case(name));
    parts.extend(headers.into_iter().filter(|(name, _)| !is_routine(name)).map(|(_, value)| value));
    parts.join(&0)
}

/// The text itself, and the result of decoding it in each known way.
fn forms_of(text: &[u8]) -> Vec<(Encoding, Cow<'_, [u8]>)> {
    let unescaped = Cow::from(percent_decode(text));
    let decoded = decode_base64_runs(&unescaped);
    let mut forms = Vec::with_capacity(4);
    forms.extend([(Encoding::Plain, text.into()), (Encoding::Url, unescaped)]);
    if text.contains(&b'+') {
        let spaced: Vec<_> = text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte }).collect();
        forms.push((Encoding::Url, Cow::from(percent_decode(&spaced)).into_owned().into()));
    }
    forms.dedup_by(|later, earlier| later.1 == earlier.1);
    forms.push((Encoding::Base64, decoded.into()));
    forms
}

/// Decodes every run of standard or URL-safe base64, from each of the four offsets at which it could begin.
fn decode_base64_runs(text: &[u8]) -> Vec<u8> {
    const CONFIG: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(base64::engine::DecodePaddingMode::Indifferent);
    static ENGINE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, CONFIG);
    let mut standard = Vec::with_capacity(text.len());
    standard.extend(text.iter().filter_map(|byte| match byte {
        b'\r' | b'\n' => None,
        b'-' => Some(b'+'),
        b'_' => Some(b'/'),
        byte => Some(*byte),
    }));
    let mut decoded = Vec::with_capacity(3 * text.len());
    for run in standard.split(|byte| !byte.is_ascii_alphanumeric() && !b"+/".contains(byte)) {
        for part in (0..4).filter_map(|start| run.get(start..)).filter(|part| part.len() * 3 / 4 >= TOKEN_WINDOW) {
            let whole = &part[..part.len() - usize::from(part.len() % 4 == 1)];
            ENGINE.decode_vec(whole, &mut decoded).expect("the run has only letters of the alphabet");
        }
    }
    decoded
}
