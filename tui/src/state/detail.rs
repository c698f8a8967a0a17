//! The detail pane: which document it should show, and the thread that writes it.

use std::sync::Arc;

use super::checks::Opened;
use super::reader::Reader;
use crate::document::Document;
use crate::keys::Tab;
use crate::panes::{self, Changes};
use crate::styled::Tone;
use crate::worker::{Desk, Worker};

#[derive(Clone, Copy, PartialEq)]
pub struct Subject {
    pub step: u64,
    pub tab: Tab,
    pub is_raw: bool,
}

pub struct Detail {
    worker: Worker<Subject, Document>,
    /// With the revision of the journal at the time.
    asked: Option<(Subject, u64)>,
    /// None while it is being read: an earlier step's document is never shown in its place.
    pub reader: Option<Reader>,
}

impl Detail {
    pub fn new(opened: Arc<Opened>) -> Self {
        let worker = Worker::spawn(move |mut desk: Desk<Subject, Document>| {
            let (mut view, mut changes) = (opened.view(), Changes::default());
            while let Some(Subject { step, tab, is_raw }) = desk.next() {
                let written = match tab {
                    Tab::Conversation => panes::conversation(&view, step),
                    Tab::Grants => Ok(panes::grants(&opened.checks(), step)),
                    Tab::Changes => changes.document(&opened.journal, step, &|| desk.is_stale()),
                    Tab::Call | Tab::Replay => panes::call(&opened, &mut view, step, is_raw),
                };
                desk.answer(written.unwrap_or_else(|error| Document::of(Tone::Bad, &opened.explain(&error))));
            }
        });
        Self { worker, asked: None, reader: None }
    }

    pub fn want(&mut self, subject: Subject, revision: u64) {
        let is_same = self.asked.is_some_and(|(asked, _)| asked == subject);
        if !is_same {
            self.reader = None;
        }
        // A refresh waits its turn, or a growing journal would cancel every one.
        if !is_same || (self.asked != Some((subject, revision)) && !self.worker.is_busy()) {
            self.asked = Some((subject, revision));
            self.worker.ask(subject);
        }
    }

    /// Shows a document that was written elsewhere.
    pub fn put(&mut self, subject: Subject, revision: u64, document: Arc<Document>) -> &mut Reader {
        self.worker.cancel();
        self.asked = Some((subject, revision));
        self.reader.take_if(|reader| !Arc::ptr_eq(&reader.document, &document));
        self.reader.get_or_insert_with(|| Reader::new(document))
    }

    /// Whether a document came.
    pub fn collect(&mut self) -> bool {
        let Some(document) = self.worker.answers().pop().map(Arc::new) else { return false };
        match &mut self.reader {
            Some(reader) => reader.refresh(document),
            None => self.reader = Some(Reader::new(document)),
        }
        true
    }

    pub fn is_busy(&self) -> bool {
        self.worker.is_busy()
    }
}
