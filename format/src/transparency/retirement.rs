//! The signed note that retires sessions. No I/O.
//!
//! Whoever can write the ledger can append an entry, and the next checkpoint would cover it. So a retirement counts
//! only by a signature of its own, on a note whose hash is in the entry.

use std::collections::HashMap;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Serialize;

use crate::key::{PublicKey, SigningKey};
use crate::ledger_entry::LedgerEvent;
use crate::vocabulary::SessionId;

const HEADER: &str = "verbatim/v1 retirement";

/// A session whose journal the home no longer has to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Retirement {
    /// The session.
    pub session: SessionId,
    /// Whether its journal was already gone, damaged or changed when it was retired.
    pub was_lost: bool,
}

impl Retirement {
    pub(super) fn event(&self) -> LedgerEvent {
        if self.was_lost { LedgerEvent::Lost } else { LedgerEvent::Drop }
    }
}

/// A note whose signature is good. Its signer may be anybody.
pub(super) struct RetirementNote {
    pub origin: String,
    pub signer: PublicKey,
    pub events: HashMap<SessionId, LedgerEvent>,
}

impl RetirementNote {
    pub fn sign(origin: &str, retirements: &[Retirement], key: &SigningKey) -> String {
        let mut text = format!("{HEADER}\nledger {origin}\nkey {}\n", key.public());
        text.extend(retirements.iter().map(|retired| format!("{} {}\n", retired.event(), retired.session)));
        format!("{text}signature {}\n", BASE64_STANDARD.encode(key.sign(text.as_bytes())))
    }

    pub fn open(note: &str) -> Option<Self> {
        let (text, signature) = note.strip_suffix('\n')?.rsplit_once("signature ")?;
        let signature = BASE64_STANDARD.decode(signature).ok()?.try_into().ok()?;
        let mut lines = text.strip_prefix(HEADER)?.strip_prefix('\n')?.lines();
        let origin = lines.next()?.strip_prefix("ledger ")?.into();
        let signer: PublicKey = lines.next()?.strip_prefix("key ")?.parse().ok()?;
        let parse = |line: &str| {
            let (event, session) = line.split_once(' ')?;
            Some((session.parse().ok()?, event.parse().ok()?))
        };
        let events = lines.map(parse).collect::<Option<_>>()?;
        signer.verifies(text.as_bytes(), &signature).then_some(Self { origin, signer, events })
    }
}
