//! What a replay cannot know, because the journal holds a mask in place of a credential.

use verbatim_egress::credentials::{Certainty, MIN_RANDOM_LEN, is_credential, only_authenticates};
use verbatim_egress::placeholders::PLACEHOLDER_PREFIX;
use verbatim_egress::scrub::{CREDENTIAL, Scrubber};
use verbatim_format::{Body, FactKind, Journal, Mask, Op, ReadError, Step, StepText};

use super::spelling::Spelling;

/// A value that is shorter than this could well be a name or a cursor, and not a credential.
const MIN_KEY_LEN: usize = 16;
const MAX_FACT: u64 = 64 << 20;

/// The first places where masking kept a replay from being exact.
#[derive(Default)]
pub(crate) struct MaskedSteps {
    /// A call matched only once a credential was taken out of it.
    pub call: Option<u64>,
    /// An answer holds a mask where the recorded command got the real value.
    pub answer: Option<u64>,
    /// A call matched only once a value was taken out that may well say what it asks for.
    pub doubtful_call: Option<u64>,
    /// A server matched only once a likely credential was taken out, in a journal that does not list its masks.
    pub has_unlisted_mask: bool,
}

impl MaskedSteps {
    /// Whether the `credentials` rule applies, and is printed, without being given.
    ///
    /// A journal for a test suite was masked so that it can be committed, and has to replay all the same. So does one
    /// from the release that did not list its masks.
    pub fn implies_rule(&self, is_for_test_suite: bool) -> bool {
        let has_other_mask = self.call.or(self.answer).is_some();
        self.doubtful_call.is_none() && if has_other_mask { is_for_test_suite } else { self.has_unlisted_mask }
    }

    /// Why the replay is incomplete without the `credentials` rule.
    pub fn reason(&self, spelling: Spelling) -> Option<String> {
        let rule = spelling.credentials();
        let in_call = self.doubtful_call.into_iter().chain(self.call).min().map(|step| {
            format!(
                "the call of step {step} holds what looks like a credential, whose value was not recorded and so \
                 cannot be compared; if it may differ: {rule}"
            )
        });
        in_call.or(self.answer.map(|step| {
            format!(
                "the answer of step {step} held what looks like a credential, so the command was given a mask in its \
                 place; if that does not matter: {rule}"
            )
        }))
    }

    /// Notes the credentials in a call's path and query. One that only authenticates counts as little as a header.
    pub fn note_address(&mut self, step: u64, path: &str, scrubber: &Scrubber) {
        for part in path.split(['?', '&']) {
            let noted = match part.split_once('=').filter(|(name, value)| is_credential(name, value)) {
                Some((name, value)) if only_authenticates(name) || value.starts_with(PLACEHOLDER_PREFIX) => continue,
                // The command has followed a redirect that was masked, and did not choose the value.
                Some((_, CREDENTIAL)) => &mut self.call,
                Some((_, value)) if value.len() < MIN_KEY_LEN => &mut self.doubtful_call,
                Some(_) => &mut self.call,
                None if scrubber.scrub_text(part) != part => &mut self.call,
                None => continue,
            };
            noted.get_or_insert(step);
        }
    }

    /// Notes a server's command line, by the least certain of the values that were not compared.
    pub fn note_command(&mut self, step: u64, certainty: Certainty, lists_masks: bool) {
        match certainty {
            Certainty::Sure => {}
            Certainty::Likely if lists_masks => self.call = self.call.or(Some(step)),
            Certainty::Likely => self.has_unlisted_mask = true,
            Certainty::Doubtful => self.doubtful_call = self.doubtful_call.or(Some(step)),
        }
    }

    /// Notes a step whose server's text holds a mask.
    pub fn note_answer(&mut self, journal: &Journal, step: &Step) -> Result<(), ReadError> {
        let is_from_server = step.intent.call.op == Op::Mcp { from_server: true };
        let is_served = |text| is_from_server || matches!(text, StepText::Response | StepText::ResponseHead);
        for mask in masks_of(journal, step)?.into_iter().filter(|mask| is_served(mask.text)) {
            // The recorded command was given the placeholder of a provider's key too.
            let replacement = replacement_of(journal, step, &mask)?;
            let is_as_given = step.intent.call.op == Op::Exchange
                && (replacement.is_empty() || replacement.starts_with(PLACEHOLDER_PREFIX.as_bytes()));
            if !is_as_given {
                self.answer.get_or_insert(step.intent.step);
                break;
            }
        }
        Ok(())
    }
}

/// Whether a live request holds the very text of one of the recorded request's masks, which stood for something else.
pub(super) fn imitates_mask(journal: &Journal, step: u64, request: &[u8]) -> Result<bool, ReadError> {
    let step = journal.step(step)?;
    for mask in masks_of(journal, &step)?.iter().filter(|mask| mask.text == StepText::Request) {
        if memchr::memmem::find(request, &replacement_of(journal, &step, mask)?).is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether a step says where its texts were masked. An earlier release did not, and masked other spans.
pub(crate) fn lists_masks(step: &Step) -> bool {
    step.facts(FactKind::Masks).next().is_some()
}

/// Whether a step masks a value that was too short to look random.
pub(super) fn masks_short_value(journal: &Journal, step: &Step) -> Result<bool, ReadError> {
    Ok(masks_of(journal, step)?.iter().any(|mask| mask.length < MIN_RANDOM_LEN as u64))
}

/// The parts of `live` that stand where `recorded` has a mask. None unless there is a mask, and all else is equal.
///
/// A part is one word of one JSON string, as the masked value was.
pub(super) fn parts_under_masks<'a>(recorded: &str, live: &'a str) -> Option<Vec<&'a str>> {
    // A variable such as `PROJECT_KEY` was masked under its name.
    let variables = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    let variables = variables.filter(|name| name.to_ascii_lowercase().ends_with("key"));
    let recorded = variables.fold(recorded.to_owned(), |text, name| text.replace(&format!("[{name}]"), CREDENTIAL));
    let (start, others) = recorded.split_once(CREDENTIAL)?;
    let mut rest = live.strip_prefix(start)?;
    let mut literals = others.split(CREDENTIAL).peekable();
    let mut parts = Vec::new();
    while let Some(literal) = literals.next() {
        let (part, after) =
            if literals.peek().is_some() { rest.split_once(literal)? } else { (rest.strip_suffix(literal)?, "") };
        parts.push(part);
        rest = after;
    }
    parts.iter().all(|part| !part.is_empty() && !part.contains([' ', '"'])).then_some(parts)
}

pub(crate) fn masks_of(journal: &Journal, step: &Step) -> Result<Vec<Mask>, ReadError> {
    let malformed = || ReadError::Malformed("its masks are not understood".into());
    let mut masks = Vec::new();
    for fact in step.facts(FactKind::Masks) {
        let text = if fact.span <= MAX_FACT { journal.read(fact)? } else { return Err(malformed()) };
        for mask in Mask::decode_all(&String::from_utf8_lossy(&text)) {
            masks.push(mask.ok_or_else(malformed)?);
        }
    }
    Ok(masks)
}

/// What stands in the journal in place of a credential.
fn replacement_of(journal: &Journal, step: &Step, mask: &Mask) -> Result<Vec<u8>, ReadError> {
    let call = &step.intent.call;
    let answer = step.answer().cloned().unwrap_or_default();
    let bodies: Vec<Body> = match mask.text {
        StepText::Target => vec![call.target],
        StepText::RequestDetail => vec![call.detail],
        StepText::Request => vec![call.data],
        StepText::ResponseHead => step.facts(FactKind::Head).collect(),
        StepText::Response => step.chunks.iter().map(|chunk| chunk.data).chain([answer.data]).collect(),
        StepText::ResponseDetail => vec![answer.detail],
        StepText::Message => vec![answer.message],
    };
    let mut offset = mask.offset;
    for body in bodies {
        match offset.checked_sub(journal.size(body)) {
            Some(beyond) => offset = beyond,
            None => return journal.read_part(body, offset, mask.replacement_length.min(1024)),
        }
    }
    Ok(Vec::new())
}
