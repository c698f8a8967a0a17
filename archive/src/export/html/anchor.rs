//! The ids of the timeline's rows, and links to them.

use std::fmt;

use maud::{Markup, html};
use verbatim_format::Digest;

/// The row of a step, or of a tool call that the step lists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Anchor {
    pub step: u64,
    /// The call's id is recorded text, which may be in no attribute, so only its digest is used.
    call: Option<Digest>,
}

impl Anchor {
    pub fn of(step: u64, call: Option<&str>) -> Self {
        Self { step, call: call.map(|id| Digest::of(id.as_bytes())) }
    }

    pub fn link(self) -> Markup {
        html! { a href={ "#" (self) } { "step\u{a0}" (self.step) } }
    }
}

impl fmt::Display for Anchor {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "step-{}", self.step)?;
        self.call.map_or(Ok(()), |call| write!(formatter, "-{:.12}", call.to_string()))
    }
}
