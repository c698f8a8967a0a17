//! What a caller gives the writer to begin a session or to declare a component.

use std::collections::BTreeMap;
use std::path::PathBuf;

use crate::vocabulary::{Digest, Grants, Hex, Origin, Parent, Role, SessionId};
use crate::{os, text};

/// What the start frame and the context of a new session will say.
#[derive(Clone, Debug)]
pub struct Opening {
    /// The session's id.
    pub session: SessionId,
    /// Microseconds since the Unix epoch.
    pub time: i64,
    /// The workload's name.
    pub name: String,
    /// How the session is recorded.
    pub origin: Origin,
    /// The engine, and whatever else decides how much fuel a component uses.
    pub engine: String,
    /// Named values that describe the run, such as the release that recorded it.
    pub settings: BTreeMap<String, String>,
    /// For a fork, the parent and its frames as `Journal::signed_prefix` gives them.
    pub parent: Option<(Parent, Vec<u8>)>,
    /// The folder in which the agent works, if that is not this process's own.
    pub folder: Option<PathBuf>,
}

impl Opening {
    /// A session that begins now, with a random id.
    pub fn new(name: &str, origin: Origin) -> Self {
        Self {
            session: Hex(os::random()),
            time: jiff::Timestamp::now().as_microsecond(),
            name: text::shorten(name, 200).into(),
            origin,
            engine: String::new(),
            settings: BTreeMap::from([("verbatim".into(), env!("CARGO_PKG_VERSION").into())]),
            parent: None,
            folder: None,
        }
    }
}

/// A component that steps will refer to.
pub struct Declaration<'a> {
    /// Its name.
    pub name: &'a str,
    /// What it does in the session.
    pub role: Role,
    /// How it is recorded.
    pub origin: Origin,
    /// The hash of its code, if it has code.
    pub digest: Option<Digest>,
    /// Its code, which is embedded if it is small enough.
    pub code: &'a [u8],
    /// What it may reach, if it is confined.
    pub grants: Option<&'a Grants>,
}

impl<'a> Declaration<'a> {
    /// Declares an outside process or server, which has no code and no grants.
    pub fn outside(name: &'a str, role: Role, origin: Origin) -> Self {
        Self { name, role, origin, digest: None, code: &[], grants: None }
    }
}
