//! The host's own call to the model. Each attempt is an exchange beneath the model step.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, header};
use serde_json::json;
use tokio::time::timeout;
use url::Url;
use verbatim_egress::{Authorized, BodyLimit, Destinations, Exchange, RecordAs, Request, Secret, Sender, mask_answer};
use verbatim_format::http::header;
use verbatim_format::{Answer, Call, Code, Status};
use verbatim_providers::{Ending, Interruption, Reply, ReplyReader, ReplyView, encode_request, repair_history};

use super::{EffectResult, Failure, LiveHandler, retry};
use crate::component::handler::Stop;
use crate::component::session::Notice;
use crate::spec::ModelSpec;

/// How long a server may take to close a stream whose last event has come.
const LINGER: Duration = Duration::from_millis(200);

fn request(model: &ModelSpec, key: Option<&Secret>, body: Vec<u8>) -> Request {
    let row = verbatim_providers::row(model.grant.api);
    let mut url = Url::parse(&model.grant.url).expect("the spec checked it");
    let (path, query) = row.endpoint.split_once('?').unwrap_or((row.endpoint, ""));
    // Google's lists of models put `models/` before each name.
    let path = path.replace("{model}", model.grant.name.trim_start_matches("models/"));
    url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    if let Some((name, value)) = query.split_once('=') {
        url.query_pairs_mut().append_pair(name, value);
    }
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::USER_AGENT, HeaderValue::from_static(concat!("verbatim/", env!("CARGO_PKG_VERSION"))));
    for (name, value) in row.provider.required_headers {
        headers.insert(*name, HeaderValue::from_static(value));
    }
    if let Some(key) = key {
        let value = format!("{}{}", row.provider.key_prefix, key.placeholder);
        headers.insert(row.provider.key_header, value.try_into().expect("a placeholder is plain text"));
    }
    Request::new(Method::POST, url, headers, body.into())
}

/// The answer of a model step. A secret that was echoed across several events is whole in it, so it is scrubbed again.
pub fn reply_answer(reply: &Reply) -> Answer {
    answer_with(reply, None)
}

/// An interruption goes in the details, because a new stop reason would break harnesses that are already built.
fn answer_with(reply: &Reply, interruption: Option<Interruption>) -> Answer {
    let mut details = json!({"model": reply.model, "usage": reply.usage});
    if let Some(interruption) = interruption {
        details["interruption"] = json!(interruption);
    }
    Answer { detail: details.to_string().into(), ..super::as_json(reply) }
}

fn not_reached(failure: Answer) -> Answer {
    let advice = "check that the server is running and that `url` under [model] is right";
    Answer { message: format!("{}; {advice}", failure.text()).into(), ..failure }
}

fn rejected(status: u16, cause: &str) -> Answer {
    let advice = match status {
        401 | 403 => "; check `key` under [model]",
        300..=399 | 404 | 405 => "; check `url`, `api` and `name` under [model]",
        _ => "",
    };
    Answer::error(Code::Provider, format!("status {status}: {cause}{advice}"))
}

impl LiveHandler {
    pub(super) fn ask_model(&self, step: u64, call: &Call) -> EffectResult {
        let workload = self.session.workload();
        let Some((model, key)) = workload.model.as_ref().filter(|_| self.enforced().model.is_some()) else {
            return Ok(Answer::denied(Code::NotGranted, "the spec has no [model]; `verbatim init` writes an example"));
        };
        let mut neutral: verbatim_providers::Request =
            serde_json::from_slice(&call.data).expect("the adapter wrote it");
        let renamed = repair_history(model.grant.api, &mut neutral);
        let body = encode_request(model.grant.api, &model.grant.name, &neutral);
        let request = request(model, key.as_ref(), body.map_err(|mistake| Answer::error(Code::BadRequest, mistake))?);
        let reply =
            self.session.services().runtime.block_on(self.ask_with_retries(step, model, key.as_slice(), request));
        let answer = Failure::split(reply)?.map_or_else(
            |failure| failure,
            |mut view| {
                renamed.restore(&mut view.reply);
                answer_with(&view.reply, view.interruption)
            },
        );
        Ok(mask_answer(self.writer(), step, answer, &workload.scrubber)?)
    }

    fn authorize(&self, keys: &[Secret], request: &Request) -> EffectResult<Authorized> {
        let limits = &self.enforced().limits;
        let sender = Sender {
            destinations: Destinations::Server(&request.url),
            secrets: keys,
            scrubber: &self.session.workload().scrubber,
            body_limit: Some(BodyLimit { bytes: limits.body, answer: Stop::Body.answer(Status::Incomplete, limits) }),
            approve: None,
        };
        sender.authorize(request.clone())
    }

    async fn ask_with_retries(
        &self,
        step: u64,
        model: &ModelSpec,
        keys: &[Secret],
        request: Request,
    ) -> EffectResult<ReplyView> {
        let services = self.session.services();
        let scrubber = &self.session.workload().scrubber;
        let interrupted = || self.stopped(Stop::Interrupted, Status::Incomplete);
        for retries in 0.. {
            let writer = self.session.writer();
            let record = RecordAs::Exchange { writer, parent: step, component: self.declaration().id, scrubber };
            let mut exchange = self.authorize(keys, &request)?.commit(record).await?;
            let mut seen = retry::Seen::default();
            let attempt = self.attempt(model, &mut exchange, &mut seen);
            let attempt = services.interrupt.run_until_cancelled(attempt).await.unwrap_or_else(|| Err(interrupted()));
            services.user.notice(Notice::ReplyEnded);
            let attempt = Failure::split(attempt)?;
            exchange.finish(attempt.as_ref().err().cloned().unwrap_or_default())?;
            let failure = match attempt {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let may_retry = retries < model.retries && Stop::of(&failure).is_none();
            let Some(delay) = retry::delay(&seen, retries).filter(|_| may_retry) else {
                return Err(failure.into());
            };
            services.user.notice(Notice::Retrying { cause: &scrubber.scrub_text(&failure.text()), delay });
            if services.interrupt.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                break;
            }
        }
        Err(interrupted())
    }

    async fn attempt(
        &self,
        model: &ModelSpec,
        exchange: &mut Exchange,
        seen: &mut retry::Seen,
    ) -> EffectResult<ReplyView> {
        let services = self.session.services();
        let silence = || {
            let waited = humantime::format_duration(model.timeout);
            Failure::from(Answer::error(Code::Timeout, format!("the server was silent for {waited}")))
        };
        let sent = timeout(model.timeout, exchange.send(&services.client)).await.unwrap_or_else(|_| Err(silence()));
        let head = seen.head.insert(Failure::split(sent)?.map_err(not_reached)?);

        let mut reader = ReplyReader::new(model.grant.api, head.status, &header(&head.headers, "content-type"));
        let broke_off = loop {
            let was_complete = reader.is_complete();
            let wait = if was_complete { LINGER } else { model.timeout };
            match Failure::split(timeout(wait, exchange.next()).await.unwrap_or_else(|_| Err(silence())))? {
                Ok(Some(bytes)) => {
                    reader.push(&bytes).into_iter().for_each(|delta| services.user.notice(Notice::Streamed(delta)));
                }
                Ok(None) => break None,
                Err(failure) if Stop::of(&failure).is_some() => return Err(failure.into()),
                Err(failure) => break Some(failure),
            }
            if was_complete {
                break None;
            }
        };
        reader.push(&exchange.take_held());
        let broke_off = broke_off.filter(|_| !reader.is_complete());
        let view = reader.finish();
        // A tool that ran at the provider may have changed something, and must not run twice.
        seen.has_transient_error = view.has_transient_error && view.reply.provider_tools().is_empty();
        let failure = match (view.ending.clone(), broke_off) {
            (Ending::Complete, None) => return Ok(view),
            // A reply that is one JSON value is whole once it parses, unless its checksum says otherwise.
            (Ending::Complete, Some(failure)) if !failure.has_code(Code::Encoding) => return Ok(view),
            (Ending::Error(cause), _) if head.status >= 300 => rejected(head.status, &cause),
            (Ending::Error(cause), None) => Answer::error(Code::Provider, cause),
            (_, Some(failure)) => Answer { status: Status::Incomplete, ..failure },
            (Ending::Incomplete, None) => Answer::incomplete(Code::Cut, "the reply stopped before its end"),
        };
        Err(failure.into())
    }
}
