//! The one table of what each operation means to views, replay, forks and the audit.
//!
//! Its matches have no wildcard, so a new operation does not compile until it has a row.

use serde::{Deserialize, Serialize};

use super::call::{FileAction, Op, StoreAction};

/// The family of a step, as `log` and filters name it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::IntoStaticStr,
    strum::EnumIter,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    /// A call to the model.
    Model,
    /// A call to a tool.
    Tool,
    /// An HTTP request of a component.
    Http,
    /// An action on a file or folder.
    File,
    /// An action on a store.
    Store,
    /// An attempt to use a socket.
    Socket,
    /// An attempt to look up a name.
    Dns,
    /// A call of an import that the host does not offer.
    Import,
    /// A question to a person, with the decision.
    Approval,
    /// A message from or to the user.
    User,
    /// The run of a harness.
    Run,
    /// The life of an outside process or MCP server.
    Process,
    /// What the kernel reported of a contained process's sandbox.
    Sandbox,
    /// A program that a contained process started.
    Command,
    /// The state of a contained session's folders.
    Snapshot,
    /// The loading of a component that needs approval.
    Load,
    /// One request to a provider.
    Exchange,
    /// One message to or from an MCP server.
    Mcp,
    /// A write to standard output or error, or a log message.
    Print,
    /// A component looks at the response to one of its requests.
    Receive,
    /// A component asks for its environment, folders or tools.
    Setup,
    /// A reading of a clock.
    Clock,
    /// A draw of random bytes.
    Random,
    /// A wait for timers or responses.
    Poll,
    /// An imported record that has no meaning here.
    Unrecognised,
}

impl Kind {
    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
}

/// What replay does with a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InReplay {
    /// A component is executed again. For its caller, the step is also a side effect.
    Instance,
    /// It acts on the world, so every build must make it as recorded and in order.
    SideEffect,
    /// It only asks, so another build may make it more or less often and is answered from the record.
    Query,
    /// The host wrote it for the audit, and no component or process makes it again.
    Evidence,
    /// It passed through the host to a provider or an MCP server. An outside process must make it again.
    Relayed,
}

/// What a fork does with a step whose outcome is unknown, and whether others can see the step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InFork {
    /// It is made again without asking, and nobody else sees it.
    Repeatable,
    /// It is made again without asking, but others see it, so a fork that makes it has gone live.
    Visible,
    /// Making it twice differs from making it once, so a person decides. The `parent_deeds` setting of a fork counts
    /// these steps, so no operation of a released format may move in or out of this class.
    Unrepeatable,
    /// It belongs to an outside process, whose session cannot be forked.
    NotForked,
}

/// What the audit asks of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InAudit {
    /// It needs no grant.
    Free,
    /// It is judged against the grants.
    Judged,
    /// It is judged against the grants, and asks to change a file or a store.
    Change,
}

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Meaning {
    /// The step's family.
    pub kind: Kind,
    /// What replay does with it.
    pub replay: InReplay,
    /// What a fork does with it.
    pub fork: InFork,
    /// What the audit asks of it.
    pub audit: InAudit,
    /// It is housekeeping that says little about what an agent did, so listings fold it away.
    pub is_routine: bool,
}

impl Op {
    /// This operation's row of the table.
    #[rustfmt::skip]
    pub fn meaning(&self) -> Meaning {
        use InAudit::{Change, Free, Judged};
        use InFork::{NotForked, Repeatable, Unrepeatable, Visible};
        use InReplay::{Evidence, Instance, Query, Relayed, SideEffect};
        const ROUTINE: bool = true;
        const SHOWN: bool = false;

        let (kind, replay, fork, audit, is_routine) = match self {
            Self::Run             => (Kind::Run,          Instance,   Repeatable,   Judged, SHOWN),
            Self::Tool            => (Kind::Tool,         Instance,   Visible,      Judged, SHOWN),
            Self::Load            => (Kind::Load,         Evidence,   Repeatable,   Judged, SHOWN),
            Self::Approval { .. } => (Kind::Approval,     Evidence,   Repeatable,   Judged, SHOWN),
            Self::Unrecognised    => (Kind::Unrecognised, Evidence,   Repeatable,   Judged, SHOWN),
            Self::Process         => (Kind::Process,      Relayed,    NotForked,    Judged, SHOWN),
            Self::Sandbox         => (Kind::Sandbox,      Evidence,   NotForked,    Judged, SHOWN),
            Self::Command         => (Kind::Command,      Evidence,   NotForked,    Judged, SHOWN),
            Self::Path            => (Kind::File,         Evidence,   NotForked,    Judged, SHOWN),
            Self::Snapshot { .. } => (Kind::Snapshot,     Evidence,   NotForked,    Judged, SHOWN),
            Self::Exchange        => (Kind::Exchange,     Relayed,    NotForked,    Judged, SHOWN),
            Self::Mcp { .. }      => (Kind::Mcp,          Relayed,    NotForked,    Judged, SHOWN),
            Self::Model           => (Kind::Model,        SideEffect, Unrepeatable, Judged, SHOWN),
            Self::Http { .. }     => (Kind::Http,         SideEffect, Unrepeatable, Judged, SHOWN),
            Self::Listen          => (Kind::User,         SideEffect, Visible,      Judged, SHOWN),
            Self::Say             => (Kind::User,         SideEffect, Visible,      Judged, SHOWN),
            Self::Socket          => (Kind::Socket,       SideEffect, Repeatable,   Judged, SHOWN),
            Self::Dns             => (Kind::Dns,          SideEffect, Repeatable,   Judged, SHOWN),
            Self::Import          => (Kind::Import,       SideEffect, Repeatable,   Judged, SHOWN),
            Self::Response { .. } => (Kind::Receive,      Query,      Repeatable,   Judged, ROUTINE),
            Self::Receive { .. }  => (Kind::Receive,      Query,      Repeatable,   Judged, ROUTINE),
            Self::Abandon { .. }  => (Kind::Receive,      Query,      Repeatable,   Judged, ROUTINE),
            Self::ListTools       => (Kind::Setup,        Query,      Repeatable,   Judged, ROUTINE),
            Self::Environment     => (Kind::Setup,        Query,      Repeatable,   Judged, ROUTINE),
            Self::Folders         => (Kind::Setup,        Query,      Repeatable,   Judged, ROUTINE),
            Self::Print { .. }    => (Kind::Print,        Query,      Repeatable,   Free,   SHOWN),
            Self::Clock { .. }    => (Kind::Clock,        Query,      Repeatable,   Free,   ROUTINE),
            Self::Random { .. }   => (Kind::Random,       Query,      Repeatable,   Free,   ROUTINE),
            Self::Poll { .. }     => (Kind::Poll,         Query,      Repeatable,   Free,   ROUTINE),
            Self::File { action, .. } => match action {
                FileAction::Open { mode, .. } if mode.changes()
                                  => (Kind::File,         SideEffect, Unrepeatable, Change, SHOWN),
                FileAction::Write { .. } | FileAction::Resize { .. } | FileAction::SetTimes { .. }
                | FileAction::MakeFolder | FileAction::RemoveFolder | FileAction::Remove
                | FileAction::Rename { .. } | FileAction::Link { .. } | FileAction::Symlink
                                  => (Kind::File,         SideEffect, Unrepeatable, Change, SHOWN),
                FileAction::Open { .. } | FileAction::Read { .. } | FileAction::List | FileAction::ReadLink
                                  => (Kind::File,         Query,      Repeatable,   Judged, SHOWN),
                FileAction::Close | FileAction::Sync | FileAction::Stat { .. } | FileAction::Identify { .. }
                                  => (Kind::File,         Query,      Repeatable,   Judged, ROUTINE),
            },
            Self::Store(action) => match action {
                StoreAction::Set | StoreAction::Delete | StoreAction::Increment { .. }
                                  => (Kind::Store,        SideEffect, Unrepeatable, Change, SHOWN),
                StoreAction::Get | StoreAction::Exists | StoreAction::Keys { .. }
                                  => (Kind::Store,        Query,      Repeatable,   Judged, SHOWN),
                StoreAction::Open => (Kind::Store,        Query,      Repeatable,   Judged, ROUTINE),
            },
        };
        Meaning { kind, replay, fork, audit, is_routine }
    }

    /// The family of the step.
    pub fn kind(&self) -> Kind {
        self.meaning().kind
    }

    /// Whether the call asks to change a file or a store.
    pub fn is_change(&self) -> bool {
        self.meaning().audit == InAudit::Change
    }
}

impl FileAction {
    /// Whether the action asks to change a file.
    pub fn changes(&self) -> bool {
        Op::File { handle: 0, action: self.clone() }.is_change()
    }
}

impl StoreAction {
    /// Whether the action asks to change a store.
    pub fn changes(&self) -> bool {
        Op::Store(self.clone()).is_change()
    }
}
