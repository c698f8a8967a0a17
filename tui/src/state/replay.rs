//! Re-executes one tool call or the whole session in the background.

use std::sync::Arc;

use verbatim_format::{Home, Outline};

use super::checks::Opened;
use super::session::Session;
use crate::document::Document;
use crate::styled::{Line, Tone};

pub struct Replay {
    pub document: Arc<Document>,
}

impl Replay {
    pub fn new(_: Arc<Opened>, _: Home) -> Self {
        Self { document: Arc::new(Document::of(Tone::Faint, "Nothing has been replayed.")) }
    }

    pub fn start(&mut self, _: Option<u64>) {}

    pub fn stop(&mut self) {}

    pub fn has_begun(&self) -> bool {
        false
    }

    pub fn progress(&self) -> Option<Line> {
        None
    }

    pub fn mark(&self, _: &Outline) -> Line {
        Line::of(Tone::Plain, " ")
    }
}

impl Session {
    pub(super) fn replay_call(&mut self) {}

    pub(super) fn collect_replay(&mut self) -> bool {
        false
    }
}
