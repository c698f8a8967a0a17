//! Compares every session in the ledger with its journal.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::{IntoParallelRefIterator, ParallelIterator};
use serde::Serialize;

use crate::check::{Report, Verdict, verify};
use crate::home::Home;
use crate::home_error::HomeError;
use crate::transparency::{Checkpoint, LedgerError, LedgerEvent, ListedRetirement, SessionEntries, opening_head};
use crate::trust::Trust;
use crate::vocabulary::{Digest, SessionId};

/// The verdict on a ledger and all its journals, ordered from strongest to weakest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SurveyVerdict {
    /// Every session is accounted for.
    Intact,
    /// Nothing is contradicted, but some session cannot be accounted for.
    Unproven,
    /// A journal or an entry was damaged, changed or removed.
    Broken,
    /// The ledger contradicts a checkpoint.
    Conflict,
}

/// What keeps a session from being accounted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionFault {
    /// Its journal is gone from the home.
    Deleted,
    /// Its file holds another session.
    Swapped,
    /// Its journal differs from what the ledger lists.
    Rewritten,
    /// Its journal is damaged.
    Broken,
    /// It was written outside the home, and is no longer there.
    Moved,
    /// The ledger lacks it, or its seal.
    Unlisted,
    /// Its file cannot be read.
    Unreadable,
    /// Its journal has no seal.
    Unsealed,
    /// Its signer is not trusted.
    Untrusted,
    /// A key that is not trusted has erased part of it.
    Redacted,
    /// A later release wrote it.
    Unsupported,
}

impl SessionFault {
    fn verdict(self) -> SurveyVerdict {
        match self {
            Self::Deleted | Self::Swapped | Self::Rewritten | Self::Broken => SurveyVerdict::Broken,
            _ => SurveyVerdict::Unproven,
        }
    }
}

/// A session that is not accounted for.
#[derive(Clone, Debug, Serialize)]
pub struct SurveyFinding {
    /// What is wrong.
    pub state: SessionFault,
    /// The session.
    pub session: SessionId,
    /// The path of its journal.
    pub journal: String,
    /// What is wrong, in words for the user.
    pub cause: String,
}

/// The result of comparing the ledger with the journals.
#[derive(Clone, Debug, Serialize)]
pub struct Survey {
    /// The weakest verdict of the ledger and the findings.
    pub verdict: SurveyVerdict,
    /// The ledger's name. JSON calls it `name`, because `origin` in other reports says how a session was recorded.
    #[serde(rename = "name")]
    pub origin: Option<String>,
    /// How many entries the ledger has.
    pub entries: u64,
    /// The entries that the given checkpoint covers.
    pub covered: Option<u64>,
    /// How many sessions the ledger lists.
    pub sessions: u64,
    /// What is wrong with the ledger itself.
    pub problem: Option<String>,
    /// The sessions that are not accounted for.
    pub findings: Vec<SurveyFinding>,
    /// The sessions that a trusted key has retired, in the ledger's order.
    pub retired: Vec<ListedRetirement>,
}

/// What the ledger says of a session's retirement.
#[derive(Clone, Copy, PartialEq)]
enum RetirementClaim {
    Absent,
    Signed,
    /// An entry claims it, and no trusted key has signed it.
    Unsigned,
}

struct CheckedJournal {
    path: PathBuf,
    opening: Option<Digest>,
    report: Report,
}

impl CheckedJournal {
    fn new(path: &Path, trust: &Trust) -> io::Result<Self> {
        Ok(Self { path: path.into(), opening: opening_head(path)?, report: verify(path, trust, |_| ())? })
    }

    fn fault(&self, listing: &SessionEntries) -> Option<(SessionFault, String)> {
        let (state, cause) = match (self.report.verdict, listing.contradiction(self.opening, self.report.head)) {
            (Verdict::Broken, _) => (SessionFault::Broken, "it is damaged; `verbatim verify` shows where"),
            (_, Some(cause)) => (SessionFault::Rewritten, cause),
            (Verdict::Unsupported, _) => (SessionFault::Unsupported, "a later release wrote it"),
            (Verdict::Untrusted, _) => (SessionFault::Untrusted, "its signer is not trusted"),
            (Verdict::Unsealed, _) => (SessionFault::Unsealed, "it is still being written, or its recorder crashed"),
            _ if listing.seal.is_none() => (
                SessionFault::Unlisted,
                "the ledger has its opening but not its seal, as after a crash between the two",
            ),
            (Verdict::Intact, _) => return None,
            _ => (SessionFault::Redacted, "a key that is not trusted has erased part of it"),
        };
        Some((state, cause.into()))
    }
}

/// Checks one session. The copies in `elsewhere` can replace a journal that was written outside the home and has moved.
fn findings_for(
    home: &Home,
    session: SessionId,
    listing: &SessionEntries,
    retirement: RetirementClaim,
    elsewhere: &[CheckedJournal],
    trust: &Trust,
) -> Vec<SurveyFinding> {
    let listed = home.listed_path(session);
    let path = std::fs::read_link(&listed).unwrap_or(listed);
    let is_away = listing.opening.is_some_and(|entry| entry.event == LedgerEvent::Away);
    let is_retired = retirement == RetirementClaim::Signed;
    let fault = match CheckedJournal::new(&path, trust) {
        Ok(found) if found.report.session == Some(session) => found.fault(listing),
        Err(error) if error.kind() != io::ErrorKind::NotFound => Some((SessionFault::Unreadable, error.to_string())),
        found if is_retired && (is_away || found.is_err()) => {
            listing.contradiction_in_itself().map(|cause| (SessionFault::Rewritten, cause.into()))
        }
        _ if is_away && !elsewhere.is_empty() => None,
        Ok(_) if is_away => {
            Some((SessionFault::Moved, "it was written outside the home, where another file is now".into()))
        }
        Err(_) if is_away => {
            Some((SessionFault::Moved, "it was written outside the home, and was moved or deleted".into()))
        }
        Ok(CheckedJournal { report: Report { session: Some(other), .. }, .. }) => {
            Some((SessionFault::Swapped, format!("its file holds session {other}")))
        }
        Ok(found) => found.fault(listing),
        Err(_) if retirement == RetirementClaim::Unsigned => Some((
            SessionFault::Deleted,
            "its journal is gone from the home, and no trusted key has signed the entry that retires it".into(),
        )),
        Err(_) => Some((SessionFault::Deleted, "its journal is gone from the home".into())),
    };
    let faults = elsewhere.iter().map(|copy| (&copy.path, copy.fault(listing))).chain([(&path, fault)]);
    let finding = |(path, fault): (&PathBuf, Option<_>)| {
        fault.map(|(state, cause)| SurveyFinding { state, session, journal: path.to_string_lossy().into(), cause })
    };
    faults.filter_map(finding).collect()
}

impl Survey {
    /// Compares the home's ledger with its journals and with those in `elsewhere`, and writes nothing. `kept` must have
    /// been authenticated.
    pub fn of(
        home: &Home,
        trust: &Trust,
        kept: Option<&Checkpoint>,
        elsewhere: &[PathBuf],
        progress: impl Fn(u64) + Sync,
    ) -> Result<Self, LedgerError> {
        let _lock = home.ledger().lock_folder(File::lock_shared)?;
        // A journal is written before its entry, and an entry before a checkpoint of it. Reading them in the opposite
        // order means that a session which is under way contradicts nothing.
        let last = home.ledger().last_checkpoint()?;
        let history = home.ledger().read()?;
        let in_home = home.journals()?;
        match kept {
            Some(kept) => home.ensure_own_ledger(&history, kept)?,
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
            let copy = CheckedJournal::new(path, trust).map_err(HomeError::io("read", path))?;
            let session = copy.report.session.ok_or_else(|| LedgerError::NoJournal(path.clone()))?;
            copies.entry(session).or_default().push(copy);
        }
        let sessions = history.sessions.len() as u64;
        let signed = home.ledger().retirements(&history, trust);
        let claimed: HashSet<_> = history.claimed_retirements.iter().map(|(_, entry)| entry.session).collect();
        let check = |session: &SessionId| {
            progress(sessions);
            let copies = copies.get(session).map_or(&[][..], Vec::as_slice);
            let retirement = match (signed.contains_key(session), claimed.contains(session)) {
                (true, _) => RetirementClaim::Signed,
                (false, true) => RetirementClaim::Unsigned,
                (false, false) => RetirementClaim::Absent,
            };
            findings_for(home, *session, &history.listings[session], retirement, copies, trust)
        };
        let mut findings: Vec<_> = history.sessions.par_iter().flat_map_iter(check).collect();
        let in_home = in_home.iter().filter_map(|path| Some((path.file_stem()?.to_str()?.parse().ok()?, path)));
        let mut named: Vec<_> = copies.iter().map(|(session, copies)| (*session, &copies[0].path)).collect();
        named.sort_by_key(|(_, path)| *path);
        let unlisted = in_home.chain(named).filter(|(session, _)| !history.listings.contains_key(session));
        findings.extend(unlisted.map(|(session, path)| {
            SurveyFinding {
                state: SessionFault::Unlisted,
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
        let mut retired: Vec<_> = signed.into_values().collect();
        retired.sort_by_key(|retired| retired.index);
        Ok(Self {
            verdict: findings.iter().map(|finding| finding.state.verdict()).fold(verdict, Ord::max),
            entries: history.size(),
            covered: kept.map(|kept| kept.tree.size),
            origin: history.origin,
            sessions,
            problem,
            findings,
            retired,
        })
    }
}
