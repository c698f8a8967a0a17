//! Adapts `verbatim:agent`. Any component may call it, but the handler refuses all except a harness.

use verbatim_format::{Call, Op};
use wasmtime::Result;

use super::bindings::verbatim::agent::model::{self, Block, Message, Reply, Role, StopReason};
use super::bindings::verbatim::agent::tools::{self, Tool, ToolCall, ToolResult};
use super::bindings::verbatim::agent::user;
use super::{Guest, json, past_fixed_limit};
use crate::component::handler::Stop;
use crate::component::tools::tool_call;

const MAX_CALLS_AT_ONCE: usize = 1024;

impl From<ToolCall> for verbatim_providers::ToolCall {
    fn from(ToolCall { id, name, arguments }: ToolCall) -> Self {
        Self { id, name, arguments }
    }
}

impl From<Block> for verbatim_providers::Block {
    fn from(block: Block) -> Self {
        match block {
            Block::Text(text) => Self::Text(text),
            Block::ToolCall(call) => Self::ToolCall(call.into()),
            Block::ToolResult(ToolResult { id, content, is_error }) => {
                Self::ToolResult(verbatim_providers::ToolResult { id, content, is_error })
            }
            Block::Opaque(text) => Self::Opaque(text),
        }
    }
}

impl From<verbatim_providers::Block> for Block {
    fn from(block: verbatim_providers::Block) -> Self {
        match block {
            verbatim_providers::Block::Text(text) => Self::Text(text),
            verbatim_providers::Block::ToolCall(verbatim_providers::ToolCall { id, name, arguments }) => {
                Self::ToolCall(ToolCall { id, name, arguments })
            }
            verbatim_providers::Block::ToolResult(verbatim_providers::ToolResult { id, content, is_error }) => {
                Self::ToolResult(ToolResult { id, content, is_error })
            }
            verbatim_providers::Block::Opaque(text) => Self::Opaque(text),
        }
    }
}

impl From<Message> for verbatim_providers::Message {
    fn from(message: Message) -> Self {
        let role = match message.role {
            Role::System => verbatim_providers::Role::System,
            Role::User => verbatim_providers::Role::User,
            Role::Assistant => verbatim_providers::Role::Assistant,
        };
        Self { role, blocks: message.blocks.into_iter().map(Into::into).collect() }
    }
}

impl model::Host for Guest {
    fn ask(&mut self, messages: Vec<Message>, tools: Vec<Tool>, options: String) -> Result<Result<Reply, String>> {
        let tool = |Tool { name, description, parameters }| verbatim_providers::Tool { name, description, parameters };
        let tools = tools.into_iter().map(tool).collect();
        let messages = messages.into_iter().map(Into::into).collect();
        let request = serde_json::to_vec(&verbatim_providers::Request { options, tools, messages })?;
        let answer = self.effect(Call::new(Op::Model).data(request))?;
        if !answer.is_ok() {
            return Ok(Err(answer.text().into_owned()));
        }
        let reply: verbatim_providers::Reply = json(&answer)?;
        let stop = match reply.stop {
            verbatim_providers::StopReason::End => StopReason::End,
            verbatim_providers::StopReason::ToolCalls => StopReason::ToolCalls,
            verbatim_providers::StopReason::Length => StopReason::Length,
            verbatim_providers::StopReason::Refusal => StopReason::Refusal,
            verbatim_providers::StopReason::Other => StopReason::Other,
        };
        let details = String::from_utf8_lossy(&answer.detail).into_owned();
        Ok(Ok(Reply { blocks: reply.blocks.into_iter().map(Into::into).collect(), stop, details }))
    }
}

impl tools::Host for Guest {
    fn list_tools(&mut self) -> Result<Vec<Tool>> {
        let answer = self.effect(Call::new(Op::ListTools))?;
        let tools: Vec<_> = if answer.is_ok() { json(&answer)? } else { Vec::new() };
        Ok(tools
            .into_iter()
            .map(|verbatim_providers::Tool { name, description, parameters }| Tool { name, description, parameters })
            .collect())
    }

    fn call_tools(&mut self, requested: Vec<ToolCall>) -> Result<Vec<ToolResult>> {
        if requested.len() > MAX_CALLS_AT_ONCE {
            return Err(past_fixed_limit(MAX_CALLS_AT_ONCE, "tool calls at once"));
        }
        let ids: Vec<_> = requested.iter().map(|call| call.id.clone()).collect();
        let calls: Vec<_> = requested.into_iter().map(|call| tool_call(call.into())).collect();
        calls.iter().try_for_each(|call| self.check_call(call))?;
        self.flush_writes()?;
        let answers = self.handler.tools(calls).map_err(|error| self.abort(error))?;
        if let Some(stop) = answers.iter().find_map(|answer| Stop::of_caller(&Op::Tool, answer)) {
            return Err(stop.into());
        }
        let results = ids.into_iter().zip(answers);
        Ok(results
            .map(|(id, answer)| ToolResult { id, content: answer.text().into_owned(), is_error: !answer.is_ok() })
            .collect())
    }
}

impl user::Host for Guest {
    fn listen(&mut self) -> Result<Option<String>> {
        let answer = self.effect(Call::new(Op::Listen))?;
        Ok(answer.is_present().then(|| answer.text().into_owned()))
    }

    fn say(&mut self, text: String) -> Result<()> {
        self.effect(Call::new(Op::Say).data(text)).map(drop)
    }
}
