//! What a model answered, whether the host asked it or an outside process did.

use serde::Serialize;
use serde_json::Value;
use verbatim_format::{Op, ReadError, Step, http};
use verbatim_providers::{Api, Ending, Reply, StopReason, Usage, api_of_path, parse_json, read_reply};

use super::View;

/// The fields that a model step adds to its description.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModelOutput {
    /// The text of the answer.
    pub text: String,
    /// The readable part of the reasoning.
    pub reasoning: String,
    /// The tools that the model asked the client to run.
    pub tool_calls: Vec<RequestedCall>,
    /// The tools that ran at the provider.
    pub provider_tools: Vec<ProviderToolCall>,
    /// Why the model stopped.
    pub stop: StopReason,
    /// The tokens used. Only a step of kind `model` has them, so a sum over steps counts no call twice.
    pub usage: Option<Usage>,
}

/// A tool call that a model asked for.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RequestedCall {
    /// The identifier that the result will repeat.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// The arguments, which are a string if the model did not write JSON.
    pub arguments: Value,
}

/// A tool that ran at the provider.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProviderToolCall {
    /// The name of the tool.
    pub name: String,
    /// Its input, and its output if the provider reported them together.
    pub text: String,
    /// This is always true, because no grant or approval applies at the provider.
    pub beyond_grants: bool,
}

pub(super) fn arguments_value(text: &str) -> Value {
    parse_json(text.as_bytes()).unwrap_or_else(|_| text.into())
}

impl ModelOutput {
    /// Summarises a reply.
    pub fn of(reply: &Reply) -> Self {
        let requested = reply.tool_calls().into_iter().map(|call| RequestedCall {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: arguments_value(&call.arguments),
        });
        let at_provider = reply.provider_tools().into_iter();
        Self {
            text: reply.text(),
            reasoning: reply.reasoning(),
            tool_calls: requested.collect(),
            provider_tools: at_provider
                .map(|tool| ProviderToolCall { name: tool.name, text: tool.text, beyond_grants: true })
                .collect(),
            stop: reply.stop,
            usage: reply.usage,
        }
    }
}

/// A model's reply as far as it can be read.
#[derive(Default)]
pub struct ModelAnswer {
    /// What was read, which may be nothing.
    pub reply: Reply,
    /// The provider's error, or why the reply cannot be shown.
    pub error: Option<String>,
}

pub(super) fn api_of(target: &str) -> Option<Api> {
    let (method, url) = http::split_target(target);
    api_of_path(url).filter(|_| !matches!(method, "DELETE" | "HEAD" | "OPTIONS"))
}

impl View<'_> {
    /// The API of an exchange with a model.
    pub(crate) fn api(&self, step: &Step) -> Result<Option<Api>, ReadError> {
        let call = &step.intent.call;
        Ok(if call.op == Op::Exchange { api_of(&self.label(call.target)?) } else { None })
    }

    /// Reads the reply of a model step, or of an exchange with a model.
    pub fn reply(&self, step: &Step) -> Result<ModelAnswer, ReadError> {
        let failed = |error: String| ModelAnswer { error: Some(error), ..ModelAnswer::default() };
        if Self::response_span(step) > self.max_parsed {
            return Ok(failed("the reply is too large to be shown as one".into()));
        }
        let Some(api) = self.api(step)? else {
            let bytes = self.journal.read_marked(step.answer().map(|answer| answer.data).unwrap_or_default())?;
            return Ok(match serde_json::from_slice(&bytes) {
                Ok(reply) => ModelAnswer { reply, error: None },
                Err(_) if bytes.is_empty() => ModelAnswer::default(),
                Err(error) => failed(format!("the reply is not understood: {error}")),
            });
        };
        let head = self.head(step)?;
        if head.status == 0 {
            return Ok(ModelAnswer::default());
        }
        let view =
            read_reply(api, head.status, &http::header(&head.headers, "content-type"), &self.response_body(step)?);
        let error = if let Ending::Error(error) = view.ending { Some(error) } else { None };
        Ok(ModelAnswer { reply: view.reply, error })
    }
}
