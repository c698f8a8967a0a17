//! Tells what a person types from what their terminal sends by itself.
//!
//! A program can make a terminal send text: its title, its colours, the clipboard, or reports of the mouse. All of it comes
//! inside escape sequences, which are passed over. A terminal also replies in order, so once it has replied to a query that
//! nobody could guess, no reply to an earlier one is still on its way.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::time::{Duration, Instant};

use crate::escapes::{Piece, Scanner, numbers};
use crate::os;

/// Ctrl-C.
pub(crate) const INTERRUPT: u8 = 0x03;
/// How many cursor positions make up the query. Each is one of 16 columns.
const POSITIONS: usize = 10;
/// How long a question waits for the reply. Some terminals never give one.
const REPLY_TIME: Duration = Duration::from_millis(500);
/// A person who has typed nothing for this long is not in the middle of a word.
const PAUSE: Duration = Duration::from_millis(200);
/// How often a wait looks whether it should end.
pub(crate) const TICK: Duration = Duration::from_millis(50);

/// The keys that are pressed at a terminal during one question.
pub(crate) struct Keyboard<'a> {
    terminal: &'a File,
    scanner: Scanner,
    keys: VecDeque<u8>,
    /// How many of the next bytes belong to the last sequence, though they look like text.
    trailing: usize,
    is_pasting: bool,
    /// The columns that the terminal has yet to report, and the last that it did report.
    awaited: Option<(Vec<u16>, VecDeque<u16>)>,
}

impl<'a> Keyboard<'a> {
    pub fn new(terminal: &'a File) -> Self {
        let scanner = Scanner::default();
        Self { terminal, scanner, keys: VecDeque::new(), trailing: 0, is_pasting: false, awaited: None }
    }

    /// Discards typed-ahead keys and the replies to earlier queries. The terminal must be in raw mode, and its cursor moves.
    pub fn settle(&mut self, screen: &File, is_over: &dyn Fn() -> bool) -> io::Result<()> {
        let mut random = [0; POSITIONS];
        getrandom::fill(&mut random).expect("the operating system gives random bytes");
        let columns: Vec<_> = random.iter().map(|byte| u16::from(byte % 16) + 1).collect();
        let query: String = columns.iter().map(|column| format!("\x1b[1;{column}H\x1b[6n")).collect();
        os::write_all(screen, query.as_bytes())?;
        self.awaited = Some((columns, VecDeque::new()));

        let asked = Instant::now();
        let mut typed = asked;
        while typed.elapsed() < PAUSE || (self.awaited.is_some() && asked.elapsed() < REPLY_TIME) {
            self.read()?;
            if self.keys.contains(&INTERRUPT) {
                self.keys = [INTERRUPT].into();
                break;
            }
            if !self.keys.is_empty() {
                self.keys.clear();
                typed = Instant::now();
            }
            if is_over() {
                break;
            }
        }
        Ok(())
    }

    /// The next byte that was typed, if one comes soon. The end of input is an error.
    pub fn next_key(&mut self) -> io::Result<Option<u8>> {
        if self.keys.is_empty() {
            self.read()?;
        }
        Ok(self.keys.pop_front())
    }

    /// Whether the terminal has yet to reply to the query.
    pub fn is_behind(&self) -> bool {
        self.awaited.is_some()
    }

    /// Discards what follows a line. Gives a slow terminal some more time to reply, which shows that the line came too early.
    pub fn finish_line(&mut self) -> io::Result<()> {
        let ended = Instant::now();
        while self.is_behind() && ended.elapsed() < PAUSE {
            self.read()?;
        }
        self.keys.clear();
        Ok(())
    }

    /// Discards keys until the person pauses.
    pub fn discard_until_pause(&mut self) -> io::Result<()> {
        let mut typed = Instant::now();
        while typed.elapsed() < PAUSE {
            self.read()?;
            if !std::mem::take(&mut self.keys).is_empty() {
                typed = Instant::now();
            }
        }
        Ok(())
    }

    fn read(&mut self) -> io::Result<()> {
        if os::is_readable(self.terminal, TICK)? {
            let mut buffer = [0; 4096];
            match self.terminal.read(&mut buffer) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(length) => self.receive(&buffer[..length]),
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn receive(&mut self, bytes: &[u8]) {
        let mut scanner = std::mem::take(&mut self.scanner);
        scanner.scan(bytes, |piece| match piece {
            Piece::Text(text) => {
                let skipped = self.trailing.min(text.len());
                self.trailing -= skipped;
                if !self.is_pasting {
                    self.keys.extend(&text[skipped..]);
                }
            }
            Piece::Sequence(sequence) => match &sequence[1..] {
                b"O" | b"[[" => self.trailing = 1,
                b"[M" => self.trailing = 3,
                b"[200~" => self.is_pasting = true,
                b"[201~" => self.is_pasting = false,
                [b'[', position @ .., b'R'] => self.receive_position(position),
                _ => {}
            },
            Piece::String(_) => {}
        });
        self.scanner = scanner;
        // Ctrl-C must work even inside a sequence that never ends.
        if bytes.contains(&INTERRUPT) {
            self.keys = [INTERRUPT].into();
        }
    }

    fn receive_position(&mut self, position: &[u8]) {
        let Some((columns, reported)) = &mut self.awaited else { return };
        reported.extend(numbers(position).nth(1));
        if reported.len() > POSITIONS {
            reported.pop_front();
        }
        if reported == columns {
            self.awaited = None;
            self.keys.retain(|&key| key == INTERRUPT);
            self.is_pasting = false;
            self.trailing = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn keys_in(input: &[u8], awaited: Option<Vec<u16>>) -> String {
        let terminal = tempfile::tempfile().unwrap();
        let mut keyboard = Keyboard::new(&terminal);
        keyboard.awaited = awaited.map(|columns| (columns, VecDeque::new()));
        input.chunks(1).for_each(|byte| keyboard.receive(byte));
        String::from_utf8(keyboard.keys.into()).unwrap()
    }

    #[test]
    fn reports_are_not_keys() {
        let reports = [
            "\x1b]ly\r\x1b\\",
            "\x1b]11;rgb:aaaa/aaaa/aaaa\x07",
            "\x1bP1$ry\r\x07y\r\x1b\\",
            "\x1b_Gi=1;y\r\x1b\\",
            "\x1b[?2026;2$y",
            "\x1b[0n",
            "\x1b[M ya",
            "\x1b[<0;1;1M",
            "\x1b[I",
            "\x1bOA",
            "\x1b[200~y\r\x1b[201~",
        ];
        for report in reports {
            assert_eq!(keys_in(format!("1{report}2").as_bytes(), None), "12", "{report:?}");
        }
    }

    #[test]
    fn only_the_reply_to_the_own_query_discards_what_came_before() {
        let reply = |columns: &[u16]| columns.iter().map(|column| format!("\x1b[1;{column}R")).collect::<String>();
        let columns: Vec<u16> = (1..=POSITIONS as u16).collect();
        let input = format!("{}y\r{}n", reply(&[1; POSITIONS]), reply(&columns));
        assert_eq!(keys_in(input.as_bytes(), Some(columns)), "n");
    }
}
