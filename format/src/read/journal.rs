//! An open journal: its index, its findings so far, and its steps.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};

use super::cache::{Cache, SizedCache};
use super::error::ReadError;
use super::index::{Index, Outline};
use super::pages::{Page, no_frame};
use super::step::Step;
use crate::cbor;
use crate::check::{Findings, Report, Scanner};
use crate::frame::Frame;
use crate::trust::Trust;
use crate::vocabulary::{Component, End, Record, Start};

/// A journal that is open for reading. One thread may [`advance`](Self::advance) while others read what is indexed so
/// far. Steps past the last good signature can be read too: see [`Outline::is_proven`].
pub struct Journal {
    path: PathBuf,
    pub(super) file: Arc<File>,
    /// An ancestor has none, since it is indexed all at once. Neither has a reader for another thread.
    scanner: Option<Mutex<Scanner>>,
    pub(super) findings: RwLock<Findings>,
    pub(super) index: RwLock<Arc<Index>>,
    pub(super) cache: Mutex<Cache>,
    /// Checked pages, by number. All readers of the file share them, since one often follows another.
    pages: Arc<Mutex<SizedCache<usize, Page>>>,
}

impl Journal {
    /// Opens a journal with nothing checked or indexed yet.
    pub fn open(path: &Path) -> io::Result<Self> {
        let scanner = Scanner::open(path)?;
        Ok(Self {
            path: path.into(),
            file: scanner.file().try_clone()?.into(),
            scanner: Some(Mutex::new(scanner)),
            findings: RwLock::default(),
            index: RwLock::default(),
            cache: Mutex::default(),
            pages: Arc::default(),
        })
    }

    /// The same file, with the steps of another session that it carries.
    pub(super) fn with_session(&self, start: Start, index: Index) -> Self {
        self.with_index(Findings { start: Some(start), ..self.findings.read().unwrap().clone() }, index.into())
    }

    /// A reader of what is indexed so far, which never advances. It shares only the checked pages, so that threads which
    /// read much seldom wait for each other.
    pub fn for_thread(&self) -> Self {
        // The findings are taken first, so that they prove nothing that the index lacks.
        let findings = self.findings.read().unwrap().clone();
        self.with_index(findings, self.index.read().unwrap().clone())
    }

    fn with_index(&self, findings: Findings, index: Arc<Index>) -> Self {
        Self {
            path: self.path.clone(),
            file: self.file.clone(),
            scanner: None,
            findings: RwLock::new(findings),
            index: RwLock::new(index),
            cache: Mutex::default(),
            pages: self.pages.clone(),
        }
    }

    /// Opens, checks and indexes all of a journal.
    pub fn load(path: &Path) -> io::Result<Self> {
        let journal = Self::open(path)?;
        while journal.advance()? {}
        Ok(journal)
    }

    /// Checks and indexes about a megabyte more. False when there is no more for now; the file may yet grow.
    pub fn advance(&self) -> io::Result<bool> {
        let Some(scanner) = &self.scanner else { return Ok(false) };
        let mut scanner = scanner.lock().unwrap();
        let mut indexed = Ok(());
        let has_more = scanner.advance(|batch| {
            // The index is copied if another thread's reader shares it, which an empty batch is not worth.
            if !batch.frames.is_empty() {
                indexed = Arc::make_mut(&mut self.index.write().unwrap()).extend(batch);
            }
        })?;
        indexed?;
        *self.findings.write().unwrap() = scanner.findings();
        Ok(has_more)
    }

    /// The path that it was opened by.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Bytes indexed, and bytes in the file.
    pub fn progress(&self) -> (u64, u64) {
        let done = self.index.read().unwrap().end();
        (done, self.file.metadata().map_or(done, |metadata| metadata.len()))
    }

    /// The result of checking so far. It is final only once [`Self::advance`] has returned false.
    pub fn report(&self, trust: &Trust) -> Report {
        self.findings.read().unwrap().report(trust)
    }

    /// The start frame, once it has been read.
    pub fn start(&self) -> Option<Start> {
        self.findings.read().unwrap().start.clone()
    }

    /// The record that ends the session, once it has been read.
    pub fn end(&self) -> Option<End> {
        self.index.read().unwrap().end.clone()
    }

    /// The components that the session has declared so far.
    pub fn components(&self) -> Vec<Component> {
        self.index.read().unwrap().components.clone()
    }

    /// The component that has this id.
    pub fn component(&self, id: u32) -> Option<Component> {
        self.index.read().unwrap().components.get((id as usize).checked_sub(1)?).cloned()
    }

    /// How many steps are indexed. They are numbered from 1.
    pub fn step_count(&self) -> u64 {
        self.index.read().unwrap().step_count()
    }

    /// What the index knows of a step, without touching the file.
    pub fn outline(&self, step: u64) -> Option<Outline> {
        let proven = self.findings.read().unwrap().proven.frame;
        self.index.read().unwrap().outline(step, proven)
    }

    /// The steps directly beneath a step, or at the top, in order.
    pub fn children(&self, parent: Option<u64>) -> Vec<u64> {
        self.index.read().unwrap().children(parent)
    }

    /// Reads all the records of a step, without their bodies.
    pub fn step(&self, step: u64) -> Result<Step, ReadError> {
        let frames = self.index.read().unwrap().frames_of(step).ok_or(ReadError::NoStep(step))?;
        let mut page = self.page_with_frame(frames[0], &mut 0)?;
        let mut record_at = |frame| {
            if !page.has_frame(frame) {
                page = self.page_with_frame(frame, &mut 0)?;
            }
            cbor::decode(page.frame(frame)?.payload).ok_or(ReadError::Changed)
        };
        let Record::Intent(intent) = record_at(frames[0])? else { return Err(ReadError::Changed) };
        let mut found = Step { intent, facts: Vec::new(), chunks: Vec::new(), outcome: None };
        for frame in &frames[1..] {
            match record_at(*frame)? {
                Record::Fact(fact) => found.facts.push(fact),
                Record::Chunk(chunk) => found.chunks.push(chunk),
                Record::Outcome(outcome) => found.outcome = Some(outcome),
                _ => return Err(ReadError::Changed),
            }
        }
        Ok(found)
    }

    /// The frame numbers of a step's records, the intent first. They put the records of different steps in order.
    pub fn frames_of(&self, step: u64) -> Vec<u64> {
        self.index.read().unwrap().frames_of(step).unwrap_or_default()
    }

    /// Every indexed frame but the attachments and file contents, with its number in the file.
    pub fn for_each_frame<E: From<ReadError>>(
        &self,
        mut visit: impl FnMut(u64, Frame) -> Result<(), E>,
    ) -> Result<(), E> {
        let pages = self.index.read().unwrap().pages.len();
        for number in 0..pages {
            let page: Arc<_> = self.page(number, &mut 0)?;
            page.frames().try_for_each(|(number, frame)| visit(number, frame))?;
        }
        Ok(())
    }

    pub(super) fn page_with_frame(&self, frame: u64, loaded: &mut u64) -> Result<Arc<Page>, ReadError> {
        if let Some(page) = self.last_page_if(|page| page.has_frame(frame)) {
            return Ok(page);
        }
        let after = self.index.read().unwrap().pages.partition_point(|page| page.first_frame <= frame);
        self.page(after.checked_sub(1).ok_or_else(|| no_frame(frame))?, loaded)
    }

    pub(super) fn page_with_position(&self, position: u64, loaded: &mut u64) -> Result<Arc<Page>, ReadError> {
        if let Some(page) = self.last_page_if(|page| page.has_position(position)) {
            return Ok(page);
        }
        let after = self.index.read().unwrap().pages.partition_point(|page| page.run_start <= position);
        self.page(after.checked_sub(1).ok_or(ReadError::Changed)?, loaded)
    }

    fn last_page_if(&self, is_wanted: impl FnOnce(&Page) -> bool) -> Option<Arc<Page>> {
        self.cache.lock().unwrap().last_page.as_ref().filter(|page| is_wanted(page)).cloned()
    }

    /// `loaded` grows by the cost of reading a page that was not in the cache.
    fn page(&self, number: usize, loaded: &mut u64) -> Result<Arc<Page>, ReadError> {
        let cached = self.pages.lock().unwrap().get(&number);
        let page = cached.map_or_else(|| self.load_page(number, loaded), Ok)?;
        self.cache.lock().unwrap().last_page = Some(page.clone());
        Ok(page)
    }

    fn load_page(&self, number: usize, loaded: &mut u64) -> Result<Arc<Page>, ReadError> {
        let entry = self.index.read().unwrap().pages[number];
        let page = Page::read(&self.file, entry)?;
        *loaded += page.cost();
        let size = page.size_in_memory();
        Ok(self.pages.lock().unwrap().put(number, page, size))
    }
}
