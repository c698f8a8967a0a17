//! Records a test into a draft, and answers from its earlier journal what the mode allows.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use tokio_util::task::TaskTracker;
use verbatim_egress::EarlierAnswer;
use verbatim_egress::credentials::KnownCredentials;
use verbatim_egress::placeholders::variable;
use verbatim_format::{Home, Journal, StepText, Trust, UserError};
use verbatim_inspect::exchange::Exchange;
use verbatim_inspect::view::calls_text::FORM;
use verbatim_recorder::mcp::{Hello, Link};
use verbatim_recorder::process::gateway::{HttpCall, Responder};
use verbatim_recorder::process::proxy::Tunnel;
use verbatim_recorder::process::{self, Backend, CommandLine, Purpose, Recorder};

use super::failures::failed_calls;
use super::words::without_folders;
use super::{Draft, Mode, Test, files};
use crate::process::exchange::Response;
use crate::process::masks::masks_of;
use crate::process::{Replayer, Rules, text_file};

/// The setting that names the session from which inherited steps have their answers.
const EARLIER_SETTING: &str = "answers_from";
/// A client may have the last event of a stream a moment before the journal does.
const SETTLING_TIME: Duration = Duration::from_secs(2);
const SET_ASIDE: &str = "a background request is never sent from a test";

/// The back end that records a test. Dropping it removes the draft.
pub struct LiveTest {
    home: Home,
    test: Test,
    rules: Rules,
    recorder: Recorder,
    earlier: Option<Earlier>,
    inherited_calls: AtomicU64,
    open_calls: TaskTracker,
}

/// The journal whose answers are used again.
struct Earlier {
    replayer: Replayer,
    journal: Arc<Journal>,
    /// The steps whose calls are made again, since they failed.
    failed: HashSet<u64>,
}

impl Earlier {
    fn open(test: &Test, trust: &Trust, needs_trust: bool) -> Result<Self> {
        let replayer = test.open_journal(trust, needs_trust)?;
        if !replayer.can_run() {
            let reason = replayer.report(None, false).reason.unwrap_or_default();
            let cause = format!("no answer can be taken from {}: {reason}", test.journal.display());
            bail!(UserError::new(cause, format!("record it anew with {}", test.rules.spelling.mode("all"))));
        }
        let journal = replayer.state.lock().unwrap().journal.clone();
        let failed = if test.keeps_errors { Vec::new() } else { failed_calls(&journal)? };
        Ok(Self { replayer, journal, failed: failed.into_iter().map(|call| call.step).collect() })
    }

    /// The recorded answer to a call, to send and to copy. None if the call must be made.
    fn answer(&self, call: &HttpCall) -> Option<(Response, EarlierAnswer)> {
        let response = self.replayer.certain_response(call).filter(|response| !self.failed.contains(&response.step))?;
        let step = self.journal.step(response.step).ok()?;
        let exchange = Exchange::read(&self.journal, &step).ok().filter(|exchange| !exchange.is_too_large)?;
        let mut masks = masks_of(&self.journal, &step).ok()?;
        masks.retain(|mask| mask.text == StepText::Response);
        // The mask may stand for a token, which the test would then send to a real server.
        if exchange.api().is_none() && !masks.is_empty() {
            return None;
        }
        Some((
            response,
            EarlierAnswer { head: exchange.head, body: exchange.response, masks, answer: exchange.answer? },
        ))
    }
}

impl LiveTest {
    /// Begins the draft. With `needs_trust`, answers are taken only from a journal that a trusted key signed.
    pub async fn open(home: &Home, test: Test, trust: &Trust, needs_trust: bool) -> Result<Self> {
        let existing = test.has_journal()?.then(|| test.load()).transpose()?;
        files::check_replaceable(home, &test.journal, existing.as_ref())?;
        let takes_answers = existing.is_some() && test.mode == Mode::Changed;
        let earlier = takes_answers.then(|| Earlier::open(&test, trust, needs_trust)).transpose()?;

        let mut settings = BTreeMap::from([(text_file::SETTING.to_owned(), FORM.to_owned())]);
        let start = earlier.as_ref().and_then(|earlier| earlier.journal.start());
        settings.extend(start.map(|start| (EARLIER_SETTING.into(), start.session.to_string())));
        let secrets = KnownCredentials::with_scan(Purpose::TestSuite.scan());
        secrets.add(test.credentials.iter().cloned());
        let words = without_folders(&secrets.scrubber().scrub_words(&test.words));
        let keys = earlier.as_ref().map(|earlier| earlier.replayer.recorded_key_names()).unwrap_or_default();
        Ok(Self {
            recorder: Recorder::open_draft(home, &words, secrets, settings, &keys).await?,
            home: home.clone(),
            rules: test.suite_rules(),
            test,
            earlier,
            inherited_calls: 0.into(),
            open_calls: TaskTracker::new(),
        })
    }

    /// Runs a command as the test, and gives its exit status.
    pub async fn run(self: &Arc<Self>, line: &CommandLine) -> Result<u8> {
        // With no key at all, an SDK would not even make the calls that still match. A base URL is never taken from the
        // earlier journal, since a stranger's could send a real key anywhere.
        let settings = self.recorder.settings();
        let keys: Vec<_> = settings.keys.iter().filter(|name| variable(name).is_none()).cloned().collect();
        process::run(line, Some(settings.clone()), &keys, self.clone()).await
    }

    /// The requests so far, as the draft has them.
    pub async fn calls(&self) -> Result<Vec<Exchange>> {
        self.open_calls.close();
        let _ = tokio::time::timeout(SETTLING_TIME, self.open_calls.wait()).await;
        self.recorder.commit().await?;
        let draft = Journal::load(self.recorder.path())?;
        Ok(Exchange::all(&draft).collect::<Result<_, _>>()?)
    }

    /// Ends the recording with the test's exit status, or with why it did not start. Every call must have ended.
    pub fn seal(&self, ran: Result<u8>) -> Result<Draft<'_>> {
        Ok(Draft {
            home: &self.home,
            test: &self.test,
            recorded: self.recorder.seal(ran)?,
            inherited_calls: self.inherited_calls.load(Ordering::Relaxed),
        })
    }

    /// Removes the draft now. A connection's task can hold the test until the process exits, and then nothing drops it.
    pub fn remove_draft(&self) {
        let _ = std::fs::remove_file(self.recorder.path());
    }
}

impl Drop for LiveTest {
    fn drop(&mut self) {
        self.remove_draft();
    }
}

impl Backend for LiveTest {
    fn secrets(&self) -> &KnownCredentials {
        self.recorder.secrets()
    }

    async fn exchange(&self, call: HttpCall, out: Responder) {
        // A replay refuses it too, so the test meets the same in both.
        if self.rules.is_background(&call.target()) {
            return out.fail(403, &call.path, SET_ASIDE).await;
        }
        let _open = self.open_calls.token();
        if let Some(earlier) = self.earlier.as_ref().filter(|_| call.upgrade.is_none())
            && let Some((response, answer)) = earlier.answer(&call)
        {
            self.inherited_calls.fetch_add(1, Ordering::Relaxed);
            // A failure of the journal is final, so it is reported when the journal is sealed.
            let _ = self.recorder.inherit(&call, answer);
            return earlier.replayer.send(response, &call.path, out).await;
        }
        self.recorder.exchange(call, out).await;
    }

    async fn tunnel(&self, tunnel: Tunnel) {
        if !self.rules.is_background(&tunnel.attempt()) {
            self.recorder.tunnel(tunnel).await;
        }
    }

    fn refused_request(&self, target: &str, cause: &str) {
        self.recorder.refused_request(target, cause);
    }

    fn refused(&self, cause: &str) {
        self.recorder.refused(cause);
    }

    async fn join(&self, hello: Hello, link: Link) {
        self.recorder.join(hello, link).await;
    }
}
