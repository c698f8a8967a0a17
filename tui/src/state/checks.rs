//! An open journal, and the threads that check, index and audit it while it is looked at.

use std::fs::{File, TryLockError};
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, RwLock, RwLockReadGuard};
use std::time::{Duration, Instant};

use verbatim_format::{Home, Journal, Kind, Op, ReadError, Report, Trust, Verdict};
use verbatim_inspect::view::{Branch, View, is_noise};

use super::findings::Findings;
use super::tree::{Placement, Tree, TreeEntry};
use crate::MAX_PARSED;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(100);
/// The most steps that are added under one lock, since drawing may have to wait for it.
const BATCH: usize = 4096;

#[derive(Clone, Default)]
pub struct Checks {
    /// The verifier's report, once it has reached the end of the file.
    pub report: Option<Arc<Report>>,
    pub checked_percent: u64,
    /// Whether a recorder is still writing the file.
    pub is_live: bool,
    /// The error, if any, that makes all earlier results unreliable.
    pub failure: Option<String>,
    pub audit: Option<Arc<verbatim_audit::Report>>,
    findings: Arc<Findings>,
    /// The audit's progress, while `audit` is missing or older than `report`.
    pub audited_percent: Option<u64>,
    /// Grows whenever more is indexed, or a report arrives.
    pub revision: u64,
}

impl Checks {
    /// Returns the audit if it still applies. An older audit of a growing journal does, since it cannot have said
    /// `held`.
    pub fn current_audit(&self) -> Option<&verbatim_audit::Report> {
        let report = self.report.as_ref().filter(|_| self.failure.is_none())?;
        self.audit.as_deref().filter(|audit| audit.integrity == report.verdict)
    }

    /// Returns the findings of the audit, if that still applies.
    pub fn current_findings(&self) -> Option<&Arc<Findings>> {
        self.current_audit().map(|_| &self.findings)
    }

    /// Whether a step with no outcome may still get one.
    pub fn expects_more(&self) -> bool {
        self.is_live || self.report.is_none()
    }
}

pub struct OpenJournal {
    pub journal: Arc<Journal>,
    pub trust: Trust,
    tree: RwLock<Tree>,
    checks: Mutex<Checks>,
    is_closed: AtomicBool,
}

impl OpenJournal {
    pub fn open(path: &Path, home: Home, trust: Trust) -> io::Result<Arc<Self>> {
        let journal = Arc::new(Journal::open(path)?);
        let file = File::open(path)?;
        let checks = Mutex::new(Checks { audited_percent: Some(0), ..Checks::default() });
        let open_journal = Arc::new(Self { journal, trust, tree: RwLock::default(), checks, is_closed: false.into() });
        let follower = open_journal.clone();
        let auditor = open_journal.clone();
        std::thread::spawn(move || follower.follow(&file).unwrap_or_else(|error| follower.fail(&error)));
        std::thread::spawn(move || auditor.keep_auditing(&home));
        Ok(open_journal)
    }

    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    fn is_closed(&self) -> bool {
        self.is_closed.load(Ordering::Relaxed)
    }

    pub fn view(&self) -> View<'_> {
        View::with_limit(&self.journal, MAX_PARSED)
    }

    pub fn tree(&self) -> RwLockReadGuard<'_, Tree> {
        self.tree.read().unwrap()
    }

    pub fn checks(&self) -> Checks {
        self.checks.lock().unwrap().clone()
    }

    /// Returns the step as of which the panes describe the session. A process's own step covers all that it did.
    pub fn last_covered(&self, step: u64) -> u64 {
        let is_process = self.journal.outline(step).is_some_and(|it| it.kind == Kind::Process && it.parent.is_none());
        if is_process { self.journal.step_count() } else { step }
    }

    /// Returns an error's message. If the error shows that the file has changed, this also withdraws the verdicts.
    pub fn explain(&self, error: &ReadError) -> String {
        if matches!(error, ReadError::Changed | ReadError::Io(_)) {
            self.fail(error);
        }
        error.to_string()
    }

    fn fail(&self, error: &ReadError) {
        let mut checks = self.checks.lock().unwrap();
        if checks.failure.is_none() {
            checks.failure = Some(error.to_string());
            checks.revision += 1;
        }
    }

    fn follow(&self, file: &File) -> Result<(), ReadError> {
        let mut unfinished = Vec::new();
        let mut branches = self.view();
        let mut indexed = 0;
        let mut sealed_at = None;
        while !self.is_closed() {
            // The lock is tested before reading, so that a recorder which has just finished does not seem to have
            // crashed.
            let is_live = self.journal.start().is_some() && is_locked(file);
            let has_more = self.journal.advance()?;
            let report = (!has_more).then(|| self.journal.report(&self.trust));
            let (done, size) = self.journal.progress();
            // Bytes that were checked are read again only when they are shown.
            let modified = file.metadata()?.modified()?;
            let is_sealed = report.as_ref().is_some_and(|report| report.sealed && report.problem.is_none());
            if size < done || (is_sealed && *sealed_at.get_or_insert(modified) != modified) {
                return Err(ReadError::Changed);
            }
            self.grow_tree(&mut unfinished, &mut branches);
            let mut checks = self.checks.lock().unwrap();
            checks.checked_percent = done * 100 / size.max(1);
            checks.revision += u64::from(std::mem::replace(&mut indexed, done) != done);
            if let Some(report) = report {
                let is_live = is_live && !report.sealed && report.verdict != Verdict::Broken;
                checks.revision += u64::from(std::mem::replace(&mut checks.is_live, is_live) != is_live);
                if checks.report.as_deref() != Some(&report) {
                    checks.report = Some(Arc::new(report));
                    checks.audited_percent.get_or_insert(0);
                    checks.revision += 1;
                }
                drop(checks);
                std::thread::sleep(FOLLOW_INTERVAL);
            }
        }
        Ok(())
    }

    fn grow_tree(&self, unfinished: &mut Vec<u64>, branches: &mut View) {
        let journal = &*self.journal;
        let view = self.view();
        let entry = |step| {
            let outline = journal.outline(step)?;
            // The step's own row tells why its target cannot be read.
            let kind = view.kind(&outline).unwrap_or(outline.kind);
            Some(TreeEntry { outline, kind, is_routine: is_noise(journal, &outline) || kind == Kind::Unrecognised })
        };
        let is_listening = |step| journal.step(step).is_ok_and(|step| step.intent.call.op == Op::Listen);
        let mut placement = |entry: &TreeEntry| match entry.kind {
            Kind::Model => Placement::Model(branches.branch(entry.outline.step).unwrap_or(Branch::Main)),
            Kind::User if is_listening(entry.outline.step) => Placement::BetweenTurns,
            _ => Placement::InTurn,
        };
        let is_finished = |step: &mut u64| journal.outline(*step).is_some_and(|outline| outline.status.is_some());
        for finished in unfinished.extract_if(.., is_finished).filter_map(entry) {
            self.tree.write().unwrap().update(&finished);
        }
        loop {
            let next = self.tree().steps() + 1;
            let entries = (next..).map_while(entry).take(BATCH);
            let entries: Vec<_> = entries.map(|entry| (placement(&entry), entry)).collect();
            if entries.is_empty() {
                return;
            }
            let mut tree = self.tree.write().unwrap();
            for (placement, entry) in entries {
                unfinished.extend(entry.outline.status.is_none().then_some(entry.outline.step));
                tree.push(&entry, placement);
            }
        }
    }

    fn keep_auditing(&self, home: &Home) {
        while !self.is_closed() {
            let Checks { report: Some(report), audited_percent: Some(_), .. } = self.checks() else {
                std::thread::sleep(FOLLOW_INTERVAL / 10);
                continue;
            };
            let began = Instant::now();
            let audit = verbatim_audit::audit_in_home(&self.journal, &self.trust, None, Some(home), |done, all| {
                if done % 1024 == 0 {
                    self.checks.lock().unwrap().audited_percent = Some(done * 100 / all.max(1));
                }
                if self.is_closed() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            });
            let Some(audit) = audit else { return };
            let findings = Findings::of(self.view(), &audit, || self.is_closed());
            let mut checks = self.checks.lock().unwrap();
            checks.audit = Some(Arc::new(audit));
            checks.findings = Arc::new(findings);
            checks.audited_percent = (checks.report.as_ref() != Some(&report)).then_some(0);
            checks.revision += 1;
            drop(checks);
            // A growing journal is audited again and again; leave most of the machine to its recorder.
            std::thread::sleep(began.elapsed().min(Duration::from_secs(2)) * 3);
        }
    }
}

/// Whether a recorder has the file locked. Call this only once the journal has a start: a recorder takes its lock
/// before it writes that, so the test cannot get in its way.
fn is_locked(file: &File) -> bool {
    let attempt = file.try_lock_shared().map(|()| file.unlock());
    matches!(attempt, Err(TryLockError::WouldBlock))
}
