//! The detail panes, one in each file. Each builds a document about the focused step.

mod call;
mod changes;
mod conversation;
mod grants;
mod replay;
mod replay_guide;
mod reported;
mod reported_changes;

pub use call::call;
pub use changes::Changes;
pub use conversation::conversation;
pub use grants::{grants, verdict_tone};
pub use replay::replay;
pub use replay_guide::replay_guide;
