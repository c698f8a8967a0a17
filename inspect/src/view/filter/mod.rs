//! The filter language. A filter is parsed into terms, which a journal or a catalogue then tests.

mod matcher;
mod parse;
mod pattern;

use std::ops::RangeInclusive;

use verbatim_format::{Kind, Status};

use super::{Time, Touched};

pub use matcher::Matcher;
pub use parse::{FilterError, steps as parse_steps};
pub use pattern::{HostPattern, Pattern, Phrase};

/// Every term must hold. The default has none.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub terms: Vec<Term>,
}

#[derive(Clone, Debug)]
pub struct Term {
    pub is_negated: bool,
    pub test: Test,
}

/// One of a list of alternatives must hold.
#[derive(Clone, Debug)]
pub enum Test {
    Text(Vec<Phrase>),
    Kind(Vec<Kind>),
    Component(Vec<Pattern>),
    Tool(Vec<Pattern>),
    Host(Vec<HostPattern>),
    Path(Vec<Pattern>),
    /// None is `unknown`.
    Outcome(Vec<Option<Status>>),
    Step(Vec<RangeInclusive<u64>>),
    /// The session's name.
    Name(Vec<Pattern>),
    /// At or after.
    Since(Time),
    /// At or before.
    Until(Time),
}

impl Test {
    /// None for a test that is not about tools, hosts or paths.
    pub fn holds_for(&self, touched: &Touched) -> Option<bool> {
        let any = |patterns: &[Pattern], names: &[String]| {
            patterns.iter().any(|pattern| names.iter().any(|name| pattern.matches(name)))
        };
        match self {
            Self::Tool(patterns) => Some(any(patterns, &touched.tools)),
            Self::Path(patterns) => Some(any(patterns, &touched.paths)),
            Self::Host(patterns) => {
                Some(patterns.iter().any(|pattern| touched.hosts.iter().any(|host| pattern.matches(host))))
            }
            _ => None,
        }
    }
}

impl Filter {
    pub fn is_empty(&self) -> bool {
        self.terms.is_empty()
    }

    /// The text that a matching step holds.
    pub fn phrases(&self) -> impl Iterator<Item = &Phrase> {
        self.terms.iter().flat_map(|term| match &term.test {
            Test::Text(phrases) if !term.is_negated => &phrases[..],
            _ => &[],
        })
    }

    /// Whether it asks for something, rather than only leaving things out. If so, noisy steps that match are shown.
    pub fn is_selective(&self) -> bool {
        let is_broad = |test: &Test| matches!(test, Test::Name(_) | Test::Since(_) | Test::Until(_));
        self.terms.iter().any(|term| !term.is_negated && !is_broad(&term.test))
    }
}
