//! Turns a session and its steps into spans.

use url::{Position, Url};
use verbatim_format::text::shorten;
use verbatim_format::{EndReason, Kind, Op, ReadError, Start, Status, Step, http};
use verbatim_inspect::view::{Description, ModelAnswer, ReportedCall, Time, View};
use verbatim_providers::{StopReason, api_of_path, parse_json, row};

use super::messages::{self, MAX_CHARACTERS};
use super::span::{Attributes, Span};
use crate::import::Format;

/// OpenTelemetry's names for well-known servers, by the end of the host's name. Many speak another provider's API.
const PROVIDERS_BY_HOST: [(&str, &str); 12] = [
    (".openai.com", "openai"),
    (".anthropic.com", "anthropic"),
    (".openai.azure.com", "azure.ai.openai"),
    (".services.ai.azure.com", "azure.ai.inference"),
    ("generativelanguage.googleapis.com", "gcp.gemini"),
    ("aiplatform.googleapis.com", "gcp.vertex_ai"),
    (".rep.googleapis.com", "gcp.vertex_ai"),
    (".deepseek.com", "deepseek"),
    (".groq.com", "groq"),
    (".mistral.ai", "mistral_ai"),
    (".perplexity.ai", "perplexity"),
    (".x.ai", "x_ai"),
];

/// Makes the spans of one session.
pub struct Tracer<'a> {
    view: View<'a>,
    start: &'a Start,
    /// Whether spans include content, such as messages and arguments.
    is_full: bool,
}

fn set_operation(span: &mut Span, name: &str, subject: &str) {
    span.name = format!("{name} {}", shorten(subject, 200)).trim_end().into();
    span.attributes.add("gen_ai.operation.name", name);
}

fn add_server(attributes: &mut Attributes, url: &Url) {
    attributes.add("server.address", url.host_str());
    attributes.add("server.port", url.port_or_known_default());
}

impl<'a> Tracer<'a> {
    pub fn new(view: View<'a>, start: &'a Start, is_full: bool) -> Self {
        Self { view, start, is_full }
    }

    /// The root span, which covers the whole session.
    pub fn session(&self) -> Span {
        let journal = self.view.journal();
        let outlines = (1..=journal.step_count()).filter_map(|step| journal.outline(step));
        let length =
            outlines.map(|outline| outline.ended.unwrap_or(outline.began)).chain(journal.end().map(|end| end.at)).max();
        let began = Time(self.start.time);
        let mut span = Span { began, ended: began.after(length.unwrap_or(0)), ..Span::default() };
        set_operation(&mut span, "invoke_agent", &self.start.name);
        let calls = (1..=journal.step_count()).filter_map(|step| journal.outline(step));
        let first_call = calls
            .filter(|outline| self.view.kind(outline).is_ok_and(|kind| kind == Kind::Model))
            .find_map(|outline| journal.step(outline.step).ok());
        let url = first_call.and_then(|step| self.url_of_call(&step).ok()?);
        span.attributes.add("gen_ai.provider.name", self.provider(url.as_ref()));
        span.attributes.add("gen_ai.agent.name", &*self.start.name);
        span.attributes.add("gen_ai.conversation.id", self.start.session.to_string());
        let grants = journal.components().into_iter().filter_map(|component| journal.read_grants(&component).ok()?);
        let references = Vec::from_iter(grants.filter_map(|grants| grants.reference));
        span.attributes.add("verbatim.references", (!references.is_empty()).then_some(references));
        span.error = match journal.end().map(|end| end.reason) {
            Some(EndReason::Failed) => Some(("failed".into(), String::new())),
            Some(EndReason::Interrupted) => Some(("interrupted".into(), String::new())),
            Some(EndReason::Completed) | None => None,
        };
        span
    }

    /// The step's own span, followed by one for each tool call that the agent only reported.
    pub fn step(&mut self, number: u64) -> Result<Vec<Span>, ReadError> {
        let step = self.view.describe(number)?;
        let recorded = self.view.journal().step(number)?;
        let mut span = self.span(&step, 0, step.outcome);
        if let Some((kind, message)) = &mut span.error {
            *kind = step
                .status
                .filter(|status| *status >= 400)
                .map(|status| status.to_string())
                .or(step.code.clone().map(String::from))
                .unwrap_or(kind.clone());
            *message = step.message.clone().filter(|_| self.is_full).unwrap_or_default();
        }
        match step.kind {
            Kind::Model => self.model(&mut span, &step, &recorded)?,
            Kind::Tool => self.tool(&mut span, &step, &recorded)?,
            Kind::Http | Kind::Exchange => self.request(&mut span, &step),
            Kind::Command => self.command(&mut span, &step),
            kind => {
                span.name = format!("{} {}", kind.into_str(), shorten(&step.action, 100));
                // What a person is asked to approve quotes the call's content.
                span.attributes
                    .add("verbatim.target", (self.is_full || kind != Kind::Approval).then_some(&*step.target));
            }
        }
        if self.is_full && step.kind == Kind::Print && !recorded.intent.call.detail.is_empty() {
            let message = self.view.journal().read_text(recorded.intent.call.data, 4 * MAX_CHARACTERS as u64 + 4)?;
            span.attributes.add("verbatim.log.message", shorten(&message, MAX_CHARACTERS));
        }
        span.attributes.add("verbatim.unsent", self.is_full.then_some(&*step.unsent));
        let reported = step.sub.iter().enumerate().map(|(position, sub)| self.reported(&step, position + 1, sub));
        Ok(std::iter::once(span).chain(reported).collect())
    }

    fn span(&self, step: &Description, position: usize, outcome: Option<Status>) -> Span {
        let mut attributes = Attributes::default();
        attributes.add("verbatim.step", step.step);
        attributes.add("verbatim.component", &*step.component);
        attributes.add("verbatim.outcome", Status::name(outcome));
        attributes.add("verbatim.proven", step.proven);
        let error =
            outcome.filter(|status| *status != Status::Ok).map(|_| (Status::name(outcome).into(), String::new()));
        let key = (step.step, position);
        let parent = Some(step.parent.unwrap_or(0));
        Span {
            key,
            parent,
            began: step.began,
            ended: step.ended.unwrap_or(step.began),
            attributes,
            error,
            ..Span::default()
        }
    }

    /// The URL of a model call. For a confined call, it is in the last attempt beneath the step.
    fn url_of_call(&self, step: &Step) -> Result<Option<Url>, ReadError> {
        let journal = self.view.journal();
        let target = match journal.children(Some(step.intent.step)).last() {
            Some(attempt) if step.intent.call.op == Op::Model => journal.step(*attempt)?.intent.call.target,
            _ => step.intent.call.target,
        };
        Ok(Url::parse(http::split_target(&journal.read_text(target, 4096)?).1).ok().filter(Url::has_host))
    }

    /// An unknown server is named after the maker of the API that it speaks, as the conventions allow.
    fn provider(&self, url: Option<&Url>) -> &'static str {
        let host = url.and_then(Url::host_str).unwrap_or_default();
        let known = PROVIDERS_BY_HOST.iter().find(|(ending, _)| host.ends_with(ending)).map(|(_, name)| *name);
        let known = known.or(host.starts_with("bedrock-").then_some("aws.bedrock"));
        let api = url.and_then(|url| api_of_path(url.as_str())).or_else(|| Format::api_of(self.start));
        known.or(api.map(|api| row(api).provider.telemetry_name)).unwrap_or("unknown")
    }

    fn model(&mut self, span: &mut Span, step: &Description, recorded: &Step) -> Result<(), ReadError> {
        let ModelAnswer { reply, id, .. } = self.view.reply(recorded)?;
        let id = match self.view.last_attempt(recorded) {
            Some(attempt) => self.view.reply(&self.view.journal().step(attempt)?)?.id,
            None => id,
        };
        let url = self.url_of_call(recorded)?;
        // A request that cannot be read is described by its URL.
        let model = if step.target.contains("://") { "" } else { &step.target };
        set_operation(span, "chat", model);
        span.is_client = true;
        let attributes = &mut span.attributes;
        attributes.add("gen_ai.provider.name", self.provider(url.as_ref()));
        attributes.add("gen_ai.conversation.id", self.start.session.to_string());
        attributes.add("gen_ai.request.model", model);
        attributes.add("gen_ai.response.id", id);
        attributes.add("gen_ai.response.model", reply.model.as_deref());
        url.iter().for_each(|url| add_server(attributes, url));
        if let Some(usage) = reply.usage {
            attributes.add("gen_ai.usage.input_tokens", usage.input_tokens);
            attributes.add("gen_ai.usage.output_tokens", usage.output_tokens);
            attributes.add("gen_ai.usage.cache_read.input_tokens", usage.cached_tokens);
            attributes.add("gen_ai.usage.reasoning.output_tokens", usage.reasoning_tokens);
        }
        let reason = match reply.stop {
            StopReason::End => Some("stop"),
            StopReason::ToolCalls => Some("tool_call"),
            StopReason::Length => Some("length"),
            StopReason::Refusal => Some("content_filter"),
            StopReason::Other => span.error.is_some().then_some("error"),
        };
        let cut = step.model.iter().flat_map(|model| &model.cut_tool_calls);
        let cut = cut.map(|call| {
            if self.is_full {
                format!("{} {}", call.name, shorten(&call.arguments, MAX_CHARACTERS))
            } else {
                call.name.clone()
            }
        });
        let cut: Vec<_> = cut.collect();
        attributes.add(
            "verbatim.cut_tool_calls",
            (!cut.is_empty()).then(|| cut.iter().map(String::as_str).collect::<Vec<_>>()),
        );
        attributes.add("gen_ai.response.finish_reasons", reason.map(|reason| vec![reason]));
        if self.is_full {
            attributes.add(
                "gen_ai.input.messages",
                self.view.new_messages(recorded)?.map(|news| messages::input(&news.messages)),
            );
            attributes.add("gen_ai.output.messages", messages::output(&reply.blocks, reason.unwrap_or("unknown")));
        }
        Ok(())
    }

    fn tool_call(&self, span: &mut Span, name: &str, id: &str, arguments: &str, result: &str) {
        set_operation(span, "execute_tool", name);
        span.attributes.add("gen_ai.tool.name", name);
        span.attributes.add("gen_ai.tool.call.id", id);
        if self.is_full {
            span.attributes.add("gen_ai.tool.call.arguments", shorten(arguments, MAX_CHARACTERS));
            span.attributes.add("gen_ai.tool.call.result", shorten(result, MAX_CHARACTERS));
        }
    }

    fn tool(&self, span: &mut Span, step: &Description, recorded: &Step) -> Result<(), ReadError> {
        let journal = self.view.journal();
        let detail = parse_json(&journal.read_part_marked(recorded.intent.call.detail, 0, 4096)?).unwrap_or_default();
        let mut arguments = String::new();
        let mut result = String::new();
        if self.is_full {
            arguments = self.view.tool_arguments(recorded)?;
            result = journal.read_text(
                recorded.answer().map(|answer| answer.data).unwrap_or_default(),
                4 * MAX_CHARACTERS as u64 + 4,
            )?;
        }
        self.tool_call(span, &step.target, detail["id"].as_str().unwrap_or_default(), &arguments, &result);
        Ok(())
    }

    /// The span of a reported call, which ran between the reply that asked for it and the request that held its result.
    fn reported(&self, step: &Description, position: usize, sub: &ReportedCall) -> Span {
        let mut span = self.span(step, position, sub.outcome);
        let answered = sub.result_step.and_then(|step| self.view.journal().outline(step));
        span.began = span.ended;
        span.ended = answered.map_or(span.began, |outline| Time(self.start.time).after(outline.began));
        span.attributes.add("verbatim.reported", true);
        self.tool_call(
            &mut span,
            &sub.target,
            &sub.id,
            &sub.arguments.to_string(),
            sub.result.as_deref().unwrap_or_default(),
        );
        span
    }

    fn command(&self, span: &mut Span, step: &Description) {
        let name = step.target.rsplit('/').next().unwrap_or_default();
        span.name = format!("command {}", shorten(name, 100));
        span.attributes.add("process.executable.name", name);
        span.attributes.add("process.executable.path", &*step.target);
        span.attributes.add("process.exit.code", step.status);
        if let Some(invocation) = step.invocation.as_ref().filter(|_| self.is_full) {
            let line = format!("{} {}", step.target, invocation.line());
            span.attributes.add("process.command_line", shorten(line.trim_end(), MAX_CHARACTERS));
            span.attributes.add("process.working_directory", &*invocation.cwd);
        }
    }

    fn request(&self, span: &mut Span, step: &Description) {
        span.name = shorten(&step.action, 20).into();
        span.is_client = true;
        span.attributes.add("http.request.method", &*step.action);
        span.attributes.add("http.response.status_code", step.status);
        if let Ok(mut url) = Url::parse(&step.target) {
            let _ = (url.set_username(""), url.set_password(None));
            span.attributes.add("url.full", if self.is_full { url.as_str() } else { &url[..Position::AfterPath] });
            add_server(&mut span.attributes, &url);
        }
    }
}
