//! The line that is being typed.

use tui_input::{Input, InputRequest};

use crate::keys::Key;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Search,
    Filter,
    GoTo,
}

pub struct Prompt {
    pub purpose: Purpose,
    pub input: Input,
    /// Why what is typed cannot be used.
    pub error: Option<String>,
}

pub enum PromptEvent {
    Edited,
    Entered,
    Cancelled,
}

impl Prompt {
    pub fn new(purpose: Purpose, text: &str) -> Self {
        Self { purpose, input: Input::new(text.into()), error: None }
    }

    pub fn text(&self) -> &str {
        self.input.value()
    }

    pub fn press(&mut self, key: Key) -> PromptEvent {
        self.input.handle(match key {
            Key::Enter => return PromptEvent::Entered,
            Key::Escape | Key::Control('c') => return PromptEvent::Cancelled,
            Key::Char(character) => InputRequest::InsertChar(character),
            Key::Backspace | Key::Control('h') => InputRequest::DeletePrevChar,
            Key::Delete => InputRequest::DeleteNextChar,
            Key::Left => InputRequest::GoToPrevChar,
            Key::Right => InputRequest::GoToNextChar,
            Key::Home | Key::Control('a') => InputRequest::GoToStart,
            Key::End | Key::Control('e') => InputRequest::GoToEnd,
            Key::Control('w') => InputRequest::DeletePrevWord,
            Key::Control('u') => InputRequest::DeleteLine,
            Key::Control('k') => InputRequest::DeleteTillEnd,
            _ => return PromptEvent::Edited,
        });
        PromptEvent::Edited
    }
}
