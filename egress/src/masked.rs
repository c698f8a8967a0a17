//! Writes calls and answers without their credentials, and records each masking.

use std::borrow::Cow;

use verbatim_format::http::encode_headers;
use verbatim_format::{Answer, Call, FactKind, Mask, Op, StepText, WriteError, Writer};

use crate::credentials::is_credential;
use crate::request::Request;
use crate::scrub::{Masked, Scrubber, Span};
use crate::secrets::Secret;

/// The most bytes of a contained process's headers that are masked in one request because of the headers' names.
const MAX_MASKED_HEADERS: usize = 4096;

/// Records that these ranges of one of a step's texts were masked, if there are any.
pub fn record_masks(writer: &Writer, step: u64, text: StepText, spans: &[Span]) -> Result<(), WriteError> {
    if spans.is_empty() {
        return Ok(());
    }
    let masks: Vec<_> = spans.iter().map(|span| span.in_text(text)).collect();
    writer.fact(step, FactKind::Masks, Mask::encode_all(&masks).as_bytes())
}

/// A call as it will be recorded.
pub struct MaskedCall<'a> {
    op: Op,
    target: Masked<'a>,
    detail: Masked<'a>,
    data: Masked<'a>,
}

impl<'a> MaskedCall<'a> {
    /// Masks the credentials in a call.
    pub fn new(call: &Call<&'a [u8]>, scrubber: &Scrubber) -> Self {
        let is_url = matches!(call.op, Op::Exchange | Op::Process);
        let target = match str::from_utf8(call.target) {
            Ok(url) if is_url => scrubber.mask_url(url),
            _ => scrubber.mask(call.target),
        };
        Self { op: call.op.clone(), target, detail: scrubber.mask(call.detail), data: scrubber.mask(call.data) }
    }

    /// The `exchange` of a contained process, which names every header.
    ///
    /// A value is masked if its header is named like a credential, unless it holds the placeholder of one of `secrets`.
    /// The process picks the names, so it can have only a few thousand bytes masked in this way.
    pub fn of_contained(request: &'a Request, secrets: &[Secret], scrubber: &Scrubber) -> Self {
        let mut headers = Vec::new();
        let mut not_kept = Vec::new();
        let mut room = MAX_MASKED_HEADERS;
        for (name, value) in &request.headers {
            headers.extend(encode_headers([(name.as_str(), value.as_bytes())]));
            // A known value gets its own replacement, from which the audit can tell that a secret left.
            let is_kept = value.is_empty()
                || value.len() > room
                || !is_credential(name.as_str(), &String::from_utf8_lossy(value.as_bytes()))
                || scrubber.finds_any(value.as_bytes())
                || secrets.iter().any(|secret| secret.has_placeholder_in(value.as_bytes()));
            if !is_kept {
                room -= value.len();
                let line_end = headers.len() - 1;
                not_kept.push(line_end - value.len()..line_end);
            }
        }
        let owned = |masked: Masked| Masked { bytes: masked.bytes.into_owned().into(), spans: masked.spans };
        Self {
            op: Op::Exchange,
            target: owned(scrubber.mask_url(&format!("{} {}", request.method, request.url))),
            detail: owned(scrubber.mask_with(&headers, not_kept)),
            data: scrubber.mask(&request.body),
        }
    }

    /// The call with its masks in place.
    pub fn call(&self) -> Call<&[u8]> {
        Call { op: self.op.clone(), target: &self.target.bytes, detail: &self.detail.bytes, data: &self.data.bytes }
    }

    /// The bytes of its three texts together.
    pub fn size(&self) -> usize {
        self.target.bytes.len() + self.detail.bytes.len() + self.data.bytes.len()
    }

    /// Keeps at most `limit` bytes of each text, and gives how many bytes of the data that leaves out.
    pub fn truncate(&mut self, limit: usize) -> usize {
        let left_out = self.data.bytes.len().saturating_sub(limit);
        for text in [&mut self.target, &mut self.detail, &mut self.data] {
            if text.bytes.len() > limit {
                text.bytes = text.bytes[..limit].to_vec().into();
                text.spans.retain(|span| span.offset + span.replacement_length <= limit as u64);
            }
        }
        left_out
    }

    /// Records the intent and its masks, and gives its step.
    pub fn begin(&self, writer: &Writer, parent: Option<u64>, component: u32) -> Result<u64, WriteError> {
        self.begin_as(writer, parent, component, false)
    }

    pub(crate) fn begin_as(
        &self,
        writer: &Writer,
        parent: Option<u64>,
        component: u32,
        is_inherited: bool,
    ) -> Result<u64, WriteError> {
        let step = writer.begin_stored(parent, component, writer.store_call(&self.call())?, is_inherited)?;
        record_masks(writer, step, StepText::Target, &self.target.spans)?;
        record_masks(writer, step, StepText::RequestDetail, &self.detail.spans)?;
        record_masks(writer, step, StepText::Request, &self.data.spans)?;
        Ok(step)
    }
}

/// Records an intent with its credentials masked, and gives its step.
pub fn begin_masked(
    writer: &Writer,
    parent: Option<u64>,
    component: u32,
    call: &Call<&[u8]>,
    scrubber: &Scrubber,
) -> Result<u64, WriteError> {
    MaskedCall::new(call, scrubber).begin(writer, parent, component)
}

/// Masks the credentials in an answer that the step is about to get, and records where they were.
pub fn mask_answer(writer: &Writer, step: u64, mut answer: Answer, scrubber: &Scrubber) -> Result<Answer, WriteError> {
    let scrubber = scrubber.for_error(!answer.is_ok());
    for (text, body) in [
        (StepText::Response, &mut answer.data),
        (StepText::ResponseDetail, &mut answer.detail),
        (StepText::Message, &mut answer.message),
    ] {
        let masked = scrubber.mask(body);
        record_masks(writer, step, text, &masked.spans)?;
        if let Cow::Owned(bytes) = masked.bytes {
            *body = bytes;
        }
    }
    Ok(answer)
}

/// Records an outcome with its credentials masked.
pub fn finish_masked(writer: &Writer, step: u64, answer: Answer, scrubber: &Scrubber) -> Result<(), WriteError> {
    writer.finish(step, &mask_answer(writer, step, answer, scrubber)?).map(drop)
}
