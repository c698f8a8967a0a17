//! Lets a fork stand between a contained command and the live handlers of its network and its tools.

use std::sync::Arc;

use anyhow::Result;
use verbatim_format::Opening;

use super::network::NetworkHandler;
use super::party::ContainedProcess;
use super::requests::RequestRecorder;
use super::snapshots::SessionSnapshots;
use super::tools::ToolsHandler;

/// The command of a session that is being recorded.
pub struct LiveProcess {
    /// Its grants and its share of the journal.
    pub process: Arc<ContainedProcess>,
    /// Checks, records and sends its requests.
    pub requests: Arc<RequestRecorder>,
    pub(super) snapshots: Arc<SessionSnapshots>,
}

impl LiveProcess {
    /// Takes the snapshot of a model call that is answered without being sent.
    pub async fn take_snapshot(&self) {
        let _ = self.snapshots.at_model_request().await;
    }
}

/// Gets every request and tool call of the command first. It can send one only through the live handlers.
pub trait Interposer {
    /// Adds to the opening of the journal.
    fn opening(&self, opening: Opening) -> Result<Opening>;

    /// The umask of the command, if it is not to have the host's.
    fn umask(&self) -> Option<u32> {
        None
    }

    /// The handler of the command's network. It is asked for just before the command starts.
    fn network(&self, live: LiveProcess) -> Arc<impl NetworkHandler>;

    /// The handler of its tools socket.
    fn tools(&self, live: Arc<impl ToolsHandler>) -> Arc<impl ToolsHandler>;
}

/// The interposer of a session that is live from its start.
pub(super) struct Direct;

impl Interposer for Direct {
    fn opening(&self, opening: Opening) -> Result<Opening> {
        Ok(opening)
    }

    fn network(&self, live: LiveProcess) -> Arc<impl NetworkHandler> {
        live.requests
    }

    fn tools(&self, live: Arc<impl ToolsHandler>) -> Arc<impl ToolsHandler> {
        live
    }
}
