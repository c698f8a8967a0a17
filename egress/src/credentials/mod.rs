//! The credentials that an outside process is known to have. Recording and replay mask the same ones.

mod labels;
mod names;
mod sources;

use std::collections::VecDeque;
use std::sync::Mutex;

use http::HeaderMap;

pub use self::names::{
    Certainty, MIN_RANDOM_LEN, SELECTING_HEADERS, is_credential, is_kept, is_kept_in_request, is_kept_in_response,
    looks_random, only_authenticates,
};
pub use self::sources::{in_command, in_request, of_this_process, of_variable};
use crate::placeholders::PLACEHOLDER_PREFIX;
use crate::scrub::{Credential, Scan, Scrubber, SpelledValue};
use crate::secrets::Secret;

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
    secrets: Vec<SpelledValue>,
    given: Vec<(Credential, SpelledValue)>,
    learnt: VecDeque<(Credential, SpelledValue)>,
    /// Both scrubbers are built when they are first needed after a change.
    scrubber: Option<Scrubber>,
    secret_scrubber: Option<Scrubber>,
}

impl Known {
    fn is_new(&self, credential: &Credential) -> bool {
        let is_same = |(known, _): &(Credential, _)| known.value == credential.value && known.name == credential.name;
        !credential.value.starts_with(PLACEHOLDER_PREFIX) && !self.given.iter().chain(&self.learnt).any(is_same)
    }

    fn scrubber(&mut self) -> Scrubber {
        let build = || {
            let credentials = self.given.iter().chain(&self.learnt).map(|(_, spelled)| spelled);
            Scrubber::of_spelled(self.secrets.iter().chain(credentials))
        };
        self.scrubber.get_or_insert_with(build).clone()
    }
}

/// Spelling a value costs far more than adding it to a scrubber, so it is done once.
fn with_spellings(credential: Credential) -> (Credential, SpelledValue) {
    let spelled = SpelledValue::of_credential(&credential);
    (credential, spelled)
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
                known.given.push(with_spellings(credential));
            }
        }
        known.scrubber = None;
    }

    /// Adds secrets that the host holds for a process. Their placeholders stand for them wherever they occur.
    pub fn add_secrets(&self, secrets: &[Secret]) {
        if secrets.is_empty() {
            return;
        }
        let mut known = self.known.lock().unwrap();
        known.secrets.extend(secrets.iter().map(|secret| SpelledValue::of_secret(&secret.value, &secret.placeholder)));
        known.scrubber = None;
        known.secret_scrubber = None;
    }

    /// Adds the credentials that a request carries.
    pub fn learn_from_request(&self, headers: &HeaderMap, url: &str) {
        let mut known = self.known.lock().unwrap();
        for credential in in_request(headers, url) {
            if known.is_new(&credential) {
                if known.learnt.len() == MAX_LEARNT {
                    known.learnt.pop_front();
                }
                known.learnt.push_back(with_spellings(credential));
                known.scrubber = None;
            }
        }
    }

    /// Masks all that are known now.
    pub fn scrubber(&self) -> Scrubber {
        self.known.lock().unwrap().scrubber().for_process(self.scan)
    }

    /// The same, but it takes no query parameter for a credential because of its name. A hostile process picks the names.
    pub fn scrubber_for_contained(&self) -> Scrubber {
        self.known.lock().unwrap().scrubber().with_scan(self.scan)
    }

    /// Masks only the secrets, which no process may see.
    pub fn secret_scrubber(&self) -> Scrubber {
        let known = &mut *self.known.lock().unwrap();
        known.secret_scrubber.get_or_insert_with(|| Scrubber::of_spelled(&known.secrets)).clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_signature_in_each_request_is_masked_at_once_and_pushes_out_only_the_oldest() {
        let known = KnownCredentials::default();
        known.add([Credential::new("API_KEY", "given-0123456789")]);
        let signature = |number: usize| format!("{number:04}+signature/0123456789=");
        for number in 0..MAX_LEARNT + 2 {
            let header = (http::HeaderName::from_static("x-signature"), signature(number).parse().unwrap());
            known.learn_from_request(&HeaderMap::from_iter([header]), "/");
            assert_eq!(known.scrubber().scrub_text(&signature(number).replace('/', "\\/")), "[credential]");
        }
        let scrubber = known.scrubber();
        let unmasked = (0..MAX_LEARNT + 2).filter(|number| !scrubber.finds_any(signature(*number).as_bytes()));
        assert_eq!(unmasked.collect::<Vec<_>>(), [0, 1]);
        assert!(scrubber.finds_any(b"given-0123456789"));
    }
}
