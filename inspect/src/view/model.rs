//! What a model answered, whether the host asked it or an outside process did.

use serde::Serialize;
use serde_json::Value;
use verbatim_format::{Op, ReadError, Step, http};
use verbatim_providers::{Api, Ending, Reply, StopReason, Usage, api_of_path, parse_json, read_reply};

use super::View;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ModelCall {
    pub text: String,
    pub reasoning: String,
    pub tool_calls: Vec<RequestedCall>,
    pub provider_tools: Vec<ProviderCall>,
    pub stop: StopReason,
    /// Only a step of kind `model` has it, so a sum over steps counts no call twice.
    pub usage: Option<Usage>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RequestedCall {
    pub id: String,
    pub name: String,
    /// As a string if the model did not write JSON.
    pub arguments: Value,
}

/// A tool that ran at the provider.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ProviderCall {
    pub name: String,
    pub text: String,
    /// Always true: no grant or approval reaches there.
    pub beyond_grants: bool,
}

pub(super) fn arguments_value(text: &str) -> Value {
    parse_json(text.as_bytes()).unwrap_or_else(|_| text.into())
}

impl ModelCall {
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
                .map(|tool| ProviderCall { name: tool.name, text: tool.text, beyond_grants: true })
                .collect(),
            stop: reply.stop,
            usage: reply.usage,
        }
    }
}

#[derive(Default)]
pub struct ModelAnswer {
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

    /// Of a model step, or of an exchange with a model.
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
