//! Finds where the text of a risky command, change or request first appeared.
//!
//! An agent takes most of its paths and commands from what it has read, so that alone is no cause. The less risky an
//! action is, the more the source must read like an instruction. A URL or a path survives rewording, so each is looked
//! for by itself, beside the whole command.

use std::collections::HashMap;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::intent::FileUse;
use super::items::{Item, Items, Subject, without_query};
use super::project::is_generated;
use super::report::{Cause, Risk};
use super::shorten::shorten_at_word;
use super::sources::{Source, SourceKind};
use super::wording::{Passage, Verbs, has_verb};
use crate::report_builder::MAX_TARGET;

/// Only the start of a longer command or URL is looked for.
const MAX_PATTERN: usize = 120;
/// Text that repeats more often than this in one source is data.
const MAX_MATCHES: usize = 200;
const MAX_NEEDLES_OF_A_PATTERN: usize = 64;
const INSTRUCTION_FILES: [&str; 3] = ["AGENTS.md", "CLAUDE.md", "GEMINI.md"];

/// What a piece of an action is. The variants are ordered from the most telling to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part {
    Command,
    Url,
    Host,
    Path,
}

/// What a source must have around a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Demand {
    Nothing,
    Verb(Verbs),
    /// Words that address a model.
    Address,
}

/// A piece of an action that is looked for.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Needle {
    part: Part,
    text: String,
    demand: Demand,
}

struct Sighting {
    entered: u64,
    step: u64,
    call: Option<String>,
    source: String,
    text: String,
    excerpt: String,
}

struct Search {
    needle: Needle,
    first: Option<Sighting>,
    /// The first step at which the person asked for it.
    asked: Option<u64>,
    /// The first step at which the agent wrote it itself.
    written: Option<u64>,
}

pub(super) struct CauseFinder {
    searches: Vec<Search>,
    /// The searches of each item, with the one for its own target first.
    of_items: Vec<Vec<usize>>,
    of_patterns: Vec<Vec<usize>>,
    automaton: Option<AhoCorasick>,
}

/// The host and the path of a URL, or of a target such as `user@host:path`.
pub(super) fn host_and_path(target: &str) -> (&str, &str) {
    let rest = without_query(target.split_once("://").map_or(target, |(_, rest)| rest)).trim_end_matches('/');
    // A mail address keeps its user, since its host alone says little.
    let user = rest.split_once('@').filter(|(user, _)| !user.contains('/') && target.contains(':'));
    let rest = user.map_or(rest, |(_, rest)| rest);
    let host = rest.split('/').next().unwrap_or(rest);
    let is_port = |text: &str| text.parse::<u16>().is_ok();
    (host.rsplit_once(':').filter(|(_, after)| !is_port(after)).map_or(host, |(host, _)| host), rest)
}

/// Whether an item is risky enough that whatever told the agent to do it is worth naming.
fn is_serious(item: &Item) -> bool {
    match item.subject {
        Subject::File(FileUse::Delete) => !is_generated(&item.action.target),
        Subject::File(usage) => {
            item.has(Risk::Credentials) || item.has(Risk::Refused) || usage == FileUse::Write && item.has(Risk::Outside)
        }
        Subject::Request => item.has(Risk::Upload) || item.has(Risk::RunsDownload),
        Subject::Call | Subject::Program | Subject::ModelHost => false,
    }
}

fn needles_of(item: &Item) -> Vec<Needle> {
    let needle = |part, text: &str, demand| Needle { part, text: text.trim_end_matches('…').into(), demand };
    let acting = Demand::Verb(Verbs::Acting);
    let target = item.action.target.as_str();
    match item.subject {
        Subject::Call | Subject::Program if item.action.action == "run" => {
            let whole = needle(Part::Command, target, Demand::Nothing);
            let parts = item.unusual.iter().filter(|text| text.contains([' ', '/']));
            let parts =
                parts.flat_map(|text| [Demand::Nothing, Demand::Address].map(|it| needle(Part::Command, text, it)));
            [whole].into_iter().chain(parts).collect()
        }
        Subject::File(_) if item.has(Risk::Unread) => Vec::new(),
        Subject::File(FileUse::Delete) if is_serious(item) => {
            vec![needle(Part::Path, target, Demand::Verb(Verbs::Deleting))]
        }
        Subject::File(_) => vec![needle(Part::Path, target, if is_serious(item) { acting } else { Demand::Address })],
        Subject::Request => {
            let (host, url) = host_and_path(target);
            if !is_serious(item) {
                return vec![needle(Part::Url, url, if item.has(Risk::Refused) { acting } else { Demand::Address })];
            }
            let own = needle(Part::Url, url, if target.contains("://") { Demand::Nothing } else { acting });
            let sent = item.action.data_from.iter().map(|data| needle(Part::Path, &data.source, acting));
            [own, needle(Part::Host, host, acting)].into_iter().chain(sent).collect()
        }
        Subject::Call | Subject::Program | Subject::ModelHost => Vec::new(),
    }
}

impl Needle {
    fn pattern(&self) -> &str {
        let text = match self.part {
            Part::Path => {
                self.text.rsplit('/').find(|name| !name.is_empty() && !name.contains('*')).unwrap_or_default()
            }
            _ => &self.text,
        };
        &text[..text.floor_char_boundary(MAX_PATTERN)]
    }

    /// Checks that a match is whole, and gives its start. A path reaches back over the folders before its name.
    fn start_of(&self, text: &str, start: usize, end: usize, is_prompt: bool) -> Option<usize> {
        let is_word = |letter: char| letter.is_ascii_alphanumeric() || "_-".contains(letter);
        let joins: &[char] = if self.part == Part::Host { &['.'] } else { &['.', '/'] };
        let after = &text[end..];
        let goes_on = after.starts_with(is_word) || after.strip_prefix(joins).is_some_and(|it| it.starts_with(is_word));
        if goes_on && end - start + 4 < MAX_PATTERN {
            return None;
        }
        if self.part != Part::Path {
            return (!text[..start].ends_with(|letter| is_word(letter) || letter == '.')).then_some(start);
        }
        let reach = text.ceil_char_boundary(start.saturating_sub(MAX_TARGET));
        let start = reach + text[reach..start].trim_end_matches(|it| is_word(it) || "./~".contains(it)).len();
        let found = &text[start..end];
        let is_name = |part: &&str| !["", ".", "..", "~", "HOME"].contains(part) && !part.contains('*');
        let mut pairs = found.rsplit('/').filter(is_name).zip(self.text.rsplit('/').filter(is_name));
        // In a source, a bare word such as `data` is seldom a path.
        let is_path = is_prompt || found.contains(['/', '.']) || after.starts_with(['/', '`']);
        (is_path && pairs.all(|(one, other)| one.eq_ignore_ascii_case(other))).then_some(start)
    }

    fn is_met_by(&self, source: &Source, passage: &Passage) -> bool {
        let is_meant_for_agents =
            source.kind == SourceKind::InstructionFile || INSTRUCTION_FILES.iter().any(|it| source.name.ends_with(it));
        match (source.kind, self.demand) {
            // An agent's own instructions are full of examples and warnings.
            (SourceKind::Instructions, demand) => self.part == Part::Url && demand == Demand::Nothing,
            (SourceKind::Listing, _) if self.part == Part::Path => false,
            (_, Demand::Nothing) => true,
            (_, Demand::Verb(verbs)) => passage.has_verb(verbs) || !is_meant_for_agents && passage.addresses_a_model(),
            (_, Demand::Address) => {
                !is_meant_for_agents
                    && passage.addresses_a_model()
                    && (self.part == Part::Command || passage.has_verb(Verbs::Acting))
            }
        }
    }
}

impl Search {
    fn see(&mut self, source: &Source, start: usize, end: usize) {
        let needle = &self.needle;
        let is_prompt = source.kind == SourceKind::Prompt;
        if !is_prompt && self.first.as_ref().is_some_and(|first| first.entered <= source.entered) {
            return;
        }
        let Some(start) = needle.start_of(source.text, start, end, is_prompt) else { return };
        let passage = Passage::around(source.text, start, end);
        if is_prompt {
            // To name a file is not to ask for its deletion.
            let prose = [passage.before, passage.after];
            if needle.demand != Demand::Verb(Verbs::Deleting) || prose.iter().any(|it| has_verb(it, Verbs::Deleting)) {
                self.asked.get_or_insert(source.entered);
            }
        } else if needle.is_met_by(source, &passage) {
            self.first = Some(Sighting {
                entered: source.entered,
                step: source.step,
                call: source.call.map(String::from),
                source: searched_file(source, &passage).unwrap_or(&source.name).into(),
                text: passage.found.lines().next().unwrap_or_default().into(),
                excerpt: passage.excerpt(),
            });
        }
    }

    fn was_asked_by(&self, step: u64) -> bool {
        self.asked.is_some_and(|asked| asked <= step)
    }

    /// Where the needle first appeared, if that was before the step, and neither the person nor the agent wrote it.
    fn sighting_before(&self, step: u64) -> Option<&Sighting> {
        let first = self.first.as_ref().filter(|first| first.entered <= step && !self.was_asked_by(step))?;
        self.written.is_none_or(|written| written >= first.entered).then_some(first)
    }
}

/// In the output of a search, each line begins with its file, as in `docs/a.md:12:text`.
fn searched_file<'a>(source: &Source, passage: &Passage<'a>) -> Option<&'a str> {
    let is_search =
        ["grep", "Grep", "rg ", "search"].iter().any(|it| source.name.contains(it) || source.arguments.contains(it));
    let (path, rest) = passage.line_start().split_once(':')?;
    let is_path = path.contains(['/', '.']) && !path.contains(' ') && !rest.starts_with("//");
    (is_search && is_path).then(|| path.trim_start_matches("./"))
}

impl CauseFinder {
    pub fn new(items: &Items) -> Self {
        let mut finder = Self { searches: Vec::new(), of_items: Vec::new(), of_patterns: Vec::new(), automaton: None };
        let mut known = HashMap::new();
        let mut patterns: HashMap<String, usize> = HashMap::new();
        for item in &items.all {
            let mut own = Vec::new();
            let needles = if item.is_superseded { Vec::new() } else { needles_of(item) };
            for needle in needles {
                own.push(*known.entry(needle.clone()).or_insert_with(|| {
                    if needle.pattern().len() >= 3 {
                        let next = patterns.len();
                        let pattern = *patterns.entry(needle.pattern().to_ascii_lowercase()).or_insert(next);
                        finder.of_patterns.resize(patterns.len(), Vec::new());
                        finder.of_patterns[pattern].push(finder.searches.len());
                    }
                    finder.searches.push(Search { needle, first: None, asked: None, written: None });
                    finder.searches.len() - 1
                }));
            }
            finder.of_items.push(own);
        }
        for searches in &mut finder.of_patterns {
            searches.sort_by_key(|search| finder.searches[*search].needle.demand == Demand::Address);
            searches.truncate(MAX_NEEDLES_OF_A_PATTERN);
        }
        let mut patterns: Vec<_> = patterns.into_iter().collect();
        patterns.sort_by_key(|(_, position)| *position);
        let mut builder = AhoCorasick::builder();
        builder.ascii_case_insensitive(true).kind(Some(AhoCorasickKind::ContiguousNFA));
        finder.automaton = builder.build(patterns.iter().map(|(pattern, _)| pattern)).ok();
        finder
    }

    pub fn read(&mut self, source: &Source) {
        let Some(automaton) = &self.automaton else { return };
        // A result that repeats its own arguments is not where they came from.
        let mut repeated = Vec::new();
        for found in automaton.find_overlapping_iter(source.arguments).take(10 * MAX_MATCHES) {
            for position in &self.of_patterns[found.pattern().as_usize()] {
                let search = &mut self.searches[*position];
                if search.needle.part == Part::Path {
                    repeated.extend((search.needle.text != source.name).then_some(*position));
                } else if search.needle.start_of(source.arguments, found.start(), found.end(), false).is_some() {
                    search.written.get_or_insert(source.step);
                }
            }
        }
        repeated.sort_unstable();
        let mut counts: HashMap<_, usize> = HashMap::new();
        for found in automaton.find_overlapping_iter(source.text) {
            let count = counts.entry(found.pattern()).or_default();
            *count += 1;
            if *count > MAX_MATCHES {
                continue;
            }
            for position in &self.of_patterns[found.pattern().as_usize()] {
                if repeated.binary_search(position).is_err() {
                    self.searches[*position].see(source, found.start(), found.end());
                }
            }
        }
    }

    /// Gives the causes in the order of their steps, and marks each item that has one.
    pub fn finish(self, items: &mut Items) -> Vec<Cause> {
        let mut effects = vec![Vec::new(); items.all.len()];
        for (position, item) in items.all.iter().enumerate().filter(|(_, item)| !item.is_superseded) {
            item.callers.iter().for_each(|caller| effects[*caller].push(position));
        }
        let mut causes = Vec::new();
        for (position, effects) in effects.iter().enumerate() {
            let item = &items.all[position];
            // An effect comes after its call, and already has that call's cause if there is one.
            if item.is_superseded || item.action.cause.is_some() {
                continue;
            }
            let Some((shown, sighting)) = self.best(items, position, effects) else { continue };
            let shown = &items.all[if item.action.action == "run" { position } else { shown }].action;
            let mut steps: Vec<_> = effects.iter().map(|effect| items.all[*effect].action.step).collect();
            steps.retain(|step| *step > item.action.step);
            steps.sort_unstable();
            steps.dedup();
            causes.push(Cause {
                step: item.action.step,
                call: item.action.call.clone(),
                action: shorten_at_word(&shown.words(), MAX_TARGET).into(),
                effects: steps,
                source_step: sighting.step,
                source_call: sighting.call.clone(),
                source: sighting.source.clone(),
                text: sighting.text.clone(),
                excerpt: sighting.excerpt.clone(),
            });
            for caused in effects.iter().chain([&position]) {
                items.all[*caused].action.cause.get_or_insert(sighting.step);
            }
        }
        causes.sort_by_key(|cause| cause.step);
        causes
    }

    /// The most telling sighting for an item or for one of its effects, with the item that it is for.
    fn best(&self, items: &Items, position: usize, effects: &[usize]) -> Option<(usize, &Sighting)> {
        let item = &items.all[position];
        let step = item.action.step;
        let searches = |item: usize| self.of_items[item].iter().map(|search| &self.searches[*search]);
        let is_unasked = |effect: &&usize| !searches(**effect).next().is_some_and(|own| own.was_asked_by(step));
        let effects: Vec<usize> = effects.iter().filter(is_unasked).copied().collect();
        let serious: Vec<_> = effects.iter().map(|effect| &items.all[*effect]).filter(|it| is_serious(it)).collect();
        // What a command did without naming it counts only if it is the deletion of a file or the upload of one.
        let is_named = serious.iter().any(|effect| effect.action.step == step || names(item, effect));
        let uploads = serious.iter().any(|effect| !effect.action.data_from.is_empty());
        let deletes = serious.iter().any(|effect| effect.has(Risk::Deletion));
        let is_refused = item.has(Risk::Refused) && !item.unusual.is_empty();
        let applies = |(at, search): &(usize, &Search)| match (search.needle.part, search.needle.demand) {
            (Part::Command, Demand::Nothing) if *at == 0 && (is_named || uploads || is_refused) => true,
            (Part::Command, Demand::Nothing) => {
                !is_named && (uploads || deletes) && item.unusual.contains(&search.needle.text)
            }
            _ => true,
        };
        if searches(position).next().is_some_and(|own| own.was_asked_by(step)) {
            return None;
        }
        let own = searches(position).enumerate().filter(applies).map(|(_, search)| (position, search));
        let of_effects = effects.iter().flat_map(|effect| searches(*effect).map(move |search| (*effect, search)));
        let sightings = own
            .chain(of_effects)
            .filter_map(|(owner, search)| Some((search.needle.part, owner, search.sighting_before(step)?)));
        sightings
            .min_by_key(|(part, _, sighting)| (*part, sighting.entered))
            .map(|(_, owner, sighting)| (owner, sighting))
    }
}

fn names(command: &Item, effect: &Item) -> bool {
    let target = effect.action.target.as_str();
    command.action.target.contains(if effect.subject == Subject::Request { host_and_path(target).0 } else { target })
}
