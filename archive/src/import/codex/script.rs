//! Finds the tool calls in the JavaScript that a model gives Codex's `exec` tool. Nothing is run.

use serde_json::{Map, Value};

const MAX_DEPTH: usize = 32;

/// A call of the form `tools.NAME(…)`.
#[derive(Debug, PartialEq)]
pub struct NamedCall<'a> {
    pub name: &'a str,
    /// Its one argument, if that is written out and not computed.
    pub argument: Option<Value>,
}

fn is_word_letter(letter: char) -> bool {
    letter.is_alphanumeric() || "_$".contains(letter)
}

/// The text that is still to be read.
#[derive(Clone, Copy)]
struct Scanner<'a>(&'a str);

impl<'a> Scanner<'a> {
    fn skip_space(&mut self) {
        loop {
            self.0 = self.0.trim_start();
            let end = match self.0.as_bytes() {
                [b'/', b'/', ..] => "\n",
                [b'/', b'*', ..] => "*/",
                _ => return,
            };
            self.0 = self.0[2..].split_once(end).map_or("", |(_, rest)| rest);
        }
    }

    fn eat(&mut self, mark: char) -> bool {
        self.skip_space();
        self.0.strip_prefix(mark).inspect(|rest| self.0 = rest).is_some()
    }

    fn take_while(&mut self, is_taken: impl Fn(char) -> bool) -> &'a str {
        self.skip_space();
        let (taken, rest) = self.0.split_at(self.0.find(|letter| !is_taken(letter)).unwrap_or(self.0.len()));
        self.0 = rest;
        taken
    }

    fn letter(&mut self) -> Option<char> {
        self.0.chars().next().inspect(|letter| self.0 = &self.0[letter.len_utf8()..])
    }

    fn is_at_string(&mut self) -> bool {
        self.skip_space();
        self.0.starts_with(['"', '\'', '`'])
    }

    fn hex(&mut self, digits: usize) -> Option<char> {
        let (code, rest) = self.0.split_at_checked(digits)?;
        let letter = char::from_u32(u32::from_str_radix(code, 16).ok()?)?;
        self.0 = rest;
        Some(letter)
    }

    /// Passes over a string. It gives the value unless that has a substitution or an escape that is not known.
    fn string(&mut self) -> Option<String> {
        let quote = self.letter()?;
        let mut value = String::new();
        let mut is_known = true;
        loop {
            let letter = match self.letter()? {
                letter if letter == quote => return is_known.then_some(value),
                // The quote was no string's, but perhaps part of a regular expression.
                '\n' if quote != '`' => return None,
                '$' if quote == '`' && self.0.starts_with('{') => None,
                '\\' => match self.letter()? {
                    'n' => Some('\n'),
                    'r' => Some('\r'),
                    't' => Some('\t'),
                    'x' => self.hex(2),
                    'u' => self.hex(4),
                    '\n' => continue,
                    'b' | 'f' | 'v' | '0'..='9' => None,
                    other => Some(other),
                },
                letter => Some(letter),
            };
            is_known &= letter.is_some();
            value.extend(letter);
        }
    }

    /// Reads items that commas part, up to the closing mark.
    fn list(&mut self, close: char, mut item: impl FnMut(&mut Self) -> Option<()>) -> Option<()> {
        while !self.eat(close) {
            item(self)?;
            if !self.eat(',') {
                return self.eat(close).then_some(());
            }
        }
        Some(())
    }

    fn literal(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            None
        } else if self.is_at_string() {
            self.string().map(Value::String)
        } else if self.eat('[') {
            let mut values = Vec::new();
            self.list(']', |scanner| scanner.literal(depth + 1).map(|value| values.push(value)))?;
            Some(values.into())
        } else if self.eat('{') {
            let mut fields = Map::new();
            self.list('}', |scanner| {
                let key =
                    if scanner.is_at_string() { scanner.string()? } else { scanner.take_while(is_word_letter).into() };
                scanner.eat(':').then_some(())?;
                fields.insert(key, scanner.literal(depth + 1)?);
                Some(())
            })?;
            Some(fields.into())
        } else {
            serde_json::from_str(self.take_while(|letter| is_word_letter(letter) || ".-".contains(letter))).ok()
        }
    }

    /// Reads what follows the word `tools`, on a copy of the scanner, since an argument may hold further calls.
    fn call(mut self) -> Option<NamedCall<'a>> {
        self.eat('.').then_some(())?;
        let name = self.take_while(is_word_letter);
        self.eat('(').then_some(())?;
        let mut arguments = Vec::new();
        let is_literal = self.list(')', |scanner| scanner.literal(0).map(|value| arguments.push(value))).is_some();
        let argument = is_literal.then(|| arguments.into_iter().next().unwrap_or(Map::new().into()));
        Some(NamedCall { name, argument })
    }
}

/// The calls that a script names, in the order of its text. It may have made any of them never, or many times.
pub fn named_calls(script: &str) -> Vec<NamedCall<'_>> {
    let mut scanner = Scanner(script);
    let mut calls = Vec::new();
    while !scanner.0.is_empty() {
        if scanner.is_at_string() {
            scanner.string();
            continue;
        }
        match scanner.take_while(is_word_letter) {
            "tools" => calls.extend(scanner.call()),
            "" => drop(scanner.letter()),
            _ => {}
        }
    }
    calls
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const SCRIPT: &str = r#"// tools.commented("out")
        const é = await tools.exec_command({cmd: 'echo "\u00e9"\n', "wait": 10, list: [true, null,],});
        text("tools.quoted()"); mytools.other();
        await tools . apply_patch(`a
b`); tools.outer({cmd: "a" + tools.inner()}); tools.template(`${é}`);"#;

    #[test]
    fn only_written_out_arguments_are_read_and_only_real_calls_are_found() {
        let calls: Vec<_> = named_calls(SCRIPT).into_iter().map(|call| json!([call.name, call.argument])).collect();
        let expected = json!([
            ["exec_command", {"cmd": "echo \"é\"\n", "wait": 10, "list": [true, null]}],
            ["apply_patch", "a\nb"],
            ["outer", null],
            ["inner", {}],
            ["template", null],
        ]);
        assert_eq!(json!(calls), expected);
    }

    #[test]
    fn a_cut_script_names_no_call_that_the_whole_one_does_not() {
        let names = |script| named_calls(script).into_iter().map(|call| call.name).collect::<Vec<_>>();
        for (end, _) in SCRIPT.char_indices() {
            assert!(names(SCRIPT).starts_with(&names(&SCRIPT[..end])), "{end}");
        }
        assert_eq!(named_calls(&format!("tools.deep({}", "[".repeat(100_000)))[0].argument, None);
    }
}
