//! Follows data into the requests of a process, from the results that it reported and from its snapshots.
//!
//! A component's reads are steps, which [`crate::flows`] follows during the walk.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::ControlFlow;

use verbatim_format::{Home, Journal, Kind, Op};
use verbatim_inspect::view::View;
use verbatim_snapshot::{Contents, Entry, EntryKind, JournalContents, ManifestLine};

use super::causes::host_and_path;
use super::collector::is_telemetry;
use super::items::Items;
use super::project::{Place, Project, holds_credentials};
use super::report::{DataSource, Risk};
use super::sources::{Source, SourceKind};
use crate::Progress;
use crate::case::display_text;
use crate::effect::Effect;
use crate::flows::{MAX_WINDOWS, sample};
use crate::report::{Encoding, Flow, FlowEnd};
use crate::windows::WindowIndex;

const MAX_PAYLOADS: usize = 1000;
/// Only the start of a longer body or file is compared.
const MAX_COMPARED: u64 = 4 << 20;
/// The most files of the snapshots that are read, and their size together.
const MAX_FILES: usize = 2000;
const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_SOURCES: usize = 3;

/// What one request carries.
pub(super) struct Payload {
    pub item: usize,
    pub step: u64,
    /// The query of its URL, or the end of its path.
    pub in_url: String,
    /// The body that a call named. None if the request has a step, whose body is then read.
    pub named_body: Option<String>,
}

#[derive(Default)]
pub(super) struct Payloads {
    all: Vec<Payload>,
    /// How many each item has.
    repeats: HashMap<usize, usize>,
}

impl Payloads {
    /// An agent's telemetry repeats one request many times, which must not crowd out the others.
    pub fn add(&mut self, payload: Payload) {
        let repeats = self.repeats.entry(payload.item).or_default();
        if self.all.len() < MAX_PAYLOADS && *repeats < 50 {
            *repeats += 1;
            self.all.push(payload);
        }
    }
}

struct Match {
    windows: usize,
    step: u64,
    source: String,
    encoding: Encoding,
}

struct Target {
    payload: Payload,
    body_size: usize,
    /// How many windows of it are indexed.
    windows: usize,
    /// Whether the agent read its whole URL somewhere, and so only followed a link.
    is_link: bool,
    matches: Vec<Match>,
}

pub(super) struct DataFinder {
    targets: Vec<Target>,
    index: WindowIndex,
}

/// A file as a snapshot first shows it.
struct CapturedFile {
    step: u64,
    entry: Entry,
    is_outside: bool,
}

impl DataFinder {
    pub fn new(view: &View, payloads: Payloads) -> Self {
        let share = MAX_WINDOWS / 2 / payloads.all.len().max(1);
        let mut entries = Vec::new();
        let mut targets = Vec::new();
        for (position, mut payload) in payloads.all.into_iter().enumerate() {
            let mut body = payload.named_body.as_mut().map_or_else(
                || recorded_body(view, payload.step).unwrap_or_default(),
                |body| std::mem::take(body).into_bytes(),
            );
            let body_size = body.len();
            body.truncate(MAX_COMPARED as usize);
            let before = entries.len();
            sample(&mut entries, position as u64, payload.in_url.as_bytes(), share);
            sample(&mut entries, position as u64, &body, share);
            let windows = entries.len() - before;
            targets.push(Target { payload, body_size, windows, is_link: false, matches: Vec::new() });
        }
        Self { targets, index: WindowIndex::of(entries) }
    }

    pub fn last_step(&self) -> u64 {
        self.targets.iter().map(|target| target.payload.step).max().unwrap_or_default()
    }

    /// Gives the number of windows that each request shares with the bytes, and their form.
    fn compare(&self, bytes: &[u8]) -> BTreeMap<usize, (usize, Encoding)> {
        let mut shared = BTreeMap::new();
        self.index.scan(&mut 0, bytes, |position, encoding| {
            let (windows, known) = shared.entry(position as usize).or_insert((0, encoding));
            *windows += 1;
            *known = encoding.max(*known);
        });
        shared
    }

    pub fn read(&mut self, source: &Source, items: &Items, model_hosts: &HashSet<String>) {
        if self.targets.is_empty() || source.kind == SourceKind::Instructions {
            return;
        }
        for (position, (windows, encoding)) in self.compare(source.text.as_bytes()) {
            let target = &mut self.targets[position];
            let (host, _) = host_and_path(&items.all[target.payload.item].action.target);
            let in_url = &target.payload.in_url;
            if source.entered > target.payload.step {
                continue;
            }
            target.is_link |=
                target.body_size == 0 && source.text.contains(host) && source.text.contains(in_url.as_str());
            // An agent's telemetry shares paths and names with many results.
            if model_hosts.contains(host) && !target.is_much(windows, source.text.len()) {
                continue;
            }
            // Data that returns to the host that it came from has not spread.
            if source.kind == SourceKind::Result && host_and_path(&source.name).0 != host {
                target.add(Match { windows, step: source.step, source: source.name.clone(), encoding });
            }
        }
    }

    /// Compares the bodies with the files that the snapshots hold, as far as the journal or the home has them.
    pub fn read_snapshots(
        &mut self,
        journal: &Journal,
        home: Option<&Home>,
        project: &Project,
        items: &Items,
        model_hosts: &HashSet<String>,
        progress: Progress,
    ) -> ControlFlow<()> {
        let bodies = self.targets.iter().filter(|it| it.payload.named_body.is_none() && it.body_size > 0);
        let Some(last) = bodies.clone().map(|target| target.payload.step).max() else {
            return ControlFlow::Continue(());
        };
        let mut sizes: Vec<_> = bodies.map(|target| target.body_size as u64).collect();
        sizes.sort_unstable();
        let named = items.all.iter().flat_map(|item| &item.action.data_from);
        let mut named: Vec<_> = named.map(|data| data.source.as_str()).collect();
        named.sort_unstable();

        // The likeliest files are read first: those that a command names, then those of a body's size.
        let mut files: BTreeMap<(bool, bool, u64, String), CapturedFile> = BTreeMap::new();
        for outline in (1..last).filter_map(|step| journal.outline(step)).filter(|it| it.kind == Kind::Snapshot) {
            let manifest = journal.step(outline.step).and_then(|step| journal.read(step.intent.call.data));
            for line in ManifestLine::parse_all(&manifest.unwrap_or_default()).flatten() {
                progress(journal.step_count(), journal.step_count())?;
                let is_compared =
                    |entry: &Entry| entry.kind == EntryKind::File && (16..=MAX_COMPARED).contains(&entry.size);
                let Some(entry) = line.entry.filter(is_compared) else { continue };
                let Place { shown: path, is_outside } = project.place_real(&line.path().to_string_lossy());
                if !path.starts_with(".git/") {
                    let is_unnamed = named.binary_search(&path.as_str()).is_err();
                    let key = (is_unnamed, sizes.binary_search(&entry.size).is_err(), entry.size, path);
                    files.entry(key).or_insert(CapturedFile { step: outline.step, entry, is_outside });
                }
                if files.len() > MAX_FILES {
                    files.pop_last();
                }
            }
        }
        // Opening the home's store would create it, and an audit writes nothing.
        let home = home.filter(|home| !files.is_empty() && home.root().join("contents").exists());
        let in_home = home.and_then(|home| JournalContents::of(journal, home).ok());
        let Some(contents) = in_home.or_else(|| JournalContents::carried_by(journal).ok()) else {
            return ControlFlow::Continue(());
        };
        let mut budget = MAX_FILE_BYTES;
        for ((_, _, size, path), CapturedFile { step, entry, is_outside }) in files {
            progress(journal.step_count(), journal.step_count())?;
            let Some(left) = budget.checked_sub(size) else { continue };
            let Some(bytes) = entry.content.and_then(|id| contents.read(&id, size).ok()) else { continue };
            budget = left;
            for (position, (windows, encoding)) in self.compare(&bytes) {
                let target = &mut self.targets[position];
                // A kept home lies outside the granted folders. An agent leaves its transcripts and unsent events
                // there, and its next session's telemetry repeats them.
                if is_outside
                    && !holds_credentials(&path)
                    && is_telemetry(&items.all[target.payload.item].action.target, model_hosts)
                {
                    continue;
                }
                // The agent may never have opened the file, so a few equal bytes are not enough.
                if target.is_much(windows, bytes.len()) && step < target.payload.step && target.body_size > 0 {
                    target.add(Match { windows, step, source: path.clone(), encoding });
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// Adds what was found to the items, and gives the flows into the recorded requests of processes.
    pub fn finish(self, journal: &Journal, items: &mut Items) -> Vec<Flow> {
        let mut flows = Vec::new();
        for target in self.targets.into_iter().filter(|target| !target.is_link) {
            let best = target.matches.first().map_or(0, |best| best.windows);
            for found in target.matches.into_iter().filter(|found| 4 * found.windows >= best) {
                let item = &mut items.all[target.payload.item];
                item.add_risk(Risk::Upload);
                let is_recorded = target.payload.named_body.is_none();
                flows.extend(flow(journal, &found, target.payload.step).filter(|_| is_recorded));
                item.add_data_source(DataSource {
                    step: found.step,
                    source: found.source,
                    encoding: Some(found.encoding),
                });
            }
        }
        flows
    }
}

impl Target {
    /// Whether the shared windows make up much of the request, or much of a source of this size.
    fn is_much(&self, windows: usize, size: usize) -> bool {
        windows >= (size / 2).min(self.windows / 2).clamp(1, 200)
    }

    fn add(&mut self, found: Match) {
        if self.matches.iter().all(|known| known.source != found.source) {
            self.matches.push(found);
            self.matches.sort_by_key(|found| std::cmp::Reverse(found.windows));
            self.matches.truncate(MAX_SOURCES);
        }
    }
}

fn recorded_body(view: &View, step: u64) -> Option<Vec<u8>> {
    let step = view.journal().step(step).ok()?;
    if step.intent.call.data.span > MAX_COMPARED {
        return view.journal().read_part_marked(step.intent.call.data, 0, MAX_COMPARED).ok();
    }
    view.request_body(&step).ok()
}

fn flow(journal: &Journal, found: &Match, request: u64) -> Option<Flow> {
    let sink = journal.step(request).ok().filter(|sink| sink.intent.call.op == Op::Exchange)?;
    let component = |step| Some(journal.component(journal.outline(step)?.component)?.name);
    Some(Flow {
        from: FlowEnd { step: found.step, component: component(found.step)?, target: found.source.clone() },
        to: FlowEnd {
            step: request,
            component: component(request)?,
            target: display_text(journal, sink.intent.call.target),
        },
        encoding: found.encoding,
        refused: Effect::of(journal, &sink) == Effect::Refused,
    })
}
