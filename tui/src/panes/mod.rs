//! The detail panes, one in each file. Each builds a document about the focused step.

mod call;
mod changes;
mod conversation;
mod grants;
mod replay;

pub use call::call;
pub use changes::Changes;
pub use conversation::conversation;
pub use grants::{grants, verdict_tone};
pub use replay::replay;
