//! What a suggestion takes from the spec that it narrows, since no journal holds it.

use std::collections::BTreeMap;
use std::time::Duration;

use verbatim_format::SecretSource;

/// The parts of a spec that are not grants. The audit reads no spec itself, so its caller fills this in.
pub struct BaseSpec {
    /// The workload's name.
    pub name: String,
    /// The JSON that the harness is run with.
    pub settings: String,
    /// How the model is called, if there is one.
    pub model: Option<BaseModel>,
    /// Where each component comes from, by its name.
    pub components: BTreeMap<String, BaseComponent>,
    /// How each contained process is started, by its name.
    pub processes: BTreeMap<String, BaseProcess>,
}

/// The keys of `[model]` that no journal holds.
pub struct BaseModel {
    /// Where the key comes from.
    pub key: Option<SecretSource>,
    /// How often a call is tried again.
    pub retries: u32,
    /// The longest silence of the server.
    pub timeout: Duration,
}

/// The files of one component, as a spec writes them.
pub struct BaseComponent {
    /// The value of `component`.
    pub source: String,
    /// The value of `wit`.
    pub wit: Option<String>,
}

/// How one contained process is started, as a spec says it.
pub struct BaseProcess {
    /// The value of `command`, which may be empty.
    pub command: Vec<String>,
    /// Whether the spec writes files into its home.
    pub has_home_files: bool,
}
