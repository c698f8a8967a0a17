//! Stands in for a journal that does not exist, where nothing may be recorded.

use std::sync::Mutex;

use verbatim_egress::credentials::KnownCredentials;
use verbatim_format::text::inert_line;
use verbatim_recorder::mcp::{Hello, Link, Packet};
use verbatim_recorder::process::gateway::{HttpCall, Responder};
use verbatim_recorder::process::proxy::Tunnel;
use verbatim_recorder::process::{Backend, Purpose};

use super::Test;
use crate::process::Rules;

/// The back end that refuses every call. A test that makes none needs no journal.
#[derive(Default)]
pub struct NoJournal {
    journal: String,
    rules: Rules,
    secrets: KnownCredentials,
    first_miss: Mutex<Option<String>>,
}

impl NoJournal {
    /// The back end for this test.
    pub fn of(test: &Test) -> Self {
        let secrets = KnownCredentials::with_scan(Purpose::TestSuite.scan());
        secrets.add(test.credentials.iter().cloned());
        let journal = test.journal.display().to_string();
        Self { journal, rules: test.suite_rules(), secrets, first_miss: Mutex::default() }
    }

    /// Why the first call was refused, if there was one.
    pub fn first_miss(&self) -> Option<String> {
        self.first_miss.lock().unwrap().clone()
    }

    fn miss(&self, call: &str) -> String {
        let masked = String::from_utf8_lossy(&self.secrets.scrubber().mask_url(call).bytes).into_owned();
        let explanation = format!(
            "{} was not sent: there is no journal at {}, and nothing is recorded in this run; record it with {}, and \
             commit it",
            inert_line(&masked),
            inert_line(&self.journal),
            self.rules.spelling.mode("missing")
        );
        if !self.rules.is_background(call) {
            self.first_miss.lock().unwrap().get_or_insert_with(|| explanation.clone());
        }
        explanation
    }
}

impl Backend for NoJournal {
    fn secrets(&self) -> &KnownCredentials {
        &self.secrets
    }

    async fn exchange(&self, call: HttpCall, out: Responder) {
        self.secrets.learn_from_request(&call.headers, &call.path);
        out.fail(400, &call.path, &self.miss(&call.target())).await;
    }

    async fn tunnel(&self, tunnel: Tunnel) {
        self.miss(&tunnel.attempt());
    }

    fn refused_request(&self, target: &str, _cause: &str) {
        self.miss(target);
    }

    fn refused(&self, cause: &str) {
        self.miss(cause);
    }

    async fn join(&self, _hello: Hello, link: Link) {
        link.out.send(Packet::Refusal(self.miss("a message to an MCP server")));
    }
}
