//! The one table of keys. Dispatch, the hints, the help screen and `docs/reference/viewer-keys.md` all come from it.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Letter(char),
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
            Self::Letter(' ') => write!(formatter, "Space"),
            Self::Letter(letter) => write!(formatter, "{letter}"),
            Self::Control(letter) => write!(formatter, "^{}", letter.to_ascii_uppercase()),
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
pub enum Way {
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
    Line(Way),
    Page(Way),
    Edge(Way),
    /// Moves in the timeline, whichever pane has the keys.
    Step(Way),
    /// Moves in the detail pane, whichever pane has the keys.
    Scroll(Way),
    Refusal(Way),
    Failure(Way),
    Match(Way),
    Fold,
    Unfold,
    Routine,
    Open,
    OtherPane,
    Zoom,
    Show(Tab),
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

use Key::{Control, Letter};
use Way::{Back, Forward};

pub const GROUPS: &[(&str, &[Binding])] = &[
    (
        "Find",
        &[
            bind(&[Letter('d')], Action::Refusal(Forward), "next refusal or violation"),
            bind(&[Letter('D')], Action::Refusal(Back), "previous refusal or violation"),
            bind(&[Letter('e')], Action::Failure(Forward), "next failure or refusal"),
            bind(&[Letter('E')], Action::Failure(Back), "previous failure or refusal"),
            bind(&[Letter('/')], Action::Search, "search whole bodies"),
            bind(&[Letter('n')], Action::Match(Forward), "next match"),
            bind(&[Letter('N')], Action::Match(Back), "previous match"),
            bind(&[Letter('f')], Action::Filter, "filter the timeline"),
            bind(&[Letter(':')], Action::GoTo, "go to a step by number"),
            bind(&[Letter('o')], Action::FollowLink, "follow the marked link"),
            bind(&[Letter('O')], Action::NextLink, "mark the next link"),
            bind(&[Letter('b'), Key::Backspace], Action::Return, "back from a jump"),
        ],
    ),
    (
        "Move",
        &[
            bind(&[Letter('j'), Key::Down], Action::Line(Forward), "down"),
            bind(&[Letter('k'), Key::Up], Action::Line(Back), "up"),
            bind(&[Letter(' '), Key::PageDown, Control('d')], Action::Page(Forward), "page down"),
            bind(&[Key::PageUp, Control('u')], Action::Page(Back), "page up"),
            bind(&[Letter('g'), Key::Home], Action::Edge(Back), "start"),
            bind(&[Letter('G'), Key::End], Action::Edge(Forward), "end, and follow a live session"),
            bind(&[Letter(']')], Action::Step(Forward), "next step, from either pane"),
            bind(&[Letter('[')], Action::Step(Back), "previous step, from either pane"),
            bind(&[Letter('J')], Action::Scroll(Forward), "detail down, from either pane"),
            bind(&[Letter('K')], Action::Scroll(Back), "detail up, from either pane"),
            bind(&[Letter('h'), Key::Left], Action::Fold, "fold, or go up a level"),
            bind(&[Letter('l'), Key::Right], Action::Unfold, "unfold, or go to the detail"),
        ],
    ),
    (
        "Show",
        &[
            bind(&[Letter('1')], Action::Show(Tab::Call), "the call and its result"),
            bind(&[Letter('2')], Action::Show(Tab::Conversation), "the conversation so far"),
            bind(&[Letter('3')], Action::Show(Tab::Grants), "grants, use and refusals so far"),
            bind(&[Letter('4')], Action::Show(Tab::Changes), "files and keys changed so far"),
            bind(&[Letter('5')], Action::Show(Tab::Replay), "the last replay"),
            bind(&[Letter('x')], Action::Raw, "raw bytes, on or off"),
            bind(&[Letter('.')], Action::Routine, "routine steps, on or off"),
            bind(&[Key::Enter], Action::Open, "open the session or the detail"),
            bind(&[Key::Tab], Action::OtherPane, "the other pane"),
            bind(&[Letter('z')], Action::Zoom, "one pane on the whole screen"),
        ],
    ),
    (
        "Do",
        &[
            bind(&[Letter('r')], Action::ReplayCall, "replay this tool call"),
            bind(&[Letter('R')], Action::ReplaySession, "replay the whole session"),
            bind(&[Letter('y')], Action::CopyPane, "copy the detail pane"),
            bind(&[Letter('Y')], Action::CopyBody, "copy the first body on screen"),
            bind(&[Letter('?')], Action::Help, "help"),
            bind(&[Key::Escape], Action::Cancel, "leave a pane, search or filter"),
            bind(&[Letter('q')], Action::Close, "close this screen"),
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

    /// The key to name in a hint.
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
