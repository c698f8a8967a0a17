//! The recorded requests of a contained command, and its attempts that were refused before there was a request.
//!
//! A model call is found by its place in its conversation, and any other request by its URL. The one that is found
//! answers even if it differs, so that the replay goes on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use url::Url;
use verbatim_egress::Request;
use verbatim_format::http::{Headers, decode_headers, split_target};
use verbatim_format::{Api, Body, Code, Digest, Journal, ReadError, Status, Step};
use verbatim_inspect::json_diff::Difference;
use verbatim_providers::api_of_path;
use verbatim_recorder::process::contained::network::MAX_REFUSED_BODY;
use verbatim_recorder::process::gateway::MAX_REQUEST;

use super::renames::Renames;
use super::report::{BackgroundCall, Divergence, DivergenceKind, Report};
use super::response::CUT_BODY;
use super::results::{Comparer, Comparison, Conversation, QUERY_PATHS};
use crate::process::masks::MaskedSteps;
use crate::process::request::Request as Parts;
use crate::process::request::with_sorted_query;

/// The most recorded requests with other bytes that one request is compared with.
const MAX_CANDIDATES: usize = 32;
/// The most extra calls and attempts that are listed. One more entry says that there were more.
const MAX_LISTED: usize = 10_000;
const MAX_HEAD: u64 = 1 << 20;
const LOOKUP: &str = "lookup of ";

struct RecordedRequest {
    step: u64,
    target: String,
    headers: Body,
    body: Body,
    digest: Digest,
    /// Where a model call is in its conversation.
    place: Option<Digest>,
    is_background: bool,
    /// When it was made and when it was answered, in microseconds.
    began: u64,
    ended: u64,
    /// A refusal is recorded once, however often it happened.
    is_folded: bool,
    /// Only the start of its body is recorded.
    is_cut: bool,
    is_used: bool,
}

/// What the tape has for a request.
pub(super) enum Found {
    /// This step answers it.
    Recorded(u64),
    /// It is a background request that has no answer.
    Background,
    /// It was made after the point at which a fork goes live.
    AfterCut,
    Nothing,
}

pub(super) struct RequestTape {
    journal: Arc<Journal>,
    comparer: Comparer,
    cut: Option<u64>,
    calls: Vec<RecordedRequest>,
    by_target: HashMap<String, Vec<usize>>,
    /// The hosts of all requests, recorded or made. The lookup of one says nothing that its request does not.
    hosts: HashSet<String>,
    recorded_attempts: BTreeMap<String, u64>,
    attempts: BTreeSet<String>,
    /// The differences in the order in which they were found.
    differences: Vec<Divergence>,
    /// Each model call repeats what the earlier ones said, and each difference is reported only where it is new.
    reported: HashSet<Digest>,
    extra_background: BTreeSet<String>,
    masked: MaskedSteps,
    keeps_order: bool,
    /// Of the requests made so far whose order counts, the last in the recording, and the last that may have an effect.
    latest: Option<usize>,
    latest_effect: Option<usize>,
    /// An answer has already waited for the calls before this position.
    awaited: usize,
    pub read_failure: Option<String>,
}

fn host_of(target: &str) -> Option<String> {
    Some(Url::parse(split_target(target).1).ok()?.host_str()?.trim_end_matches('.').into())
}

fn may_have_effect(target: &str) -> bool {
    let (method, url) = split_target(target);
    let is_query = Url::parse(url).is_ok_and(|url| QUERY_PATHS.iter().any(|path| url.path().ends_with(*path)));
    !(matches!(method, "GET" | "HEAD") || method == "POST" && is_query)
}

impl RequestTape {
    pub fn new(journal: Arc<Journal>, comparer: Comparer, cut: Option<u64>) -> Self {
        Self {
            keeps_order: !comparer.rules.ignores_order,
            latest: None,
            latest_effect: None,
            awaited: 0,
            journal,
            comparer,
            cut,
            calls: Vec::new(),
            by_target: HashMap::new(),
            hosts: HashSet::new(),
            recorded_attempts: BTreeMap::new(),
            attempts: BTreeSet::new(),
            differences: Vec::new(),
            reported: HashSet::new(),
            extra_background: BTreeSet::new(),
            masked: MaskedSteps::default(),
            read_failure: None,
        }
    }

    pub fn add(&mut self, step: &Step) -> Result<(), ReadError> {
        let call = &step.intent.call;
        if call.data.span > MAX_REQUEST as u64 || call.target.span.max(call.detail.span) > MAX_HEAD {
            return Err(ReadError::Malformed("its request is longer than any that is recorded".into()));
        }
        let target = String::from_utf8_lossy(&self.journal.read(call.target)?).into_owned();
        let is_background = self.comparer.rules.is_background(&target);
        if is_background && !self.is_before_cut(step.intent.step) {
            return Ok(());
        }
        let body = self.journal.read(call.data)?;
        let refusal = step.answer().filter(|answer| answer.status == Status::Denied);
        let reason = refusal.map(|answer| self.journal.read_text(answer.message, 4096)).transpose()?;
        if !is_background && self.is_before_cut(step.intent.step) {
            self.masked.note_answer(&self.journal, step)?;
        }
        self.hosts.extend(host_of(&target));
        self.by_target.entry(with_sorted_query(&target)).or_default().push(self.calls.len());
        self.calls.push(RecordedRequest {
            step: step.intent.step,
            place: api_of_path(split_target(&target).1).map(|api| Conversation::read(api, &body).place),
            target,
            headers: call.detail,
            body: call.data,
            digest: Digest::of(&body),
            is_background,
            began: step.intent.at,
            ended: step.outcome.as_ref().map_or(u64::MAX, |outcome| outcome.at),
            is_folded: refusal.is_some_and(|answer| !answer.has_code(Code::NotApproved)),
            is_cut: reason.is_some_and(|reason| reason.contains(CUT_BODY)),
            is_used: false,
        });
        Ok(())
    }

    fn is_before_cut(&self, step: u64) -> bool {
        self.cut.is_none_or(|cut| step < cut)
    }

    /// A fork records its own attempts, which nothing answers, and does not compare them.
    pub fn add_attempt(&mut self, step: u64, attempt: String) {
        if self.cut.is_none() {
            self.recorded_attempts.entry(attempt).or_insert(step);
        }
    }

    pub fn add_lookup(&mut self, step: u64, name: &str) {
        self.add_attempt(step, format!("{LOOKUP}{name}"));
    }

    pub fn note_attempt(&mut self, attempt: String) {
        if self.attempts.len() < MAX_LISTED {
            self.attempts.insert(attempt);
        } else if !self.attempts.contains(&attempt) {
            self.attempts.insert("more attempts than are listed".into());
        }
    }

    pub fn note_lookup(&mut self, name: &str) {
        self.note_attempt(format!("{LOOKUP}{name}"));
    }

    pub fn renames(&self) -> &Renames {
        &self.comparer.renames
    }

    /// Gives the value of a read. The first failure is kept.
    pub fn checked<T>(&mut self, step: u64, read: Result<T, ReadError>) -> Option<T> {
        read.map_err(|error| self.read_failure.get_or_insert_with(|| format!("step {step} cannot be used: {error}")))
            .ok()
    }

    /// Finds the answer to a request, and notes how the request differs.
    pub fn take(&mut self, request: &Request) -> Found {
        let target = format!("{} {}", request.method, request.url);
        if self.hosts.len() < MAX_LISTED {
            self.hosts.extend(host_of(&target));
        }
        let same_target = self.by_target.get(&with_sorted_query(&target)).cloned().unwrap_or_default();
        if self.comparer.rules.is_background(&target) {
            let unused = same_target.iter().find(|call| !self.calls[**call].is_used);
            if unused.is_none() && self.extra_background.len() < MAX_LISTED {
                self.extra_background.insert(target);
            }
            return unused.or(same_target.last()).map_or(Found::Background, |call| self.mark_used(*call));
        }
        let api = api_of_path(request.url.path());
        let conversation = api.map(|api| Conversation::read(api, &request.body));
        let place = conversation.as_ref().map(|conversation| conversation.place);
        let digest = Digest::of(&request.body);
        let mut candidates = same_target;
        candidates.retain(|call| !self.calls[*call].is_used || self.calls[*call].is_folded);
        candidates.sort_by_key(|call| {
            let call = &self.calls[*call];
            (call.is_used && call.digest != digest, call.place != place, call.digest != digest, call.is_used)
        });
        let mut nearest: Option<(usize, Comparison)> = None;
        for &call in candidates.iter().take(MAX_CANDIDATES) {
            // A call from elsewhere in the conversation serves only to show what differs.
            let is_elsewhere = self.calls[call].place != place;
            if is_elsewhere && nearest.is_some() {
                break;
            }
            let Some(comparison) = self.compare(call, request, conversation.as_ref()) else { continue };
            if comparison.differences.is_empty() {
                return self.accept(call, comparison, api);
            }
            let is_nearer = nearest.as_ref().is_none_or(|(_, nearest)| comparison.distance() < nearest.distance());
            if is_nearer && !self.calls[call].is_used {
                nearest = Some((call, comparison));
            }
        }
        match nearest {
            Some((call, comparison)) if self.calls[call].place == place => self.accept(call, comparison, api),
            nearest => {
                let (step, differences) =
                    nearest.map(|(call, found)| (self.calls[call].step, found.differences)).unzip();
                let extra = Divergence::new(DivergenceKind::ExtraCall, step, target);
                self.report(Divergence { differences: differences.unwrap_or_default(), ..extra });
                Found::Nothing
            }
        }
    }

    /// The answer to a background request that a fork inherits and has not used yet.
    pub fn take_background(&mut self, request: &Request) -> Option<Found> {
        let same_target = self.by_target.get(&with_sorted_query(&format!("{} {}", request.method, request.url)))?;
        let call = *same_target.iter().find(|call| self.calls[**call].is_background && !self.calls[**call].is_used)?;
        Some(self.mark_used(call))
    }

    fn mark_used(&mut self, call: usize) -> Found {
        self.calls[call].is_used = true;
        Found::Recorded(self.calls[call].step)
    }

    fn compare(&mut self, call: usize, request: &Request, conversation: Option<&Conversation>) -> Option<Comparison> {
        let RecordedRequest { step, headers, body, is_cut, .. } = self.calls[call];
        let read = self.journal.read(headers).and_then(|headers| Ok((headers, self.journal.read(body)?)));
        let (headers, body) = self.checked(step, read)?;
        let live_headers: Headers =
            request.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into())).collect();
        let length = if is_cut { request.body.len().min(MAX_REFUSED_BODY) } else { request.body.len() };
        let recorded = Parts { headers: Some(&decode_headers(&headers)), body: &body };
        let live = Parts { headers: Some(&live_headers), body: &request.body[..length] };
        Some(self.comparer.compare(recorded, live, conversation))
    }

    fn accept(&mut self, call: usize, comparison: Comparison, api: Option<Api>) -> Found {
        let step = self.calls[call].step;
        if self.cut.is_some_and(|cut| step > cut) {
            return Found::AfterCut;
        }
        self.comparer.renames = comparison.renames;
        let mut differences = comparison.differences;
        let key = |found: &Difference| {
            Digest::of(format!("{} {:?} {:?}", found.path, found.recorded, found.replayed).as_bytes())
        };
        differences.retain(|found| api.is_none() || self.reported.insert(key(found)));
        if !differences.is_empty() {
            let other = Divergence::new(DivergenceKind::OtherRequest, Some(step), self.calls[call].target.clone());
            self.report(Divergence { differences, ..other });
        }
        if self.keeps_order && api.is_none() && !self.calls[call].is_used {
            self.check_order(call);
        }
        self.mark_used(call)
    }

    /// Reports a request that came before this one, though it had followed its answer. Two that only read may swap.
    fn check_order(&mut self, call: usize) {
        let has_effect = may_have_effect(&self.calls[call].target);
        let latest = if has_effect { self.latest } else { self.latest_effect };
        if let Some(early) = latest.filter(|early| self.calls[call].ended < self.calls[*early].began) {
            let early = &self.calls[early];
            let divergence = Divergence::new(DivergenceKind::OutOfOrder, Some(early.step), early.target.clone());
            if self.differences.last().is_none_or(|last| (last.kind, last.step) != (divergence.kind, divergence.step)) {
                self.report(divergence);
            }
        }
        self.latest = self.latest.max(Some(call));
        self.latest_effect = self.latest_effect.max(has_effect.then_some(call));
    }

    fn report(&mut self, divergence: Divergence) {
        match self.differences.len() {
            ..MAX_LISTED => self.differences.push(divergence),
            MAX_LISTED => self.differences.push(Divergence::new(divergence.kind, None, "more than are listed".into())),
            _ => {}
        }
    }

    /// If the rule `timing` holds this step's answer: the positions of the calls that had begun when it ended, and how
    /// long it took.
    pub fn timing_of(&self, step: u64) -> Option<(Range<usize>, Duration)> {
        let call = &self.calls[self.calls.binary_search_by_key(&step, |call| call.step).ok()?];
        let is_timed = self.comparer.rules.keeps_timing && call.place.is_some() && call.ended != u64::MAX;
        let end = self.calls.partition_point(|other| other.began < call.ended);
        is_timed.then(|| (self.awaited.min(end)..end, Duration::from_micros(call.ended.saturating_sub(call.began))))
    }

    /// Whether one of these is a model call that is due, and has not been made yet.
    pub fn awaits(&self, calls: Range<usize>) -> bool {
        let is_awaited = |call: &RecordedRequest| call.place.is_some() && self.is_due(call) && !call.is_used;
        !self.has_diverged() && self.calls[calls].iter().any(is_awaited)
    }

    /// Keeps later answers from waiting for the same calls again.
    pub fn note_awaited(&mut self, calls: Range<usize>) {
        self.awaited = self.awaited.max(calls.end);
    }

    pub fn has_diverged(&self) -> bool {
        !self.differences.is_empty() || self.read_failure.is_some()
    }

    /// The recorded calls that must be made, up to the one at which a fork goes live.
    fn due(&self) -> impl Iterator<Item = &RecordedRequest> {
        self.calls.iter().filter(|call| self.is_due(call))
    }

    fn is_due(&self, call: &RecordedRequest) -> bool {
        !call.is_background && self.cut.is_none_or(|cut| call.step <= cut)
    }

    pub fn steps(&self) -> impl Iterator<Item = u64> {
        self.calls.iter().map(|call| call.step)
    }

    pub fn is_used_up(&self) -> bool {
        self.due().all(|call| call.is_used)
    }

    pub fn finish(&mut self, report: &mut Report, has_ended: bool) {
        report.recorded_calls += self.due().count() as u64;
        report.answered_calls += self.due().filter(|call| call.is_used).count() as u64;
        report.differences.append(&mut self.differences);
        report.renamed = self.renames().list();
        let extra = self.extra_background.iter().map(|call| (None, call));
        let unused = self.calls.iter().filter(|call| call.is_background && !call.is_used);
        let background = unused.map(|call| (Some(call.step), &call.target)).chain(extra);
        report.background = background.map(|(step, call)| BackgroundCall { step, call: call.clone() }).collect();

        let extra = self.attempts.iter().filter(|attempt| !self.recorded_attempts.contains_key(*attempt));
        let missing =
            self.recorded_attempts.iter().filter(|(attempt, _)| has_ended && !self.attempts.contains(*attempt));
        for (step, attempt) in
            extra.map(|attempt| (None, attempt)).chain(missing.map(|(attempt, step)| (Some(*step), attempt)))
        {
            let kind = if step.is_some() { DivergenceKind::MissingCall } else { DivergenceKind::ExtraCall };
            match attempt.strip_prefix(LOOKUP) {
                Some(name) if self.hosts.contains(name) => {}
                _ if self.comparer.rules.is_background(attempt) => {
                    report.background.push(BackgroundCall { step, call: attempt.clone() })
                }
                _ => report.differences.push(Divergence::new(kind, step, attempt.clone())),
            }
        }
        let unused = self.due().filter(|call| has_ended && !call.is_used);
        let missing =
            unused.map(|call| Divergence::new(DivergenceKind::MissingCall, Some(call.step), call.target.clone()));
        report.differences.extend(missing);
    }

    pub fn doubt(&self) -> Option<String> {
        let cut = self.due().find(|call| call.is_cut);
        let cut = cut.map(|call| format!("only the start of the refused request of step {} is recorded", call.step));
        cut.or(self.masked.reason(self.comparer.rules.spelling).filter(|_| !self.comparer.rules.ignores_credentials))
    }
}
