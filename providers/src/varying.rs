//! The positions in an API's traffic that vary between two runs of the same session. `diff` compares everything else.
//!
//! A position is a path from the top of a body or of one event. `[*]` is every item of a list, and `[type=x]` is every
//! item of that type.

/// How the value at a position varies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Variation {
    /// It is a time, a count of tokens or another value that says nothing about the session.
    Any,
    /// It is an identifier, or encrypted text, that a reply makes up.
    NewId,
    /// It repeats such a value. One that no reply of the session gave does not vary.
    KnownId,
    /// It pairs a tool call with its result, and the client may have made it up.
    CallId,
    /// It is JSON inside a string, so its spacing and the order of its keys may vary.
    Json,
}

/// Positions, grouped by how they vary.
pub type Positions = &'static [(Variation, &'static [&'static str])];

/// How a stream is cut into events.
pub enum StreamShape {
    /// Every event is a slice of one object.
    Slices {
        /// The strings that arrive in fragments.
        texts: &'static [&'static str],
        /// The lists that each event adds items to.
        lists: &'static [&'static str],
        /// The lists whose items each continue an earlier item with the same `index`.
        indexed: &'static [&'static str],
        /// The lists in which an item continues the one before it if the two differ only in their `text`.
        parts: &'static [&'static str],
    },
    /// Every event has a type, and those whose type ends in `delta` carry fragments.
    Typed {
        /// The JSON pointers of the strings and lists that arrive in fragments.
        fragments: &'static [&'static str],
        /// The type of the event that only keeps the connection open.
        keep_alive: &'static str,
    },
}

/// All that varies in one API.
pub struct Varying {
    /// The positions in a request.
    pub request: Positions,
    /// The positions in a reply, or in one of its events.
    pub reply: Positions,
    /// How a reply is streamed.
    pub stream: StreamShape,
}
