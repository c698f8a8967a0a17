//! Parses the text of a filter into terms.

use std::ops::RangeInclusive;

use jiff::tz::TimeZone;
use jiff::{Span, Timestamp, civil};
use strum::IntoEnumIterator;
use verbatim_format::text::without_bom;
use verbatim_format::{Kind, Origin, Status};

use super::{Filter, HostPattern, LabelPattern, Pattern, Phrase, Term, Test};
use crate::view::Time;

const MAX_LENGTH: usize = 4096;
const FIELDS: &str = "kind, component, origin, tool, host, path, outcome, step, name, label, since, until";
const ORIGINS: [Origin; 4] = [Origin::Confined, Origin::Contained, Origin::Observed, Origin::Imported];
const OUTCOMES: [Option<Status>; 5] =
    [Some(Status::Ok), Some(Status::Error), Some(Status::Denied), Some(Status::Incomplete), None];

/// Why the text of a filter cannot be parsed.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FilterError {
    /// The filter is longer than the limit.
    #[error("the filter is longer than {MAX_LENGTH} bytes; search for a part of the text")]
    TooLong,
    /// A quote is not closed.
    #[error("a quote is not closed; write \\\" for a quote inside one")]
    OpenQuote,
    /// The word before a colon is not a field.
    #[error("`{0}:` is not a field; use one of {FIELDS}, or put the text in quotes")]
    Field(String),
    /// This term has no value.
    #[error("`{0}` lacks a value; to search for it as text, put it in quotes")]
    Empty(String),
    /// This term begins with `--`, so it is probably a mistyped option.
    #[error("`{0}` is neither an option nor a term such as step:7; to search for it as text, put it in quotes")]
    Option(String),
    /// A value is not one of those that its field allows.
    #[error("`{value}` is not {what}; use one of {choices}")]
    Choice {
        /// What the value should be, such as `a kind`.
        what: &'static str,
        /// The value that was typed.
        value: String,
        /// The allowed values, separated by commas.
        choices: String,
    },
    /// This value is not a step or a range of steps.
    #[error("`{0}` is not a step or a range of steps, such as 7, 7..20, 7.. or ..20")]
    Step(String),
    /// This value is not a single time.
    #[error("`{0}` is not one time, such as 2026-03-01, 2026-03-01T09:30 (both UTC) or 2h (ago)")]
    Time(String),
    /// A value is too large to compile.
    #[error("the filter is too complex: {0}")]
    Pattern(#[from] regex::Error),
}

/// One term as it was typed, and taken apart.
#[derive(Default)]
struct RawTerm {
    typed: String,
    is_negated: bool,
    field: Option<String>,
    values: Vec<String>,
}

fn split(text: &str) -> Result<Vec<RawTerm>, FilterError> {
    let mut words = Vec::new();
    let mut rest = without_bom(text).trim_start();
    while !rest.is_empty() {
        let mut word = RawTerm { is_negated: rest.starts_with('-'), ..RawTerm::default() };
        let mut body = &rest[usize::from(word.is_negated)..];
        if let Some((field, values)) = body.split_once(':')
            && !field.is_empty()
            && field.chars().all(|letter| letter.is_ascii_alphabetic())
            && !values.starts_with("//")
        {
            word.field = Some(field.to_ascii_lowercase());
            body = values;
        }
        let mut letters = body.chars();
        let mut value = String::new();
        let mut is_quoted = false;
        while let Some(letter) = letters.next() {
            match letter {
                '"' => is_quoted = !is_quoted,
                '\\' if letters.as_str().starts_with(['"', '\\']) && is_quoted => value.extend(letters.next()),
                ',' if !is_quoted => word.values.push(std::mem::take(&mut value)),
                _ if letter.is_whitespace() && !is_quoted => break,
                _ => value.push(letter),
            }
        }
        if is_quoted {
            return Err(FilterError::OpenQuote);
        }
        word.values.push(value);
        word.values.retain(|value| !value.is_empty());
        word.typed = rest[..rest.len() - letters.as_str().len()].trim_end().into();
        words.push(word);
        rest = letters.as_str().trim_start();
    }
    Ok(words)
}

fn choose<T: Copy>(what: &'static str, value: &str, choices: &[(T, &str)]) -> Result<T, FilterError> {
    let found = choices.iter().find(|(_, name)| name.eq_ignore_ascii_case(value));
    found.map(|(choice, _)| *choice).ok_or_else(|| {
        let choices = choices.iter().map(|(_, name)| *name).collect::<Vec<_>>().join(", ");
        FilterError::Choice { what, value: value.into(), choices }
    })
}

/// Parses a step or a range of steps, such as `7`, `7..20`, `7..` or `..20`.
pub fn steps(value: &str) -> Result<RangeInclusive<u64>, FilterError> {
    let (first, last) = value.split_once("..").or(value.split_once('-')).unwrap_or((value, value));
    let bound = |text: &str, open| if text.is_empty() { Some(open) } else { text.parse().ok() };
    let range = bound(first, 1).zip(bound(last, u64::MAX)).map(|(first, last)| first..=last);
    range.filter(|range| !range.is_empty()).ok_or_else(|| FilterError::Step(value.into()))
}

/// A date alone means `time_of_day` on it.
fn time(value: &str, time_of_day: civil::Time, now: Time) -> Option<Time> {
    let in_utc = |time: civil::DateTime| TimeZone::UTC.to_timestamp(time).ok();
    let timestamp = if let Ok(timestamp) = value.parse::<Timestamp>() {
        timestamp
    } else if let Ok(time) = value.parse::<civil::DateTime>() {
        in_utc(if value.contains(['T', 't', ' ']) { time } else { time.date().to_datetime(time_of_day) })?
    } else {
        let now = Timestamp::from_microsecond(now.0).ok()?.to_zoned_datetime(TimeZone::UTC);
        now.checked_sub(value.parse::<Span>().ok()?.abs()).ok()?.timestamp()
    };
    Some(Time(timestamp.as_microsecond()))
}

fn test(word: &RawTerm, now: Time) -> Result<Test, FilterError> {
    fn each<T, E: Into<FilterError>>(
        word: &RawTerm,
        parse: impl Fn(&str) -> Result<T, E>,
    ) -> Result<Vec<T>, FilterError> {
        if word.values.is_empty() {
            return Err(FilterError::Empty(word.typed.clone()));
        }
        word.values.iter().map(|value| parse(value).map_err(Into::into)).collect()
    }
    let one_time = |time_of_day| {
        let value = each(word, |value| Ok::<_, FilterError>(value.to_owned()))?.join(",");
        time(&value, time_of_day, now).filter(|_| word.values.len() == 1).ok_or(FilterError::Time(value))
    };
    let outcomes = OUTCOMES.map(|outcome| (outcome, Status::name(outcome)));
    let origins = ORIGINS.map(|origin| (origin, origin.into_str()));
    Ok(match word.field.as_deref() {
        None if word.typed.starts_with("--") => return Err(FilterError::Option(word.typed.clone())),
        None => Test::Text(each(word, Phrase::new)?),
        Some("kind") => Test::Kind(each(word, |value| {
            choose("a kind", value, &Kind::iter().map(|kind| (kind, kind.into_str())).collect::<Vec<_>>())
        })?),
        Some("outcome") => Test::Outcome(each(word, |value| choose("an outcome", value, &outcomes))?),
        Some("origin") => Test::Origin(each(word, |value| choose("an origin", value, &origins))?),
        Some("component") => Test::Component(each(word, Pattern::name)?),
        Some("name") => Test::Name(each(word, Pattern::name)?),
        Some("label") => Test::Label(each(word, LabelPattern::new)?),
        Some("tool") => Test::Tool(each(word, Pattern::tool)?),
        Some("path") => Test::Path(each(word, Pattern::path)?),
        Some("host") => Test::Host(each(word, |value| {
            let url = url::Url::parse(value).ok().filter(|url| url.has_host());
            HostPattern::new(url.as_ref().map_or(value, |url| url.authority()))
        })?),
        Some("step") => Test::Step(each(word, steps)?),
        Some("since") => Test::Since(one_time(civil::Time::MIN)?),
        Some("until") => Test::Until(one_time(civil::Time::MAX)?),
        Some(field) => return Err(FilterError::Field(field.into())),
    })
}

impl Filter {
    /// Parses a filter. A relative time such as `since:2h` counts back from the present.
    pub fn parse(text: &str) -> Result<Self, FilterError> {
        Self::parse_at(text, Time(Timestamp::now().as_microsecond()))
    }

    /// Parses a filter in which a relative time counts back from `now`.
    pub fn parse_at(text: &str, now: Time) -> Result<Self, FilterError> {
        if text.len() > MAX_LENGTH {
            return Err(FilterError::TooLong);
        }
        let term = |word: &RawTerm| Ok(Term { is_negated: word.is_negated, test: test(word, now)? });
        Ok(Self { terms: split(text)?.iter().map(term).collect::<Result<_, FilterError>>()? })
    }
}
