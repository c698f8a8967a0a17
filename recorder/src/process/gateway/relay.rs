//! Sends a process's request whose intent is durable, and passes the response back as it comes.

use verbatim_egress::net::Client;
use verbatim_egress::{BodyLength, Exchange, Failure};
use verbatim_format::http::{Head, header};
use verbatim_format::{Answer, Code, Status, WriteError};
use verbatim_providers::{Ending, ReplyReader, api_of_path};

use super::{Responder, Upgrade};

/// Carries out one exchange and records its outcome.
pub(crate) struct Relay<'a> {
    pub client: &'a Client,
    /// The path at the server, which tells the API.
    pub path: &'a str,
    /// Whether the server is a model's provider, so that a status of 400 or more is an error.
    pub is_provider: bool,
    /// Is told the size of each part of the response, and may give a reason to read no more.
    pub count: &'a (dyn Fn(usize) -> Option<Answer> + Sync),
    /// The caller's end of a WebSocket, if the request asks for one.
    pub upgrade: Option<Upgrade>,
}

impl Relay<'_> {
    /// The request is sent at once, and its response is passed on only when `ready` has ended too.
    pub async fn run(
        &self,
        mut exchange: Exchange,
        ready: impl Future<Output = ()>,
        out: Responder,
    ) -> Result<(), WriteError> {
        let sending = async { tokio::join!(exchange.send(self.client), ready).0 };
        let Some(sent) = out.while_wanted(sending).await else {
            return exchange.finish(abandoned());
        };
        match Failure::split(sent)? {
            Ok(head) if let Some(upgrade) = self.upgrade.clone().filter(|_| head.status == 101) => {
                out.head(head).await;
                out.end().await;
                if let (Some(server), Some(caller)) = (exchange.upgraded().await, upgrade.connection().await) {
                    caller.relay(server).await;
                }
                exchange.finish(Answer::incomplete(Code::Protocol, "a WebSocket's messages were only passed on"))
            }
            Ok(head) => self.pass_back(exchange, head, out).await,
            Err(failure) => {
                exchange.finish(failure.clone())?;
                let status = if failure.status == Status::Denied { 403 } else { 502 };
                out.fail(status, self.path, &failure.text()).await;
                Ok(())
            }
        }
    }

    async fn pass_back(&self, mut exchange: Exchange, head: Head, out: Responder) -> Result<(), WriteError> {
        let status = head.status;
        let content_type = header(&head.headers, "content-type");
        let mut reader = api_of_path(self.path).map(|api| ReplyReader::new(api, status, &content_type));
        // A caller takes a response of known length for ended at its last byte, so that waits for the outcome.
        let length = exchange.length();
        let (held_from, held_head) = match length {
            BodyLength::Unknown => {
                out.head(head).await;
                (u64::MAX, None)
            }
            BodyLength::Known(length @ 1..) => {
                out.head_with_length(head, Some(length)).await;
                (length, None)
            }
            BodyLength::Known(0) | BodyLength::NoBody(_) | BodyLength::AfterReading => (0, Some(head)),
        };
        let mut held = Vec::new();
        let mut received = 0;
        let broke_off = loop {
            let Some(next) = out.while_wanted(exchange.next()).await else { break Some(abandoned()) };
            let bytes = match Failure::split(next)? {
                Ok(Some(bytes)) => bytes,
                Ok(None) => break None,
                Err(failure) => break Some(cut(failure)),
            };
            reader.iter_mut().for_each(|reader| drop(reader.push(&bytes)));
            if let Some(stop) = (self.count)(bytes.len()) {
                break Some(stop);
            }
            received += bytes.len() as u64;
            if received >= held_from {
                held.extend(bytes);
            } else {
                exchange.record_while(out.bytes(bytes)).await?;
            }
        };
        let last = exchange.take_held();
        reader.iter_mut().for_each(|reader| drop(reader.push(&last)));
        held.extend(last);

        let is_whole = broke_off.is_none();
        exchange.finish(self.outcome(status, reader.map(|reader| reader.finish().ending), broke_off))?;
        if let Some(head) = held_head {
            let length = match length {
                BodyLength::NoBody(described) => described,
                _ => is_whole.then_some(held.len() as u64),
            };
            out.head_with_length(head, length).await;
        }
        out.bytes(held).await;
        if is_whole {
            out.end().await;
        }
        Ok(())
    }

    /// `ending` is None for a response of no API that is known.
    fn outcome(&self, status: u16, ending: Option<Ending>, broke_off: Option<Answer>) -> Answer {
        // Clients hang up as soon as they have the last event.
        let has_last_event = matches!(ending, Some(Ending::Complete | Ending::Error(_)));
        match (ending, broke_off.filter(|answer| !(has_last_event && answer.has_code(Code::Abandoned)))) {
            (_, Some(answer)) => answer,
            (Some(Ending::Error(message)), None) => Answer::error(Code::Provider, message),
            (Some(Ending::Incomplete), None) => {
                Answer::incomplete(Code::Unfinished, "the response ended before the answer did")
            }
            (None, None) if status >= 400 && self.is_provider => {
                Answer::error(Code::Provider, format!("status {status}"))
            }
            (Some(Ending::Complete) | None, None) => Answer::default(),
        }
    }
}

/// A replay breaks off wherever it finds the code `cut`. Only a stop by the host keeps its own code.
fn cut(failure: Answer) -> Answer {
    let is_by_host = failure.has_code(Code::BodyLimit) || failure.has_code(Code::Secret);
    let code = if is_by_host { failure.code.clone() } else { Some(Code::Cut) };
    Answer { status: Status::Incomplete, code, ..failure }
}

fn abandoned() -> Answer {
    Answer::incomplete(Code::Abandoned, "the command stopped waiting for the response")
}
