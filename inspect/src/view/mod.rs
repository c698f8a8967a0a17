//! What a journal means to a reader: one description of a step, which every listing, screen and export shares.
//!
//! Recorded text is passed on as it is. The code that shows it must escape its control characters.

pub mod agents;
mod bodies;
mod branch;
mod calls;
pub mod calls_text;
pub mod changes;
mod code_mode;
mod command;
mod conversation;
mod conversation_index;
mod description;
mod entries;
mod filter;
mod find;
mod line;
mod mend;
mod message_list;
mod model;
mod records;
mod replies;
mod reported;
mod requests;
mod sandbox;
mod summary;
#[cfg(test)]
mod tests;
mod time;
mod touched;

pub use agents::Permission;
pub use bodies::{Bodies, Content};
pub use branch::Branch;
pub use code_mode::script_calls;
pub use command::Invocation;
pub use conversation::{Conversation, Turn};
pub use description::{Description, Facts, is_noise};
pub use entries::{Entry, EntrySource};
pub use filter::{
    Filter, FilterError, HostPattern, LabelPattern, Matcher, Matches, Pattern, Phrase, PhraseSearch, Term, Test,
    parse_steps,
};
pub use line::{Tree, byte_size, duration, one_line, token_counts};
pub use model::{Arguments, CutCall, ModelAnswer, ModelOutput, ProviderToolCall, RequestedCall};
pub use records::SessionRecord;
pub use reported::ReportedCall;
pub use requests::NewMessages;
pub(crate) use sandbox::MountLine;
pub use sandbox::{Sandbox, SandboxSection};
pub use summary::{Summary, claimed_time};
pub use time::Time;
pub use touched::Touched;

use std::collections::BTreeMap;

use verbatim_format::Journal;

/// Bodies that are larger are not parsed or decoded; they can still be read and searched as bytes.
pub const MAX_PARSED: u64 = 128 << 20;

/// Reads steps in any order. It remembers what it has read, so that going through them in order takes linear time.
pub struct View<'a> {
    journal: &'a Journal,
    max_parsed: u64,
    requests: requests::RequestIndex,
    replies: replies::ReplyIndex,
    conversations: conversation_index::ConversationIndex,
    components: branch::ComponentBranches,
    first_listen: Option<u64>,
    searched_for_listen: u64,
    erased: find::CachedSearch,
    has_erasures: bool,
    labels: Option<BTreeMap<String, String>>,
}

impl<'a> View<'a> {
    /// A view that parses bodies of up to [`MAX_PARSED`] bytes.
    pub fn new(journal: &'a Journal) -> Self {
        Self::with_limit(journal, MAX_PARSED)
    }

    /// A view for a reader with little memory. It does not parse model traffic or arguments larger than `max_parsed`.
    pub fn with_limit(journal: &'a Journal, max_parsed: u64) -> Self {
        Self {
            journal,
            max_parsed,
            requests: Default::default(),
            replies: Default::default(),
            conversations: Default::default(),
            components: Default::default(),
            first_listen: None,
            searched_for_listen: 0,
            erased: Default::default(),
            has_erasures: false,
            labels: None,
        }
    }

    /// The journal that is viewed.
    pub fn journal(&self) -> &'a Journal {
        self.journal
    }
}
