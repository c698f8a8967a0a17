//! Connects a session to its user. The agent's answers go to stdout, and its progress goes to stderr.

use std::collections::VecDeque;
use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use verbatim_format::text::inert;
use verbatim_inspect::view::one_line;
use verbatim_providers::Delta;
use verbatim_recorder::component::session::{Notice, User};

use crate::output;

/// The most characters of a call or a cause that a progress line shows.
const SUMMARY_LENGTH: usize = 140;

/// The user of a session, at the command line.
pub struct Console {
    messages: Mutex<VecDeque<String>>,
    /// Whether to ask for more once the messages are used up.
    is_conversation: bool,
    stream: Mutex<StreamedReply>,
}

/// The model's latest reply, which is shown piece by piece as it arrives.
#[derive(Default)]
struct StreamedReply {
    text: String,
    is_line_open: bool,
    is_reasoning: bool,
    has_ended: bool,
}

impl Console {
    pub fn new(messages: Vec<String>, is_conversation: bool) -> Self {
        Self { messages: Mutex::new(messages.into()), is_conversation, stream: Mutex::default() }
    }
}

impl StreamedReply {
    fn show(&mut self, delta: Delta) {
        if self.has_ended {
            *self = Self::default();
        }
        let (Delta::Text(text) | Delta::Reasoning(text)) = &delta;
        let is_reasoning = matches!(delta, Delta::Reasoning(_));
        if std::mem::replace(&mut self.is_reasoning, is_reasoning) != is_reasoning {
            self.close_line();
            let _ = write!(io::stderr(), "{}", if is_reasoning { "(reasoning) " } else { "" });
        }
        self.text.push_str(if is_reasoning { "" } else { text });
        self.is_line_open = !text.ends_with('\n');
        let _ = write!(io::stderr(), "{}", inert(text));
    }

    fn close_line(&mut self) {
        if std::mem::take(&mut self.is_line_open) {
            output::note("");
        }
    }
}

impl User for Console {
    fn listen(&self) -> Option<String> {
        let given = self.messages.lock().unwrap().pop_front();
        if given.is_some() || !self.is_conversation {
            return given;
        }
        let ask = || {
            let _ = write!(io::stderr(), "> ");
            io::stdin().lines().next()?.ok()
        };
        std::iter::from_fn(ask).find(|line| !line.trim().is_empty())
    }

    fn say(&self, text: &str) {
        let was_shown = std::mem::take(&mut self.stream.lock().unwrap().text) == text;
        if !(was_shown && io::stdout().is_terminal()) {
            // The session goes on, and is recorded, whether or not anyone reads.
            let _ = output::print(text);
        }
    }

    fn notice(&self, event: Notice) {
        let line = |bytes: &[u8]| one_line(&String::from_utf8_lossy(bytes), SUMMARY_LENGTH);
        match event {
            Notice::Streamed(delta) if io::stderr().is_terminal() => self.stream.lock().unwrap().show(delta),
            Notice::Streamed(_) => {}
            Notice::ReplyEnded => {
                let mut stream = self.stream.lock().unwrap();
                stream.close_line();
                stream.has_ended = true;
            }
            Notice::Retrying { cause, delay } => {
                output::note(format!(
                    "  trying again in {:.1} s: {}",
                    delay.as_secs_f32(),
                    one_line(cause, SUMMARY_LENGTH)
                ));
            }
            Notice::Calling(call) => output::note(format!("  → {} {}", line(&call.target), line(&call.data))),
            Notice::Refused { component, call, answer } => {
                output::note(format!(
                    "  refused: {component}: {}: {}",
                    line(&call.target),
                    one_line(&answer.text(), 2 * SUMMARY_LENGTH)
                ));
            }
        }
    }
}
