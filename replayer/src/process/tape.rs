//! The recorded calls of a process. Each answers one equal call, and equal ones answer in their recorded order.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use serde::Serialize;
use verbatim_egress::scrub::Scrubber;
use verbatim_format::http::{Headers, decode_headers};
use verbatim_format::{Body, Journal, ReadError};
use verbatim_inspect::json_diff::Difference;
use verbatim_recorder::process::gateway::MAX_REQUEST;

use super::masks::{self, MaskedSteps};
use super::miss::{Miss, MissCause};
use super::order::CallOrder;
use super::request::{ComparedRequest, Fingerprint, Request};
use super::rules::Rules;
use super::suggest;

/// The most misses that are explained, and the most unused calls that are listed. The rest are only counted.
const MAX_LISTED: usize = 20;
/// No request with longer headers gets through the gateway.
const MAX_HEADERS: u64 = 1 << 20;
/// The bytes of recorded requests that are compared with a miss to find the nearest.
const NEAREST_BUDGET: u64 = 16 << 20;

/// Where a call goes. Only calls with equal routes are compared.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Route {
    /// `METHOD url`.
    Http(String),
    /// `METHOD path`, which fits every URL that ends so. For journals that do not say what the base URLs were.
    HttpEnding(String),
    /// The server's number, and a description of the message.
    Mcp(usize, String),
}

impl Route {
    pub fn name(&self) -> &str {
        let (Self::Http(name) | Self::HttpEnding(name) | Self::Mcp(_, name)) = self;
        name
    }

    /// The route with what the rules leave of its URL.
    fn under(&self, rules: &Rules) -> Self {
        match self {
            Self::Http(target) => Self::Http(rules.apply_to_target(target)),
            Self::HttpEnding(target) => Self::HttpEnding(rules.apply_to_target(target)),
            Self::Mcp(..) => self.clone(),
        }
    }

    fn fits(&self, recorded: &Self) -> bool {
        let (Self::HttpEnding(asked), Self::Http(recorded)) = (self, recorded) else { return self == recorded };
        let (method, path) = verbatim_format::http::split_target(asked);
        let (recorded_method, url) = verbatim_format::http::split_target(recorded);
        method == recorded_method && path.starts_with('/') && url.ends_with(path)
    }
}

fn reversed(text: &str) -> Vec<u8> {
    text.bytes().rev().collect()
}

struct RecordedCall {
    step: u64,
    route: Route,
    headers: Option<Body>,
    request: Body,
    is_used: bool,
}

/// The calls on one route, by their positions in the tape. Digests are made only when bytes alone do not decide.
#[derive(Default)]
struct Pool {
    calls: Vec<usize>,
    /// The calls before this position are all used.
    first_unused: usize,
    /// The calls before this position are in `by_digest`, unless they were used first.
    indexed: usize,
    by_digest: HashMap<Fingerprint, VecDeque<usize>>,
    /// The calls that were matched by their bytes, so that no digest was made.
    undigested: Vec<usize>,
    /// The last step that answered each request.
    spent: HashMap<Fingerprint, u64>,
}

/// A recorded call that the command did not make.
#[derive(Debug, Serialize)]
pub struct UnusedCall {
    /// The call's step in the journal.
    pub step: u64,
    /// Where the call went, in one line.
    pub call: String,
}

/// The results of a replay so far.
#[derive(Default)]
pub(crate) struct Tally {
    pub answered: u64,
    pub missed: u64,
    pub misses: Vec<Miss>,
    /// A call missed, and neither an unreadable step nor a missing end of the journal can explain it.
    pub has_diverged: bool,
    /// Why a part of the journal could not be used.
    pub read_failure: Option<String>,
    pub masked: MaskedSteps,
}

pub(crate) struct ProcessTape {
    journal: Arc<Journal>,
    pub rules: Rules,
    /// Knows the credentials of the live command, as of its latest call.
    pub scrubber: Scrubber,
    is_whole: bool,
    calls: Vec<RecordedCall>,
    by_route: HashMap<Route, Vec<usize>>,
    /// The HTTP routes by their names reversed, so that those which end alike lie together.
    by_ending: BTreeMap<Vec<u8>, Route>,
    pools: HashMap<Route, Pool>,
    /// The steps that answer any number of equal calls. A contained session records equal refusals only once.
    pub repeatable: HashSet<u64>,
    pub order: CallOrder,
    pub tally: Tally,
}

impl ProcessTape {
    /// Unless `is_whole`, the recording may have gone on past the journal's end.
    pub fn new(journal: Arc<Journal>, rules: Rules, is_whole: bool, scrubber: Scrubber) -> Self {
        Self {
            journal,
            rules,
            scrubber,
            is_whole,
            calls: Vec::new(),
            by_route: HashMap::new(),
            by_ending: BTreeMap::new(),
            pools: HashMap::new(),
            repeatable: HashSet::new(),
            order: CallOrder::default(),
            tally: Tally::default(),
        }
    }

    pub fn add(&mut self, step: u64, route: Route, headers: Option<Body>, request: Body) {
        let route = route.under(&self.rules);
        if let Route::Http(target) = &route {
            self.by_ending.entry(reversed(target)).or_insert_with(|| route.clone());
        }
        self.by_route.entry(route.clone()).or_default().push(self.calls.len());
        self.calls.push(RecordedCall { step, route, headers, request, is_used: false });
    }

    pub fn has_route(&self, route: &Route) -> bool {
        self.by_route.contains_key(&route.under(&self.rules))
    }

    pub fn recorded(&self) -> u64 {
        self.calls.len() as u64
    }

    /// Gives the value of a read. The first failure is kept, and makes the replay incomplete.
    pub fn checked<T>(&mut self, step: u64, read: Result<T, ReadError>) -> Option<T> {
        read.map_err(|error| {
            self.tally.read_failure.get_or_insert_with(|| format!("step {step} cannot be used: {error}"))
        })
        .ok()
    }

    /// Gives the step that answers a call, or the explanation of its miss.
    pub fn take(&mut self, route: &Route, request: Request, scrubber: &Scrubber) -> Result<u64, String> {
        let route = &route.under(&self.rules);
        let masked_route = self.route_with_unlisted_mask(route);
        let route = masked_route.as_ref().unwrap_or(route);
        let mut pool = self.pools.remove(route).unwrap_or_else(|| self.pool_of(route));
        self.scrubber = scrubber.clone();
        let found = self.find(&mut pool, route, request);
        if !pool.calls.is_empty() {
            self.pools.insert(route.clone(), pool);
        }
        if let Err(Miss { cause: MissCause::UsedUp, nearest_step: Some(step), .. }) = found
            && self.repeatable.contains(&step)
        {
            return Ok(step);
        }
        let call = found.map_err(|miss| self.miss(miss))?;
        if masked_route.is_some() {
            self.tally.masked.doubtful_call.get_or_insert(self.calls[call].step);
        }
        self.calls[call].is_used = true;
        self.tally.answered += 1;
        Ok(self.calls[call].step)
    }

    fn lists_masks(&self, call: usize) -> bool {
        self.journal.step(self.calls[call].step).is_ok_and(|step| masks::lists_masks(&step))
    }

    /// The recorded route for one that is not on the tape, if an earlier release masked a value that is clear today.
    fn route_with_unlisted_mask(&self, route: &Route) -> Option<Route> {
        if !matches!(route, Route::Http(_)) || self.by_route.contains_key(route) {
            return None;
        }
        let fits = |(call, recorded): &(usize, &RecordedCall)| {
            !recorded.is_used
                && recorded.route.name().contains('[')
                && masks::parts_under_masks(recorded.route.name(), route.name())
                    .is_some_and(|parts| parts.iter().all(|part| !part.contains(['&', '?'])))
                && !self.lists_masks(*call)
        };
        self.calls.iter().enumerate().find(fits).map(|(_, recorded)| recorded.route.clone())
    }

    /// The same for a request, which must be the next on its route.
    fn call_with_unlisted_mask(&mut self, pool: &Pool, route: &Route, request: Request) -> Option<usize> {
        let call = *pool.calls.get(pool.first_unused).filter(|call| !self.lists_masks(**call))?;
        let recorded = self.recorded_document(call)?;
        self.document(route, request).fits_masks_of(&recorded).then(|| {
            self.tally.masked.doubtful_call.get_or_insert(self.calls[call].step);
            call
        })
    }

    pub fn miss(&mut self, mut miss: Miss) -> String {
        miss.spelling = self.rules.spelling;
        let is_past_the_end =
            !self.is_whole && self.tally.answered == self.recorded() && miss.cause != MissCause::OutOfOrder;
        self.tally.has_diverged |= self.tally.read_failure.is_none() && !is_past_the_end;
        self.tally.missed += 1;
        let explanation = miss.to_string();
        if self.tally.misses.len() < MAX_LISTED {
            self.tally.misses.push(miss);
        }
        explanation
    }

    /// Whether a call that began while this step was open has not been made yet.
    pub fn awaits_overlapping_call(&self, step: u64) -> bool {
        let later = &self.calls[self.calls.partition_point(|call| call.step <= step)..];
        let Some(next) = later.iter().find(|call| !call.is_used) else { return false };
        !self.tally.has_diverged && self.journal.frames_of(next.step).first() < self.journal.frames_of(step).last()
    }

    /// Notes a miss if every call was made, but those of an MCP connection in another order.
    pub fn check_order(&mut self) {
        if self.rules.ignores_order || self.tally.answered < self.recorded() {
            return;
        }
        let positions: HashMap<_, _> =
            self.calls.iter().enumerate().map(|(position, call)| (call.step, position)).collect();
        let mut classes = HashMap::new();
        let inversion = std::mem::take(&mut self.order).check(|step| {
            let call = positions[&step];
            let fingerprint = self.recorded_document(call).map(|request| request.fingerprint());
            let next = classes.len();
            *classes.entry((self.calls[call].route.clone(), fingerprint)).or_insert(next)
        });
        if let Some(inversion) = inversion {
            self.miss(Miss::out_of_order(self.calls[positions[&inversion.early]].route.name(), &inversion));
        }
    }

    /// The first few recorded calls that have not been made.
    pub fn unused(&self) -> Vec<UnusedCall> {
        let unused = self.calls.iter().filter(|call| !call.is_used).take(MAX_LISTED);
        unused.map(|call| UnusedCall { step: call.step, call: call.route.name().into() }).collect()
    }

    fn pool_of(&self, route: &Route) -> Pool {
        let mut calls = match route {
            Route::HttpEnding(target) => {
                let ending = reversed(verbatim_format::http::split_target(target).1);
                let later = self.by_ending.range(ending.clone()..);
                let routes = later.take_while(|(name, _)| name.starts_with(&ending)).map(|(_, recorded)| recorded);
                routes
                    .filter(|recorded| route.fits(recorded))
                    .flat_map(|fitting| &self.by_route[fitting])
                    .copied()
                    .collect()
            }
            _ => self.by_route.get(route).cloned().unwrap_or_default(),
        };
        calls.sort_unstable();
        Pool { calls, ..Pool::default() }
    }

    fn request(&mut self, call: usize) -> Option<(Option<Headers>, Vec<u8>)> {
        let RecordedCall { step, headers, request, .. } = self.calls[call];
        let read = || {
            if request.span > MAX_REQUEST as u64 {
                return Err(ReadError::Malformed("its request is longer than 256 MiB".into()));
            }
            if headers.is_some_and(|headers| headers.span > MAX_HEADERS) {
                return Err(ReadError::Malformed("its headers are longer than 1 MiB".into()));
            }
            let headers = headers.map(|headers| self.journal.read(headers)).transpose()?;
            Ok((headers.as_deref().map(decode_headers), self.journal.read(request)?))
        };
        let read = read();
        self.checked(step, read)
    }

    fn document(&self, route: &Route, request: Request) -> ComparedRequest {
        request.compared(matches!(route, Route::Mcp(..)), &self.rules)
    }

    fn scrubber_for(&self, route: &Route) -> Scrubber {
        match route {
            Route::Http(target) | Route::HttpEnding(target) => self.scrubber.for_path(target),
            Route::Mcp(..) => self.scrubber.clone(),
        }
    }

    /// The request is masked again as a live one is, since an earlier release masked less.
    fn recorded_document(&mut self, call: usize) -> Option<ComparedRequest> {
        let (headers, body) = self.request(call)?;
        let route = &self.calls[call].route;
        let body = self.scrubber_for(route).mask(&body).bytes;
        Some(self.document(route, Request { headers: headers.as_ref(), body: &body }))
    }

    fn is_equal_unmasked(&mut self, call: usize, route: &Route, request: Request) -> bool {
        let Some((headers, body)) = self.request(call) else { return false };
        let recorded = self.document(route, Request { headers: headers.as_ref(), body: &body });
        self.document(route, request).fingerprint().answered_by().contains(&recorded.fingerprint())
    }

    fn find(&mut self, pool: &mut Pool, route: &Route, request: Request) -> Result<usize, Miss> {
        while pool.calls.get(pool.first_unused).is_some_and(|call| self.calls[*call].is_used) {
            pool.first_unused += 1;
        }
        // Most calls are the next one, byte for byte, and so need no parsing.
        let next = pool.calls.get(pool.first_unused).and_then(|&call| Some((call, self.request(call)?)));
        let mut is_next = |request: Request| {
            let (call, (headers, body)) = next.as_ref()?;
            let call = request.repeats(&Request { headers: headers.as_ref(), body }, &self.rules).then_some(*call)?;
            pool.undigested.push(call);
            Some(call)
        };
        let mut is_as_recorded = true;
        let call = match is_next(request) {
            Some(call) => call,
            None => {
                let scrubber = self.scrubber_for(route);
                let headers = request.scrubbed_headers(&scrubber);
                let body = scrubber.scrub(request.body);
                let scrubbed = Request { headers: headers.as_ref(), body: &body };
                let found = is_next(scrubbed).map_or_else(|| self.find_by_value(pool, route, scrubbed), Ok);
                let call = found.or_else(|miss| self.call_with_unlisted_mask(pool, route, scrubbed).ok_or(miss))?;
                // A rule may have set aside the very part that holds the credential.
                is_as_recorded =
                    request.repeats(&scrubbed, &self.rules) || self.is_equal_unmasked(call, route, request);
                if !is_as_recorded && scrubber.masks_doubtful_value(request.body) {
                    self.tally.masked.doubtful_call.get_or_insert(self.calls[call].step);
                }
                call
            }
        };
        let step = self.calls[call].step;
        let imitates_mask = masks::imitates_mask(&self.journal, step, request.body);
        if !is_as_recorded || self.checked(step, imitates_mask) == Some(true) {
            self.tally.masked.call.get_or_insert(step);
        }
        Ok(call)
    }

    fn find_by_value(&mut self, pool: &mut Pool, route: &Route, request: Request) -> Result<usize, Miss> {
        let asked = self.document(route, request);
        let digest = asked.fingerprint();
        let call = self.find_by_digest(pool, &digest).ok_or_else(|| self.explain(pool, route, &asked, &digest))?;
        pool.spent.insert(digest, self.calls[call].step);
        Ok(call)
    }

    fn find_by_digest(&mut self, pool: &mut Pool, digest: &Fingerprint) -> Option<usize> {
        let wanted = digest.answered_by();
        loop {
            let first_unused = |digest| {
                let calls = pool.by_digest.get_mut(digest)?;
                while self.calls[*calls.front()?].is_used {
                    calls.pop_front();
                }
                calls.front().copied()
            };
            if let Some(call) = wanted.iter().filter_map(first_unused).min() {
                return Some(call);
            }
            let call = *pool.calls.get(pool.indexed)?;
            pool.indexed += 1;
            if !self.calls[call].is_used
                && let Some(recorded) = self.recorded_document(call)
            {
                pool.by_digest.entry(recorded.fingerprint()).or_default().push_back(call);
            }
        }
    }

    fn explain(&mut self, pool: &mut Pool, route: &Route, asked: &ComparedRequest, digest: &Fingerprint) -> Miss {
        for call in std::mem::take(&mut pool.undigested) {
            if let Some(recorded) = self.recorded_document(call) {
                let last = pool.spent.entry(recorded.fingerprint()).or_default();
                *last = self.calls[call].step.max(*last);
            }
        }
        if let Some(step) = digest.answered_by().iter().filter_map(|digest| pool.spent.get(digest)).max() {
            return Miss::new(route.name(), MissCause::UsedUp, Some(*step));
        }
        if pool.calls.is_empty() {
            return self.explain_route(route);
        }
        let unused = pool.calls[pool.first_unused..].iter().filter(|call| !self.calls[**call].is_used);
        let mut budget = if self.tally.misses.len() < MAX_LISTED { NEAREST_BUDGET } else { 1 };
        let is_affordable = |call: &&usize| {
            let has_budget = budget > 0;
            budget = budget.saturating_sub(self.calls[**call].request.span.max(1024));
            has_budget
        };
        let candidates: Vec<_> = unused.take_while(is_affordable).copied().collect();
        let mut compare =
            |call: usize| Some((self.calls[call].step, asked.differences_from(&self.recorded_document(call)?)));
        if let ([], Some(&last)) = (&candidates[..], pool.calls.last()) {
            // No rule can make a step answer twice.
            return Miss { ignore: Vec::new(), ..Miss::nearest(route.name(), compare(last).into_iter()) };
        }
        let mut miss = Miss::nearest(route.name(), candidates.iter().copied().filter_map(compare));
        let nearest = candidates.into_iter().find(|call| Some(self.calls[*call].step) == miss.nearest_step);
        if let Some(recorded) = nearest.and_then(|call| self.recorded_document(call)) {
            miss.ignore =
                miss.ignore.iter().flat_map(|path| suggest::for_field(path, &recorded.body, &asked.body)).collect();
        }
        miss
    }

    /// Nothing was recorded on this route, so the nearest is the next call of the same protocol.
    fn explain_route(&self, route: &Route) -> Miss {
        let is_mcp = |route: &Route| matches!(route, Route::Mcp(..));
        let next = self.calls.iter().find(|call| !call.is_used && is_mcp(&call.route) == is_mcp(route));
        let differences = next.map(|next| Difference {
            path: "the destination".into(),
            recorded: Some(next.route.name().into()),
            replayed: Some(route.name().into()),
            differing_bytes: 0,
        });
        let miss = Miss::new(route.name(), MissCause::NoMatch, next.map(|next| next.step));
        let ignore = match (next.map(|next| &next.route), route) {
            (Some(Route::Http(recorded)), Route::Http(live)) => suggest::for_target(recorded, live),
            _ => Vec::new(),
        };
        Miss { differences: differences.into_iter().collect(), ignore, ..miss }
    }
}
