//! Finds the rows that a fork copied from its parent's rollout. They are the parent's actions and tokens, not the
//! fork's.

use serde_json::Value;

use crate::import::row::{text, time_of};

/// Copied rows are written in one burst and get new timestamps, so a pause of this many microseconds ends them.
const PAUSE: i64 = 1_000_000;

#[derive(Default)]
pub enum CopiedHistory {
    /// No further row is a copy.
    #[default]
    Ended,
    /// The rows before the one with this ordinal are copies.
    Before(u64),
    /// The fork with this id begins with a copy if its parent's `session_meta` comes next.
    Expected(String),
    /// The copy is under way, and its last row had this time.
    Begun { fork: String, time: Option<i64> },
}

/// Version 7 UUIDs sort by the time at which they were made.
fn is_made_after(id: &str, other: &str) -> bool {
    [id, other].iter().all(|id| id.len() == 36 && id.as_bytes()[14] == b'7') && id >= other
}

impl CopiedHistory {
    /// Takes a rollout's own `session_meta`.
    pub fn of(meta: &Value) -> Self {
        match meta["subagent_history_start_ordinal"].as_u64() {
            Some(ordinal) => Self::Before(ordinal),
            None if meta["forked_from_id"].is_string() => Self::Expected(text(&meta["id"]).into()),
            None => Self::Ended,
        }
    }

    /// Takes each further row in turn.
    pub fn includes(&mut self, record: &Value) -> bool {
        let payload = &record["payload"];
        let now = time_of(record);
        *self = match std::mem::take(self) {
            Self::Before(end) if record["ordinal"].as_u64().is_some_and(|ordinal| ordinal < end) => Self::Before(end),
            Self::Expected(fork) if record["type"] == "session_meta" && payload["id"] != *fork => {
                Self::Begun { fork, time: now }
            }
            Self::Begun { fork, time }
                if time.zip(now).is_some_and(|(time, now)| now - time < PAUSE)
                    && !is_made_after(text(&payload["turn_id"]), &fork) =>
            {
                Self::Begun { fork, time: now }
            }
            _ => Self::Ended,
        };
        !matches!(self, Self::Ended)
    }
}
