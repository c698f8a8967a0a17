//! The one table of keys. Dispatch, the hints, the help screen and `docs/reference/viewer-keys.md` all come from it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Char(char),
    Control(char),
    Up,
    Down,
    Left,
    Right,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Tab,
    Escape,
    Backspace,
    Delete,
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Char(' ') => write!(formatter, "Space"),
            Self::Char(character) => write!(formatter, "{character}"),
            Self::Control(character) => write!(formatter, "^{}", character.to_ascii_uppercase()),
            Self::Up => write!(formatter, "↑"),
            Self::Down => write!(formatter, "↓"),
            Self::Left => write!(formatter, "←"),
            Self::Right => write!(formatter, "→"),
            Self::PageUp => write!(formatter, "PgUp"),
            Self::PageDown => write!(formatter, "PgDn"),
            Self::Escape => write!(formatter, "Esc"),
            named => write!(formatter, "{named:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Forward,
    Back,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tab {
    Call,
    Conversation,
    Grants,
    Changes,
    Replay,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Line(Direction),
    Page(Direction),
    Edge(Direction),
    /// Moves in the timeline, whichever pane is active.
    Step(Direction),
    /// Moves in the detail pane, whichever pane is active.
    Scroll(Direction),
    Refusal(Direction),
    Failure(Direction),
    Match(Direction),
    Fold,
    Unfold,
    Routine,
    Open,
    OtherPane,
    Zoom,
    Show(Tab),
    Summary,
    Cause,
    Raw,
    GoTo,
    Search,
    Filter,
    FollowLink,
    NextLink,
    Return,
    ReplayCall,
    ReplaySession,
    CopyPane,
    CopyBody,
    Help,
    Cancel,
    Close,
    Suspend,
    Quit,
}

pub struct Binding {
    pub keys: &'static [Key],
    pub action: Action,
    pub help: &'static str,
}

const fn bind(keys: &'static [Key], action: Action, help: &'static str) -> Binding {
    Binding { keys, action, help }
}

use Direction::{Back, Forward};
use Key::{Char, Control};

pub const GROUPS: &[(&str, &[Binding])] = &[
    (
        "Find",
        &[
            bind(&[Char('s')], Action::Summary, "the summary, on or off"),
            bind(&[Char('c')], Action::Cause, "the cause of this finding"),
            bind(&[Char('d')], Action::Refusal(Forward), "next refusal or violation"),
            bind(&[Char('D')], Action::Refusal(Back), "previous refusal or violation"),
            bind(&[Char('e')], Action::Failure(Forward), "next failure or refusal"),
            bind(&[Char('E')], Action::Failure(Back), "previous failure or refusal"),
            bind(&[Char('/')], Action::Search, "search whole bodies"),
            bind(&[Char('n')], Action::Match(Forward), "next match"),
            bind(&[Char('N')], Action::Match(Back), "previous match"),
            bind(&[Char('f')], Action::Filter, "filter the timeline"),
            bind(&[Char(':')], Action::GoTo, "go to a step by number"),
            bind(&[Char('o')], Action::FollowLink, "follow the marked link"),
            bind(&[Char('O')], Action::NextLink, "mark the next link"),
            bind(&[Char('b'), Key::Backspace], Action::Return, "back from a jump"),
        ],
    ),
    (
        "Move",
        &[
            bind(&[Char('j'), Key::Down], Action::Line(Forward), "down"),
            bind(&[Char('k'), Key::Up], Action::Line(Back), "up"),
            bind(&[Char(' '), Key::PageDown, Control('d')], Action::Page(Forward), "page down"),
            bind(&[Key::PageUp, Control('u')], Action::Page(Back), "page up"),
            bind(&[Char('g'), Key::Home], Action::Edge(Back), "start"),
            bind(&[Char('G'), Key::End], Action::Edge(Forward), "end, and follow a live session"),
            bind(&[Char(']')], Action::Step(Forward), "next step, from either pane"),
            bind(&[Char('[')], Action::Step(Back), "previous step, from either pane"),
            bind(&[Char('J')], Action::Scroll(Forward), "detail down, from either pane"),
            bind(&[Char('K')], Action::Scroll(Back), "detail up, from either pane"),
            bind(&[Char('h'), Key::Left], Action::Fold, "fold, or go up a level"),
            bind(&[Char('l'), Key::Right], Action::Unfold, "unfold, or go to the detail"),
        ],
    ),
    (
        "Show",
        &[
            bind(&[Char('1')], Action::Show(Tab::Call), "the call and its result"),
            bind(&[Char('2')], Action::Show(Tab::Conversation), "the conversation so far"),
            bind(&[Char('3')], Action::Show(Tab::Grants), "grants, use and refusals so far"),
            bind(&[Char('4')], Action::Show(Tab::Changes), "files and keys changed so far"),
            bind(&[Char('5')], Action::Show(Tab::Replay), "the replay, or how to run one"),
            bind(&[Char('x')], Action::Raw, "raw bytes, on or off"),
            bind(&[Char('.')], Action::Routine, "routine steps, on or off"),
            bind(&[Key::Enter], Action::Open, "open a session, line or detail"),
            bind(&[Key::Tab], Action::OtherPane, "the other pane"),
            bind(&[Char('z')], Action::Zoom, "one pane on the whole screen"),
        ],
    ),
    (
        "Do",
        &[
            bind(&[Char('r')], Action::ReplayCall, "replay this tool call"),
            bind(&[Char('R')], Action::ReplaySession, "replay the whole session"),
            bind(&[Char('y')], Action::CopyPane, "copy the detail pane"),
            bind(&[Char('Y')], Action::CopyBody, "copy the first body on screen"),
            bind(&[Char('?')], Action::Help, "help"),
            bind(&[Key::Escape], Action::Cancel, "leave a pane, search or filter"),
            bind(&[Char('q')], Action::Close, "close this screen"),
            bind(&[Control('z')], Action::Suspend, "suspend to the shell"),
            bind(&[Control('c')], Action::Quit, "quit"),
        ],
    ),
];

fn bindings() -> impl Iterator<Item = &'static Binding> {
    GROUPS.iter().flat_map(|(_, bindings)| *bindings)
}

impl Action {
    pub fn of(key: Key) -> Option<Self> {
        bindings().find(|binding| binding.keys.contains(&key)).map(|binding| binding.action)
    }

    /// Returns the key that a hint names for this action.
    pub fn key(self) -> Key {
        bindings().find(|binding| binding.action == self).expect("every action has a key").keys[0]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_key_has_two_meanings() {
        for binding in bindings() {
            assert!(binding.keys.iter().all(|key| Action::of(*key) == Some(binding.action)), "{}", binding.help);
        }
    }

    #[test]
    fn the_manual_lists_the_keys_as_they_are() {
        let mut table = String::from("| | Keys | Action |\n|---|---|---|\n");
        for (group, bindings) in GROUPS {
            for (position, binding) in bindings.iter().enumerate() {
                let keys: Vec<_> = binding.keys.iter().map(|key| format!("`{key}`")).collect();
                let group = if position == 0 { format!(" **{group}** ") } else { " ".into() };
                table += &format!("|{group}| {} | {} |\n", keys.join(" "), binding.help);
            }
        }
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/viewer-keys.md")).unwrap();
        assert!(
            manual.contains(&format!("{table}\n")),
            "docs/reference/viewer-keys.md should have this table:\n{table}"
        );
    }
}
