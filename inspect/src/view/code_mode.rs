//! Finds the calls in a script of Codex's code mode, such as `await tools.exec_command({cmd: "ls"})`.
//!
//! The script is not run, so only arguments that are written out, or held in a constant, are known.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

const MAX_DEPTH: usize = 8;
const MAX_CALLS: usize = 100;

/// Gives each tool's name and its arguments. A lone string, such as a patch, is given as `input`.
pub fn script_calls(script: &str) -> Vec<(String, Value)> {
    let mut scanner = Scanner { rest: script, constants: HashMap::new(), copies_left: 4 * MAX_CALLS };
    let mut calls = Vec::new();
    while let Some(letter) = scanner.peek().filter(|_| calls.len() < MAX_CALLS) {
        match scanner.name() {
            "tools" if scanner.take(".") => {
                let tool = scanner.name();
                if scanner.take("(") {
                    let value = scanner.value(0);
                    calls.push((tool.into(), if value.is_string() { json!({"input": value}) } else { value }));
                }
            }
            "const" | "let" | "var" => {
                let name = scanner.name();
                if scanner.take("=") && scanner.peek().is_some_and(|first| "\"'`{".contains(first)) {
                    let value = scanner.value(0);
                    scanner.constants.insert(name, value);
                }
            }
            "" if "\"'`".contains(letter) => drop(scanner.string(letter)),
            "" if scanner.take("//") => scanner.rest = scanner.rest.split_once('\n').map_or("", |(_, rest)| rest),
            "" => scanner.rest = &scanner.rest[letter.len_utf8()..],
            _ => {}
        }
    }
    calls
}

struct Scanner<'a> {
    rest: &'a str,
    constants: HashMap<&'a str, Value>,
    /// Constants can be made of each other, which would otherwise double their size at each line.
    copies_left: usize,
}

impl<'a> Scanner<'a> {
    fn peek(&mut self) -> Option<char> {
        self.rest = self.rest.trim_start();
        self.rest.chars().next()
    }

    fn take(&mut self, text: &str) -> bool {
        self.rest.trim_start().strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn name(&mut self) -> &'a str {
        let text = self.rest.trim_start();
        let end = text.find(|letter: char| !letter.is_alphanumeric() && !"_$".contains(letter)).unwrap_or(text.len());
        self.rest = &text[end..];
        &text[..end]
    }

    fn string(&mut self, quote: char) -> String {
        let mut text = String::new();
        let mut letters = self.rest[1..].chars();
        while let Some(letter) = letters.next().filter(|letter| *letter != quote) {
            text.extend(match letter {
                '\\' => match letters.next() {
                    Some('n') => Some('\n'),
                    Some('t') => Some('\t'),
                    Some('u') => {
                        let digits: String = letters.by_ref().take(4).collect();
                        u32::from_str_radix(&digits, 16).ok().and_then(char::from_u32)
                    }
                    other => other,
                },
                _ => Some(letter),
            });
        }
        self.rest = letters.as_str();
        text
    }

    /// Gives the value of a constant. Only a short text is copied into another value.
    fn constant(&mut self, name: &str, depth: usize) -> Value {
        self.copies_left = self.copies_left.saturating_sub(1);
        let is_short = |value: &Value| value.as_str().is_some_and(|text| text.len() <= 16 << 10);
        match self.constants.get(name) {
            Some(value) if self.copies_left > 0 && is_short(value) => value.clone(),
            Some(_) if depth == 0 => self.constants.remove(name).unwrap_or_default(),
            _ => Value::Null,
        }
    }

    /// Reads as much of a value as is written out.
    fn value(&mut self, depth: usize) -> Value {
        match self.peek() {
            Some(quote @ ('"' | '\'' | '`')) => self.string(quote).into(),
            _ if depth >= MAX_DEPTH => Value::Null,
            _ if self.take("[") => {
                let mut items = vec![self.value(depth + 1)];
                while self.take(",") {
                    items.push(self.value(depth + 1));
                }
                self.take("]");
                items.into()
            }
            _ if self.take("{") => self.fields(depth).into(),
            _ => {
                let name = self.name();
                self.constant(name, depth)
            }
        }
    }

    fn fields(&mut self, depth: usize) -> Map<String, Value> {
        let mut fields = Map::new();
        loop {
            let key = match self.peek() {
                Some(quote @ ('"' | '\'')) => self.string(quote),
                _ => self.name().into(),
            };
            let value = if self.take(":") { self.value(depth + 1) } else { self.constant(&key, depth + 1) };
            fields.insert(key, value);
            if !self.take(",") {
                self.take("}");
                return fields;
            }
        }
    }
}
