//! Shows a question on a terminal, and reads the answer.

use std::fs::File;
use std::io;

use verbatim_format::text::{inert, shorten};

use super::keyboard::{INTERRUPT, Keyboard};
use super::{Decision, Question};
use crate::os;

/// The rows of a page that are kept for the host's own words.
const OWN_ROWS: usize = 9;
/// No answer is longer.
const MAX_REPLY: usize = 16;
const END_OF_INPUT: u8 = 0x04;
const ERASE_LINE: u8 = 0x15;
const BACKSPACES: [u8; 2] = [0x08, 0x7f];

/// Where a question is shown.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layout {
    /// Below earlier output, on a terminal that echoes keys itself.
    Inline,
    /// On a screen of its own, in raw mode. That has no scrollback, so a long question has pages.
    FullScreen,
}

/// How a question ended.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reply {
    Decided(Decision),
    /// The person pressed Ctrl-C, in raw mode.
    Interrupted,
    /// It was taken down first.
    Unanswered,
}

/// One question on a terminal.
pub(crate) struct Prompt<'a> {
    question: &'a Question,
    layout: Layout,
    screen: &'a File,
    page: usize,
    typed: String,
}

/// Asks on the controlling terminal, whose settings stay as they are.
pub(super) fn ask_inline(question: &Question) -> io::Result<Option<Decision>> {
    let terminal = os::controlling_terminal()?;
    os::discard_typed_ahead(&terminal)?;
    let mut prompt = Prompt::new(question, Layout::Inline, &terminal);
    match prompt.ask(&mut Keyboard::new(&terminal), &|| question.withdrawn.is_cancelled())? {
        Reply::Decided(decision) => Ok(Some(decision)),
        Reply::Interrupted => Ok(Some(Decision::No)),
        Reply::Unanswered => {
            os::discard_typed_ahead(&terminal)?;
            prompt.write("\nThe question is withdrawn, since its call has ended.\n")?;
            Ok(None)
        }
    }
}

impl<'a> Prompt<'a> {
    pub fn new(question: &'a Question, layout: Layout, screen: &'a File) -> Self {
        Self { question, layout, screen, page: 0, typed: String::new() }
    }

    /// Shows the question until it is answered or `is_over`.
    pub fn ask(&mut self, keyboard: &mut Keyboard, is_over: &dyn Fn() -> bool) -> io::Result<Reply> {
        let is_full_screen = self.layout == Layout::FullScreen;
        let mut size = self.size();
        let mut was_behind = keyboard.is_behind();
        self.show()?;
        while !is_over() {
            let key = match keyboard.next_key() {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Some(END_OF_INPUT),
                key => key?,
            };
            let is_enter = matches!(key, Some(b'\r' | b'\n'));
            let had_caught_up = !keyboard.is_behind();
            if is_enter {
                keyboard.finish_line()?;
            }
            if was_behind && !keyboard.is_behind() {
                // What came before the terminal's late reply was not typed in answer to this question.
                was_behind = false;
                self.typed.clear();
                self.show()?;
                if !had_caught_up {
                    continue;
                }
            }
            match key {
                Some(INTERRUPT) => return Ok(Reply::Interrupted),
                Some(END_OF_INPUT) => return Ok(Reply::Decided(Decision::No)),
                Some(_) if is_enter => match std::mem::take(&mut self.typed).trim().to_lowercase().as_str() {
                    "y" | "yes" => return Ok(Reply::Decided(Decision::Once)),
                    "a" | "always" => return Ok(Reply::Decided(Decision::Always)),
                    "" | "n" | "no" => return Ok(Reply::Decided(Decision::No)),
                    _ if is_full_screen => self.show()?,
                    _ => self.write(&self.choices())?,
                },
                Some(b' ') if is_full_screen && self.typed.is_empty() => {
                    self.page += 1;
                    self.show()?;
                }
                Some(key) => self.edit(key)?,
                None if is_full_screen && size != self.size() => {
                    size = self.size();
                    self.show()?;
                }
                None => {}
            }
        }
        Ok(Reply::Unanswered)
    }

    fn edit(&mut self, key: u8) -> io::Result<()> {
        let echo = if key == ERASE_LINE {
            "\x08 \x08".repeat(std::mem::take(&mut self.typed).len())
        } else if BACKSPACES.contains(&key) {
            "\x08 \x08".repeat(self.typed.pop().into_iter().count())
        } else if self.typed.len() < MAX_REPLY {
            let letter = if key == b' ' || key.is_ascii_graphic() { char::from(key) } else { '?' };
            self.typed.push(letter);
            letter.into()
        } else {
            String::new()
        };
        if self.layout == Layout::FullScreen { self.write(&echo) } else { Ok(()) }
    }

    /// Rows and columns.
    fn size(&self) -> (usize, usize) {
        let size = rustix::termios::tcgetwinsize(self.screen).ok().filter(|size| size.ws_row > 0 && size.ws_col > 0);
        size.map_or((24, 80), |size| (size.ws_row.into(), size.ws_col.into()))
    }

    fn show(&self) -> io::Result<()> {
        let text = inert(&self.question.text);
        let heading = format!("Approval needed ({}):\n", self.question.gate.into_str());
        let start: Vec<_> = text.lines().take(2).map(|line| shorten(line, 120)).collect();
        let summary = format!("In short: {}\n", start.join(" | "));
        let body = match self.layout {
            Layout::Inline => {
                // A body can push the start off the screen, and end with an imitation of it.
                let is_long = text.lines().count() > 4 || text.len() > 300;
                format!("\n{heading}{}{}", quote(text.lines()), if is_long { &summary } else { "" })
            }
            Layout::FullScreen => {
                let (height, width) = self.size();
                let rows = wrap(&text.replace('\t', "    "), width.saturating_sub(5));
                let pages: Vec<_> = rows.chunks(height.saturating_sub(OWN_ROWS).max(1)).collect();
                let page = self.page % pages.len();
                let footer = match pages.len() {
                    1 => String::new(),
                    count => format!("{summary}This is page {} of {count}. Space shows the next.\n", page + 1),
                };
                format!("\x1b[H\x1b[2J{heading}{}{footer}", quote(pages[page].iter().map(String::as_str)))
            }
        };
        self.write(&format!("{body}{}{}", self.choices(), self.typed))
    }

    fn choices(&self) -> String {
        let Question { component, gate, .. } = self.question;
        format!("Allow? [y] once, [a] always for {component}:{} in this session, [n] no: ", gate.into_str())
    }

    fn write(&self, text: &str) -> io::Result<()> {
        let line_end = if self.layout == Layout::FullScreen { "\r\n" } else { "\n" };
        os::write_all(self.screen, text.replace('\n', line_end).as_bytes())
    }
}

/// The bar keeps the component's words from passing for the host's.
fn quote<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    lines.map(|line| format!("  | {line}\n")).collect()
}

/// Cuts text into one or more rows. Terminals disagree on which characters are wide, so all but ASCII count as wide.
fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut rows = Vec::new();
    for line in text.trim_end_matches('\n').split('\n') {
        let mut row = String::new();
        let mut used = 0;
        for letter in line.chars() {
            let needed = if letter.is_ascii() { 1 } else { 2 };
            if used + needed > width && used > 0 {
                rows.push(std::mem::take(&mut row));
                used = 0;
            }
            row.push(letter);
            used += needed;
        }
        rows.push(row);
    }
    rows
}
