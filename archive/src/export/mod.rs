//! A journal in forms that other programs read. None of them is evidence: only the journal is signed.

pub mod html;
pub mod otlp;
