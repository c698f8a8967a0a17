//! What a journal can say. Every name here is stored, so names are only ever added.

mod answer;
mod call;
mod code;
mod default;
mod grants;
mod ids;
mod mask;
mod meaning;
mod record;
mod sandbox;

pub use answer::{Answer, FileHash, FileStat, FileTime, FileType, Numbers, Status};
pub use call::{Call, FileAction, NewTime, Op, OpenMode, StoreAction, Via, Wait};
pub use code::Code;
pub use grants::{
    Api, FolderGrant, Gate, Grants, HostGrant, Limits, ModelGrant, ProcessGrant, SecretGrant, SecretPlace,
    SecretSource, Watch,
};
pub use ids::{Digest, Hex, SessionId};
pub use mask::{Mask, StepText};
pub use meaning::{InAudit, InFork, InReplay, Kind, Meaning};
pub(crate) use record::FORMAT_VERSION;
pub use record::{
    Body, Chunk, Component, ContextItem, ContextKind, End, EndReason, Fact, FactKind, Intent, Origin, Outcome, Parent,
    Record, Role, Start,
};
pub use sandbox::SandboxReport;
