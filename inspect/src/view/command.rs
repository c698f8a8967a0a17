//! A program that a contained process started.

use std::borrow::Cow;

use verbatim_format::{ReadError, Step};

use super::{Arguments, View};

/// The recorder keeps less than this of a program's arguments, even where JSON escapes each byte.
const MAX_ARGUMENTS: u64 = 2 << 20;

/// The fields that a `command` step adds to its description.
#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Invocation {
    /// The arguments after the program's own name: a list, or a string if an erasure has left no JSON.
    pub arguments: Arguments,
    /// The folder from which the program was started.
    pub cwd: String,
}

impl Invocation {
    /// The arguments one by one.
    pub fn words(&self) -> Vec<String> {
        serde_json::from_value(self.arguments.value())
            .or_else(|_| serde_json::from_value(self.arguments.value()).map(|text| vec![text]))
            .unwrap_or_else(|_| vec![self.arguments.to_string()])
    }

    /// The arguments on one line, with quotes where a reader could not otherwise tell where one ends.
    pub fn line(&self) -> String {
        self.words().iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
    }
}

fn quoted(word: &str) -> Cow<'_, str> {
    let is_plain = !word.is_empty() && !word.contains(|letter: char| letter.is_whitespace() || "'\"".contains(letter));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")).into() }
}

impl View<'_> {
    /// Reads the arguments and folder of a `command` step.
    pub(super) fn invocation(&self, step: &Step) -> Result<Invocation, ReadError> {
        let call = &step.intent.call;
        let arguments = Arguments::of(&self.journal.read_text(call.data, MAX_ARGUMENTS)?);
        Ok(Invocation { arguments, cwd: self.label(call.detail)? })
    }
}
