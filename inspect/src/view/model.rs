//! What a model answered, whether the host asked it or an outside process did.

use serde::{Serialize, Serializer};
use serde_json::Value;
use serde_json::value::RawValue;
use verbatim_format::{Kind, Op, ReadError, Step, http};
use verbatim_providers::{
    Api, Ending, Reply, StopReason, ToolCall, Usage, api_of_path, json_text, parse_json, read_reply,
};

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
    /// The calls in which the reply was cut short, as far as they came. They are no request to run anything.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cut_tool_calls: Vec<CutCall>,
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
    pub arguments: Arguments,
}

/// A tool call in which a reply was cut short.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CutCall {
    /// The identifier that the model gave it.
    pub id: String,
    /// The name of the tool.
    pub name: String,
    /// As much of the arguments as came.
    pub arguments: String,
}

/// A tool's arguments as JSON on one line. Numbers keep every digit, in text and in JSON output.
#[derive(Clone, Debug, PartialEq)]
pub struct Arguments(String);

impl Arguments {
    /// Text that is not JSON becomes a string.
    pub(super) fn of(text: &str) -> Self {
        Self(json_text(&arguments_value(text), text.as_bytes(), &[]))
    }

    /// The arguments as a value, in which a long number is rounded.
    pub fn value(&self) -> Value {
        arguments_value(&self.0)
    }
}

impl std::fmt::Display for Arguments {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Serialize for Arguments {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::from_str::<&RawValue>(&self.0).map_err(serde::ser::Error::custom)?.serialize(serializer)
    }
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
    pub fn of(answer: &ModelAnswer) -> Self {
        let reply = &answer.reply;
        let cut =
            answer.cut_calls.iter().cloned().map(|ToolCall { id, name, arguments }| CutCall { id, name, arguments });
        let requested = reply.tool_calls().into_iter().map(|call| RequestedCall {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: Arguments::of(&call.arguments),
        });
        let at_provider = reply.provider_tools().into_iter();
        Self {
            text: reply.text(),
            reasoning: reply.reasoning(),
            tool_calls: requested.collect(),
            cut_tool_calls: cut.collect(),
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
    /// The tool calls in which the reply was cut short.
    pub cut_calls: Vec<ToolCall>,
    /// The provider's error, or why the reply cannot be shown.
    pub error: Option<String>,
    /// The provider's id for the response. Of a `model` step, only the attempts have one.
    pub id: Option<String>,
    /// Whether the provider is still making the response in the background.
    pub is_pending: bool,
}

/// Whether a request asks a model something. Fetching a response that was asked for earlier does not.
pub(super) fn is_model_call(target: &str) -> bool {
    api_of(target).is_some() && http::split_target(target).0 != "GET"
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

    /// The last exchange with the provider beneath a `model` step.
    pub fn last_attempt(&self, step: &Step) -> Option<u64> {
        let is_attempt = |step: &u64| self.journal.outline(*step).is_some_and(|it| it.kind == Kind::Exchange);
        self.journal.children(Some(step.intent.step)).into_iter().rfind(is_attempt)
    }

    /// Reads the reply of a model step, or of an exchange with a model.
    pub fn reply(&self, step: &Step) -> Result<ModelAnswer, ReadError> {
        let failed = |error: String| ModelAnswer { error: Some(error), ..ModelAnswer::default() };
        if Self::response_span(step) > self.max_parsed {
            return Ok(failed("the reply is too large to be shown as one".into()));
        }
        let Some(api) = self.api(step)? else {
            let bytes = self.journal.read_marked(step.answer().map(|answer| answer.data).unwrap_or_default())?;
            let mut answer = match serde_json::from_slice(&bytes) {
                Ok(reply) => ModelAnswer { reply, ..ModelAnswer::default() },
                Err(_) if bytes.is_empty() => ModelAnswer::default(),
                Err(error) => failed(format!("the reply is not understood: {error}")),
            };
            // The harness is never given a call that was cut, or the tokens of a call that failed.
            if step.intent.call.op == Op::Model
                && !matches!(answer.reply.stop, StopReason::End | StopReason::ToolCalls)
                && let Some(attempt) = self.last_attempt(step)
            {
                let attempt = self.reply(&self.journal.step(attempt)?)?;
                answer.cut_calls = attempt.cut_calls;
                answer.reply.usage = answer.reply.usage.or(attempt.reply.usage);
            }
            return Ok(answer);
        };
        let head = self.head(step)?;
        if head.status == 0 {
            return Ok(ModelAnswer::default());
        }
        let view =
            read_reply(api, head.status, &http::header(&head.headers, "content-type"), &self.response_body(step)?);
        let error = if let Ending::Error(error) = view.ending { Some(error) } else { None };
        Ok(ModelAnswer {
            reply: view.reply,
            cut_calls: view.cut_calls,
            error,
            id: view.id,
            is_pending: view.is_pending,
        })
    }
}
