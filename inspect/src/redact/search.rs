//! Finds the pieces of a journal that hold a match.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use verbatim_format::{Body, Extent, Journal, ReadError};

use super::decoded::Decoded;
use super::encodings::{self, DecodingSearch, MAX_INFLATED};
use super::matcher::{Cause, TextMatcher};
use super::shown::ShownMatch;
use super::texts::{self, Item, Location};

/// A body is not searched again where it copies an earlier one, except this near the edges of the copy.
const MIN_MARGIN: usize = 32 << 10;
/// The least margin before the end of a request's messages, when the messages are searched in a later request.
const MIN_CLOSING_MARGIN: usize = 256;
/// This is enough for several conversations at once.
const MAX_WAITING: usize = 32;
/// A stream spends hundreds of bytes on each few letters, so its windows overlap more.
const MIN_OVERLAP: usize = 1 << 20;
/// This much of a text shows whether it is compressed, since it is more than a block of zstd.
pub(super) const PROBE: usize = 256 << 10;
/// Stands for an erased piece. It ends a line, so that what follows is not taken for part of a string.
const ERASED_PIECE: &[u8] = b"\n\n";

/// A piece that is to be erased.
pub(super) struct Mark {
    pub frame: u64,
    pub span: u64,
    pub causes: BTreeSet<Cause>,
}

/// The pieces to erase, by the start of each in the run.
#[derive(Default)]
pub(super) struct Marks(pub BTreeMap<u64, Mark>);

impl Marks {
    pub fn add(&mut self, extent: &Extent, cause: Cause) {
        if !extent.is_erased {
            let mark = Mark { frame: extent.frame, span: extent.piece.span, causes: BTreeSet::new() };
            self.0.entry(extent.piece.start).or_insert(mark).causes.insert(cause);
        }
    }

    pub fn has(&self, extent: &Extent, cause: Cause) -> bool {
        self.0.get(&extent.piece.start).is_some_and(|mark| mark.causes.contains(&cause))
    }

    /// The bytes and causes of the marked pieces, by the first body that holds each.
    pub fn locate(&self, journal: &Journal, frames: u64) -> Result<Located, ReadError> {
        let mut located = Located::new();
        let mut left = BTreeMap::new();
        left.extend(self.0.iter().map(|(start, mark)| (*start, mark)));
        let mut add = |location: &Location, mark: &Mark| {
            let (bytes, causes) = located.entry(location.clone()).or_default();
            *bytes += mark.span;
            let is_named = mark.causes.contains(&Cause::Step);
            causes.extend(mark.causes.iter().filter(|cause| !is_named || **cause != Cause::Repeat));
        };
        if !left.is_empty() {
            texts::for_each(journal, frames, &mut |_| (), &mut |item| {
                if let Item::Body { location, body, .. } = item {
                    left.extract_if(body.start..body.end(), |_, _| true).for_each(|(_, mark)| add(&location, mark));
                }
                Ok::<_, ReadError>(())
            })?;
        }
        left.values().for_each(|mark| add(&Location { part: "unfinished_record", ..Location::default() }, mark));
        Ok(located)
    }
}

pub(super) type Located = BTreeMap<Location, (u64, BTreeSet<Cause>)>;

/// Bodies that are searched as one text. Offsets count spans, so a tiny body takes up its padded size.
struct JoinedBodies<'a> {
    bodies: &'a [Body],
    ends: Vec<usize>,
}

/// A part of a text that has been read.
#[derive(Default)]
struct Window {
    /// The bytes, whose sources are offsets in the text.
    plain: Decoded,
    /// The extents that were read, each with the offset at which it begins.
    extents: Vec<(usize, Extent)>,
}

impl<'a> JoinedBodies<'a> {
    fn new(bodies: &'a [Body]) -> Self {
        let ends = bodies.iter().scan(0, |end, body| {
            *end += body.span as usize;
            Some(*end)
        });
        Self { bodies, ends: ends.collect() }
    }

    fn length(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The ranges of the run behind a range of the text.
    fn cut(&self, range: Range<usize>) -> impl Iterator<Item = Body> {
        let first = self.ends.partition_point(|end| *end <= range.start);
        self.bodies[first..].iter().zip(&self.ends[first..]).map_while(move |(body, end)| {
            let start = end - body.span as usize;
            let from = range.start.max(start);
            let to = range.end.min(*end);
            (from < to).then(|| Body { start: body.start + (from - start) as u64, span: (to - from) as u64 })
        })
    }
}

/// A request that is not searched yet, since the next may resend its messages. They are then searched in that one, so
/// that many turns share one margin.
struct WaitingRequest {
    body: Body,
    /// The ranges that must be searched in it. The first may include messages that earlier requests sent.
    unsearched: Vec<Range<usize>>,
}

pub(super) struct Search<'a> {
    journal: &'a Journal,
    pub matcher: &'a TextMatcher,
    margin: usize,
    /// Whether the text that is being searched is a component's code.
    is_in_code: bool,
    /// The start and end of each large body that was searched.
    searched: BTreeMap<u64, u64>,
    /// By the start of each in the run.
    waiting: BTreeMap<u64, WaitingRequest>,
    /// How much text has been read.
    #[cfg(test)]
    pub bytes_read: usize,
    pub marks: Marks,
    /// What matched and cannot be erased.
    pub unerasable: BTreeSet<(Cause, &'static str)>,
    /// The causes that matched anywhere.
    pub causes: BTreeSet<Cause>,
}

impl<'a> Search<'a> {
    pub fn new(journal: &'a Journal, matcher: &'a TextMatcher, marks: Marks) -> Self {
        // A byte that is escaped twice can take seven bytes.
        let margin = MIN_MARGIN.max(8 * matcher.longest_text());
        Self {
            journal,
            matcher,
            margin,
            is_in_code: false,
            searched: BTreeMap::new(),
            waiting: BTreeMap::new(),
            #[cfg(test)]
            bytes_read: 0,
            marks,
            unerasable: BTreeSet::new(),
            causes: BTreeSet::new(),
        }
    }

    pub fn overlap(&self) -> usize {
        MIN_OVERLAP.max(self.margin)
    }

    fn decoding(&self) -> DecodingSearch<'a> {
        let decoding = DecodingSearch::new(self.matcher, self.overlap()).in_code(self.is_in_code);
        // What is collected is masked everywhere, so it must not take in the first word of the next message.
        if self.matcher.is_collecting() { decoding.joining_only_events() } else { decoding }
    }

    /// Searches the first `frames` frames.
    pub fn run(&mut self, frames: u64, progress: &mut dyn FnMut(u64)) -> Result<(), ReadError> {
        let mut named = Coverage::default();
        let run = texts::for_each(self.journal, frames, progress, &mut |item| match item {
            Item::Body { body, is_whole, location } => {
                named.add(body);
                self.is_in_code = location.part == "code";
                let searched = match location.part {
                    // A pattern's match can be of any shape, so each request gets its whole margin.
                    "request" if !self.matcher.has_patterns() => self.search_request(body),
                    _ if is_whole => self.search_text(&[body]),
                    _ => Ok(()),
                };
                self.is_in_code = false;
                searched
            }
            Item::Stream(bodies) => self.search_text(bodies),
            Item::Unerasable { what, text } => {
                self.search_unerasable(what, text);
                Ok(())
            }
        });
        // What was read before a failure may still be shown.
        std::mem::take(&mut self.waiting).into_values().try_for_each(|request| self.search_waiting(request))?;
        // A crash can leave pieces whose record never came.
        named.gaps(run?).into_iter().try_for_each(|gap| self.search_text(&[gap]))
    }

    pub fn search_unerasable(&mut self, what: &'static str, text: &str) {
        self.matcher.find(text.as_bytes(), &mut |cause, _| {
            if cause != Cause::Repeat {
                self.causes.insert(cause);
                self.unerasable.insert((cause, what));
            }
        });
    }

    /// Marks the pieces behind each match that a view of the searched journal shows, unless the search of the bytes has
    /// found the same there, and so knows more exactly where.
    pub fn add_missed(&mut self, shown: Vec<ShownMatch>) {
        let is_missed = |shown: &ShownMatch| !shown.extents.iter().any(|extent| self.marks.has(extent, shown.cause));
        let missed: Vec<_> = shown.into_iter().filter(is_missed).collect();
        self.add_shown(&missed);
    }

    /// Marks all the pieces behind the matches, and returns whether any was not marked yet.
    pub fn add_shown(&mut self, shown: &[ShownMatch]) -> bool {
        let before = self.marks.0.len();
        for ShownMatch { cause, extents } in shown {
            self.causes.insert(*cause);
            extents.iter().for_each(|extent| self.marks.add(extent, *cause));
        }
        self.marks.0.len() > before
    }

    /// Searches code that is not in the run.
    pub fn search_code(&mut self, bytes: &[u8]) -> BTreeSet<Cause> {
        let mut causes = BTreeSet::new();
        self.decoding().in_code(true).search(bytes, 0, &mut |cause, _| _ = causes.insert(cause));
        self.causes.extend(&causes);
        causes
    }

    fn search_text(&mut self, bodies: &[Body]) -> Result<(), ReadError> {
        let text = JoinedBodies::new(bodies);
        let decoding = self.decoding();
        if text.length() <= 2 * self.margin {
            let window = self.read(&text, 0..text.length())?;
            decoding.search(&window.plain.bytes, 0, &mut |cause, range| self.mark(&window, cause, range, None));
            return Ok(());
        }
        self.search_compressed(&text, &decoding)?;
        let stretches = match bodies {
            [body] => self.unsearched_ranges(*body)?,
            _ => std::iter::once(0..text.length()).collect(),
        };
        stretches.into_iter().try_for_each(|unsearched| self.search_range(&text, unsearched, 0))
    }

    /// Searches a range with its margins, but nothing before `first`.
    fn search_range(&mut self, text: &JoinedBodies, unsearched: Range<usize>, first: usize) -> Result<(), ReadError> {
        let decoding = self.decoding();
        for (range, own) in encodings::windows(unsearched, text.length(), self.margin, self.overlap()) {
            let range = range.start.max(first)..range.end;
            let window = self.read(text, range.clone())?;
            let is_cut_before = range.start > 0;
            let is_cut_after = range.end < text.length();
            decoding.search_plain(&window.plain.bytes, 0, &mut |cause, hit| {
                // A pattern can mistake the window's edge for the text's edge. A match at the edge counts only if it
                // touches the window's own part, since the rest is searched elsewhere with its context.
                let is_cut = (is_cut_before && hit.start == 0) || (is_cut_after && hit.end == window.plain.bytes.len());
                self.mark(&window, cause, hit, is_cut.then_some(&own));
            });
        }
        Ok(())
    }

    /// Searches a request now, or makes it wait if it is JSON.
    fn search_request(&mut self, body: Body) -> Result<(), ReadError> {
        let bodies = [body];
        let text = JoinedBodies::new(&bodies);
        let may_wait = text.length() > MIN_CLOSING_MARGIN && !self.waiting.contains_key(&body.start) && {
            let front = self.read(&text, 0..MIN_CLOSING_MARGIN)?.plain.bytes;
            front.starts_with(b"{") && !encodings::may_be_compressed(&front)
        };
        if !may_wait {
            return self.search_text(&bodies);
        }
        let mut unsearched = self.unsearched_ranges(body)?;
        let Some(first) = unsearched.first_mut() else { return Ok(()) };
        let resent = self.take_resent_messages(body)?;
        first.start = resent.as_ref().map_or(first.start, |resent| resent.start.min(first.start));
        let request = WaitingRequest { body, unsearched };
        // Each branch of a conversation searches all that is still waiting, so that must stay small.
        if resent.is_some_and(|resent| resent.len() > 2 * self.margin) {
            return self.search_waiting(request);
        }
        self.waiting.insert(body.start, request);
        match (self.waiting.len() > MAX_WAITING).then(|| self.waiting.pop_first()).flatten() {
            Some((_, oldest)) => self.search_waiting(oldest),
            None => Ok(()),
        }
    }

    fn search_waiting(&mut self, request: WaitingRequest) -> Result<(), ReadError> {
        let bodies = [request.body];
        let text = JoinedBodies::new(&bodies);
        request.unsearched.into_iter().try_for_each(|range| self.search_range(&text, range, 0))
    }

    /// If a request begins as a waiting one does up to the end of its messages, this searches the rest of the waiting
    /// one. It gives the range of the messages that must then be searched in the new request.
    fn take_resent_messages(&mut self, body: Body) -> Result<Option<Range<usize>>, ReadError> {
        let Some(&(0, source)) = self.journal.copies(body)?.first() else { return Ok(None) };
        let Some(earlier) = self.waiting.get(&source.start) else { return Ok(None) };
        let end = source.span as usize;
        let own = earlier.unsearched[0].clone();
        let bodies = [earlier.body];
        let text = JoinedBodies::new(&bodies);
        if !own.contains(&end) {
            return Ok(None);
        }
        let Some(first) = self.start_of_closing(&text, end)? else { return Ok(None) };
        let mut earlier = self.waiting.remove(&source.start).expect("it was just found");
        earlier.unsearched.remove(0);
        self.search_range(&text, end..own.end, first)?;
        self.search_waiting(earlier)?;
        Ok(Some(own.start..end))
    }

    /// Where to begin the search of what follows `end`, if a list of objects ends there. No encoded run or labelled
    /// value crosses such a place, so the margin need only hold a text that has those brackets in it.
    fn start_of_closing(&mut self, text: &JoinedBodies, end: usize) -> Result<Option<usize>, ReadError> {
        let margin = MIN_CLOSING_MARGIN.max(64 * self.matcher.longest_text()).min(self.margin);
        let start = end.saturating_sub(2 * margin);
        let before = self.read(text, start..end)?.plain.bytes;
        let after = self.read(text, end..text.length().min(end + 64))?.plain.bytes;
        let is_closing = before.trim_ascii_end().ends_with(b"}") && after.trim_ascii_start().starts_with(b"]");
        if !is_closing || before.len() != end - start {
            return Ok(None);
        }
        // The end of a harmless label could pass for that of a secret, so the search begins between words.
        let is_between_words = |byte: &u8| !byte.is_ascii_alphanumeric() && !b"_-".contains(byte);
        let skipped = if start == 0 { 0 } else { before[..margin].iter().position(is_between_words).unwrap_or(0) };
        Ok(Some(start + skipped))
    }

    fn search_compressed(&mut self, text: &JoinedBodies, decoding: &DecodingSearch) -> Result<(), ReadError> {
        let front = self.read(text, 0..text.length().min(256))?.plain.bytes;
        if !encodings::may_be_compressed(&front) {
            return Ok(());
        }
        let front = self.read(text, 0..text.length().min(PROBE))?.plain.bytes;
        let mut causes = BTreeSet::new();
        if text.length() > MAX_INFLATED {
            causes.extend(encodings::has_magic(&front).then_some(Cause::Unsearchable));
        } else if encodings::has_magic(&front) || !encodings::inflate(&front, 0).is_empty() {
            let bytes = self.read(text, 0..text.length())?.plain.bytes;
            decoding.search_compressed(&bytes, 0, &mut |cause, _| _ = causes.insert(cause));
        }
        for cause in causes {
            self.causes.insert(cause);
            for body in text.bodies {
                self.journal.extents(*body)?.iter().for_each(|extent| self.marks.add(extent, cause));
            }
        }
        Ok(())
    }

    /// The ranges that a body does not copy from one that was searched. An empty range marks where two copies meet.
    fn unsearched_ranges(&mut self, body: Body) -> Result<Vec<Range<usize>>, ReadError> {
        if self.searched.get(&body.start) == Some(&body.end()) {
            return Ok(Vec::new());
        }
        let mut stretches = Vec::new();
        let mut from = 0;
        for (offset, source) in self.journal.copies(body)? {
            let is_searched =
                self.searched.range(..=source.start).next_back().is_some_and(|(_, end)| source.end() <= *end);
            if is_searched && source.span as usize > 2 * self.margin {
                stretches.extend((offset > 0).then_some(from..offset as usize));
                from = (offset + source.span) as usize;
            }
        }
        stretches.push(from..body.span as usize);
        self.searched.insert(body.start, body.end());
        Ok(stretches)
    }

    fn read(&mut self, text: &JoinedBodies, range: Range<usize>) -> Result<Window, ReadError> {
        let mut window = Window::default();
        let mut offset = range.start;
        #[cfg(test)]
        {
            self.bytes_read += range.len();
        }
        for body in text.cut(range) {
            for extent in self.journal.extents(body)? {
                let source = offset..offset + extent.range.len();
                match self.journal.read_piece(extent.frame) {
                    Ok(plain) if plain.len() as u64 == extent.piece.span => {
                        window.plain.push(&plain[extent.range.clone()], source.clone());
                    }
                    Ok(padded) => window.plain.push(&padded, source.clone()),
                    Err(ReadError::Erased) => window.plain.push(ERASED_PIECE, source.clone()),
                    Err(ReadError::Malformed(_)) => self.marks.add(&extent, Cause::Unsearchable),
                    Err(error) => return Err(error),
                }
                window.extents.push((offset, extent));
                offset = source.end;
            }
        }
        Ok(window)
    }

    /// Marks the pieces behind a range of the window's bytes. With `only`, the match must touch that range of the text.
    fn mark(&mut self, window: &Window, cause: Cause, hit: Range<usize>, only: Option<&Range<usize>>) {
        let touches = |only: &Range<usize>| {
            window.plain.sources(hit.clone()).any(|source| source.start <= only.end && only.start <= source.end)
        };
        if !only.is_none_or(touches) {
            return;
        }
        self.causes.insert(cause);
        if self.matcher.is_collecting() && matches!(cause, Cause::Secret(_)) {
            // The events or reads between which a secret is split may each be shown alone.
            window.plain.parts(hit.clone()).for_each(|part| self.matcher.collect(part));
        }
        for source in window.plain.sources(hit) {
            let index = window.extents.partition_point(|(offset, _)| *offset <= source.start);
            self.marks.add(&window.extents[index - 1].1, cause);
        }
    }
}

/// The ranges of the run that records name, as start and end. They mostly touch, so there are few.
#[derive(Default)]
struct Coverage(BTreeMap<u64, u64>);

impl Coverage {
    fn add(&mut self, body: Body) {
        let mut start = body.start;
        let mut end = body.end();
        while let Some((&from, &to)) = self.0.range(..=end).next_back().filter(|(_, to)| **to >= start) {
            self.0.remove(&from);
            start = start.min(from);
            end = end.max(to);
        }
        self.0.insert(start, end);
    }

    fn gaps(&self, run: u64) -> Vec<Body> {
        let starts = [0].into_iter().chain(self.0.values().copied());
        let ends = self.0.keys().copied().chain([run]);
        starts
            .zip(ends)
            .filter(|(start, end)| start < end)
            .map(|(start, end)| Body { start, span: end - start })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use verbatim_format::{Call, Declaration, EndReason, Op, Opening, Origin, Role, SigningKey, Writer};

    use super::super::matcher::StepContent;
    use super::*;

    const WANTED: &str = "Ada Lovelace";

    /// Records requests that resend their history. `turn` changes the messages, and gives a setting that follows them.
    fn conversation(turns: usize, mut turn: impl FnMut(usize, &mut Vec<String>) -> String) -> Journal {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal");
        let key = SigningKey::from_seed("test", &[1; 32]);
        let writer = Writer::create(&path, Opening::new("test", Origin::Observed), key).unwrap();
        writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
        let mut history = Vec::new();
        for number in 0..turns {
            let user = turn(number, &mut history);
            let messages: Vec<_> = history.iter().map(|text| json!({"role": "user", "content": text})).collect();
            let body = json!({"messages": messages, "user": user}).to_string();
            writer.begin(None, 1, &Call::new(Op::Exchange).data(body)).unwrap();
        }
        writer.seal(EndReason::Completed).unwrap();
        Journal::load(&path).unwrap()
    }

    /// Gives the marked pieces and the bytes that were read. With a pattern, no request waits for a later one.
    fn search(journal: &Journal, patterns: &[(Cause, &str)]) -> (Vec<u64>, usize) {
        let matcher = TextMatcher::new(&[WANTED.into()], patterns, StepContent::default()).unwrap();
        let mut search = Search::new(journal, &matcher, Marks::default());
        search.run(u64::MAX, &mut |_| ()).unwrap();
        (search.marks.0.into_keys().collect(), search.bytes_read)
    }

    #[test]
    fn ten_times_the_turns_take_about_ten_times_the_reading() {
        let turn = |number, history: &mut Vec<String>| {
            history.push(format!("{number:>100}"));
            String::new()
        };
        let [short, long] = [30, 300].map(|turns| search(&conversation(turns, turn), &[]).1);
        assert!(long < 14 * short, "{short} bytes, then {long}");
    }

    #[test]
    fn a_message_that_waited_is_searched_even_beyond_the_margin() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut filler = || (0..3000).map(|_| random.choice(['a', 'b', ' ']).unwrap()).collect::<String>();
        let journal = conversation(26, |_, history| {
            history.push(format!("{}{WANTED}{}", filler(), filler()));
            String::new()
        });
        let (expected, _) = search(&journal, &[(Cause::Pattern(1), "#")]);
        assert!(expected.len() >= 26);
        assert_eq!(search(&journal, &[]).0, expected);
    }

    #[test]
    fn a_request_that_waits_loses_no_match() {
        for seed in 0..5 {
            let mut random = fastrand::Rng::with_seed(seed);
            let longest = if seed > 0 { 600 } else { 8000 };
            let journal = conversation(40, |_, history| {
                let filler: String =
                    (0..random.usize(..longest)).map(|_| random.choice(['a', 'b', ' ']).unwrap()).collect();
                let (front, back) = WANTED.split_at(random.usize(1..WANTED.len()));
                match random.usize(..12) {
                    0 => history.truncate(history.len().saturating_sub(2)),
                    1 => history.push(format!("{WANTED}{filler}")),
                    2 => history.push(format!("{filler}{WANTED}")),
                    3 => history.extend([format!("{filler}{front}"), back.into()]),
                    _ => history.push(filler),
                }
                if random.usize(..8) == 0 { WANTED.into() } else { String::new() }
            });
            let (expected, _) = search(&journal, &[(Cause::Pattern(1), "#")]);
            assert!(!expected.is_empty());
            assert_eq!(search(&journal, &[]).0, expected, "seed {seed}");
        }
    }
}
