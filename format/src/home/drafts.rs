//! Journals for test suites, which are begun as drafts and enter the ledger only if they are kept.
//!
//! Version control replaces and removes such files at will. So each is retired as it enters the ledger, and the home
//! keeps no link to it.

use std::io;
use std::path::Path;

use super::folder::Home;
use super::journals::session_in_name;
use crate::check::verify;
use crate::home_error::HomeError;
use crate::os;
use crate::transparency::{LedgerEntry, LedgerError, LedgerEvent, Retirement, opening_head};
use crate::trust::Trust;

impl Home {
    /// Adds a sealed draft to the ledger.
    pub fn add_draft(&self, draft: &Path) -> Result<(), LedgerError> {
        let entries = || -> io::Result<_> {
            let report = verify(draft, &Trust::default(), |_| ())?;
            let (Some(session), Some(opening), Some(seal)) = (report.session, opening_head(draft)?, report.head) else {
                return Err(io::Error::other("it is not sealed"));
            };
            let entry = |event, head| LedgerEntry { event, session, head };
            Ok((entry(LedgerEvent::Away, opening), entry(LedgerEvent::Seal, seal)))
        };
        let (opening, seal) = entries().map_err(HomeError::io("read", draft))?;
        self.ledger().add_retired(opening, seal, &self.signing_key()?)
    }

    /// Retires the sessions that were recorded straight to `path`, which is about to hold another or none.
    pub fn retire_sessions_at(&self, path: &Path) -> Result<(), LedgerError> {
        let (Ok(folder), Some(name)) = (os::folder_of(path).canonicalize(), path.file_name()) else { return Ok(()) };
        let real = folder.join(name);
        let journals = self.journals()?;
        let links = journals.iter().filter(|listed| listed.read_link().is_ok_and(|target| target == real));
        let held = super::journals::claimed_session(path);
        let retirement = |session| Retirement { session, was_lost: held != Some(session) };
        let retirements: Vec<_> = links.filter_map(|listed| session_in_name(listed)).map(retirement).collect();
        if !retirements.is_empty() {
            self.retire(&retirements, || retirements.iter().try_for_each(|retired| self.unlist(retired.session)))??;
        }
        Ok(())
    }
}
