//! Provider-neutral conversations. Their JSON is what a `model` step stores, so it may only gain optional fields.

use serde::{Deserialize, Serialize};

use crate::{Opaque, OpaqueKind, ProviderTool};

/// Who a message is from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// The instructions that the agent gives the model.
    System,
    /// The user. Tool results also have this role.
    User,
    /// The model.
    Assistant,
}

/// One part of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Block {
    /// Plain text.
    Text(String),
    /// The model asks the client to run a tool.
    ToolCall(ToolCall),
    /// The client tells the model what a tool returned.
    ToolResult(ToolResult),
    /// Anything with no neutral form, such as reasoning, media or a tool that ran at the provider. [`Opaque`] reads it.
    Opaque(String),
}

/// The model's request that the client run a tool.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// The identifier that the result will repeat.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// The arguments as the model wrote them, which need not be valid JSON.
    pub arguments: String,
}

/// What a tool returned.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ToolResult {
    /// The identifier of the call that this answers.
    pub id: String,
    /// The text of the result.
    pub content: String,
    /// Whether the tool failed.
    pub is_error: bool,
}

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    /// Who it is from.
    pub role: Role,
    /// Its parts, in order.
    pub blocks: Vec<Block>,
}

/// A tool that is offered to the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tool {
    /// The name by which the model calls it.
    pub name: String,
    /// What the model is told that it does.
    pub description: String,
    /// The JSON Schema of its arguments, as text.
    pub parameters: String,
}

/// What a model is asked. The messages come last, so that each request extends the one before it and the journal shares
/// their bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Request {
    /// Settings such as `max_tokens`, as the text of a JSON object. It is empty if there are none.
    pub options: String,
    /// The tools that the model may call.
    pub tools: Vec<Tool>,
    /// The conversation so far.
    pub messages: Vec<Message>,
}

/// Why the model stopped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    /// It finished its answer.
    End,
    /// It waits for the results of tools.
    ToolCalls,
    /// It reached a limit on tokens.
    Length,
    /// The model or the provider's filter refused to answer.
    Refusal,
    /// The reason is another or is not known, or the reply is not complete.
    #[default]
    Other,
}

/// The tokens that the provider counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    /// All input, cached or not.
    pub input_tokens: u64,
    /// All output, reasoning included.
    pub output_tokens: u64,
    /// The part of the input that was read from the provider's cache.
    pub cached_tokens: u64,
    /// The part of the output that was reasoning.
    pub reasoning_tokens: u64,
}

impl Usage {
    /// Applies `operation` to each pair of counts, for example to add two usages.
    pub fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            input_tokens: operation(self.input_tokens, other.input_tokens),
            output_tokens: operation(self.output_tokens, other.output_tokens),
            cached_tokens: operation(self.cached_tokens, other.cached_tokens),
            reasoning_tokens: operation(self.reasoning_tokens, other.reasoning_tokens),
        }
    }
}

/// What a model answered.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    /// The parts of the answer, in order.
    pub blocks: Vec<Block>,
    /// Why the model stopped.
    pub stop: StopReason,
    /// The model that answered, if the provider named it.
    pub model: Option<String>,
    /// The tokens used, if the provider reported them.
    pub usage: Option<Usage>,
}

impl Reply {
    /// All text blocks joined, including the text of a refusal.
    pub fn text(&self) -> String {
        let texts = self.blocks.iter().filter_map(|block| match block {
            Block::Text(text) => Some(text.as_str()),
            _ => None,
        });
        texts.collect()
    }

    /// The readable reasoning, with a blank line between blocks.
    pub fn reasoning(&self) -> String {
        let readable = self.opaques().filter(|opaque| opaque.kind == OpaqueKind::Reasoning && !opaque.text.is_empty());
        readable.map(|opaque| opaque.text).collect::<Vec<_>>().join("\n\n")
    }

    /// The calls that the client is asked to run.
    pub fn tool_calls(&self) -> Vec<&ToolCall> {
        let calls = self.blocks.iter().filter_map(|block| match block {
            Block::ToolCall(call) => Some(call),
            _ => None,
        });
        calls.collect()
    }

    /// The tools that ran at the provider, where no grant applies.
    pub fn provider_tools(&self) -> Vec<ProviderTool> {
        let tools = self.opaques().filter_map(|opaque| match opaque.kind {
            OpaqueKind::ProviderTool { name } => Some(ProviderTool { name, text: opaque.text }),
            _ => None,
        });
        tools.collect()
    }

    fn opaques(&self) -> impl Iterator<Item = Opaque> {
        self.blocks.iter().filter_map(|block| match block {
            Block::Opaque(text) => Opaque::parse(text),
            _ => None,
        })
    }
}
