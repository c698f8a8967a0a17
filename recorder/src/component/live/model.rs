//! The host's own call to the model. Each attempt is an exchange beneath the model step.

use std::time::Duration;

use http::{HeaderMap, HeaderValue, Method, header};
use serde_json::json;
use tokio::time::timeout;
use url::Url;
use verbatim_egress::exchange::Exchange;
use verbatim_egress::net::{NetError, Request};
use verbatim_format::http::{Head, header};
use verbatim_format::{Answer, Call, Code, Status};
use verbatim_providers::{Ending, Reply, ReplyReader, encode_request};

use super::{Failure, LiveHandler, Outcome, retry};
use crate::component::handler::Stop;
use crate::component::session::Event;
use crate::spec::Model;

/// How long a server may take to close a stream whose last event has come.
const LINGER: Duration = Duration::from_millis(200);

fn request(model: &Model, key: Option<&str>, body: Vec<u8>) -> Request {
    let row = verbatim_providers::row(model.grant.api);
    let mut url = Url::parse(&model.grant.url).expect("the spec checked it");
    url.set_path(&format!("{}{}", url.path().trim_end_matches('/'), row.endpoint));
    let mut headers = HeaderMap::new();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    headers.insert(header::USER_AGENT, HeaderValue::from_static(concat!("verbatim/", env!("CARGO_PKG_VERSION"))));
    for (name, value) in row.provider.required_headers {
        headers.insert(*name, HeaderValue::from_static(value));
    }
    if let Some(key) = key {
        let value = format!("{}{key}", row.provider.key_prefix);
        headers.insert(row.provider.key_header, value.try_into().expect("a key has no control character"));
    }
    Request { method: Method::POST, url, headers, body: body.into() }
}

/// The answer of a model step. It is JSON, in which a secret that was echoed across several events is whole again.
pub fn reply_answer(reply: &Reply) -> Answer {
    let details = json!({"model": reply.model, "usage": reply.usage}).to_string();
    Answer { detail: details.into(), ..super::as_json(reply) }
}

fn not_reached(error: NetError) -> Answer {
    Answer::error(
        error.code.clone(),
        format!("{error}; check that the server is running and that `url` under [model] is right"),
    )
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
    pub(super) fn ask_model(&self, step: u64, call: &Call) -> Outcome {
        let workload = self.session.workload();
        let Some((model, key)) = workload.model.as_ref().filter(|_| self.reach().model.is_some()) else {
            return Ok(Answer::denied(Code::NotGranted, "the spec has no [model]; `verbatim init` writes an example"));
        };
        let neutral: verbatim_providers::Request = serde_json::from_slice(&call.data).expect("the adapter wrote it");
        let body = encode_request(model.grant.api, &model.grant.name, &neutral);
        let request = request(model, key.as_deref(), body.map_err(|mistake| Answer::error(Code::BadRequest, mistake))?);
        let reply = self.session.services().runtime.block_on(self.ask_with_retries(step, model, request));
        let mut answer = Failure::split(reply)?.map_or_else(|failure| failure, |reply| reply_answer(&reply));
        for body in [&mut answer.data, &mut answer.detail, &mut answer.message] {
            *body = workload.scrubber.scrub(body);
        }
        Ok(answer)
    }

    async fn ask_with_retries(&self, step: u64, model: &Model, request: Request) -> Outcome<Reply> {
        let (services, scrubber) = (self.session.services(), &self.session.workload().scrubber);
        let interrupted = || self.stopped(Stop::Interrupted, Status::Incomplete);
        for retries in 0.. {
            let mut exchange =
                Exchange::begin(self.session.writer(), Some(step), self.seat().id, &request, scrubber).await?;
            let mut head = None;
            let attempt = self.attempt(model, request.clone(), &mut exchange, &mut head);
            let attempt = services.interrupt.run_until_cancelled(attempt).await.unwrap_or_else(|| Err(interrupted()));
            services.user.notice(Event::ReplyEnded);
            let attempt = Failure::split(attempt)?;
            exchange.finish(attempt.as_ref().err().cloned().unwrap_or_default())?;
            let failure = match attempt {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let may_retry = retries < model.retries && Stop::of(&failure).is_none();
            let Some(delay) = retry::delay(head.as_ref(), retries).filter(|_| may_retry) else {
                return Err(failure.into());
            };
            services.user.notice(Event::Retrying { cause: &scrubber.scrub_text(&failure.text()), delay });
            if services.interrupt.run_until_cancelled(tokio::time::sleep(delay)).await.is_none() {
                break;
            }
        }
        Err(interrupted())
    }

    async fn attempt(
        &self,
        model: &Model,
        request: Request,
        exchange: &mut Exchange,
        head: &mut Option<Head>,
    ) -> Outcome<Reply> {
        let services = self.session.services();
        let silence = || {
            NetError::new(
                Code::Timeout,
                format!("the server was silent for {}", humantime::format_duration(model.timeout)),
            )
        };
        let sent = timeout(model.timeout, async {
            let addresses = services.client.resolve(&request.url).await?;
            services.client.send(request, &addresses, |address| exchange.dialling(address)).await
        });
        let mut response = sent.await.unwrap_or_else(|_| Err(silence())).map_err(not_reached)?;
        let head = head.insert(response.head.clone());
        exchange.head(head)?;
        if !matches!(&*header(&head.headers, "content-encoding"), "" | "identity") {
            return Err(
                Answer::error(Code::Encoding, "the server compressed its reply, which it was asked not to do").into()
            );
        }

        let mut reader = ReplyReader::new(model.grant.api, head.status, &header(&head.headers, "content-type"));
        let mut size = 0;
        let cut = loop {
            let patience = if reader.is_complete() { LINGER } else { model.timeout };
            let bytes =
                match exchange.wait(timeout(patience, response.next())).await?.unwrap_or_else(|_| Err(silence())) {
                    Ok(Some(bytes)) => bytes,
                    end => break end.err(),
                };
            size += bytes.len() as u64;
            if size > self.reach().limits.body {
                return Err(self.stopped(Stop::Body, Status::Incomplete));
            }
            let was_complete = reader.is_complete();
            reader
                .push(&exchange.push(&bytes)?)
                .into_iter()
                .for_each(|delta| services.user.notice(Event::Streamed(delta)));
            if was_complete {
                break None;
            }
        };
        reader.push(&exchange.end_of_body());
        let (is_complete, view) = (reader.is_complete(), reader.finish());
        match (view.ending, cut.filter(|_| !is_complete)) {
            (Ending::Complete, _) => Ok(view.reply),
            (Ending::Error(cause), _) if head.status >= 300 => Err(rejected(head.status, &cause).into()),
            (Ending::Error(cause), None) => Err(Answer::error(Code::Provider, cause).into()),
            (_, Some(error)) => Err(Answer::incomplete(error.code, error.message).into()),
            (Ending::Incomplete, None) => Err(Answer::incomplete(Code::Cut, "the reply stopped before its end").into()),
        }
    }
}
