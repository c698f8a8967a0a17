//! The history, and the steps from a user's message to its answer.

use std::mem::take;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::bindings::verbatim::agent::model::{Block, Message, Reply, Role, StopReason};
use crate::bindings::verbatim::agent::tools::{ToolCall, ToolResult};

const DEFAULT_MAX_STEPS: u64 = 50;
/// The host ends a harness that asks for more in one batch.
const MAX_CALLS_AT_ONCE: usize = 1024;
const ASK_TO_CALL_AGAIN: &str = "[Your tool call could not be read, so nothing was run. Make it again, with the name of \
    one of your tools and with arguments that fit its schema.]";

pub trait Host {
    fn ask(&mut self, messages: &[Message], options: &str) -> Result<Reply, String>;
    fn call_tools(&mut self, calls: &[ToolCall]) -> Vec<ToolResult>;
}

/// Unknown keys are ignored, so that this build keeps working under a later host.
#[derive(Deserialize)]
struct Settings<'a> {
    system: Option<String>,
    max_steps: Option<u64>,
    #[serde(borrow)]
    options: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
struct Details {
    interruption: Option<String>,
}

pub struct Conversation {
    messages: Vec<Message>,
    max_steps: u64,
    options: String,
}

impl Conversation {
    pub fn new(settings: &str) -> Result<Self, String> {
        let settings: Settings =
            serde_json::from_str(settings).map_err(|error| format!("the [harness] settings are not valid: {error}"))?;
        let system = settings.system.filter(|text| !text.is_empty());
        Ok(Self {
            messages: system.map(|text| text_message(Role::System, text)).into_iter().collect(),
            max_steps: settings.max_steps.unwrap_or(DEFAULT_MAX_STEPS),
            options: settings.options.map_or("{}", RawValue::get).to_owned(),
        })
    }

    pub fn answer(&mut self, host: &mut impl Host, text: String) -> Result<String, String> {
        self.messages.push(text_message(Role::User, text));
        // The model's turn so far. It has several replies if the provider paused it.
        let mut turn = Vec::new();
        let mut turn_text = String::new();
        for step in 1..=self.max_steps {
            let reply = self.ask(host, &turn).map_err(|error| format!("the model call failed: {error}"))?;
            let details: Details = serde_json::from_str(&reply.details).unwrap_or_default();
            let (text, calls) = split(&reply.blocks);
            turn_text = paragraphs(&turn_text, &text);
            turn.extend(reply.blocks);
            let stop = match details.interruption.as_deref() {
                Some("paused") if calls.is_empty() => continue,
                Some("paused") => StopReason::ToolCalls,
                Some("malformed-call") => {
                    turn.clear();
                    self.keep_with_note(&take(&mut turn_text), "[The model's tool call was malformed.]");
                    self.messages.push(text_message(Role::User, ASK_TO_CALL_AGAIN.into()));
                    continue;
                }
                _ => reply.stop,
            };
            let text = take(&mut turn_text);
            if let Some(note) = why_unfinished(stop, &text, &calls) {
                return Ok(self.keep_with_note(&text, note));
            }
            self.messages.push(Message { role: Role::Assistant, blocks: take(&mut turn) });
            if calls.is_empty() {
                return Ok(text);
            }
            // After the last step nothing would read the results.
            if step < self.max_steps {
                let results = calls.chunks(MAX_CALLS_AT_ONCE).flat_map(|batch| host.call_tools(batch));
                self.messages.push(Message { role: Role::User, blocks: results.map(Block::ToolResult).collect() });
            }
        }
        Err(format!(
            "the model gave no answer within the step limit of {}; raise `max_steps` under [harness] to allow more",
            self.max_steps
        ))
    }

    /// A paused turn is sent as the last message, which makes the model go on with it.
    fn ask(&mut self, host: &mut impl Host, paused_turn: &[Block]) -> Result<Reply, String> {
        let length = self.messages.len();
        if !paused_turn.is_empty() {
            self.messages.push(Message { role: Role::Assistant, blocks: paused_turn.to_vec() });
        }
        let reply = host.ask(&self.messages, &self.options);
        self.messages.truncate(length);
        reply
    }

    /// Keeps only the text of an unfinished turn, since providers refuse unanswered calls and reasoning that was cut.
    fn keep_with_note(&mut self, text: &str, note: &str) -> String {
        let text = paragraphs(text, note);
        self.messages.push(text_message(Role::Assistant, text.clone()));
        text
    }
}

fn paragraphs(first: &str, second: &str) -> String {
    [first, second].into_iter().filter(|text| !text.trim().is_empty()).collect::<Vec<_>>().join("\n\n")
}

fn text_message(role: Role, text: String) -> Message {
    Message { role, blocks: vec![Block::Text(text)] }
}

fn split(blocks: &[Block]) -> (String, Vec<ToolCall>) {
    let (mut text, mut calls) = (String::new(), Vec::new());
    for block in blocks {
        match block {
            Block::Text(part) => text.push_str(part),
            Block::ToolCall(call) => calls.push(call.clone()),
            Block::ToolResult(_) | Block::Opaque(_) => {}
        }
    }
    (text, calls)
}

/// A note for the user on a reply that is neither an answer nor tool calls that are safe to run.
fn why_unfinished(stop: StopReason, text: &str, calls: &[ToolCall]) -> Option<&'static str> {
    match stop {
        StopReason::Length if calls.is_empty() => Some("[The reply was cut at the model's token limit.]"),
        StopReason::Length => Some("[The reply was cut at the model's token limit. Its tool calls were not run.]"),
        StopReason::Refusal => Some("[The model refused to answer.]"),
        StopReason::Other if calls.is_empty() => Some("[The model stopped before it had finished.]"),
        StopReason::Other => Some("[The model stopped before it had finished. Its tool calls were not run.]"),
        _ if calls.is_empty() && text.trim().is_empty() => Some("[The model gave an empty reply.]"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Default)]
    struct Scripted {
        replies: Vec<(StopReason, Vec<Block>)>,
        asked: Vec<(Vec<Message>, String)>,
        batches: Vec<usize>,
    }

    impl Host for Scripted {
        fn ask(&mut self, messages: &[Message], options: &str) -> Result<Reply, String> {
            let (stop, blocks) = self.replies.get(self.asked.len()).ok_or("no server")?.clone();
            self.asked.push((messages.to_vec(), options.to_owned()));
            Ok(Reply { blocks, stop, details: String::new() })
        }

        fn call_tools(&mut self, calls: &[ToolCall]) -> Vec<ToolResult> {
            self.batches.push(calls.len());
            calls.iter().map(|call| ToolResult { id: call.id.clone(), content: "4".into(), is_error: false }).collect()
        }
    }

    fn call(id: &str) -> Block {
        Block::ToolCall(ToolCall { id: id.into(), name: "sums__add".into(), arguments: "{}".into() })
    }

    fn play(
        settings: &str,
        replies: Vec<(StopReason, Vec<Block>)>,
    ) -> (Result<String, String>, Scripted, Conversation) {
        let mut host = Scripted { replies, ..Scripted::default() };
        let mut conversation = Conversation::new(settings).unwrap();
        (conversation.answer(&mut host, "Hello".into()), host, conversation)
    }

    #[test]
    fn calls_run_together_and_reasoning_goes_back_in_place() {
        let (answer, host, _) = play(
            r#"{"system":"Be brief.","options":{"seed":1}}"#,
            vec![
                (StopReason::ToolCalls, vec![Block::Opaque("thought".into()), call("a"), call("b")]),
                (StopReason::End, vec![Block::Text("Four.".into())]),
            ],
        );
        assert_eq!(answer.unwrap(), "Four.");
        assert_eq!(host.batches, [2]);
        let (messages, options) = &host.asked[1];
        assert_eq!(options, r#"{"seed":1}"#);
        let roles: Vec<_> = messages.iter().map(|message| message.role).collect();
        assert_eq!(roles, [Role::System, Role::User, Role::Assistant, Role::User]);
        assert!(matches!(&messages[2].blocks[0], Block::Opaque(text) if text == "thought"));
        assert!(matches!(&messages[3].blocks[1], Block::ToolResult(result) if result.id == "b"));
    }

    #[test]
    fn an_unfinished_text_is_not_passed_off_as_an_answer() {
        for stop in [StopReason::Length, StopReason::Refusal, StopReason::Other] {
            assert!(play("{}", vec![(stop, vec![Block::Text("So".into())])]).0.unwrap().starts_with("So\n\n[The "));
        }
    }

    #[test]
    fn calls_of_an_unfinished_reply_are_neither_run_nor_kept() {
        for stop in [StopReason::Length, StopReason::Refusal, StopReason::Other] {
            let (answer, host, conversation) = play("{}", vec![(stop, vec![Block::Text("So".into()), call("a")])]);
            assert!(answer.unwrap().starts_with("So\n\n[The "));
            assert!(host.batches.is_empty());
            assert!(matches!(conversation.messages[1].blocks[..], [Block::Text(_)]));
        }
    }

    #[test]
    fn more_calls_than_the_host_takes_at_once_are_run_in_batches() {
        let calls = vec![call("a"); MAX_CALLS_AT_ONCE + 1];
        let replies = vec![(StopReason::ToolCalls, calls), (StopReason::End, vec![Block::Text("Done.".into())])];
        assert_eq!(play("{}", replies).1.batches, [MAX_CALLS_AT_ONCE, 1]);
    }

    #[test]
    fn the_step_limit_counts_model_calls() {
        let (answer, host, _) = play(r#"{"max_steps":3}"#, vec![(StopReason::ToolCalls, vec![call("a")]); 9]);
        assert!(answer.unwrap_err().contains("step limit of 3"));
        assert_eq!((host.asked.len(), host.batches.len()), (3, 2));
    }

    #[test]
    fn a_model_error_keeps_its_cause() {
        let (answer, ..) = play(r#"{"system":null,"max_steps":null,"options":null}"#, Vec::new());
        assert_eq!(answer.unwrap_err(), "the model call failed: no server");
    }
}
