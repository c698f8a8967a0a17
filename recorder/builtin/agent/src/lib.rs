//! `builtin:agent`: a tool-calling loop.

mod conversation;

use bindings::verbatim::agent::model::{self, Message, Reply};
use bindings::verbatim::agent::tools::{self, Tool, ToolCall, ToolResult};
use bindings::verbatim::agent::user;
use conversation::{Conversation, Host};

mod bindings {
    wit_bindgen::generate!({ path: "../../wit", world: "harness" });
}

struct Agent;
bindings::export!(Agent with_types_in bindings);

impl bindings::Guest for Agent {
    fn run(settings: String) -> Result<(), String> {
        let mut conversation = Conversation::new(&settings)?;
        let mut host = Imports { tools: tools::list_tools() };
        while let Some(text) = user::listen() {
            user::say(&conversation.answer(&mut host, text)?);
        }
        Ok(())
    }
}

struct Imports {
    tools: Vec<Tool>,
}

impl Host for Imports {
    fn ask(&mut self, messages: &[Message], options: &str) -> Result<Reply, String> {
        model::ask(messages, &self.tools, options)
    }

    fn call_tools(&mut self, calls: &[ToolCall]) -> Vec<ToolResult> {
        tools::call_tools(calls)
    }
}
