//! Takes each request of a contained process along the one way out, and records what its network refuses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};
use tokio_util::sync::CancellationToken;
use verbatim_egress::net::Client;
use verbatim_egress::scrub::Scrubber;
use verbatim_egress::{
    Authorized, BodyLimit, Destinations, Failure, MaskedCall, Question, RecordAs, Request, Sender, finish_masked,
};
use verbatim_format::{Answer, Call, Code, Gate, Op, Status};
use verbatim_providers::api_of_path;

use super::network::{MAX_REFUSED_BODY, NetworkHandler, Refusal};
use super::party::ContainedProcess;
use super::snapshots::SessionSnapshots;
use crate::component::handler::Stop;
use crate::component::live::excerpt;
use crate::process::gateway::{Relay, Responder};

/// A reader of the journal takes no longer stream.
const MAX_RESPONSE: u64 = 1 << 30;

/// How many requests a process has made.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct RequestCounts {
    /// Those that were sent to a model's API.
    pub model: u64,
    /// The others that were sent.
    pub http: u64,
    /// Those that were refused, with their repeats.
    pub refused: u64,
}

/// Records and forwards the requests of one contained process.
pub struct RequestRecorder {
    admission: Arc<Admission>,
    client: Arc<Client>,
    snapshots: Option<Arc<SessionSnapshots>>,
    model: AtomicU64,
    http: AtomicU64,
    refused: AtomicU64,
}

/// Decides about requests and records their intents. It blocks, on large bodies and on people.
struct Admission {
    process: Arc<ContainedProcess>,
    /// Held while a person is asked, so that withdrawn questions leave no threads waiting behind that one.
    asking: Arc<Mutex<()>>,
}

/// A request that the process is told was not sent.
struct NotSent {
    status: u16,
    reason: String,
}

impl RequestRecorder {
    /// With `snapshots`, one is taken at each request to a model, and the reply waits for it.
    pub(crate) fn new(
        process: Arc<ContainedProcess>,
        client: Arc<Client>,
        snapshots: Option<Arc<SessionSnapshots>>,
    ) -> Self {
        let admission = Arc::new(Admission { process, asking: Arc::default() });
        Self { admission, client, snapshots, model: 0.into(), http: 0.into(), refused: 0.into() }
    }

    /// How many requests there have been so far.
    pub fn counts(&self) -> RequestCounts {
        let [model, http, refused] =
            [&self.model, &self.http, &self.refused].map(|count| count.load(Ordering::Relaxed));
        RequestCounts { model, http, refused }
    }

    /// A caller who leaves withdraws its question to the person.
    async fn admit(&self, request: Request, out: &Responder) -> Result<(u64, Authorized), NotSent> {
        let withdrawn = CancellationToken::new();
        let mut admitted = tokio::task::spawn_blocking({
            let admission = self.admission.clone();
            let withdrawn = withdrawn.clone();
            move || admission.admit(request, &withdrawn)
        });
        let admitted = match out.while_wanted(&mut admitted).await {
            Some(admitted) => admitted,
            None => {
                withdrawn.cancel();
                admitted.await
            }
        };
        admitted.expect("admitting a request does not panic")
    }

    async fn tell(&self, not_sent: NotSent, path: &str, out: Responder) {
        self.refused.fetch_add(1, Ordering::Relaxed);
        out.fail(not_sent.status, path, &not_sent.reason).await;
    }
}

impl NetworkHandler for RequestRecorder {
    async fn request(&self, request: Request, out: Responder) {
        let process = &*self.admission.process;
        let path = &request.url.path().to_owned();
        let (step, authorized) = match self.admit(request, &out).await {
            Ok(admitted) => admitted,
            Err(not_sent) => return self.tell(not_sent, path, out).await,
        };
        let record = RecordAs::Contained { writer: &process.writer, step, scrubber: &process.scrubber() };
        let exchange = match authorized.commit(record).await {
            Ok(exchange) => exchange,
            Err(error) => return self.tell(self.admission.not_sent(error.into()), path, out).await,
        };
        let is_provider = api_of_path(path).is_some();
        if is_provider { &self.model } else { &self.http }.fetch_add(1, Ordering::Relaxed);
        let scan = self.snapshots.as_ref().filter(|_| is_provider).map(SessionSnapshots::at_model_request);
        let scanned = async {
            if let Some(scan) = scan {
                let _ = scan.await;
            }
        };
        let count = &|size| {
            process.count(size as u64);
            (!process.has_room()).then(|| process.journal_limit(Status::Incomplete))
        };
        let relay = Relay { client: &self.client, path, is_provider, count, upgrade: None };
        if let Err(error) = relay.run(exchange, scanned, out).await {
            process.stop_unrecorded(&error);
        }
    }

    async fn refused_request(&self, request: Request, refusal: Refusal, out: Responder) {
        let path = request.url.path().to_owned();
        let admission = self.admission.clone();
        let recorded = tokio::task::spawn_blocking(move || admission.refuse(&request, refusal));
        self.tell(recorded.await.expect("recording a refusal does not panic"), &path, out).await;
    }

    fn refused_connection(&self, attempt: &str, reason: &str) {
        self.admission.process.refuse(None, Call::new(Op::Socket).target(attempt), reason);
    }

    fn refused_lookup(&self, name: &str) {
        self.admission.process.refuse(None, Call::new(Op::Dns).target(name), "no granted host has this name");
    }
}

impl Admission {
    fn sender<'a>(&'a self, scrubber: &'a Scrubber) -> Sender<'a> {
        let ContainedProcess { grants, secrets, .. } = &*self.process;
        let mut limits = grants.limits;
        limits.body = limits.body.min(MAX_RESPONSE);
        let body_limit = Some(BodyLimit { bytes: limits.body, answer: Stop::Body.answer(Status::Error, &limits) });
        Sender { destinations: Destinations::Granted(grants), secrets, scrubber, body_limit, approve: None }
    }

    fn admit(&self, request: Request, withdrawn: &CancellationToken) -> Result<(u64, Authorized), NotSent> {
        let secret_scrubber = self.process.credentials.secret_scrubber();
        let sender = self.sender(&secret_scrubber);
        if let Some(reason) = sender.missing_grant(&request) {
            return Err(self.refuse(&request, Refusal::new(403, Code::NotGranted, reason)));
        }
        self.begin_granted(sender, &request, withdrawn).map_err(|failure| self.not_sent(failure))
    }

    fn begin_granted(
        &self,
        sender: Sender,
        request: &Request,
        withdrawn: &CancellationToken,
    ) -> Result<(u64, Authorized), Failure> {
        let process = &self.process;
        let scrubber = process.scrubber();
        let mut call = MaskedCall::of_contained(request, &process.secrets, &scrubber);
        let step = process.begin(None, &mut call)?.ok_or_else(|| process.journal_limit(Status::Denied))?;
        let approve = |question: Question| self.approve(step, self.describe(question, &call.call()), withdrawn);
        match Failure::split(Sender { approve: Some(&approve), ..sender }.authorize(request.clone()))? {
            Ok(authorized) => Ok((step, authorized)),
            Err(refusal) => {
                finish_masked(&process.writer, step, refusal.clone(), &scrubber)?;
                Err(refusal.into())
            }
        }
    }

    /// The question is recorded, so it shows the request as the journal has it.
    fn describe(&self, question: Question, call: &Call<&[u8]>) -> String {
        let secrets: String = question.secrets.iter().map(|fact| format!(", with the secret {fact}")).collect();
        let [target, headers, body] = [call.target, call.detail, call.data].map(excerpt);
        format!("{} wants to send this request{secrets}\n{target}\n{headers}\n{body}", self.process.name)
    }

    fn approve(&self, parent: u64, question: String, withdrawn: &CancellationToken) -> Result<(), Failure> {
        let ContainedProcess { writer, caller, .. } = &*self.process;
        let call = Call::new(Op::Approval { gate: Gate::Http }).target(question.as_str());
        let step = writer.begin(Some(parent), caller.component, &call)?;
        self.process.count(question.len() as u64);
        let decision = Handle::current().block_on(withdrawn.run_until_cancelled(self.ask(question, withdrawn)));
        let unanswered = || Answer::denied(Code::NotApproved, "the process stopped waiting before it was approved");
        let decision = decision.flatten().unwrap_or_else(unanswered);
        writer.finish(step, &decision)?;
        if decision.is_ok() { Ok(()) } else { Err(Answer { detail: Vec::new(), ..decision }.into()) }
    }

    /// Asks on a thread of its own, so that the end of the session need not wait for the person.
    async fn ask(&self, question: String, withdrawn: &CancellationToken) -> Option<Answer> {
        let turn = self.asking.clone().lock_owned().await;
        let process = self.process.clone();
        let withdrawn = withdrawn.clone();
        let (sender, decision) = oneshot::channel();
        std::thread::spawn(move || {
            let _ = sender.send(process.approvals.decide(&process.name, Gate::Http, &question, &withdrawn));
            drop(turn);
        });
        decision.await.ok()?
    }

    fn refuse(&self, request: &Request, refusal: Refusal) -> NotSent {
        let Refusal { mut status, mut code, mut reason, unread } = refusal;
        // Where the request was going matters more than how it was made. Only a client that gets 426 falls back.
        if let Some(missing) = self.sender(&Scrubber::default()).missing_grant(request) {
            status = if status == 426 { status } else { 403 };
            code = Code::NotGranted;
            reason = missing;
        }
        let mut call = MaskedCall::of_contained(request, &self.process.secrets, &self.process.scrubber());
        let message = match call.truncate(MAX_REFUSED_BODY) as u64 + unread {
            0 => reason.clone(),
            left_out => format!("{reason}; the last {left_out} bytes of its body are not recorded"),
        };
        self.process.record_refusal(None, call, Answer::denied(code, message));
        NotSent { status, reason }
    }

    fn not_sent(&self, failure: Failure) -> NotSent {
        match failure {
            Failure::Answer(refusal) => NotSent { status: 403, reason: refusal.text().into() },
            Failure::Journal(error) => {
                self.process.stop_unrecorded(&error);
                NotSent { status: 500, reason: format!("the request was not sent, because {error}") }
            }
        }
    }
}
