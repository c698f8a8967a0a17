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

pub(super) struct Search<'a> {
    journal: &'a Journal,
    pub matcher: &'a TextMatcher,
    margin: usize,
    /// Whether the text that is being searched is a component's code.
    is_in_code: bool,
    /// The start and end of each large body that was searched.
    searched: BTreeMap<u64, u64>,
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
                let searched = if is_whole { self.search_text(&[body]) } else { Ok(()) };
                self.is_in_code = false;
                searched
            }
            Item::Stream(bodies) => self.search_text(bodies),
            Item::Unerasable { what, text } => {
                self.search_unerasable(what, text);
                Ok(())
            }
        })?;
        // A crash can leave pieces whose record never came.
        named.gaps(run).into_iter().try_for_each(|gap| self.search_text(&[gap]))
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
        for unsearched in stretches {
            for (range, own) in encodings::windows(unsearched, text.length(), self.margin, self.overlap()) {
                let window = self.read(&text, range.clone())?;
                let is_cut_before = range.start > 0;
                let is_cut_after = range.end < text.length();
                decoding.search_plain(&window.plain.bytes, 0, &mut |cause, hit| {
                    // A pattern can mistake the window's edge for the text's edge. A match at the edge counts only if
                    // it touches the window's own part, since the rest is searched elsewhere with its context.
                    let is_cut =
                        (is_cut_before && hit.start == 0) || (is_cut_after && hit.end == window.plain.bytes.len());
                    self.mark(&window, cause, hit, is_cut.then_some(&own));
                });
            }
        }
        Ok(())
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
