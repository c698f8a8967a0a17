//! Writes calls and answers without their credentials, and records each masking.

use std::borrow::Cow;

use verbatim_format::{Answer, Call, FactKind, Mask, Op, StepText, WriteError, Writer};

use crate::scrub::{Scrubber, Span};

/// Records that these ranges of one of a step's texts were masked, if there are any.
pub fn record_masks(writer: &Writer, step: u64, text: StepText, spans: &[Span]) -> Result<(), WriteError> {
    if spans.is_empty() {
        return Ok(());
    }
    let masks: Vec<_> = spans.iter().map(|span| span.in_text(text)).collect();
    writer.fact(step, FactKind::Masks, Mask::encode_all(&masks).as_bytes())
}

/// Records an intent with its credentials masked, and gives its step.
pub fn begin_masked(
    writer: &Writer,
    parent: Option<u64>,
    component: u32,
    call: &Call<&[u8]>,
    scrubber: &Scrubber,
) -> Result<u64, WriteError> {
    let is_url = matches!(call.op, Op::Exchange | Op::Process);
    let target = match str::from_utf8(call.target) {
        Ok(url) if is_url => scrubber.mask_url(url),
        _ => scrubber.mask(call.target),
    };
    let detail = scrubber.mask(call.detail);
    let data = scrubber.mask(call.data);
    let masked = Call { op: call.op.clone(), target: &target.bytes, detail: &detail.bytes, data: &data.bytes };
    let step = writer.begin(parent, component, &masked)?;
    record_masks(writer, step, StepText::Target, &target.spans)?;
    record_masks(writer, step, StepText::RequestDetail, &detail.spans)?;
    record_masks(writer, step, StepText::Request, &data.spans)?;
    Ok(step)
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
