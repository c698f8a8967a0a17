//! Splits what goes to or comes from a terminal into text and escape sequences.

pub(crate) const ESCAPE: u8 = 0x1b;
const BELL: u8 = 0x07;
/// CAN and SUB, which end any sequence.
const CANCELS: [u8; 2] = [0x18, 0x1a];
/// Only this many bytes of a sequence are kept, since it may never end.
const MAX_KEPT: usize = 4096;

/// A part of the stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Piece<'a> {
    /// Characters and control codes.
    Text(&'a [u8]),
    /// A sequence that ends in a final byte, such as `ESC [ 2 J`.
    Sequence(&'a [u8]),
    /// A sequence that carries a string, such as a window's title, without its terminator.
    String(&'a [u8]),
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Text,
    Escape,
    Parameters,
    String,
}

/// Finds the same sequences wherever the stream is cut.
#[derive(Default)]
pub(crate) struct Scanner {
    state: State,
    unfinished: Vec<u8>,
}

impl Scanner {
    /// The start of the sequence that the stream has stopped in, if it has.
    pub fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }

    pub fn scan(&mut self, mut bytes: &[u8], mut each: impl FnMut(Piece)) {
        while let Some((&byte, rest)) = bytes.split_first() {
            if self.state == State::Text && byte != ESCAPE {
                let (text, rest) = bytes.split_at(bytes.iter().position(|&byte| byte == ESCAPE).unwrap_or(bytes.len()));
                each(Piece::Text(text));
                bytes = rest;
            } else {
                self.advance(byte, &mut each);
                bytes = rest;
            }
        }
    }

    fn advance(&mut self, byte: u8, each: &mut impl FnMut(Piece)) {
        let ends_string = byte == BELL && self.unfinished.starts_with(b"\x1b]");
        if byte == ESCAPE || CANCELS.contains(&byte) || ends_string {
            if self.state == State::String {
                each(Piece::String(&self.unfinished));
            }
            self.unfinished.clear();
            self.unfinished.extend((byte == ESCAPE).then_some(byte));
            self.state = if byte == ESCAPE { State::Escape } else { State::Text };
            return;
        }
        if byte < b' ' && self.state != State::String {
            return each(Piece::Text(&[byte]));
        }
        let is_first = self.unfinished.len() == 1;
        if self.unfinished.len() < MAX_KEPT {
            self.unfinished.push(byte);
        }
        match (self.state, byte) {
            (State::Escape, b'[') if is_first => self.state = State::Parameters,
            (State::Escape, b']' | b'P' | b'X' | b'^' | b'_') if is_first => self.state = State::String,
            (State::Escape, b'0'..) | (State::Parameters, b'@'..=b'~') => {
                each(Piece::Sequence(&self.unfinished));
                self.unfinished.clear();
                self.state = State::Text;
            }
            _ => {}
        }
    }
}

/// The numbers in a sequence's parameters, such as `1;20`. What is not a number is left out.
pub(crate) fn numbers(parameters: &[u8]) -> impl Iterator<Item = u16> {
    parameters.split(|&byte| byte == b';').filter_map(|digits| str::from_utf8(digits).ok()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequences_are_the_same_wherever_the_stream_is_cut() {
        let stream = b"a\x1b[1;2Hb\x1b]0;y\r\x07c\x1bP1$r\x07\x1b\\\x1b(0\x1b[3\x18d\x1b[?10";
        for cut in 0..stream.len() {
            let mut scanner = Scanner::default();
            let mut seen = Vec::new();
            for part in [&stream[..cut], &stream[cut..]] {
                scanner.scan(part, |piece| match piece {
                    Piece::Text(text) => seen.extend(text),
                    Piece::Sequence(bytes) => seen.extend([b"<", &bytes[1..], b">"].concat()),
                    Piece::String(bytes) => seen.extend([b"{", &bytes[1..], b"}"].concat()),
                });
            }
            assert_eq!(String::from_utf8(seen).unwrap(), "a<[1;2H>b{]0;y\r}c{P1$r\x07}<\\><(0>d");
            assert_eq!(scanner.unfinished(), b"\x1b[?10");
        }
    }

    #[test]
    fn an_endless_sequence_takes_bounded_memory() {
        let mut scanner = Scanner::default();
        scanner.scan(b"\x1b]", |_| {});
        scanner.scan(&[b'x'; 3 * MAX_KEPT], |piece| panic!("{piece:?}"));
        assert_eq!(scanner.unfinished().len(), MAX_KEPT);
    }
}
