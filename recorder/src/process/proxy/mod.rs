//! What the gateway needs to be an intercepting proxy: a certificate authority, tunnels, and the command's variables.

mod authority;
mod environment;
mod tunnel;

pub(crate) use self::authority::Authority;
pub(crate) use self::environment::{files, variables};
pub use self::tunnel::{Connection, Tunnel};
pub(crate) use self::tunnel::{Content, open};

/// The first byte of a TLS handshake. No HTTP method begins with it.
pub(crate) const TLS_HANDSHAKE: u8 = 22;
