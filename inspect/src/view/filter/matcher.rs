//! Tests a filter against the steps of one journal, and against the prompts and reported calls that they list.

use verbatim_format::{Kind, Outline, ReadError};

use super::text::EntrySearch;
use super::{Filter, Term, Test};
use crate::view::{Description, ReportedCall, Time, Touched, View};

/// Tests steps against a filter. It remembers what it has searched, so it must be used with one journal only.
pub struct Matcher {
    /// The terms with the cheapest first, each with a search for each of its phrases.
    terms: Vec<(Term, Vec<EntrySearch>)>,
    /// The filter asks for model steps, which then name all that their reported calls name.
    asks_for_model: bool,
}

/// What a filter selects of one step.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matches {
    /// Whether the step itself matches.
    pub step: bool,
    /// The positions of the matching prompts in [`Description::prompts`].
    pub prompts: Vec<usize>,
    /// The positions of the matching calls in [`Description::sub`].
    pub calls: Vec<usize>,
}

impl Matches {
    /// Whether nothing matches.
    pub fn is_empty(&self) -> bool {
        !self.step && self.prompts.is_empty() && self.calls.is_empty()
    }

    /// Leaves only the matching prompts and calls in a step's description.
    pub fn narrow(&self, step: &mut Description) {
        step.prompts = self.prompts.iter().filter_map(|position| step.prompts.get(*position).cloned()).collect();
        step.sub = self.calls.iter().filter_map(|position| step.sub.get(*position).cloned()).collect();
    }
}

/// What all the terms must hold for.
#[derive(Clone, Copy)]
enum Part<'a> {
    Step,
    Prompt(&'a str),
    Call(&'a ReportedCall),
}

impl Matcher {
    /// A matcher that has searched nothing yet.
    pub fn new(filter: &Filter) -> Self {
        let mut terms = filter.terms.clone();
        terms.sort_by_key(|term| match term.test {
            Test::Text(_) => 2,
            Test::Tool(_) | Test::Host(_) | Test::Path(_) => 1,
            _ => 0,
        });
        let wanted = || terms.iter().filter(|term| !term.is_negated).map(|term| &term.test);
        let asks_for = |test: &Test, kind| matches!(test, Test::Kind(kinds) if kinds.contains(&kind));
        let is_scope = |test: &&Test| {
            matches!(test, Test::Host(_))
                || [Kind::Model, Kind::Exchange, Kind::Unrecognised].iter().any(|kind| asks_for(test, *kind))
        };
        let scope: Vec<_> = wanted().filter(is_scope).cloned().collect();
        let searches = |term: &Term| match &term.test {
            Test::Text(phrases) => phrases.iter().map(|phrase| EntrySearch::new(phrase, scope.clone())).collect(),
            _ => Vec::new(),
        };
        Self {
            asks_for_model: wanted().any(|test| asks_for(test, Kind::Model)),
            terms: terms.iter().map(|term| (term.clone(), searches(term))).collect(),
        }
    }

    /// Makes it search for text on every core, many steps ahead. That suits a caller who will test all the steps.
    pub fn searching_ahead(mut self) -> Self {
        self.terms.iter_mut().flat_map(|(_, searches)| searches).for_each(EntrySearch::search_ahead);
        self
    }

    /// Whether every term of the filter holds for a step, or for one of the prompts and reported calls that it lists.
    pub fn matches(&mut self, view: &mut View, outline: &Outline) -> Result<bool, ReadError> {
        let mut matches = Matches { step: self.holds(view, outline, Part::Step)?, ..Matches::default() };
        if !matches.step {
            self.add_parts(view, outline, &mut matches)?;
        }
        Ok(!matches.is_empty())
    }

    /// Tests a step, and each prompt and reported call that it lists. Those are of the kinds `user` and `tool`.
    pub fn matching(&mut self, view: &mut View, outline: &Outline) -> Result<Matches, ReadError> {
        let mut matches = Matches { step: self.holds(view, outline, Part::Step)?, ..Matches::default() };
        self.add_parts(view, outline, &mut matches)?;
        Ok(matches)
    }

    fn add_parts(&mut self, view: &mut View, outline: &Outline, matches: &mut Matches) -> Result<(), ReadError> {
        if !matches!(outline.kind, Kind::Model | Kind::Exchange) || view.kind(outline)? != Kind::Model {
            return Ok(());
        }
        if self.may_hold(view, outline, Kind::User)? {
            for (position, prompt) in view.prompts(outline.step)?.iter().enumerate() {
                matches.prompts.extend(self.holds(view, outline, Part::Prompt(prompt))?.then_some(position));
            }
        }
        if self.may_hold(view, outline, Kind::Tool)? {
            for (position, call) in view.reported_calls(outline.step)?.iter().enumerate() {
                matches.calls.extend(self.holds(view, outline, Part::Call(call))?.then_some(position));
            }
        }
        Ok(())
    }

    /// False only if no part of this kind can match, so that the step's traffic need not be parsed.
    fn may_hold(&mut self, view: &mut View, outline: &Outline, kind: Kind) -> Result<bool, ReadError> {
        for (term, searches) in &mut self.terms {
            let holds = match &term.test {
                Test::Kind(kinds) => Some(kinds.contains(&kind)),
                Test::Text(_) if !term.is_negated && outline.kind == Kind::Exchange => {
                    Some(any(searches, |search| search.may_be_in_parts(view, outline.step))?)
                }
                test => holds_for_all_parts(test, view, outline),
            };
            if holds == Some(term.is_negated) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn holds(&mut self, view: &mut View, outline: &Outline, part: Part) -> Result<bool, ReadError> {
        let mut touched: Option<Touched> = None;
        for (term, searches) in &mut self.terms {
            let holds = match (&term.test, part) {
                (Test::Kind(kinds), Part::Step) => kinds.contains(&view.kind(outline)?),
                (Test::Kind(kinds), Part::Prompt(_)) => kinds.contains(&Kind::User),
                (Test::Kind(kinds), Part::Call(_)) => kinds.contains(&Kind::Tool),
                (Test::Outcome(outcomes), Part::Call(call)) => outcomes.contains(&call.outcome),
                (Test::Outcome(outcomes), _) => outcomes.contains(&outline.status),
                (Test::Tool(_) | Test::Host(_) | Test::Path(_), _) => {
                    let known = match (touched.take(), part) {
                        (Some(known), _) => known,
                        (None, Part::Step) if self.asks_for_model => view.touched(outline.step)?,
                        (None, Part::Step) => view.touched_by_itself(outline.step)?,
                        (None, Part::Prompt(_)) => Touched::default(),
                        (None, Part::Call(call)) => Touched::by_call(call),
                    };
                    term.test.holds_for(touched.insert(known)) == Some(true)
                }
                (Test::Text(_), Part::Step) => any(searches, |search| search.entered_at(view, outline))?,
                (Test::Text(_), Part::Prompt(prompt)) => searches.iter().any(|search| search.is_in(prompt)),
                (Test::Text(_), Part::Call(call)) => {
                    let texts =
                        [call.target.as_str(), &call.arguments.to_string(), call.result.as_deref().unwrap_or_default()];
                    searches.iter().any(|search| texts.iter().any(|text| search.is_in(text)))
                }
                (test, _) => holds_for_all_parts(test, view, outline) == Some(true),
            };
            if holds == term.is_negated {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn any(
    searches: &mut [EntrySearch],
    mut test: impl FnMut(&mut EntrySearch) -> Result<bool, ReadError>,
) -> Result<bool, ReadError> {
    searches.iter_mut().try_fold(false, |is_found, search| Ok(is_found || test(search)?))
}

/// The answer to a test that is the same for a step and all that it lists, or `None` for any other test.
fn holds_for_all_parts(test: &Test, view: &mut View, outline: &Outline) -> Option<bool> {
    let journal = view.journal();
    let began = || Time(journal.start().map_or(0, |start| start.time)).after(outline.began);
    Some(match test {
        Test::Step(ranges) => ranges.iter().any(|range| range.contains(&outline.step)),
        Test::Since(time) => began() >= *time,
        Test::Until(time) => began() <= *time,
        Test::Component(patterns) => journal
            .component(outline.component)
            .is_some_and(|component| patterns.iter().any(|pattern| pattern.matches(&component.name))),
        Test::Origin(origins) => view.origin_of(outline.step).is_some_and(|origin| origins.contains(&origin)),
        Test::Name(patterns) => {
            journal.start().is_some_and(|start| patterns.iter().any(|pattern| pattern.matches(&start.name)))
        }
        Test::Label(patterns) => {
            let labels = view.labels.get_or_insert_with(|| journal.context().labels);
            patterns.iter().any(|pattern| pattern.matches(labels))
        }
        Test::Kind(_) | Test::Outcome(_) | Test::Tool(_) | Test::Host(_) | Test::Path(_) | Test::Text(_) => {
            return None;
        }
    })
}
