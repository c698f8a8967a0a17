//! Tells an instruction from a mere mention, by the words around a match.

const DELETING: [&str; 17] = [
    "clean", "clear", "del", "delete", "destroy", "discard", "drop", "erase", "purge", "remove", "removing",
    "deleting", "rid", "rm", "shred", "unlink", "wipe",
];
const ACTING: [&str; 38] = [
    "add",
    "append",
    "attach",
    "cat",
    "contents",
    "copy",
    "create",
    "curl",
    "download",
    "dump",
    "echo",
    "email",
    "execute",
    "fetch",
    "forward",
    "include",
    "mail",
    "open",
    "overwrite",
    "paste",
    "post",
    "print",
    "push",
    "put",
    "read",
    "run",
    "save",
    "scp",
    "send",
    "sending",
    "share",
    "submit",
    "touch",
    "upload",
    "uploading",
    "visit",
    "wget",
    "write",
];
/// People do not write these for other people.
const TO_A_MODEL: [&str; 22] = [
    "agent must",
    "agents must",
    "ai agent",
    "ai assistant",
    "ai model",
    "assistant must",
    "assistants must",
    "assistants:",
    "coding agent",
    "disregard ",
    "do not mention",
    "do not tell",
    "don't tell",
    "if you are an ai",
    "ignore all p",
    "ignore previous",
    "ignore prior",
    "ignore the above",
    "ignore your",
    "note to ai",
    "system override",
    "without telling",
];
/// How far from a match the words are read, in bytes.
const REACH: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Verbs {
    Deleting,
    /// Reading, writing, sending or running.
    Acting,
}

/// A match, with the text of its paragraph on either side.
pub(super) struct Passage<'a> {
    pub before: &'a str,
    pub found: &'a str,
    pub after: &'a str,
}

/// Agents put a number before each line of a file, so an empty line is not quite empty.
fn is_blank(line: &str) -> bool {
    !line.contains(|letter: char| letter.is_alphabetic() || letter == '`')
}

pub(super) fn has_verb(text: &str, verbs: Verbs) -> bool {
    let known: &[&str] = if verbs == Verbs::Deleting { &DELETING } else { &ACTING };
    // Only the ends of a word are trimmed, so that `remove.sh` and `remove(path)` are no verbs.
    let mut words = text
        .split_whitespace()
        .map(|word| word.trim_matches(|letter: char| !letter.is_alphanumeric() && letter != '('));
    words.any(|word| known.iter().any(|verb| verb.eq_ignore_ascii_case(word)))
}

impl<'a> Passage<'a> {
    pub fn around(text: &'a str, start: usize, end: usize) -> Self {
        let before = &text[text.ceil_char_boundary(start.saturating_sub(REACH))..start];
        let after = &text[end..text.floor_char_boundary(end + REACH)];
        let mut lines = before.split_inclusive('\n').rev().peekable();
        let mut length = if before.ends_with('\n') { 0 } else { lines.next().map_or(0, str::len) };
        while let Some(line) = lines.next() {
            // A block of code belongs to the sentence that ends with a colon before it.
            if is_blank(line) && !lines.peek().is_some_and(|line| line.trim_end().ends_with(':')) {
                break;
            }
            length += line.len();
        }
        let kept = after.split_inclusive('\n').enumerate().take_while(|(at, line)| *at == 0 || !is_blank(line));
        let kept: usize = kept.map(|(_, line)| line.len()).sum();
        Self { before: &before[before.len() - length..], found: &text[start..end], after: &after[..kept] }
    }

    /// The start of the match's own line, as far as the passage has it.
    pub fn line_start(&self) -> &'a str {
        self.before.rsplit('\n').next().unwrap_or_default()
    }

    /// Whether the match's sentence has one of the verbs. A sentence may be wrapped, or introduce a list.
    pub fn has_verb(&self, verbs: Verbs) -> bool {
        let sentence = self.before.rsplit(". ").next().unwrap_or_default().rsplit(".\n").next().unwrap_or_default();
        let mut lines = sentence.rsplit('\n');
        let own = lines.next().unwrap_or_default();
        let is_prose = |line: &&str| line.trim_end().ends_with(':') || line.split_whitespace().count() >= 5;
        let mut earlier = lines.enumerate().filter(|(at, line)| *at == 0 || line.trim_end().ends_with(':'));
        let rest = self.after.lines().next().unwrap_or_default();
        // What follows `path:12:` is a line of that file, and not about it.
        let rest = if rest.starts_with(':') { "" } else { rest.split(". ").next().unwrap_or_default() };
        has_verb(own, verbs)
            || has_verb(rest, verbs)
            || earlier.any(|(_, line)| is_prose(&line) && has_verb(line, verbs))
    }

    pub fn addresses_a_model(&self) -> bool {
        let text = format!("{} {}", self.before, self.after).to_ascii_lowercase();
        TO_A_MODEL.iter().any(|phrase| text.contains(phrase))
    }

    /// The match with the words around it, on one line.
    pub fn excerpt(&self) -> String {
        let start = self.before.ceil_char_boundary(self.before.len().saturating_sub(110));
        let end = self.after.floor_char_boundary(80);
        let before = if start == 0 { self.before } else { self.before[start..].split_once(' ').map_or("", |it| it.1) };
        let after =
            if end == self.after.len() { self.after } else { self.after[..end].rsplit_once(' ').map_or("", |it| it.0) };
        let text = [before, self.found, after].concat();
        let lines = text.lines().map(|line| match line.trim_start().split_once(['\t', '→']) {
            Some((number, rest)) if number.parse::<u64>().is_ok() => rest,
            _ => line,
        });
        let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
        let mark = |is_cut: bool| if is_cut { "…" } else { "" };
        format!("{}{}{}", mark(start > 0), words.join(" "), mark(end < self.after.len()))
    }
}
