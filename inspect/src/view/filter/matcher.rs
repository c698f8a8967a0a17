//! Tests a filter against the steps of one journal.

use verbatim_format::{Op, Outline, ReadError, Step};
use verbatim_providers::Block;

use super::{Filter, Phrase, Term, Test};
use crate::view::bodies::whole_bodies;
use crate::view::find::CachedSearch;
use crate::view::{MAX_PARSED, Time, Touched, View};

const WINDOW: u64 = 1 << 20;

/// Tests steps against a filter. It remembers what it has searched, so it must be used with one journal only.
pub struct Matcher {
    /// The terms with the cheapest first, each with a search for each of its phrases.
    terms: Vec<(Term, Vec<CachedSearch>)>,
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
        let finders = |term: &Term| match &term.test {
            Test::Text(phrases) => phrases.iter().map(|_| CachedSearch::default()).collect(),
            _ => Vec::new(),
        };
        Self { terms: terms.into_iter().map(|term| (term.clone(), finders(&term))).collect() }
    }

    /// Whether every term of the filter holds for a step.
    pub fn matches(&mut self, view: &mut View, outline: &Outline) -> Result<bool, ReadError> {
        let journal = view.journal();
        let began = || Time(journal.start().map_or(0, |start| start.time)).after(outline.began);
        let mut touched: Option<Touched> = None;
        for (term, finders) in &mut self.terms {
            let holds = match &term.test {
                Test::Kind(kinds) => kinds.contains(&view.kind(outline)?),
                Test::Outcome(outcomes) => outcomes.contains(&outline.status),
                Test::Step(ranges) => ranges.iter().any(|range| range.contains(&outline.step)),
                Test::Since(time) => began() >= *time,
                Test::Until(time) => began() <= *time,
                Test::Component(patterns) => journal
                    .component(outline.component)
                    .is_some_and(|component| patterns.iter().any(|pattern| pattern.matches(&component.name))),
                Test::Origin(origins) => {
                    journal.component(outline.component).is_some_and(|component| origins.contains(&component.origin))
                }
                Test::Name(patterns) => {
                    journal.start().is_some_and(|start| patterns.iter().any(|pattern| pattern.matches(&start.name)))
                }
                Test::Tool(_) | Test::Host(_) | Test::Path(_) => {
                    let known = touched.take().map_or_else(|| view.touched(outline.step), Ok)?;
                    term.test.holds_for(touched.insert(known)) == Some(true)
                }
                Test::Text(phrases) => {
                    let step = journal.step(outline.step)?;
                    let mut is_found = false;
                    for (phrase, finder) in phrases.iter().zip(finders) {
                        is_found = is_found || holds_text(view, &step, phrase, finder)?;
                    }
                    is_found
                }
            };
            if holds == term.is_negated {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn holds_text(view: &View, step: &Step, phrase: &Phrase, finder: &mut CachedSearch) -> Result<bool, ReadError> {
    let journal = view.journal();
    let regex = phrase.regex();
    for body in whole_bodies(step) {
        if finder.has_match(journal, body, regex, phrase.max_match_bytes())? {
            return Ok(true);
        }
    }
    // People look for a command as it is typed, and not as a JSON list.
    if step.intent.call.op == Op::Command {
        let line = format!("{} {}", view.label(step.intent.call.target)?, view.invocation(step)?.words().join(" "));
        return Ok(regex.is_match(line.as_bytes()));
    }
    let mut window = Vec::new();
    for chunk in &step.chunks {
        for offset in (0..chunk.data.span).step_by(WINDOW as usize) {
            window.drain(..window.len().saturating_sub(phrase.max_match_bytes() as usize));
            window.extend(journal.read_part_marked(chunk.data, offset, WINDOW)?);
            if regex.is_match(&window) {
                return Ok(true);
            }
        }
    }
    if step.intent.call.data.span <= MAX_PARSED
        && !view.request_encoding(step)?.is_empty()
        && regex.is_match(&view.request_body(step)?)
    {
        return Ok(true);
    }
    if View::response_span(step) <= MAX_PARSED
        && !view.response_encoding(step)?.is_empty()
        && regex.is_match(&view.response_body(step)?)
    {
        return Ok(true);
    }
    // A stream spreads a word over several events.
    let answer = if view.api(step)?.is_some() { view.reply(step)? } else { Default::default() };
    let mut blocks = answer.reply.blocks.into_iter().chain(answer.cut_calls.into_iter().map(Block::ToolCall));
    Ok(blocks.any(|block| match block {
        Block::Text(text) | Block::Opaque(text) => regex.is_match(text.as_bytes()),
        Block::ToolCall(call) => regex.is_match(call.name.as_bytes()) || regex.is_match(call.arguments.as_bytes()),
        Block::ToolResult(result) => regex.is_match(result.content.as_bytes()),
    }))
}
