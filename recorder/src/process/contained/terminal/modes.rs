//! Follows what a process does to the user's terminal, so that a question can be shown plainly and all put back afterwards.

use std::num::NonZeroU16;
use std::panic::{AssertUnwindSafe, catch_unwind};

use rustix::termios::Winsize;

use crate::escapes::{Piece, Scanner, numbers};

/// Ends any unfinished sequence, and leaves the modes in which a terminal prints, plots or speaks VT52.
const ABORT: &str = "\x18\x1b\\\x1b[4i\x1b\x03\x18\x1b<";
/// The private modes that bear on a question or a shell, each with its usual value.
const PRIVATE_MODES: [(u16, bool); 19] = [
    (1, false), // Application cursor keys.
    (5, false), // Reverse video.
    (6, false), // Positions count from the scroll region.
    (7, true),  // Lines wrap.
    (9, false), // Mouse reports. So are the modes up to 1015.
    (1000, false),
    (1001, false),
    (1002, false),
    (1003, false),
    (1006, false),
    (1015, false),
    (25, true),    // The cursor shows.
    (69, false),   // Left and right margins.
    (1004, false), // Focus reports.
    (2004, false), // Bracketed paste.
    (2026, false), // Synchronised output.
    (2031, false), // Reports of the colour scheme.
    (2048, false), // Reports of the size.
    (9001, false), // Keys in the Windows encoding.
];
/// The standard modes that lock the keyboard, insert text, and send a line feed with Enter.
const STANDARD_MODES: [u16; 3] = [2, 4, 20];
const ALTERNATE_SCREENS: [u16; 3] = [47, 1047, 1049];
const RESET_COLOURS: &str = "\x1b]104\x1b\\\x1b]110\x1b\\\x1b]111\x1b\\\x1b]112\x1b\\";
/// The operating system commands that set no colour: titles, folder, links, notices, clipboard and prompt marks.
const COLOURLESS: [&str; 10] = ["0;", "1;", "2;", "7;", "8;", "9;", "52;", "133;", "633;", "777;"];
/// Enough for every mode and a whole palette.
const MAX_CHANGES: usize = 400;

/// Something about a terminal that a sequence sets until another replaces it.
#[derive(Clone, Copy, PartialEq)]
enum Setting {
    Private(u16, bool),
    Standard(u16),
    ScrollRegion,
    Margins,
    CharacterSet,
    Shift,
    Keypad,
    ModifiedKeys,
    /// The command's number, and the place in the palette.
    Colour(u16, u16),
}

impl Setting {
    fn all() -> impl Iterator<Item = Self> {
        let private = PRIVATE_MODES.into_iter().map(|(mode, usual)| Self::Private(mode, usual));
        let others = [Self::ScrollRegion, Self::CharacterSet, Self::Shift, Self::Keypad, Self::ModifiedKeys];
        private.chain(STANDARD_MODES.map(Self::Standard)).chain(others)
    }

    /// The sequence that gives it its usual value.
    fn reset(self) -> String {
        match self {
            Self::Private(mode, usual) => format!("\x1b[?{mode}{}", if usual { 'h' } else { 'l' }),
            Self::Standard(mode) => format!("\x1b[{mode}l"),
            Self::ScrollRegion => "\x1b[r".into(),
            Self::CharacterSet => "\x1b(B".into(),
            Self::Shift => "\x0f".into(),
            Self::Keypad => "\x1b>".into(),
            Self::ModifiedKeys => "\x1b[>4m".into(),
            // Margins go with their mode, and colours are reset all at once.
            Self::Margins | Self::Colour(..) => String::new(),
        }
    }
}

/// The modes that a process has set.
#[derive(Default)]
struct Modes {
    /// The last sequence for each setting, in the order in which they came.
    changes: Vec<(Setting, Vec<u8>)>,
    is_alternate: bool,
    /// How many modes of kitty's keyboard protocol are pushed, on the main and on the alternate screen.
    keyboard_depths: [u16; 2],
    has_attributes: bool,
    /// The user's own colours are lost by a reset, so there is none unless this holds.
    may_have_changed_colours: bool,
}

impl Modes {
    fn set(&mut self, setting: Setting, sequence: impl Into<Vec<u8>>) {
        self.changes.retain(|(earlier, _)| *earlier != setting);
        if self.changes.len() < MAX_CHANGES {
            self.changes.push((setting, sequence.into()));
        }
    }

    fn follow_text(&mut self, text: &[u8]) {
        if let Some(&shift) = text.iter().rfind(|byte| matches!(byte, 0x0e | 0x0f)) {
            self.set(Setting::Shift, [shift]);
        }
    }

    fn follow_sequence(&mut self, sequence: &[u8]) {
        let depth = &mut self.keyboard_depths[usize::from(self.is_alternate)];
        let is_numeric = |parameters: &[u8]| parameters.iter().all(|byte| byte.is_ascii_digit() || *byte == b';');
        match &sequence[1..] {
            b"c" => *self = Self { may_have_changed_colours: self.may_have_changed_colours, ..Self::default() },
            b"=" | b">" => self.set(Setting::Keypad, sequence),
            [b'(', ..] => self.set(Setting::CharacterSet, sequence),
            [b'[', b'?', modes @ .., action @ (b'h' | b'l')] => {
                for mode in numbers(modes) {
                    if ALTERNATE_SCREENS.contains(&mode) {
                        self.is_alternate = *action == b'h';
                    } else if let Some(&(_, usual)) = PRIVATE_MODES.iter().find(|(known, _)| *known == mode) {
                        self.set(Setting::Private(mode, usual), format!("\x1b[?{mode}{}", char::from(*action)));
                    }
                }
            }
            [b'[', modes @ .., action @ (b'h' | b'l')] => {
                for mode in numbers(modes).filter(|mode| STANDARD_MODES.contains(mode)) {
                    self.set(Setting::Standard(mode), format!("\x1b[{mode}{}", char::from(*action)));
                }
            }
            [b'[', b'>', .., b'u'] => *depth = depth.saturating_add(1),
            [b'[', b'<', count @ .., b'u'] => *depth = depth.saturating_sub(numbers(count).next().unwrap_or(1)),
            b"[>4;0m" => self.set(Setting::ModifiedKeys, Setting::ModifiedKeys.reset()),
            [b'[', b'>', b'4', .., b'm'] => self.set(Setting::ModifiedKeys, sequence),
            [b'[', rows @ .., b'r'] if is_numeric(rows) => self.set(Setting::ScrollRegion, sequence),
            [b'[', columns @ .., b's'] if is_numeric(columns) && !columns.is_empty() => {
                self.set(Setting::Margins, sequence);
            }
            [b'[', attributes @ .., b'm'] => self.has_attributes = attributes.iter().any(|&byte| byte != b'0'),
            _ => {}
        }
    }

    fn follow_string(&mut self, string: &[u8]) {
        let Some(command) = string.strip_prefix(b"\x1b]") else { return };
        let is_number_or_query = |part: &[u8]| part == b"?" || part.iter().all(u8::is_ascii_digit);
        let is_query = command.ends_with(b"?") && command.split(|&byte| byte == b';').all(is_number_or_query);
        if is_query || COLOURLESS.iter().any(|start| command.starts_with(start.as_bytes())) {
            return;
        }
        self.may_have_changed_colours = true;
        let mut numbers = numbers(command);
        if let Some(number @ (4 | 10..=12 | 104 | 110..=112)) = numbers.next() {
            self.set(Setting::Colour(number, numbers.next().unwrap_or(0)), [string, b"\x1b\\"].concat());
        }
    }
}

/// What a process has made of the user's terminal. It is public for the fuzz targets.
pub struct ScreenState {
    scanner: Scanner,
    modes: Modes,
    /// A terminal has only one spare screen. If the process uses it, a question does too, and it is redrawn from this copy.
    copy: vt100::Parser,
    /// The last bytes, which may be part of a character.
    tail: Vec<u8>,
}

impl ScreenState {
    /// The state of a terminal that nothing has been written to.
    pub fn new(size: Winsize) -> Self {
        let (rows, columns) = dimensions(size);
        let copy = vt100::Parser::new(rows, columns, 0);
        Self { scanner: Scanner::default(), modes: Modes::default(), copy, tail: Vec::new() }
    }

    /// Takes note of the terminal's new size.
    pub fn resize(&mut self, size: Winsize) {
        let (rows, columns) = dimensions(size);
        self.copy.set_size(rows, columns);
    }

    /// Whether the process is on the alternate screen.
    pub fn is_alternate(&self) -> bool {
        self.modes.is_alternate
    }

    /// Takes note of output on its way to the terminal.
    pub fn follow(&mut self, output: &[u8]) {
        // Some terminals take U+009D for `ESC ]`.
        self.tail.extend(output);
        self.modes.may_have_changed_colours |= self.tail.windows(2).any(|pair| pair == "\u{9d}".as_bytes());
        self.tail.drain(..self.tail.len().saturating_sub(3));

        let mut drawn = Vec::new();
        self.scanner.scan(output, |piece| {
            let was_alternate = self.modes.is_alternate;
            match piece {
                Piece::Text(text) => self.modes.follow_text(text),
                Piece::Sequence(sequence) => self.modes.follow_sequence(sequence),
                Piece::String(string) => self.modes.follow_string(string),
            }
            if let Piece::Text(bytes) | Piece::Sequence(bytes) = piece
                && (was_alternate || self.modes.is_alternate)
            {
                drawn.extend(bytes);
            }
        });
        // The output is hostile, and a fault of the emulator must cost no more than the copy.
        if catch_unwind(AssertUnwindSafe(|| self.copy.process(&drawn))).is_err() {
            let (rows, columns) = self.copy.screen().size();
            self.copy = vt100::Parser::new(rows, columns, 0);
        }
    }

    /// What puts the process's screen aside, and gives an empty one in the usual modes.
    pub fn before_question(&mut self) -> Vec<u8> {
        self.modes.follow_string(self.scanner.unfinished());
        // Both save the cursor with its attributes.
        let save = if self.modes.is_alternate { "\x1b7" } else { "\x1b[?1049h" };
        // The keyboard mode is pushed here, and set with the others.
        [ABORT.as_bytes(), save.as_bytes(), b"\x1b[>0u", &self.usual_modes()].concat()
    }

    /// What empties the screen and resets the modes, also those that the process is not known to have set.
    pub fn usual_modes(&self) -> Vec<u8> {
        let mut output = String::from(ABORT);
        output.extend(Setting::all().map(Setting::reset));
        output += if self.modes.may_have_changed_colours { RESET_COLOURS } else { "" };
        // Plain keys, marked pastes, 7-bit replies, the main display, no link, no attributes, and nothing on the screen.
        output += "\x1b[=0u\x1b[?2004h\x1b F\x1b[0$}\x1b]8;;\x1b\\\x1b[m\x1b[H\x1b[2J";
        output.into()
    }

    /// What brings back the process's screen and modes.
    pub fn after_question(&self) -> Vec<u8> {
        let mut output = b"\x1b[<u\x1b[?2004l\x1b[H\x1b[2J".to_vec();
        if self.modes.is_alternate {
            output.extend(self.copy.screen().contents_formatted().as_bytes());
            output.extend(b"\x1b[?25h");
        } else {
            output.extend(b"\x1b[?1049l\x1b7");
        }
        output.extend(self.modes.changes.iter().flat_map(|(_, sequence)| sequence));
        // Some of those move the cursor.
        output.extend(b"\x1b8");
        output.extend(self.unfinished());
        output
    }

    /// What undoes the modes that the process has left on. It is empty if there are none.
    pub fn at_end(&self) -> Vec<u8> {
        let Modes { changes, is_alternate, keyboard_depths: [main, alternate], .. } = &self.modes;
        let pop = |depth: u16| if depth > 0 { format!("\x1b[<{depth}u") } else { String::new() };
        let mut output = String::from(if self.scanner.unfinished().is_empty() { "" } else { "\x18\x1b\\" });
        if *is_alternate {
            output += &format!("{}\x1b[?1049l", pop(*alternate));
        }
        output += &pop(*main);
        for (setting, _) in changes.iter().filter(|(setting, sequence)| setting.reset().as_bytes() != sequence) {
            output += &match setting {
                Setting::ScrollRegion | Setting::Private(6, _) => format!("\x1b7{}\x1b8", setting.reset()),
                _ => setting.reset(),
            };
        }
        output += if self.modes.has_attributes { "\x1b[m" } else { "" };
        output.into()
    }

    /// The start of the sequence or character that the output has stopped in.
    fn unfinished(&self) -> &[u8] {
        let start = self.tail.iter().rposition(|byte| *byte >= 0xc0).unwrap_or(self.tail.len());
        let is_cut = str::from_utf8(&self.tail[start..]).is_err_and(|error| {
            let is_incomplete = error.error_len().is_none();
            is_incomplete && error.valid_up_to() == 0
        });
        match self.scanner.unfinished() {
            [] if is_cut => &self.tail[start..],
            sequence => sequence,
        }
    }
}

/// Rows and columns. A terminal that does not know its size reports zeros.
fn dimensions(size: Winsize) -> (NonZeroU16, NonZeroU16) {
    let rows = NonZeroU16::new(size.ws_row).unwrap_or(vt100::Parser::DEFAULT_ROWS);
    (rows, NonZeroU16::new(size.ws_col).unwrap_or(vt100::Parser::DEFAULT_COLS))
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Winsize = Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 };

    #[test]
    fn a_question_at_any_point_of_the_output_changes_nothing() {
        let drawing = "top\x1b[?2004h\x1b[?1002h\x1b[?25l\x1b[3;9r\x1b[9;1H\x1b[31mé€\r\n\r\nred\x1b]0;title\x07 more";
        for output in [drawing.to_owned(), format!("main\x1b[?1049h{drawing}")] {
            let mut undisturbed = vt100::Parser::default();
            undisturbed.process(output.as_bytes());
            for cut in 0..output.len() {
                let (before, after) = output.as_bytes().split_at(cut);
                let mut state = ScreenState::new(SIZE);
                let mut terminal = vt100::Parser::default();
                state.follow(before);
                terminal.process(before);
                terminal.process(&state.before_question());
                terminal.process(b"Allow?");
                assert_eq!(terminal.screen().contents(), "Allow?", "{cut}");
                assert_eq!(terminal.screen().cell(0, 0).unwrap().fgcolor(), vt100::Color::Default);
                terminal.process(&state.after_question());
                terminal.process(after);
                assert_eq!(terminal.screen().state_formatted(), undisturbed.screen().state_formatted(), "{cut}");
            }
        }
    }

    #[test]
    fn colours_are_reset_only_if_the_process_may_have_set_some() {
        for (output, is_reset) in [
            ("\x1b]0;title\x07\x1b]11;?\x07\x1b]4;1;?\x07", false),
            ("\x1b]10;#000000\x07", true),
            ("\x1b]10;#000000;?\x07", true),
            ("\x1b]10;#000000", true),
            ("\u{9d}10;#000000\x07", true),
        ] {
            let mut state = ScreenState::new(SIZE);
            state.follow(output.as_bytes());
            let before = String::from_utf8(state.before_question()).unwrap();
            assert_eq!(before.contains(RESET_COLOURS), is_reset, "{output:?}");
        }
    }

    #[test]
    fn only_modes_that_are_left_on_are_undone() {
        let mut state = ScreenState::new(SIZE);
        state.follow(b"\x1b[?1049h\x1b[?25l\x1b[>1u\x1b[1mx");
        assert_eq!(state.at_end(), b"\x1b[<1u\x1b[?1049l\x1b[?25h\x1b[m");
        state.follow(b"\x1b[0m\x1b[<u\x1b[?25h\x1b[?1049l");
        assert_eq!(state.at_end(), b"");
    }
}
