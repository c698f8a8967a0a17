//! One request on its way: looked up once, sent to a checked address, and its response decoded, scrubbed and recorded.

use http::{HeaderValue, Method, header};
use hyper_util::rt::TokioIo;
use verbatim_format::http::{Head, Headers, encode_fields, header};
use verbatim_format::{Answer, Code, StepText, WriteError};
use verbatim_providers::{ContentDecoder, DecodeError};

use crate::addresses::is_blocked;
use crate::encoded_file::{self, EncodedFile};
use crate::failure::Failure;
use crate::hosts::AddressScope;
use crate::net::{Client, ResponseBody, Stream};
use crate::record::StepRecorder;
use crate::request::Request;
use crate::scrub::{ScrubStream, Scrubber};
use crate::sender::BodyLimit;

/// What becomes of a response's content encoding.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Decoding {
    /// The host has no use for the text, so the caller gets the bytes as they were sent.
    None,
    /// A secret could hide in it from a hostile caller, so an unknown encoding is a failure.
    Required,
    /// The host parses or records the text. An unknown encoding is passed on with its header.
    WherePossible,
    /// As [`Self::Required`], but a file arrives in the bytes and with the length that its client expects.
    ExceptFiles,
}

/// Up to this size, a body that may hold a secret is read whole before its length is told.
const MAX_READ_WHOLE: u64 = 1 << 20;

/// What a caller can be told of the length of a response's body.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BodyLength {
    /// Nothing.
    Unknown,
    /// The response has no body. The length is that of the body which it describes.
    NoBody(Option<u64>),
    /// It has this many bytes, unless it breaks off.
    Known(u64),
    /// It is small, and scrubbing may change its length, which is known once it has been read.
    AfterReading,
}

/// A request whose intent is durable. Call [`Self::send`], then [`Self::next`] until the end, then [`Self::finish`].
///
/// Any of its futures may be dropped, for a time-out or because the caller has left, and the record stays whole.
pub struct Exchange {
    /// None once it has been sent.
    request: Option<Request>,
    scope: AddressScope,
    scrubber: Scrubber,
    stream: ScrubStream,
    body_limit: Option<BodyLimit>,
    decoding: Decoding,
    recorder: Option<StepRecorder>,
    /// None before the head has come, and after the body's last bytes.
    body: Option<ResponseBody>,
    decoder: Option<ContentDecoder>,
    /// With this, the decoded bytes are only searched, and the caller gets those that came.
    encoded_file: Option<EncodedFile>,
    length: BodyLength,
    /// Why the body cannot be read, which is told only after the head.
    body_failure: Option<Answer>,
    /// As they came, with any secret that they hold.
    trailers: Headers,
    received_bytes: u64,
    decoded_bytes: u64,
}

impl Exchange {
    pub(crate) fn new(
        request: Request,
        scope: AddressScope,
        scrubber: Scrubber,
        body_limit: Option<BodyLimit>,
        decoding: Decoding,
        recorder: Option<StepRecorder>,
    ) -> Self {
        Self {
            request: Some(request),
            scope,
            stream: ScrubStream::default(),
            scrubber,
            body_limit,
            decoding,
            body_failure: None,
            recorder,
            body: None,
            decoder: None,
            encoded_file: None,
            length: BodyLength::Unknown,
            trailers: Headers::new(),
            received_bytes: 0,
            decoded_bytes: 0,
        }
    }

    /// Sends the request, at most once, and gives the head of the response with its secrets scrubbed.
    pub async fn send(&mut self, client: &Client) -> Result<Head, Failure> {
        let head = self.send_unscrubbed(client).await;
        head.map_err(|failure| self.scrub_failure(failure))
    }

    async fn send_unscrubbed(&mut self, client: &Client) -> Result<Head, Failure> {
        let mut request = self.request.take().expect("a request is sent only once");
        let resolved = client.resolve(&request).await?;
        if self.scope == AddressScope::Public && resolved.addresses.iter().any(|address| is_blocked(address.ip())) {
            let reason = "the host is at a loopback, private or link-local address, which only `local` grants";
            return Err(Answer::denied(Code::BlockedAddress, reason).into());
        }
        // A component's own header is on the record, so it is sent as it is.
        if matches!(self.decoding, Decoding::WherePossible | Decoding::ExceptFiles)
            && !request.signs_accepted_encodings()
        {
            request.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        let has_body = request.method != Method::HEAD;
        let path = request.sent_path().to_owned();
        let recorder = &self.recorder;
        let dialling = |address| recorder.iter().for_each(|recorder| recorder.dialling(address));
        let (mut head, body) = client.send(request, &resolved, dialling).await?;

        let prepared = self.prepare_decoding(&mut head, has_body, &path);
        self.body_failure = prepared.err().map(|reason| Answer::error(Code::Encoding, reason));
        self.length = self.length_of(&head, has_body);
        // Names arrive in lower case, so masking would miss a secret that has capitals.
        head.headers.retain(|(name, _)| !self.scrubber.finds_in_any_case(name));
        let encoded = head.encode();
        let masked = self.scrubber.for_error(head.status >= 400).mask(&encoded);
        self.recorder.iter_mut().try_for_each(|recorder| recorder.head(&head, &masked))?;
        let scrubbed = Head::decode(&masked.bytes).unwrap_or_default();
        self.stream = self.scrubber.clone().keeping_length(matches!(self.length, BodyLength::Known(_))).stream(&head);
        self.body = Some(body);
        Ok(scrubbed)
    }

    /// Prepares to decode the body, and removes the headers that will no longer describe it.
    fn prepare_decoding(&mut self, head: &mut Head, has_body: bool, path: &str) -> Result<(), String> {
        if !matches!(&*header(&head.headers, "transfer-encoding").to_ascii_lowercase(), "" | "chunked") {
            return Err("the response has an unknown transfer encoding".into());
        }
        if self.decoding == Decoding::None || !has_body {
            return Ok(());
        }
        let values = head.headers.iter().filter(|(name, _)| name == "content-encoding");
        let names: Vec<_> = values.map(|(_, value)| String::from_utf8_lossy(value)).collect();
        let keeps_files = self.decoding == Decoding::ExceptFiles;
        match ContentDecoder::new(&names.join(",")) {
            Ok(None) if keeps_files => return Ok(()),
            Ok(decoder) if keeps_files && encoded_file::is_file(path, head) => {
                if !self.scrubber.is_empty() {
                    self.decoder = decoder;
                    self.encoded_file = Some(EncodedFile::new(&self.scrubber));
                }
                return Ok(());
            }
            Ok(decoder) => self.decoder = decoder,
            Err(_) if self.decoding == Decoding::WherePossible || keeps_files && self.scrubber.is_empty() => {
                return Ok(());
            }
            Err(reason) => return Err(reason.to_string()),
        }
        head.headers.retain(|(name, _)| name != "content-length" && name != "content-encoding");
        Ok(())
    }

    fn length_of(&self, head: &Head, has_body: bool) -> BodyLength {
        let is_told = self.decoding == Decoding::ExceptFiles && header(&head.headers, "transfer-encoding").is_empty();
        let has_events = header(&head.headers, "content-type").to_ascii_lowercase().starts_with("text/event-stream");
        match header(&head.headers, "content-length").parse().ok().filter(|_| is_told) {
            length if !has_body => BodyLength::NoBody(length),
            _ if matches!(head.status, 204 | 304) => BodyLength::NoBody(None),
            Some(length) if !has_events && length <= MAX_READ_WHOLE && !self.scrubber.is_empty() => {
                BodyLength::AfterReading
            }
            Some(length) if !has_events => BodyLength::Known(length),
            _ => BodyLength::Unknown,
        }
    }

    /// Takes the connection over, after a head with status 101. Nothing that then passes is scrubbed or recorded.
    pub async fn upgraded(&mut self) -> Option<Box<dyn Stream>> {
        Some(Box::new(TokioIo::new(self.body.take()?.upgrade?.await.ok()?)))
    }

    /// The length of the body that [`Self::next`] gives, once the head has come.
    pub fn length(&self) -> BodyLength {
        self.length
    }

    /// The next bytes of the body with their secrets scrubbed, or None at its end.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        if let Some(failure) = self.body_failure.clone() {
            return Err(self.scrub_failure(failure.into()));
        }
        loop {
            let Some(bytes) = self.next_decoded().await.map_err(|failure| self.scrub_failure(failure))? else {
                return Ok(Some(self.take_held()).filter(|held| !held.is_empty()));
            };
            self.recorder.iter_mut().try_for_each(|recorder| recorder.push(&bytes))?;
            let scrubbed = self.stream.push(&bytes);
            self.record_caller_masks();
            if !scrubbed.is_empty() {
                return Ok(Some(scrubbed));
            }
        }
    }

    /// The bytes that were held back in case they began a secret, for a caller that reads no further.
    pub fn take_held(&mut self) -> Vec<u8> {
        // A contained process could arrange for its `body` limit to fall inside an echo.
        if self.decoding == Decoding::ExceptFiles && self.body.is_some() {
            return Vec::new();
        }
        let held = self.stream.finish();
        self.record_caller_masks();
        held
    }

    fn record_caller_masks(&mut self) {
        let spans = self.stream.take_masks();
        self.recorder.iter().for_each(|recorder| recorder.masked_for_caller(StepText::Response, &spans));
    }

    /// The trailers as they are stored, with their secrets scrubbed. They are there once [`Self::next`] has given None.
    pub fn take_trailers(&mut self) -> Vec<u8> {
        let mut trailers = std::mem::take(&mut self.trailers);
        trailers.retain(|(name, _)| !self.scrubber.finds_in_any_case(name));
        let encoded = encode_fields(&trailers);
        // A server may report a late failure here.
        let masked = self.scrubber.for_error(true).mask(&encoded);
        self.recorder.iter().for_each(|recorder| recorder.masked_for_caller(StepText::ResponseDetail, &masked.spans));
        masked.bytes.into_owned()
    }

    async fn next_decoded(&mut self) -> Result<Option<Vec<u8>>, Failure> {
        loop {
            if let Some(decoder) = &mut self.decoder {
                let part = decoder.next_part().map_err(|error| match error {
                    DecodeError::Cut => Answer::error(Code::Cut, "the response ended before its compressed stream did"),
                    DecodeError::Damaged(reason) => Answer::error(Code::Encoding, reason),
                })?;
                self.decoded_bytes += part.len() as u64;
                self.check_size(self.decoded_bytes)?;
                match &mut self.encoded_file {
                    Some(file) if !part.is_empty() => {
                        file.search(&part)?;
                        continue;
                    }
                    Some(file) => {
                        if let Some(searched) = file.take_searched(self.body.is_none())? {
                            return Ok(Some(searched));
                        }
                    }
                    None if !part.is_empty() => return Ok(Some(part)),
                    None => {}
                }
            }
            let Some(body) = &mut self.body else { return Ok(None) };
            let bytes = record_while(&mut self.recorder, body.next()).await??;
            self.received_bytes += bytes.as_ref().map_or(0, |bytes| bytes.len() as u64);
            self.check_size(self.received_bytes)?;
            match (bytes, &mut self.decoder) {
                (Some(bytes), Some(decoder)) => {
                    decoder.push(&bytes);
                    self.encoded_file.iter_mut().for_each(|file| file.hold(&bytes));
                }
                (Some(bytes), None) => return Ok(Some(bytes.into())),
                (None, decoder) => {
                    decoder.iter_mut().for_each(ContentDecoder::end);
                    self.trailers = self.body.take().map(|body| body.trailers).unwrap_or_default();
                }
            }
        }
    }

    fn check_size(&self, size: u64) -> Result<(), Failure> {
        self.body_limit.iter().find(|limit| size > limit.bytes).map_or(Ok(()), |limit| Err(limit.answer.clone().into()))
    }

    fn scrub_failure(&self, failure: Failure) -> Failure {
        match failure {
            Failure::Answer(answer) => Answer { message: self.scrubber.scrub(&answer.message), ..*answer }.into(),
            journal => journal,
        }
    }

    /// Waits for `work`, and meanwhile records what has come so far, so that a slow caller delays no record.
    pub async fn record_while<T>(&mut self, work: impl Future<Output = T>) -> Result<T, WriteError> {
        record_while(&mut self.recorder, work).await
    }

    /// Records the outcome of an `exchange` step. The caller decides it, since only it knows what the body meant.
    pub fn finish(self, answer: Answer) -> Result<(), WriteError> {
        self.recorder.map_or(Ok(()), |recorder| recorder.finish(answer))
    }
}

async fn record_while<T>(recorder: &mut Option<StepRecorder>, work: impl Future<Output = T>) -> Result<T, WriteError> {
    let mut work = std::pin::pin!(work);
    if let Some(recorder) = recorder
        && let Some(due) = recorder.due()
    {
        match tokio::time::timeout_at(due, &mut work).await {
            Ok(value) => return Ok(value),
            Err(_) => recorder.write_chunk()?,
        }
    }
    Ok(work.await)
}
