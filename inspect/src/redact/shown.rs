//! Finds matches in what `log` and `search` make of a journal. They join and rewrite text in ways that a search of the
//! stored bytes does not know.

use std::collections::BTreeSet;

use verbatim_format::text::inert;
use verbatim_format::{Body, Extent, Journal, Kind, Op, Outline, ReadError, Step};
use verbatim_snapshot::ManifestLine;

use super::matcher::{Cause, TextMatcher};
use super::steps::without_copies;
use crate::view::{Content, Description, Phrase, PhraseSearch, View, one_line};

/// What the views show in the place of erased bytes. It is no part of the recorded text.
const ERASED_MARK: &str = "[erased]";
/// No listing puts more letters of one text on a line.
const LINE_LETTERS: usize = 300;
/// A longer request to a model is left to the matcher of `search`, which does not read its history again.
const MAX_REREAD_REQUEST: u64 = 64 << 10;
const PHRASES_AT_ONCE: usize = 64;

/// A match that a view shows.
pub(super) struct ShownMatch {
    pub cause: Cause,
    /// The pieces that it may come from.
    pub extents: Vec<Extent>,
}

/// Texts as `search` looks for them.
struct PhraseGroup {
    any: Phrase,
    each: Vec<(Cause, Phrase)>,
}

pub(super) struct ViewSearch<'a> {
    matcher: &'a TextMatcher,
    groups: Vec<PhraseGroup>,
}

/// The bodies that say what a step was about and how it went.
fn labels(step: &Step) -> Vec<Body> {
    let answer = step.answer().into_iter().flat_map(|answer| [answer.detail, answer.message]);
    let facts = step.facts.iter().map(|fact| fact.value);
    [step.intent.call.target, step.intent.call.detail].into_iter().chain(facts).chain(answer).collect()
}

/// The matches of one step, each with the bodies behind it.
type Hits = Vec<(Cause, Vec<Body>)>;

impl<'a> ViewSearch<'a> {
    /// Searches only for what `matcher` finds, without the matcher of `search`.
    pub fn new(matcher: &'a TextMatcher) -> Self {
        Self { matcher, groups: Vec::new() }
    }

    /// Also looks for the texts as `search` does. One that is too long for `search` is left out.
    pub fn with_phrases(mut self, texts: &[String]) -> Self {
        let phrases =
            (1..).zip(texts).filter_map(|(number, text)| Some((Cause::Text(number), Phrase::new(text).ok()?)));
        let phrases: Vec<_> = phrases.filter(|(_, phrase)| !phrase.regex().is_match(ERASED_MARK.as_bytes())).collect();
        for each in phrases.chunks(PHRASES_AT_ONCE) {
            match Phrase::any_of(&each.iter().map(|(_, phrase)| phrase.clone()).collect::<Vec<_>>()) {
                Ok(any) => self.groups.push(PhraseGroup { any, each: each.into() }),
                Err(_) => {
                    self.groups
                        .extend(each.iter().map(|one| PhraseGroup { any: one.1.clone(), each: vec![one.clone()] }));
                }
            }
        }
        self
    }

    /// Searches a journal and the ancestors that it carries.
    pub fn search_with_ancestors(&self, journal: &Journal) -> Result<Vec<ShownMatch>, ReadError> {
        let mut found = self.search(journal)?;
        for ancestor in journal.ancestors()? {
            found.extend(self.search(&ancestor)?);
        }
        Ok(found)
    }

    /// Searches the steps of the journal's own session.
    pub fn search(&self, journal: &Journal) -> Result<Vec<ShownMatch>, ReadError> {
        let mut view = View::new(journal);
        let mut matchers: Vec<_> = self.groups.iter().map(|group| PhraseSearch::new(&group.any)).collect();
        let mut found = Vec::new();
        // These are names and digests, which cannot be erased, and grants, which the search of the bytes covers.
        for record in view.session_records()? {
            let (Content::Text(text) | Content::Base64(text)) = &record.body;
            found.extend(self.texts_in(text).into_iter().map(|cause| ShownMatch { cause, extents: Vec::new() }));
        }
        for outline in (1..=journal.step_count()).filter_map(|step| journal.outline(step)) {
            let mut hits = Hits::new();
            let listed = self.search_listing(&mut view, &outline, &mut hits);
            let searched = self.search_phrases(&mut view, &outline, &mut matchers, &mut hits);
            for result in [listed, searched] {
                match result {
                    // No view shows what it cannot read.
                    Ok(()) | Err(ReadError::Malformed(_)) => (),
                    Err(error) => return Err(error),
                }
            }
            for (cause, bodies) in hits {
                let extents = bodies.into_iter().map(|body| journal.extents(body)).collect::<Result<Vec<_>, _>>()?;
                found.push(ShownMatch { cause, extents: extents.into_iter().flatten().collect() });
            }
        }
        Ok(found)
    }

    /// What matches a recorded text. Repeats of a step are left out, since the step's content came from these views.
    fn causes(&self, text: &str) -> BTreeSet<Cause> {
        let mut causes = self.causes_as_printed(text);
        for part in text.split(ERASED_MARK) {
            self.matcher
                .find(part.as_bytes(), &mut |cause, _| causes.extend((cause != Cause::Repeat).then_some(cause)));
        }
        causes
    }

    /// Which texts match as it is printed, whole or on one line. A pattern could take a cut for the text's end.
    fn causes_as_printed(&self, text: &str) -> BTreeSet<Cause> {
        &self.texts_in(&inert(text)) | &self.texts_in(&one_line(text, LINE_LETTERS))
    }

    fn texts_in(&self, printed: &str) -> BTreeSet<Cause> {
        let mut causes = BTreeSet::new();
        for part in printed.split(ERASED_MARK) {
            self.matcher.find_texts(part.as_bytes(), &mut |cause, _| _ = causes.insert(cause));
        }
        causes
    }

    /// Searches what `log --full --all` shows of a step.
    fn search_listing(&self, view: &mut View, outline: &Outline, hits: &mut Hits) -> Result<(), ReadError> {
        let journal = view.journal();
        let step = journal.step(outline.step)?;
        let Description { kind, target, excerpt, unsent, message, model, sub, .. } = view.describe(outline.step)?;
        let request = step.intent.call.data;
        let response = View::response_parts(&step);
        let mut add = |causes: BTreeSet<Cause>, bodies: &[Body]| {
            hits.extend(causes.into_iter().map(|cause| (cause, bodies.to_vec())));
        };
        if kind == Kind::Snapshot {
            // A manifest has escapes of its own, which the search of the bytes does not undo.
            let manifest = journal.read_marked(request)?;
            let escaped = manifest.split_inclusive(|byte| *byte == b'\n').filter(|line| line.contains(&b'\\'));
            for line in escaped.flat_map(ManifestLine::parse_all).flatten() {
                add(self.causes(&line.path().to_string_lossy()), &[request]);
            }
        }
        if let Some(model) = model {
            let asked = model.tool_calls.iter().flat_map(|call| [call.name.clone(), call.arguments.to_string()]);
            let ran = model.provider_tools.into_iter().flat_map(|tool| [tool.name, tool.text]);
            let cut = model.cut_tool_calls.into_iter().flat_map(|call| [call.name, call.arguments]);
            for text in [model.text, model.reasoning].into_iter().chain(asked).chain(ran).chain(cut) {
                add(self.causes(&text), &response);
            }
        }
        for (result, number) in sub.iter().filter_map(|call| call.result.as_ref().zip(call.result_step)) {
            add(self.causes(result), &without_copies(journal, journal.step(number)?.intent.call.data)?);
        }
        if !self.matcher.has_texts() {
            return Ok(());
        }
        let rest = [labels(&step), response.clone()].concat();
        add(self.causes_as_printed(&message.unwrap_or_default()), &rest);
        add(self.causes_as_printed(&unsent), &[request]);
        if kind != Kind::Model {
            let line = format!("{target} {}", one_line(&excerpt, LINE_LETTERS));
            add(self.causes_as_printed(&line), &[rest, vec![request]].concat());
        }
        if matches!(kind, Kind::Model | Kind::Exchange) && request.span > MAX_REREAD_REQUEST {
            return Ok(());
        }
        for (name, Content::Text(text) | Content::Base64(text)) in view.bodies(outline.step)?.named() {
            let bodies = match name {
                "request" => vec![request],
                "response" => response.clone(),
                _ => labels(&step),
            };
            add(self.texts_in(&inert(text)), &bodies);
        }
        Ok(())
    }

    /// Asks the matcher of `search` about a step.
    fn search_phrases(
        &self,
        view: &mut View,
        outline: &Outline,
        matchers: &mut [PhraseSearch],
        hits: &mut Hits,
    ) -> Result<(), ReadError> {
        let journal = view.journal();
        for (group, matcher) in self.groups.iter().zip(matchers) {
            if !matcher.is_in_step(view, outline.step)? {
                continue;
            }
            let step = journal.step(outline.step)?;
            for (cause, phrase) in &group.each {
                if !PhraseSearch::new(phrase).is_in_step(view, outline.step)? {
                    continue;
                }
                let mut bodies = Vec::new();
                for body in labels(&step) {
                    bodies.extend(phrase.regex().is_match(&journal.read_marked(body)?).then_some(body));
                }
                bodies.extend(phrase.regex().is_match(&view.request_body(&step)?).then_some(step.intent.call.data));
                if bodies.is_empty() && step.intent.call.op == Op::Command {
                    bodies = vec![step.intent.call.target, step.intent.call.data];
                }
                hits.push((*cause, if bodies.is_empty() { View::response_parts(&step) } else { bodies }));
            }
        }
        Ok(())
    }
}
