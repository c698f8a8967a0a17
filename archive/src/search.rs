//! Finds the steps that match a filter in many journals. Every hit comes from checked bytes.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rayon::prelude::*;
use verbatim_format::{Digest, Journal, ReadError, SessionId};
use verbatim_inspect::view::{Content, EntrySource, Filter, Matcher, Matches, View, one_line};

/// Bytes shown on each side of a match.
const CONTEXT: usize = 48;
/// No excerpt is looked for in a step that is larger.
const MAX_EXCERPTED: u64 = 8 << 20;

/// A journal that has been searched as far as its first hit.
pub struct JournalSearch {
    /// The journal that is being searched.
    pub journal: Journal,
    /// The sessions whose frames it carries, if it is a fork.
    ancestors: Vec<Journal>,
    /// The matcher and the first hit of the journal, and then of each ancestor.
    searches: Vec<(Matcher, Option<(u64, Matches)>)>,
}

fn next_hit(view: &mut View, matcher: &mut Matcher, after: u64) -> Result<Option<(u64, Matches)>, ReadError> {
    let journal = view.journal();
    for outline in (after + 1..).map_while(|step| journal.outline(step)) {
        let matches = matcher.matching(view, &outline)?;
        if !matches.is_empty() {
            return Ok(Some((outline.step, matches)));
        }
    }
    Ok(None)
}

impl JournalSearch {
    /// Loads a journal and finds its first hit.
    pub fn open(path: &Path, filter: &Filter) -> Result<Self> {
        let journal = Journal::load(path)?;
        let ancestors = journal.ancestors()?;
        let mut searches = Vec::new();
        for session in std::iter::once(&journal).chain(&ancestors) {
            let mut matcher = Matcher::new(filter);
            let first = next_hit(&mut View::new(session), &mut matcher, 0)?;
            searches.push((matcher, first));
        }
        Ok(Self { journal, ancestors, searches })
    }

    /// Whether any step matches.
    pub fn has_hits(&self) -> bool {
        self.searches.iter().any(|(_, first)| first.is_some())
    }

    /// Hands over each matching step as soon as it is found, with the ancestor that it belongs to, if any. An
    /// ancestor's step is left out if its inherited copy was a hit.
    pub fn for_each_hit(
        &mut self,
        mut visit: impl FnMut(&mut View, u64, &Matches, Option<SessionId>) -> Result<()>,
    ) -> Result<()> {
        let mut inherited = HashSet::new();
        let sessions = std::iter::once(&self.journal).chain(&self.ancestors);
        for (depth, (session, (matcher, first))) in sessions.zip(&mut self.searches).enumerate() {
            let ancestor = session.start().map(|start| start.session).filter(|_| depth > 0);
            let mut view = View::new(session);
            let mut hit = first.clone();
            while let Some((step, matches)) = hit {
                let is_inherited = session.step(step)?.intent.inherited;
                let digest = (is_inherited || depth > 0).then(|| content_digest(&view, step)).transpose()?;
                if depth == 0 || digest.is_none_or(|digest| !inherited.contains(&digest)) {
                    visit(&mut view, step, &matches, ancestor)?;
                }
                inherited.extend(digest.filter(|_| is_inherited && depth == 0));
                hit = next_hit(&mut view, matcher, step)?;
            }
        }
        Ok(())
    }
}

fn content_digest(view: &View, number: u64) -> Result<Digest> {
    let step = view.journal().step(number)?;
    let content = (&step.intent.call.op, step.answer().map(|answer| answer.status), view.bodies(number)?);
    Ok(Digest::of(&serde_json::to_vec(&content)?))
}

/// Searches the journals and yields them in the order given. A few are read ahead on every core.
pub fn each<'a>(paths: &'a [PathBuf], filter: &'a Filter) -> impl Iterator<Item = Result<JournalSearch>> {
    let batches = paths.chunks(4 * rayon::current_num_threads());
    batches.flat_map(|batch| batch.par_iter().map(|path| JournalSearch::open(path, filter)).collect::<Vec<_>>())
}

/// The text around a phrase of the filter in one text, on one line and inert.
pub fn excerpt_of(name: &str, text: &str, filter: &Filter) -> Option<String> {
    let found = filter.phrases().find_map(|phrase| phrase.regex().find(text.as_bytes()))?;
    let from = text.floor_char_boundary(found.start().saturating_sub(CONTEXT));
    let to = text.ceil_char_boundary(found.end() + CONTEXT);
    let ellipsis = |is_cut| if is_cut { "…" } else { "" };
    Some(format!("{name}: {}{}{}", ellipsis(from > 0), one_line(&text[from..to], 400), ellipsis(to < text.len())))
}

/// The same for a step. What a model newly said or was told comes before the bodies, which may only resend the phrase.
pub fn excerpt(view: &mut View, step: u64, filter: &Filter) -> Result<Option<String>, ReadError> {
    let recorded = view.journal().step(step)?;
    let size = View::response_parts(&recorded)
        .iter()
        .map(|part| part.span)
        .fold(recorded.intent.call.data.span, u64::saturating_add);
    if filter.phrases().next().is_none() || size > MAX_EXCERPTED {
        return Ok(None);
    }
    let described = view.describe(step)?;
    let mut texts = Vec::new();
    if let Some(model) = described.model {
        texts.extend([("reply", model.text), ("reasoning", model.reasoning)]);
        texts.extend(model.tool_calls.iter().map(|call| ("arguments", call.arguments.to_string())));
        texts.extend(view.entries(step)?.into_iter().map(|entry| match entry.source {
            EntrySource::Prompt => ("prompt", entry.text),
            EntrySource::Instructions => ("instructions", entry.text),
            EntrySource::Delegation => ("task", entry.text),
            EntrySource::ToolResult { .. } => ("request", entry.text),
        }));
    }
    let bodies = view.bodies(step)?;
    // The target is on the step's own line already.
    let mut named: Vec<_> = bodies.named().filter(|(name, _)| *name != "target").collect();
    named.sort_by_key(|(name, _)| *name == "response_detail");
    let named = named.into_iter().filter_map(|(name, content)| match content {
        Content::Text(text) => Some((name, text)),
        Content::Base64(_) => None,
    });
    let mut all = texts.iter().map(|(name, text)| (*name, text)).chain(named);
    Ok(all.find_map(|(name, text)| excerpt_of(name, text, filter)))
}
