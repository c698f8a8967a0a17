//! What a test asks of a replay while that is under way.

use verbatim_egress::credentials::is_kept_in_request;
use verbatim_format::ReadError;
use verbatim_inspect::exchange::Exchange;
use verbatim_providers::Provider;
use verbatim_recorder::process::gateway::{HttpCall, key_variables};

use super::exchange::Response;
use super::index::masked_target;
use super::tape::Route;
use super::{Miss, Replayer, Verdict, text_file};

/// A call as the test made it, with the step that answered it.
pub(super) type SentCall = (HttpCall, Option<u64>);

impl Replayer {
    /// Refuses a journal that disagrees with the text beside it.
    pub(crate) fn check_text(&mut self) {
        let advice = "if the journal is right, write its text again with `verbatim log --calls`";
        if self.refusal.is_none() {
            let disagreement = text_file::disagreement(&self.state.lock().unwrap().journal);
            self.refusal = disagreement.map(|cause| (Verdict::Diverged, format!("{cause}; {advice}")));
        }
    }

    /// Keeps each request for [`Self::sent_calls`].
    pub(crate) fn keep_sent_calls(&mut self) {
        self.sent = Some(Default::default());
    }

    /// The requests so far as they were sent, with their credentials masked, each with its recorded answer if it got
    /// one.
    pub fn sent_calls(&self) -> Result<Vec<Exchange>, ReadError> {
        let journal = self.state.lock().unwrap().journal.clone();
        let sent = self.sent.as_ref().map(|sent| sent.lock().unwrap().clone()).unwrap_or_default();
        let exchange = |(call, step): SentCall| {
            let recorded = step.map(|step| Exchange::read(&journal, &journal.step(step)?)).transpose()?;
            let scrubber = self.secrets.scrubber().for_path(&call.path);
            let kept = call.headers.iter().filter(|(name, _)| is_kept_in_request(name.as_str()));
            Ok(Exchange {
                target: String::from_utf8_lossy(&scrubber.mask_url(&call.target()).bytes).into_owned(),
                headers: kept.map(|(name, value)| (name.to_string(), scrubber.scrub(value.as_bytes()))).collect(),
                body: scrubber.scrub(&call.body),
                is_inherited: true,
                ..recorded.unwrap_or_default()
            })
        };
        sent.into_iter().map(exchange).collect()
    }

    /// The first few calls so far that had no answer.
    pub fn misses(&self) -> Vec<Miss> {
        self.state.lock().unwrap().tape.tally.misses.clone()
    }

    /// The answer to a call that matches at its own URL, and with no doubt about what a mask hides.
    pub(crate) fn certain_response(&self, call: &HttpCall) -> Option<Response> {
        self.secrets.learn_from_request(&call.headers, &call.path);
        let call = call.plain();
        let route = Route::Http(masked_target(&call.target(), &self.secrets.scrubber()));
        let headers = call.headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().into()));
        let response = self.respond(&route, &call.path, &headers.collect(), &call.body).ok()?;
        let tape = &mut self.state.lock().unwrap().tape;
        (tape.tally.masked.doubtful_call.take().is_none() || tape.rules.ignores_credentials).then_some(response)
    }

    /// The variables that are known to have held a key in the recording.
    pub(crate) fn recorded_key_names(&self) -> Vec<String> {
        let is_recorded = |name: &String| self.provider_settings.iter().any(|settings| settings.keys.contains(name));
        key_variables().map(String::from).filter(is_recorded).collect()
    }

    /// The recorded target for a call that goes to a provider's usual server, where the recording had a base URL set.
    ///
    /// A command is given that variable again, but a test's client may have been made before the test began.
    pub(super) fn under_recorded_base_url(&self, target: &str) -> Option<String> {
        let variables = &self.provider_settings.as_ref()?.variables;
        let (method, url) = target.split_once(' ')?;
        let is_recorded = |target: &str| self.state.lock().unwrap().tape.has_route(&Route::Http(target.into()));
        let moved = Provider::all().find_map(|provider| {
            let rest = url.strip_prefix(provider.default_url).filter(|rest| rest.starts_with('/'))?;
            let base = provider.url_variables.iter().find_map(|name| variables.get(*name))?;
            Some(format!("{method} {}{rest}", base.trim_end_matches('/')))
        })?;
        (!is_recorded(target) && is_recorded(&moved)).then_some(moved)
    }
}
