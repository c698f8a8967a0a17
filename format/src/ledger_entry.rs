//! The leaves of the ledger: lines of one length, so that appending needs to read nothing.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine as _};

use crate::frame::{Chain, Frame, HEADER_LEN, MAGIC, MAX_PAYLOAD, parse_header};
use crate::vocabulary::{Digest, SessionId};

const PREFIX: &str = "verbatim/v1";
pub(crate) const PROOF_HEADER: &str = "c2sp.org/tlog-proof@v1";

/// What happened to a journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum LedgerEvent {
    /// A journal was begun in the home.
    Open,
    /// A journal was begun in a file of the user's, who may move or delete it.
    Away,
    /// A journal was sealed.
    Seal,
    /// A session was retired, so that its journal may be removed.
    Drop,
    /// A session was retired when its journal was already gone, damaged or changed.
    Lost,
}

impl LedgerEvent {
    /// Its name, as it is stored and shown.
    pub fn into_str(&self) -> &'static str {
        self.into()
    }
}

/// One line of the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LedgerEntry {
    /// What happened.
    pub event: LedgerEvent,
    /// The session that it happened to.
    pub session: SessionId,
    /// The chain head after the start frame, or after the seal. For a retirement, the hash of its signed note.
    pub head: Digest,
}

impl LedgerEntry {
    /// The bytes of every line, with its line feed.
    pub const LEN: usize = 115;

    /// The entry as it is stored and hashed.
    pub fn line(&self) -> String {
        format!("{PREFIX} {} {} {}\n", self.event.into_str(), self.session, self.head)
    }

    /// The lines with which every proof of this entry begins.
    pub(crate) fn proof_start(&self) -> String {
        format!("{PROOF_HEADER}\nextra {}\n", BASE64_STANDARD.encode(self.line()))
    }

    /// Reads a line. Accepts only the one spelling that [`Self::line`] gives.
    pub fn parse(line: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(line).ok()?.split_ascii_whitespace().skip(1);
        let event = words.next()?.parse().ok()?;
        let entry = Self { event, session: words.next()?.parse().ok()?, head: words.next()?.parse().ok()? };
        (entry.line().as_bytes() == line).then_some(entry)
    }
}

/// The bytes of a journal's first frame, which may be cut short. They are empty if it does not begin as a journal.
pub(crate) fn first_frame(journal: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(journal)?;
    let mut bytes = Vec::new();
    (&file).take((MAGIC.len() + HEADER_LEN) as u64).read_to_end(&mut bytes)?;
    let header = bytes.strip_prefix(&MAGIC).and_then(<[u8]>::first_chunk).and_then(parse_header);
    let Some((_, length)) = header else { return Ok(Vec::new()) };
    file.take(length.min(MAX_PAYLOAD) as u64).read_to_end(&mut bytes)?;
    Ok(bytes.split_off(MAGIC.len()))
}

/// The chain head after a journal's first frame. None if it has none.
pub(crate) fn opening_head(journal: &Path) -> io::Result<Option<Digest>> {
    Ok(Frame::split(&first_frame(journal)?).next().and_then(|frame| frame.leaf()).map(|leaf| {
        let mut chain = Chain::default();
        chain.push(&leaf);
        chain.head
    }))
}
