//! The credentials that an outside process is known to have. Recording and replay mask the same ones.

mod labels;
mod names;
mod sources;

use std::collections::VecDeque;
use std::sync::Mutex;

use http::HeaderMap;

pub use self::names::{Certainty, MIN_RANDOM_LEN, is_credential, is_kept, looks_random, only_authenticates};
pub use self::sources::{in_command, in_request, of_this_process};
use crate::placeholders::PLACEHOLDER_PREFIX;
use crate::scrub::{Credential, Scan, Scrubber};

/// Past this, the oldest credential that came in a request is forgotten. It is learnt again if it is used again.
const MAX_LEARNT: usize = 256;

/// The credentials that one outside process has been seen to have.
#[derive(Default)]
pub struct KnownCredentials {
    known: Mutex<Known>,
    scan: Option<Scan>,
}

#[derive(Default)]
struct Known {
    given: Vec<Credential>,
    learnt: VecDeque<Credential>,
    scrubber: Scrubber,
}

impl Known {
    fn is_new(&self, credential: &Credential) -> bool {
        let is_same = |known: &Credential| known.value == credential.value && known.name == credential.name;
        !credential.value.starts_with(PLACEHOLDER_PREFIX) && !self.given.iter().chain(&self.learnt).any(is_same)
    }

    fn rebuild(&mut self) {
        self.scrubber = Scrubber::of(&self.given.iter().chain(&self.learnt).cloned().collect::<Vec<_>>());
    }
}

impl KnownCredentials {
    /// Also masks whatever `scan` finds, for a journal that is made to be handed on.
    pub fn with_scan(scan: Option<Scan>) -> Self {
        Self { scan, ..Self::default() }
    }

    /// Adds credentials that are never forgotten.
    pub fn add(&self, credentials: impl IntoIterator<Item = Credential>) {
        let mut known = self.known.lock().unwrap();
        for credential in credentials {
            if known.is_new(&credential) {
                known.given.push(credential);
            }
        }
        known.rebuild();
    }

    /// Adds the credentials that a request carries.
    pub fn learn_from_request(&self, headers: &HeaderMap, url: &str) {
        let mut known = self.known.lock().unwrap();
        let mut has_learnt = false;
        for credential in in_request(headers, url) {
            if known.is_new(&credential) {
                if known.learnt.len() == MAX_LEARNT {
                    known.learnt.pop_front();
                }
                known.learnt.push_back(credential);
                has_learnt = true;
            }
        }
        if has_learnt {
            known.rebuild();
        }
    }

    /// Masks all that are known now.
    pub fn scrubber(&self) -> Scrubber {
        self.known.lock().unwrap().scrubber.clone().for_process(self.scan)
    }
}
