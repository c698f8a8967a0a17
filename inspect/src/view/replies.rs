//! The reply to each model call, wherever it arrived. A response that is made in the background arrives in a later
//! poll.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use verbatim_format::{Kind, ReadError, Step};

use super::{ModelAnswer, View};

const CACHED_REPLIES: NonZeroUsize = NonZeroUsize::new(8).unwrap();

pub(super) struct ReplyIndex {
    /// The replies that can no longer change.
    recent: LruCache<u64, Arc<ModelAnswer>>,
    /// The last step that was looked at for polls.
    scanned: u64,
    /// Polls that had no outcome when they were scanned.
    unfinished: Vec<u64>,
    /// The first poll that found each response finished, by the response's id.
    last_polls: HashMap<String, u64>,
}

impl Default for ReplyIndex {
    fn default() -> Self {
        Self { recent: LruCache::new(CACHED_REPLIES), scanned: 0, unfinished: Vec::new(), last_polls: HashMap::new() }
    }
}

impl View<'_> {
    /// The reply to a step of kind `model`. Unlike [`Self::reply`], this follows a background response to the poll that
    /// found it finished.
    pub fn answer(&mut self, step: &Step) -> Result<Arc<ModelAnswer>, ReadError> {
        if let Some(answer) = self.replies.recent.get(&step.intent.step) {
            return Ok(answer.clone());
        }
        let mut answer = self.reply(step)?;
        if let Some(id) = answer.id.as_ref().filter(|_| answer.is_pending)
            && let Some(poll) = self.last_poll(id)?
        {
            answer = self.reply(&self.journal.step(poll)?)?;
        }
        Ok(self.keep_answer(step, answer))
    }

    /// Keeps the reply to a step if it can no longer change, so that [`Self::answer`] does not parse it again.
    pub fn keep_answer(&mut self, step: &Step, answer: ModelAnswer) -> Arc<ModelAnswer> {
        let answer = Arc::new(answer);
        if step.outcome.is_some() && !answer.is_pending {
            self.replies.recent.put(step.intent.step, answer.clone());
        }
        answer
    }

    /// Whether the whole reply to a model step is in the journal.
    pub(super) fn is_answered(&mut self, step: &Step) -> Result<bool, ReadError> {
        Ok(step.outcome.is_some() && !self.answer(step)?.is_pending)
    }

    fn last_poll(&mut self, id: &str) -> Result<Option<u64>, ReadError> {
        for step in std::mem::take(&mut self.replies.unfinished) {
            self.scan_poll(step)?;
        }
        while !self.replies.last_polls.contains_key(id)
            && let Some(outline) = self.journal.outline(self.replies.scanned + 1)
        {
            if outline.kind == Kind::Exchange && self.kind(&outline)? == Kind::Http {
                self.scan_poll(outline.step)?;
            }
            self.replies.scanned = outline.step;
        }
        Ok(self.replies.last_polls.get(id).copied())
    }

    fn scan_poll(&mut self, number: u64) -> Result<(), ReadError> {
        let step = self.journal.step(number)?;
        if self.api(&step)?.is_none() {
            return Ok(());
        }
        if step.outcome.is_none() {
            self.replies.unfinished.push(number);
        } else if let ModelAnswer { id: Some(id), is_pending: false, .. } = self.reply(&step)? {
            self.replies.last_polls.entry(id).or_insert(number);
        }
        Ok(())
    }
}
