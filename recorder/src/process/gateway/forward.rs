//! Sends a command's request on to its provider, on the record first, and passes the response back as it comes.

use std::sync::Arc;

use http::{HeaderValue, header};
use verbatim_egress::credentials::is_plain_word;
use verbatim_egress::exchange::Exchange;
use verbatim_egress::net::{Client, NetError, Request, Response};
use verbatim_egress::scrub::Scrubber;
use verbatim_format::http::header;
use verbatim_format::{Answer, Code, WriteError, Writer};
use verbatim_providers::{Api, Ending, ReplyReader, api_of_path};

use super::decoder::Decoder;
use super::{ModelCall, Responder, Upstreams};

/// What a reader of the journal will take as one stream.
const MAX_RESPONSE: usize = 1 << 30;

pub struct Forwarder {
    writer: Arc<Writer>,
    parent: u64,
    component: u32,
    upstreams: Upstreams,
    client: Client,
    /// Turns an echo of a key back into the placeholder that the command knows.
    for_command: Scrubber,
}

impl Forwarder {
    pub fn new(writer: Arc<Writer>, parent: u64, component: u32, upstreams: Upstreams) -> Self {
        let keys = upstreams.keys.iter().filter(|key| !is_plain_word(&key.value));
        let for_command = Scrubber::new(keys.map(|key| (key.value.as_str(), key.placeholder.as_str())));
        Self { writer, parent, component, upstreams, client: Client::default(), for_command }
    }

    /// A failure of the journal is final, and so reaches whoever seals it.
    pub async fn forward(&self, call: ModelCall, scrubber: &Scrubber, out: Responder) {
        let path = call.path.clone();
        let (Ok(recorded), Ok(mut request)) = (self.request(call.plain()), self.request(call.clone())) else {
            return out.fail(400, &path, "the request's path is not valid in a URL").await;
        };
        self.upstreams.put_in_keys(call.provider, &mut request.headers);
        request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        match Exchange::begin(&self.writer, Some(self.parent), self.component, &recorded, scrubber).await {
            Ok(exchange) => drop(self.carry_out(request, exchange, out).await),
            Err(error) => out.fail(500, &path, &format!("the call was not made, because {error}")).await,
        }
    }

    fn request(&self, call: ModelCall) -> Result<Request, url::ParseError> {
        let url = self.upstreams.wiring.url(&call)?;
        Ok(Request { method: call.method, url, headers: call.headers, body: call.body })
    }

    async fn carry_out(&self, request: Request, mut exchange: Exchange, out: Responder) -> Result<(), WriteError> {
        let path = request.url.path().to_owned();
        let sending = async {
            let addresses = self.client.resolve(&request.url).await?;
            self.client.send(request, &addresses, |address| exchange.dialling(address)).await
        };
        match out.while_wanted(sending).await {
            None => exchange.finish(abandoned()),
            Some(Err(NetError { code, message })) => {
                exchange.finish(Answer::error(code, &message))?;
                out.fail(502, &path, &message).await;
                Ok(())
            }
            Some(Ok(response)) => {
                let (answer, is_whole) = self.pass_back(response, api_of_path(&path), &mut exchange, &out).await?;
                exchange.finish(answer)?;
                if is_whole {
                    out.end().await;
                }
                Ok(())
            }
        }
    }

    /// Gives the outcome, and whether the body came to its end.
    async fn pass_back(
        &self,
        mut response: Response,
        api: Option<Api>,
        exchange: &mut Exchange,
        out: &Responder,
    ) -> Result<(Answer, bool), WriteError> {
        let mut head = std::mem::take(&mut response.head);
        let (status, mut decoder) = (head.status, Decoder::take_over(&mut head));
        let mut reader = api.map(|api| ReplyReader::new(api, status, &header(&head.headers, "content-type")));
        exchange.head(&head)?;
        for (_, value) in &mut head.headers {
            *value = self.for_command.scrub(value);
        }
        out.head(head).await;

        let (mut for_command, mut size) = (self.for_command.stream(), 0);
        let broke_off = loop {
            let bytes = match exchange.wait(out.while_wanted(response.next())).await? {
                Some(Ok(Some(bytes))) => decoder.push(&bytes),
                Some(Ok(None)) => break None,
                Some(Err(error)) => break Some(cut(error.message)),
                None => break Some(abandoned()),
            };
            let bytes = match bytes {
                Ok(bytes) if size + bytes.len() > MAX_RESPONSE => break Some(cut("the response is over 1 GiB".into())),
                Ok(bytes) => bytes,
                Err(error) => break Some(cut(format!("the response cannot be decompressed: {error}"))),
            };
            size += bytes.len();
            exchange.push(&bytes)?;
            exchange.wait(out.bytes(for_command.push(&bytes))).await?;
            if let Some(reader) = &mut reader {
                reader.push(&bytes);
            }
        };
        out.bytes(for_command.finish()).await;

        let is_whole = broke_off.is_none();
        let answer = match (reader.map(|reader| reader.finish().ending), broke_off) {
            // Clients hang up as soon as they have the last event.
            (Some(Ending::Complete), Some(answer)) if answer.has_code(Code::Abandoned) => Answer::default(),
            (Some(Ending::Error(message)), Some(answer)) if answer.has_code(Code::Abandoned) => {
                Answer::error(Code::Provider, message)
            }
            (_, Some(answer)) => answer,
            (Some(Ending::Error(message)), None) => Answer::error(Code::Provider, message),
            (Some(Ending::Incomplete), None) => {
                Answer::incomplete(Code::Unfinished, "the response ended before the answer did")
            }
            (None, None) if status >= 400 => Answer::error(Code::Provider, format!("status {status}")),
            (Some(Ending::Complete) | None, None) => Answer::default(),
        };
        Ok((answer, is_whole))
    }
}

fn abandoned() -> Answer {
    Answer::incomplete(Code::Abandoned, "the command stopped waiting for the response")
}

fn cut(message: String) -> Answer {
    Answer::incomplete(Code::Cut, message)
}
