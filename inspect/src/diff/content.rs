//! What is compared of a step: all of its call and its result, less what [`super::ignored`] lists.

use anyhow::Result;
use serde_json::{Value, json};
use url::{Host, Url};
use verbatim_format::{Body, FactKind, Kind, Op, Origin, Step, http};
use verbatim_providers::{Positions, row};

use super::ignored::{self, Normaliser};
use super::{sandbox, snapshot, stream};
use crate::compare::{body, without_handles};
use crate::exact_json;
use crate::view::{Description, View};

const MODEL_REQUEST: &str = "model request";
const MODEL_REPLY: &str = "model reply";

/// Reads the steps of one session as values to compare. Replies must be read in order, since later requests repeat
/// their identifiers.
pub(super) struct ContentReader<'a> {
    pub view: View<'a>,
    pub normaliser: Normaliser,
}

impl ContentReader<'_> {
    fn text(&self, text: Body) -> Result<String> {
        Ok(exact_json::text(&self.view.journal().read_marked(text)?))
    }

    fn message(&mut self, part: &'static str, positions: Positions, bytes: &[u8]) -> Value {
        let mut value = body(bytes, true);
        if positions == ignored::STORED_REQUEST || positions == ignored::STORED_REPLY {
            ignored::open_opaque_blocks(&mut value);
        }
        self.normaliser.begin_body();
        self.normaliser.apply(part, positions, &mut value);
        ignored::respell_json(positions, &mut value);
        value
    }

    /// The method and URL of an exchange with a model.
    fn model_url(&mut self, step: &Step) -> Result<String> {
        let mut target = self.text(step.intent.call.target)?;
        let url = Url::parse(http::split_target(&target).1).ok();
        let is_loopback = |url: &&Url| match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        // A test's server gets a new port on each run.
        if let Some(port) = url.as_ref().filter(is_loopback).and_then(Url::port) {
            target = target.replacen(&format!(":{port}/"), "/", 1);
            self.normaliser.note("model URL", "the port of a loopback server");
        }
        // A reply that is made in the background is fetched by its id.
        let last_segment = url.as_ref().and_then(|url| url.path_segments()?.next_back()).unwrap_or_default();
        if let Some(known) = self.normaliser.known_id(last_segment) {
            target = target.replacen(last_segment, &known, 1);
            self.normaliser.note("model URL", "the id of a reply");
        }
        Ok(target)
    }

    /// Where a model call went, with no request yet.
    fn model_destination(&mut self, step: &Step) -> Result<Value> {
        if step.intent.call.op == Op::Model {
            return Ok(json!({"model": self.text(step.intent.call.target)?}));
        }
        let headers = self.view.journal().read_marked(step.intent.call.detail)?;
        let headers = self.normaliser.headers("model request headers", ignored::MODEL_REQUEST_HEADERS, &headers);
        Ok(json!({"url": self.model_url(step)?, "headers": headers}))
    }

    /// All of a model call, with the history that it resends.
    pub fn whole_model_call(&mut self, step: &Step) -> Result<Value> {
        self.model_call(step, &self.view.request_body(step)?)
    }

    pub fn model_call(&mut self, step: &Step, request: &[u8]) -> Result<Value> {
        let positions = self.view.api(step)?.map_or(ignored::STORED_REQUEST, |api| row(api).varying.request);
        let mut call = self.model_destination(step)?;
        call["request"] = self.message(MODEL_REQUEST, positions, request);
        Ok(call)
    }

    /// A model call with only what is new in its request.
    pub fn later_model_call(&mut self, step: &Step) -> Result<Value> {
        let mut call = self.model_destination(step)?;
        if step.intent.call.op == Op::Exchange
            && let Some(news) = self.view.new_messages(step)?
        {
            let request = json!({"model": news.model, "messages": news.messages}).to_string();
            let mut request = self.message(MODEL_REQUEST, ignored::STORED_REQUEST, request.as_bytes());
            call["model"] = request["model"].take();
            call["request"] = request["messages"].take();
        }
        Ok(call)
    }

    /// Any other call. With `parse`, a JSON body is taken apart to show where it differs.
    pub fn call(&mut self, step: &Step, parse: bool) -> Result<Value> {
        let call = &step.intent.call;
        let detail = self.view.journal().read_marked(call.detail)?;
        let detail = match call.op {
            Op::Process => Value::Null,
            Op::Tool => self.message("tool call", ignored::TOOL_CALL, &detail),
            Op::Exchange => self.normaliser.headers("model request headers", ignored::MODEL_REQUEST_HEADERS, &detail),
            _ => body(&detail, false),
        };
        let target = if call.op == Op::Exchange { self.model_url(step)? } else { self.text(call.target)? };
        // A snapshot's running hash only repeats the manifests so far.
        let op = (!matches!(call.op, Op::Http { .. } | Op::Snapshot { .. })).then(|| without_handles(&call.op));
        let data = self.view.request_body(step)?;
        let understood = match call.op {
            Op::Sandbox => self.view.sandbox(step)?.map(|report| sandbox::content(&report, &mut self.normaliser)),
            Op::Snapshot { .. } => snapshot::content(&data, &mut self.normaliser),
            _ => None,
        };
        let arguments = understood.unwrap_or_else(|| self.data(step, &data, parse));
        Ok(json!({"target": target, "op": op, "detail": detail, "arguments": arguments}))
    }

    fn data(&mut self, step: &Step, bytes: &[u8], parse: bool) -> Value {
        match step.intent.call.op {
            Op::Mcp { .. } => self.message("MCP message", ignored::MCP_MESSAGE, bytes),
            _ => body(bytes, parse),
        }
    }

    fn model_reply(&mut self, step: &Step, bytes: &[u8]) -> Result<Value> {
        let Some(api) = self.view.api(step)? else {
            return Ok(self.message(MODEL_REPLY, ignored::STORED_REPLY, bytes));
        };
        let varying = &row(api).varying;
        let Some(mut events) = stream::events(bytes) else {
            return Ok(self.message(MODEL_REPLY, varying.reply, bytes));
        };
        self.normaliser.begin_body();
        events.iter_mut().for_each(|event| self.normaliser.apply(MODEL_REPLY, varying.reply, event));
        let mut events = stream::join(&varying.stream, events);
        events.iter_mut().for_each(|event| ignored::respell_json(varying.reply, event));
        Ok(json!({exact_json::marked("events"): events}))
    }

    /// The result of any step.
    pub fn result(&mut self, step: &Step, described: &Description, parse: bool) -> Result<Value> {
        let op = &step.intent.call.op;
        let response = self.view.response_body(step)?;
        let result = match described.kind {
            Kind::Model | Kind::Exchange => self.model_reply(step, &response)?,
            // A poll fetches the reply to an earlier call.
            Kind::Http if self.view.api(step)?.is_some() => self.model_reply(step, &response)?,
            _ => self.data(step, &response, parse),
        };
        let head = self.view.journal().read_marked(step.facts(FactKind::Head).last().unwrap_or_default())?;
        let headers = self.normaliser.headers("response headers", ignored::RESPONSE_HEADERS, &head);
        if described.has_unknown_status() {
            self.normaliser.note("command", "an exit status that was not recorded");
        }
        let answer = step.answer().cloned().unwrap_or_default();
        // A file's numbers are its identity on the disk, and a status is part of the outcome.
        let has_numbers = !matches!(op, Op::File { .. }) && described.status.is_none();
        let detail = if described.origin == Origin::Imported {
            self.normaliser.note("imported step", "the transcript's own lines");
            String::new()
        } else if *op == Op::Model {
            // It repeats the reply's model and usage.
            String::new()
        } else {
            self.text(answer.detail)?
        };
        Ok(json!({
            "outcome": described.result(),
            "numbers": has_numbers.then_some(&answer.numbers),
            "result": result,
            "headers": headers,
            "detail": detail,
            "message": self.text(answer.message)?,
        }))
    }
}
