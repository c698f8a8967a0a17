//! The detail pane: which document it should show, and the thread that writes it.

use std::sync::Arc;

use verbatim_format::Home;

use super::checks::OpenJournal;
use super::row::RowId;
use super::viewport::Viewport;
use crate::document::Document;
use crate::keys::Tab;
use crate::panes::{self, Changes};
use crate::styled::Tone;
use crate::worker::{Worker, WorkerContext};

#[derive(Clone, Copy, PartialEq)]
pub struct DetailRequest {
    pub row: RowId,
    pub tab: Tab,
    pub is_raw: bool,
}

pub struct Detail {
    worker: Worker<DetailRequest, Document>,
    /// The last request, with the journal's revision at that time.
    asked: Option<(DetailRequest, u64)>,
    /// This is `None` while the document is being built, so that an earlier step's is never shown in its place.
    pub viewport: Option<Viewport>,
}

impl Detail {
    pub fn new(open_journal: Arc<OpenJournal>, home: Home) -> Self {
        let worker = Worker::spawn(move |mut context: WorkerContext<DetailRequest, Document>| {
            let mut view = open_journal.view();
            let mut changes = Changes::new(home);
            while let Some(DetailRequest { row, tab, is_raw }) = context.next() {
                let step = row.step;
                let written = match tab {
                    Tab::Conversation => panes::conversation(&open_journal, &view, step),
                    Tab::Grants => Ok(panes::grants(&open_journal.checks(), step, open_journal.last_covered(step))),
                    Tab::Changes => changes.document(&open_journal, &mut view, row, &|| context.is_stale()),
                    Tab::Replay => Ok(panes::replay_guide(&open_journal.journal)),
                    Tab::Call => panes::call(&open_journal, &mut view, row, is_raw),
                };
                context.answer(written.unwrap_or_else(|error| Document::of(Tone::Bad, &open_journal.explain(&error))));
            }
        });
        Self { worker, asked: None, viewport: None }
    }

    pub fn want(&mut self, detail_request: DetailRequest, revision: u64) {
        let is_same = self.asked.is_some_and(|(asked, _)| asked == detail_request);
        if !is_same {
            self.viewport = None;
        }
        // A refresh waits until the worker is idle. Otherwise a growing journal would cancel every refresh.
        if !is_same || (self.asked != Some((detail_request, revision)) && !self.worker.is_busy()) {
            self.asked = Some((detail_request, revision));
            self.worker.ask(detail_request);
        }
    }

    /// Makes the next request count as new.
    pub fn forget(&mut self) {
        self.asked = None;
    }

    /// Shows a document that was written elsewhere.
    pub fn put(&mut self, detail_request: DetailRequest, revision: u64, document: Arc<Document>) -> &mut Viewport {
        self.worker.cancel();
        self.asked = Some((detail_request, revision));
        self.viewport.take_if(|viewport| !Arc::ptr_eq(&viewport.document, &document));
        self.viewport.get_or_insert_with(|| Viewport::new(document))
    }

    /// Takes the worker's document, and returns whether there was one.
    pub fn collect(&mut self) -> bool {
        let Some(document) = self.worker.answers().pop().map(Arc::new) else { return false };
        match &mut self.viewport {
            Some(viewport) => viewport.refresh(document),
            None => self.viewport = Some(Viewport::new(document)),
        }
        true
    }

    pub fn is_busy(&self) -> bool {
        self.worker.is_busy()
    }
}
