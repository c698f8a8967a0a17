//! The filter language. A filter is parsed into terms, which a journal or a catalogue then tests.

mod ahead;
mod matcher;
mod parse;
mod pattern;
mod text;

use std::ops::RangeInclusive;

use verbatim_format::{Kind, Origin, Status};

use super::{Time, Touched};

pub use matcher::{Matcher, Matches};
pub use parse::{FilterError, steps as parse_steps};
pub use pattern::{HostPattern, LabelPattern, Pattern, Phrase};
pub use text::PhraseSearch;

/// Selects the steps for which every term holds. The default filter has no terms.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The terms, in the order in which they were typed.
    pub terms: Vec<Term>,
}

/// One condition of a filter.
#[derive(Clone, Debug)]
pub struct Term {
    /// Whether the test must fail, which is typed as a leading `-`.
    pub is_negated: bool,
    /// What is tested.
    pub test: Test,
}

/// A test of a step. A test with a list holds if any item of the list matches.
#[derive(Clone, Debug)]
pub enum Test {
    /// This text entered at the step, which does not merely resend it.
    Text(Vec<Phrase>),
    /// The step is of this kind.
    Kind(Vec<Kind>),
    /// The step's component has this name.
    Component(Vec<Pattern>),
    /// The step's component has this origin.
    Origin(Vec<Origin>),
    /// The step calls this tool, or is an effect of it.
    Tool(Vec<Pattern>),
    /// The step names this host.
    Host(Vec<HostPattern>),
    /// The step names this path.
    Path(Vec<Pattern>),
    /// The step has this outcome, where `None` is `unknown`.
    Outcome(Vec<Option<Status>>),
    /// The step's number is in this range.
    Step(Vec<RangeInclusive<u64>>),
    /// The session has this name.
    Name(Vec<Pattern>),
    /// The session has this label.
    Label(Vec<LabelPattern>),
    /// The step began at or after this time.
    Since(Time),
    /// The step began at or before this time.
    Until(Time),
}

impl Test {
    /// Whether the test holds for what a step names. Returns `None` if the test is not about tools, hosts or paths.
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
    /// Whether the filter has no terms, and so selects every step.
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
        let is_broad = |test: &Test| {
            matches!(test, Test::Name(_) | Test::Label(_) | Test::Origin(_) | Test::Since(_) | Test::Until(_))
        };
        self.terms.iter().any(|term| !term.is_negated && !is_broad(&term.test))
    }
}
