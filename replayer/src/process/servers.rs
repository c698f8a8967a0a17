//! Finds the recorded MCP server that a live command line means, and says how much of that line could be compared.

use serde_json::Value;
use verbatim_egress::credentials::{self, Certainty};
use verbatim_egress::scrub::{CREDENTIAL, Credential, Scrubber};
use verbatim_recorder::mcp::Hello;

use super::document;
use super::index::{CallIndex, identity, masked_words};
use super::masks::parts_under_masks;
use super::tape::ProcessTape;

/// Gives the number of the server, and notes on the tape what its masks hide.
pub(super) fn find(index: &CallIndex, tape: &mut ProcessTape, hello: &Hello, scrubber: &Scrubber) -> Option<usize> {
    let live = identity(&hello.words, tape);
    let masked = identity(&masked_words(&hello.words, scrubber), tape);
    let Some(&number) = index.by_identity.get(&document::digest(&masked)) else {
        return find_under_unlisted_masks(index, tape, hello, &live);
    };
    let server = &index.servers[number];
    for recorded in &server.commands {
        let certainty = if identity(&recorded.words, tape) != live {
            // The journal may hold in clear what is masked today.
            let in_record = credentials::in_command(&recorded.words);
            let of_record = certainty_of(&recorded.words, &in_record, &Scrubber::of(&in_record), tape);
            let of_masks = if recorded.masks_short_value { Certainty::Likely } else { Certainty::Sure };
            certainty_of(&hello.words, &hello.secrets, scrubber, tape).min(of_record).min(of_masks)
        } else if recorded.lists_masks && live.to_string().contains(CREDENTIAL) {
            // The live words imitate a mask, which stood for something else.
            Certainty::Doubtful
        } else {
            Certainty::Sure
        };
        tape.tally.masked.note_command(server.step, certainty, recorded.lists_masks);
    }
    Some(number)
}

/// The least certain of the values that `scrubber` takes out of the compared words.
fn certainty_of(words: &[String], known: &[Credential], scrubber: &Scrubber, tape: &ProcessTape) -> Certainty {
    let without = |least: Certainty| {
        let chosen = known.iter().filter(|known| Certainty::of(&known.name, &known.value) >= least);
        let chosen: Vec<_> = chosen.map(|known| Credential::new(&known.name, &known.value)).collect();
        masked_words(words, &Scrubber::of(&chosen))
    };
    let without_sure = without(Certainty::Sure);
    if identity(&without_sure, tape) == identity(&masked_words(&without_sure, scrubber), tape) {
        return Certainty::Sure;
    }
    let has_doubtful = identity(&without(Certainty::Likely), tape) != identity(&without(Certainty::Doubtful), tape)
        || words.iter().any(|word| scrubber.masks_doubtful_value(word.as_bytes()));
    if has_doubtful { Certainty::Doubtful } else { Certainty::Likely }
}

/// An earlier release masked other spans, such as all that follows `api_key=` in a URL.
fn find_under_unlisted_masks(index: &CallIndex, tape: &mut ProcessTape, hello: &Hello, live: &Value) -> Option<usize> {
    let live = live.to_string();
    let (number, parts) = index.servers.iter().enumerate().find_map(|(number, server)| {
        let mut unlisted = server.commands.iter().filter(|recorded| !recorded.lists_masks);
        let parts =
            unlisted.find_map(|recorded| parts_under_masks(&identity(&recorded.words, tape).to_string(), &live));
        Some((number, parts?))
    })?;
    let holds_credential = |part: &&str| {
        let mut likely =
            hello.secrets.iter().filter(|known| Certainty::of(&known.name, &known.value) > Certainty::Doubtful);
        part.starts_with('$') || likely.any(|known| !known.value.is_empty() && part.starts_with(&known.value))
    };
    let certainty = if parts.iter().all(holds_credential) { Certainty::Likely } else { Certainty::Doubtful };
    tape.tally.masked.note_command(index.servers[number].step, certainty, false);
    Some(number)
}
