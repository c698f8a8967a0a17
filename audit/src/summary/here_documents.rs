//! Takes the here-documents out of a shell script, so that their lines are not read as commands.

use std::collections::HashMap;
use std::iter::Peekable;
use std::str::Chars;

/// What a place in a script is inside.
#[derive(Clone, Copy, PartialEq)]
enum Nesting {
    SingleQuotes,
    DoubleQuotes,
    Parentheses,
    /// In `((…))`, `<<` is a shift.
    Arithmetic,
}

#[derive(Default)]
pub(super) struct Stripped {
    pub script: String,
    /// For each here-document, the last word before it that is not an option.
    pub readers: Vec<String>,
    open: Vec<Nesting>,
}

pub(super) fn strip(script: &str) -> Stripped {
    let last_lines: HashMap<&str, usize> = script.lines().map(str::trim).zip(0..).collect();
    let mut stripped = Stripped::default();
    let mut lines = script.lines().enumerate();
    while let Some((mut number, line)) = lines.next() {
        for mark in stripped.add_line(line) {
            // What is never closed may be no here-document, so its lines are kept.
            if last_lines.get(mark.as_str()).is_some_and(|last| *last > number) {
                number = lines.find(|(_, line)| line.trim() == mark).map_or(number, |(end, _)| end);
            }
        }
    }
    stripped
}

impl Stripped {
    /// Adds a line without its `<<MARK`s, and gives the marks.
    fn add_line(&mut self, line: &str) -> Vec<String> {
        let mut marks = Vec::new();
        let mut letters = line.chars().peekable();
        // A reader is looked for only after this, which keeps the time linear.
        let mut start = self.script.len();
        while let Some(letter) = letters.next() {
            let previous = self.script.chars().next_back();
            self.script.push(letter);
            match (self.open.last().copied(), letter) {
                (Some(Nesting::SingleQuotes), '\'')
                | (Some(Nesting::DoubleQuotes), '"')
                | (Some(Nesting::Parentheses | Nesting::Arithmetic), ')') => {
                    self.open.pop();
                }
                (Some(Nesting::SingleQuotes), _) => {}
                (_, '\\') => self.script.extend(letters.next()),
                (Some(Nesting::DoubleQuotes), '(') if previous == Some('$') => self.open.push(Nesting::Parentheses),
                (Some(Nesting::DoubleQuotes), _) => {}
                (_, '\'') => self.open.push(Nesting::SingleQuotes),
                (_, '"') => self.open.push(Nesting::DoubleQuotes),
                (Some(Nesting::Arithmetic), '(') => self.open.push(Nesting::Arithmetic),
                (Some(Nesting::Arithmetic), _) => {}
                (_, '(') if previous == Some('(') => self.open.push(Nesting::Arithmetic),
                (_, '(') => self.open.push(Nesting::Parentheses),
                (_, '#') if previous.is_none_or(char::is_whitespace) => self.script.extend(letters.by_ref()),
                (_, '<') if previous == Some('<') => {
                    if letters.next_if_eq(&'<').is_some() {
                        self.script.push_str("< ");
                        continue;
                    }
                    self.script.truncate(self.script.len() - 2);
                    let reader = self.script[start..].split_whitespace().rfind(|word| !word.starts_with('-'));
                    self.readers.extend(reader.map(String::from));
                    self.script.push(' ');
                    start = self.script.len();
                    marks.push(read_mark(&mut letters));
                }
                _ => {}
            }
        }
        self.script.push('\n');
        marks.retain(|mark| !mark.is_empty());
        marks
    }
}

/// Reads the word after `<<`, without its quotes.
fn read_mark(letters: &mut Peekable<Chars<'_>>) -> String {
    letters.next_if_eq(&'-');
    while letters.next_if(|next| next.is_whitespace()).is_some() {}
    let mut mark = String::new();
    while let Some(letter) = letters.next_if(|next| !next.is_whitespace() && !";&|<>()".contains(*next)) {
        match letter {
            '\'' | '"' => mark.extend(letters.by_ref().take_while(|next| *next != letter)),
            '\\' => {}
            _ => mark.push(letter),
        }
    }
    mark
}
