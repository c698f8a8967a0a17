//! Compares every session in the ledger with its journal.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde::Serialize;

use super::history::Listing;
use super::{Checkpoint, Event, LedgerError, opening_head};
use crate::{Digest, Home, HomeError, Report, SessionId, Trust, Verdict};

/// From strongest to weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SurveyVerdict {
    Intact,
    Unproven,
    Broken,
    Conflict,
}

/// What keeps a session from being accounted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Deleted,
    Swapped,
    Rewritten,
    Broken,
    /// It was written outside the home, and is no longer there.
    Moved,
    /// The ledger lacks it, or its seal.
    Unlisted,
    Unreadable,
    Unsealed,
    Untrusted,
    Redacted,
    Unsupported,
}

impl State {
    fn verdict(self) -> SurveyVerdict {
        match self {
            Self::Deleted | Self::Swapped | Self::Rewritten | Self::Broken => SurveyVerdict::Broken,
            _ => SurveyVerdict::Unproven,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub state: State,
    pub session: SessionId,
    pub journal: String,
    pub cause: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Survey {
    pub verdict: SurveyVerdict,
    /// Elsewhere in reports, `origin` is how a session was recorded.
    #[serde(rename = "name")]
    pub origin: Option<String>,
    pub entries: u64,
    /// The entries that the given checkpoint covers.
    pub covered: Option<u64>,
    pub sessions: u64,
    /// What is wrong with the ledger itself.
    pub problem: Option<String>,
    pub findings: Vec<Finding>,
}

struct Checked {
    path: PathBuf,
    opening: Option<Digest>,
    report: Report,
}

impl Checked {
    fn new(path: &Path, trust: &Trust) -> io::Result<Self> {
        Ok(Self { path: path.into(), opening: opening_head(path)?, report: crate::verify(path, trust, |_| ())? })
    }

    fn fault(&self, listing: &Listing) -> Option<(State, String)> {
        let (state, cause) = match (self.report.verdict, listing.contradiction(self.opening, self.report.head)) {
            (Verdict::Broken, _) => (State::Broken, "it is damaged; `verbatim verify` shows where"),
            (_, Some(cause)) => (State::Rewritten, cause),
            (Verdict::Unsupported, _) => (State::Unsupported, "a later release wrote it"),
            (Verdict::Untrusted, _) => (State::Untrusted, "its signer is not trusted"),
            (Verdict::Unsealed, _) => (State::Unsealed, "it is still being written, or its recorder crashed"),
            _ if listing.seal.is_none() => {
                (State::Unlisted, "the ledger has its opening but not its seal, as after a crash between the two")
            }
            (Verdict::Intact, _) => return None,
            _ => (State::Redacted, "a key that is not trusted has erased part of it"),
        };
        Some((state, cause.into()))
    }
}

/// `elsewhere` stands in for a journal that was written outside the home and has moved.
fn find(home: &Home, session: SessionId, listing: &Listing, elsewhere: &[Checked], trust: &Trust) -> Vec<Finding> {
    let listed = home.listed_path(session);
    let path = std::fs::read_link(&listed).unwrap_or(listed);
    let is_away = listing.opening.is_some_and(|entry| entry.event == Event::Away);
    let fault = match Checked::new(&path, trust) {
        Ok(found) if found.report.session == Some(session) => found.fault(listing),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Some((State::Unreadable, error.to_string())),
        _ if is_away && !elsewhere.is_empty() => None,
        Ok(_) if is_away => Some((State::Moved, "it was written outside the home, where another file is now".into())),
        Err(_) if is_away => Some((State::Moved, "it was written outside the home, and was moved or deleted".into())),
        Ok(Checked { report: Report { session: Some(other), .. }, .. }) => {
            Some((State::Swapped, format!("its file holds session {other}")))
        }
        Ok(found) => found.fault(listing),
        Err(_) => Some((State::Deleted, "its journal is gone from the home".into())),
    };
    let faults = elsewhere.iter().map(|copy| (&copy.path, copy.fault(listing))).chain([(&path, fault)]);
    let finding = |(path, fault): (&PathBuf, Option<_>)| {
        fault.map(|(state, cause)| Finding { state, session, journal: path.to_string_lossy().into(), cause })
    };
    faults.filter_map(finding).collect()
}

impl Survey {
    /// `kept` must have been authenticated. `elsewhere` are more journals to look among. Writes nothing.
    pub fn of(
        home: &Home,
        trust: &Trust,
        kept: Option<&Checkpoint>,
        elsewhere: &[PathBuf],
        progress: impl Fn(u64) + Sync,
    ) -> Result<Self, LedgerError> {
        // Each is written after the next, so in this order a session that is under way contradicts nothing.
        let (last, history) = (home.ledger().last_checkpoint()?, home.ledger().read()?);
        let in_home = home.journals()?;
        match kept {
            Some(kept) => home.claim(&history, kept)?,
            None if history.origin.is_none() && last.is_none() && in_home.is_empty() => return Err(LedgerError::Empty),
            None => (),
        }
        let conflict = kept.into_iter().chain(&last).find_map(|earlier| history.extends(&earlier.tree).err());
        let (verdict, problem) = match (conflict, history.damaged) {
            (Some(conflict), _) => (SurveyVerdict::Conflict, Some(conflict.to_string())),
            (None, Some(index)) => (SurveyVerdict::Broken, Some(format!("entry {index} of the ledger is damaged"))),
            (None, None) => (SurveyVerdict::Intact, None),
        };

        let mut copies: HashMap<_, Vec<_>> = HashMap::new();
        for path in elsewhere {
            let copy = Checked::new(path, trust).map_err(HomeError::io("read", path))?;
            let session = copy.report.session.ok_or_else(|| LedgerError::NoJournal(path.clone()))?;
            copies.entry(session).or_default().push(copy);
        }
        let sessions = history.sessions.len() as u64;
        let check = |session: &SessionId| {
            progress(sessions);
            let copies = copies.get(session).map_or(&[][..], Vec::as_slice);
            find(home, *session, &history.listings[session], copies, trust)
        };
        let mut findings: Vec<_> = history.sessions.par_iter().flat_map_iter(check).collect();
        let in_home = in_home.iter().filter_map(|path| Some((path.file_stem()?.to_str()?.parse().ok()?, path)));
        let mut named: Vec<_> = copies.iter().map(|(session, copies)| (*session, &copies[0].path)).collect();
        named.sort_by_key(|(_, path)| *path);
        let unlisted = in_home.chain(named).filter(|(session, _)| !history.listings.contains_key(session));
        findings.extend(unlisted.map(|(session, path)| {
            Finding {
                state: State::Unlisted,
                session,
                journal: path.to_string_lossy().into(),
                cause:
                    "the ledger lacks it: it came from elsewhere, its recorder crashed at once, or the ledger was cut"
                        .into(),
            }
        }));
        // A file that was named is often the very one that the home links to.
        let mut seen = HashSet::new();
        findings.retain(|finding| seen.insert((finding.session, finding.cause.clone())));
        Ok(Self {
            verdict: findings.iter().map(|finding| finding.state.verdict()).fold(verdict, Ord::max),
            entries: history.size(),
            covered: kept.map(|kept| kept.tree.size),
            origin: history.origin,
            sessions,
            problem,
            findings,
        })
    }
}
