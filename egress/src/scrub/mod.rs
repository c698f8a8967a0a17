//! Takes the values of credentials out of bytes before a caller or the journal sees them.

mod context;
mod events;
mod known;
mod spellings;
mod stream;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use verbatim_format::http::Head;
use verbatim_format::{Mask, StepText};
use verbatim_providers::api_of_path;

use self::context::ShortValue;
pub(crate) use self::context::is_replacement;
use self::known::{KnownValues, Spelling};
pub use self::stream::ScrubStream;

/// The shortest value that is masked wherever it occurs. Masking a shorter one would damage ordinary text.
pub const MIN_SECRET_LEN: usize = 8;
/// Stands for a credential that has no name of its own.
pub const CREDENTIAL: &str = "[credential]";
/// Stands for a header's value that is not recorded, whatever it was.
pub const MASKED: &str = "[masked]";

/// A value to keep out of the journal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Credential {
    /// The variable, option, header or field that held it. It is empty if none did.
    pub name: String,
    /// The value.
    pub value: String,
    /// What stands in its place.
    pub replacement: String,
}

impl Credential {
    /// One that [`CREDENTIAL`] stands for.
    pub fn new(name: &str, value: &str) -> Self {
        Self { name: name.into(), value: value.into(), replacement: CREDENTIAL.into() }
    }

    /// Whether ordinary text could hold the value by chance, as it could hold `anything`, `lm-studio` or `1234`.
    fn is_short(&self) -> bool {
        let is_word = self.value.len() <= 12
            && self.value.bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte));
        is_word || self.value.len() < MIN_SECRET_LEN
    }
}

/// A value with its spellings worked out, from which any number of scrubbers can be made.
pub(crate) struct SpelledValue {
    long: Vec<Spelling>,
    short: Vec<ShortValue>,
}

impl SpelledValue {
    pub fn of_secret(value: &str, replacement: &str) -> Self {
        Self { long: Spelling::all_of(value, replacement), short: Vec::new() }
    }

    pub fn of_credential(credential: &Credential) -> Self {
        if credential.is_short() {
            Self { long: Vec::new(), short: ShortValue::spellings_of(credential) }
        } else {
            Self::of_secret(&credential.value, &credential.replacement)
        }
    }
}

/// Gives the sorted ranges of a text that look like secrets, whoever they belong to.
pub type Scan = fn(&[u8]) -> Vec<Range<usize>>;

/// Replaces the values of a fixed set of credentials. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Scrubber {
    known: Option<Arc<KnownValues>>,
    short: Arc<[ShortValue]>,
    scan: Option<Scan>,
    /// The text is an error, which may quote a short value anywhere.
    is_error: bool,
    /// The text may be part of a token exchange, whose values are not known beforehand.
    has_token_fields: bool,
    /// The text is from an endpoint that issues tokens, where even a field named `value` holds one.
    issues_tokens: bool,
    /// The caller brings credentials of its own, which a query may hold.
    masks_queries: bool,
    /// The length of the stream has been announced, so each replacement is cut or padded to the length of its value.
    keeps_length: bool,
    /// Another party's scrubber, which applies to whole texts but not to streams.
    other: Option<Arc<Scrubber>>,
}

/// A range of text to replace.
struct Found<'a> {
    range: Range<usize>,
    replacement: &'a str,
}

/// Where a replacement stands in scrubbed text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    /// Where it begins.
    pub offset: u64,
    /// How many bytes it replaced.
    pub length: u64,
    /// How long it is.
    pub replacement_length: u64,
}

impl Span {
    /// The span as a step records it.
    pub fn in_text(self, text: StepText) -> Mask {
        Mask { text, offset: self.offset, length: self.length, replacement_length: self.replacement_length }
    }
}

/// Scrubbed bytes, and where they were changed.
pub struct Masked<'a> {
    /// They are borrowed if nothing was found.
    pub bytes: Cow<'a, [u8]>,
    /// Each replacement, in order.
    pub spans: Vec<Span>,
}

impl Scrubber {
    /// Masks each value wherever it occurs, even one that is a word. Takes the values and their replacements.
    pub fn new<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        Self::of_both(secrets, &[])
    }

    /// Masks a short or word-like value only beside its name or in an error, and any other wherever it occurs.
    pub fn of(credentials: &[Credential]) -> Self {
        Self::of_both([], credentials)
    }

    /// Masks `secrets` as [`Self::new`] does, and `credentials` as [`Self::of`] does.
    pub fn of_both<'a>(secrets: impl IntoIterator<Item = (&'a str, &'a str)>, credentials: &'a [Credential]) -> Self {
        let secrets = secrets.into_iter().map(|(value, replacement)| SpelledValue::of_secret(value, replacement));
        Self::of_spelled(&secrets.chain(credentials.iter().map(SpelledValue::of_credential)).collect::<Vec<_>>())
    }

    /// A spelling that two values share keeps the replacement of the first.
    pub(crate) fn of_spelled<'a>(values: impl IntoIterator<Item = &'a SpelledValue>) -> Self {
        let mut long = Vec::new();
        let mut short = Vec::new();
        for value in values {
            long.extend_from_slice(&value.long);
            short.extend_from_slice(&value.short);
        }
        Self { known: KnownValues::new(long).map(Arc::new), short: short.into(), ..Self::default() }
    }

    /// The scrubber for an outside process, which also masks what `scan` finds and the values that a URL names.
    pub fn for_process(self, scan: Option<Scan>) -> Self {
        Self { masks_queries: true, ..self.with_scan(scan) }
    }

    pub(crate) fn with_scan(self, scan: Option<Scan>) -> Self {
        Self { scan, ..self }
    }

    pub(crate) fn keeping_length(self, keeps_length: bool) -> Self {
        Self { keeps_length, ..self }
    }

    /// The scrubber for a request to this path or URL, and for its response.
    ///
    /// A conversation may well be about tokens, so their fields are masked only outside the paths of a model API.
    pub fn for_path(&self, path: &str) -> Self {
        let path = path.split('?').next().unwrap_or_default();
        let mut ends = path.match_indices('/').map(|(end, _)| end).chain([path.len()]);
        let has_token_fields = !ends.any(|end| api_of_path(&path[..end]).is_some());
        let endpoint = path.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let endings = ["token", "tokens", "secrets", "login", "signin", "auth", "authenticate"];
        let issues_tokens = has_token_fields && endings.iter().any(|end| endpoint.ends_with(end));
        Self { has_token_fields, issues_tokens, ..self.clone() }
    }

    /// Also masks what `other` would, in one pass, so that each span has its place in the same text.
    pub fn and(self, other: &Self) -> Self {
        Self { other: (!other.is_empty()).then(|| Arc::new(other.clone())), ..self }
    }

    /// The scrubber for a text that may be an error.
    pub fn for_error(&self, is_error: bool) -> Self {
        let other = self.other.as_ref().map(|other| Arc::new(other.for_error(is_error)));
        Self { is_error, other, ..self.clone() }
    }

    /// Whether it would never mask anything.
    pub fn is_empty(&self) -> bool {
        self.known.is_none() && self.other.is_none() && !self.needs_context()
    }

    /// Whether what it masks depends on the text around a value.
    fn needs_context(&self) -> bool {
        !self.short.is_empty() || self.scan.is_some() || self.has_token_fields
    }

    /// What to replace, in order and with no overlap.
    fn find(&self, bytes: &[u8]) -> Vec<Found<'_>> {
        let mut found: Vec<_> = self.known.iter().flat_map(|known| known.find(bytes)).collect();
        found.extend(self.short.iter().flat_map(|short| short.find(bytes, self.is_error)));
        found.extend(self.other.iter().flat_map(|other| other.find(bytes)));
        let fields = self.has_token_fields.then(|| context::token_fields(bytes));
        let scanned = self.scan.map(|scan| scan(bytes));
        let issued = self.issues_tokens.then(|| context::issued_values(bytes));
        let quoted = (self.has_token_fields && self.is_error).then(|| context::quoted_tokens(bytes));
        let ranges = [fields, scanned, issued, quoted].into_iter().flatten().flatten();
        found.extend(ranges.map(|range| Found { range, replacement: CREDENTIAL }));
        without_overlaps(found)
    }

    /// Whether the scan masks a value for no other reason than a bare `token` or `key` before it. Data is labelled so too.
    pub fn masks_doubtful_value(&self, bytes: &[u8]) -> bool {
        let Some(scan) = self.scan else { return false };
        scan(bytes).into_iter().any(|range| {
            let value = &bytes[range.clone()];
            context::ends_in_bare_label(&bytes[..range.start]) && scan(value).is_empty() && !self.finds_any(value)
        })
    }

    /// Replaces every credential, and says where.
    pub fn mask<'a>(&self, bytes: &'a [u8]) -> Masked<'a> {
        replace(bytes, &self.find(bytes))
    }

    /// The same for a URL or a `METHOD url` target, in which a process may name a credential as a parameter.
    pub fn mask_url<'a>(&self, url: &'a str) -> Masked<'a> {
        let named = context::query_values(url)
            .filter(|_| self.masks_queries)
            .map(|range| Found { range, replacement: CREDENTIAL });
        replace(url.as_bytes(), &without_overlaps(named.chain(self.find(url.as_bytes())).collect()))
    }

    /// The same for the stored head of a response, whose `Location` or `Link` may hand out a new credential.
    pub fn mask_head<'a>(&self, head: &'a [u8]) -> Masked<'a> {
        let values = context::location_values(head);
        let mut found = self.find(head);
        // A value that is found by its name alone runs on past the bracket that ends a link.
        let ends_link = |value: &Range<usize>| head.get(value.end) == Some(&b'>');
        found.retain(|found| !values.iter().any(|value| value.start == found.range.start && ends_link(value)));
        found.extend(values.into_iter().map(|range| Found { range, replacement: CREDENTIAL }));
        replace(head, &without_overlaps(found))
    }

    /// Replaces these ranges with [`MASKED`], and every credential outside them.
    pub(crate) fn mask_with<'a>(&self, bytes: &'a [u8], ranges: Vec<Range<usize>>) -> Masked<'a> {
        let given = ranges.into_iter().map(|range| Found { range, replacement: MASKED });
        replace(bytes, &without_overlaps(given.chain(self.find(bytes)).collect()))
    }

    /// The bytes with every credential replaced.
    pub fn scrub(&self, bytes: &[u8]) -> Vec<u8> {
        self.mask(bytes).bytes.into_owned()
    }

    /// The text with every credential replaced.
    pub fn scrub_text(&self, text: &str) -> String {
        String::from_utf8_lossy(&self.scrub(text.as_bytes())).into_owned()
    }

    /// A command line with every credential replaced. A short value is found after the word that names it.
    pub fn scrub_words(&self, words: &[String]) -> Vec<String> {
        let masked = self.scrub(serde_json::Value::from(words).to_string().as_bytes());
        serde_json::from_slice(&masked).unwrap_or_else(|_| vec![String::from_utf8_lossy(&masked).into()])
    }

    /// The length of the longest spelling of a value that is masked wherever it occurs.
    pub fn longest_spelling(&self) -> usize {
        self.known.as_ref().map_or(0, |known| known.longest_spelling())
    }

    /// Whether the bytes hold a value that is masked wherever it occurs.
    pub fn finds_any(&self, bytes: &[u8]) -> bool {
        self.touches(bytes, 0..bytes.len())
    }

    /// Whether the text holds such a value, whatever the case of its letters.
    pub(crate) fn finds_in_any_case(&self, text: &str) -> bool {
        self.known.as_ref().is_some_and(|known| known.is_in_any_case(text))
            || self.other.as_ref().is_some_and(|other| other.finds_in_any_case(text))
    }

    /// Whether any byte in `range` is part of such a value or, if the range is empty, whether it lies inside one.
    pub fn touches(&self, bytes: &[u8], range: Range<usize>) -> bool {
        let mut found = self.known.iter().flat_map(|known| known.find(bytes));
        found.any(|secret| secret.range.start < range.end && range.start < secret.range.end)
    }

    /// Scrubs the body of the response with this head as its parts arrive.
    pub fn stream(&self, head: &Head) -> ScrubStream {
        ScrubStream::new(self.for_error(head.status >= 400), head)
    }
}

/// Sorts ranges and merges those that overlap. The earliest decides the replacement, and of those the first given.
fn without_overlaps(mut found: Vec<Found>) -> Vec<Found> {
    found.sort_by_key(|found| found.range.start);
    found.dedup_by(|later, earlier| {
        let overlaps = later.range.start < earlier.range.end;
        if overlaps {
            earlier.range.end = earlier.range.end.max(later.range.end);
        }
        overlaps
    });
    found
}

fn replace<'a>(bytes: &'a [u8], found: &[Found]) -> Masked<'a> {
    replace_with(bytes, found, false)
}

fn replace_with<'a>(bytes: &'a [u8], found: &[Found], keeps_length: bool) -> Masked<'a> {
    if found.is_empty() {
        return Masked { bytes: bytes.into(), spans: Vec::new() };
    }
    let mut masked = Vec::with_capacity(bytes.len());
    let mut spans = Vec::new();
    let mut done = 0;
    for Found { range, replacement } in found {
        masked.extend_from_slice(&bytes[done..range.start]);
        let offset = masked.len() as u64;
        let new_length = if keeps_length { range.len() } else { replacement.len() };
        spans.push(Span { offset, length: range.len() as u64, replacement_length: new_length as u64 });
        masked.extend(replacement.bytes().chain(std::iter::repeat(b'*')).take(new_length));
        done = range.end;
    }
    masked.extend_from_slice(&bytes[done..]);
    Masked { bytes: masked.into(), spans }
}
