//! The text of a journal that belongs to no step.

use serde::Serialize;
use verbatim_format::ReadError;

use super::{Content, Filter, Test, View};

/// Text that belongs to no step.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SessionRecord {
    /// What it is: `start`, `context`, `component`, `grants` or `piece`.
    pub record: &'static str,
    /// The session's name, the kind of context, the component's name, or the piece's frame number.
    pub name: String,
    /// The text.
    pub body: Content,
}

fn record(record: &'static str, name: &str, bytes: Vec<u8>) -> Option<SessionRecord> {
    Some(SessionRecord { record, name: name.into(), body: Content::of(bytes)? })
}

impl SessionRecord {
    /// Whether every term of a filter holds. Only a term about text can, since the others are about steps.
    pub fn matches(&self, filter: &Filter) -> bool {
        let (Content::Text(text) | Content::Base64(text)) = &self.body;
        filter.terms.iter().all(|term| match &term.test {
            Test::Text(phrases) => phrases.iter().any(|it| it.regex().is_match(text.as_bytes())) != term.is_negated,
            _ => false,
        })
    }
}

impl View<'_> {
    /// The start of the session, its context, and each component with its grants.
    pub fn session_records(&self) -> Result<Vec<SessionRecord>, ReadError> {
        let mut records = Vec::new();
        if let Some(start) = self.journal.start() {
            let mut lines = format!("name: {}\nengine: {}\n", start.name, start.engine);
            lines.extend(start.settings.iter().map(|(name, value)| format!("{name}: {value}\n")));
            records.extend(record("start", &start.name, lines.into()));
        }
        for item in self.journal.context_items() {
            records.extend(record("context", item.kind.into(), self.journal.read_marked(item.value)?));
        }
        for component in self.journal.components() {
            let declared =
                serde_json::json!({"name": component.name, "role": component.role, "digest": component.digest});
            records.extend(record("component", &component.name, declared.to_string().into()));
            records.extend(record("grants", &component.name, self.journal.read_marked(component.grants)?));
        }
        Ok(records)
    }

    /// The pieces of the whole file that no record names.
    pub fn unnamed_pieces(&self) -> Result<Vec<SessionRecord>, ReadError> {
        let mut records = Vec::new();
        for frame in self.journal.unnamed_pieces()? {
            records.extend(record("piece", &frame.to_string(), self.journal.read_piece(frame)?.to_vec()));
        }
        Ok(records)
    }
}
