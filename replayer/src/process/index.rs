//! Sorts the steps of a journal into calls that the process must make again, and messages that its MCP servers sent
//! on their own.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};

use serde_json::{Value, json};
use verbatim_egress::credentials;
use verbatim_egress::scrub::Scrubber;
use verbatim_format::http::{decode_headers, header};
use verbatim_format::{Code, Grants, InReplay, Journal, Kind, Op, Origin, Outline, ReadError, Role, Status, Step};
use verbatim_recorder::mcp::server_name;
use verbatim_recorder::process::file_name;
use verbatim_recorder::process::gateway::ProviderSettings;

use super::document;
use super::masks::{lists_masks, masks_short_value};
use super::order::CallSpan;
use super::request::with_sorted_query;
use super::tape::{ProcessTape, Route};
use crate::steps::{is_unknown_tool, not_replayed};

/// The length of the longest URL that the gateway accepts.
const MAX_TARGET: u64 = 64 << 10;
/// Identifies the `verbatim serve` of a contained session, which offers the same tools whatever spec it names.
pub(crate) const SERVE: [&str; 2] = ["verbatim", "serve"];

/// All the connections to one MCP server. They share their calls, since clients open them in no fixed order.
pub(crate) struct Server {
    pub name: String,
    /// The step of its first connection.
    pub step: u64,
    pub identity: Value,
    /// The distinct command lines of its connections.
    pub commands: Vec<RecordedCommand>,
    /// For each connection, the messages that the server sent before the client's first.
    pub greetings: VecDeque<Vec<u64>>,
}

/// A server's command line as the journal holds it.
#[derive(PartialEq)]
pub(crate) struct RecordedCommand {
    pub words: Vec<String>,
    pub lists_masks: bool,
    pub masks_short_value: bool,
}

/// What a replay needs to know of a journal besides the calls on the tape.
#[derive(Default)]
pub(crate) struct CallIndex {
    /// None if the journal was not made by `record`.
    pub provider_settings: Option<ProviderSettings>,
    /// The grants of the command, if it was contained.
    pub grants: Option<Grants>,
    /// The `host[:port]` of each request, if the journal was imported from a cassette.
    pub cassette_hosts: Option<BTreeSet<String>>,
    /// Whether a request was signed for AWS, whose SDKs then need credentials to make it again.
    pub is_signed_for_aws: bool,
    /// The WebSockets and tunnels that were only passed on, as [`masked_target`] names them.
    pub passed_on: HashSet<String>,
    pub status: Option<u64>,
    pub servers: Vec<Server>,
    pub by_identity: HashMap<blake3::Hash, usize>,
    /// The messages that a server sent outside any request, by the step of the client's last message before them.
    pub afterwards: HashMap<u64, Vec<u64>>,
    /// Why the replay cannot match even if every call does: the first step that it has no way to check.
    pub unreplayed: Option<String>,
    /// By the step of the server's process, or else by that of the connection's first message.
    connections: HashMap<u64, RecordedConnection>,
    /// The first message of each `verbatim serve` of a contained session, by the detail that its messages share.
    first_messages: HashMap<Vec<u8>, u64>,
}

struct RecordedConnection {
    server: usize,
    greeting: usize,
    last_from_client: Option<u64>,
}

/// Whether a message is sent by the clock, and so says nothing about what the agent does.
pub(crate) fn is_timing(method: &str) -> bool {
    matches!(method, "ping" | "notifications/cancelled" | "notifications/progress")
}

/// Identifies a server by its arguments and its program's name, wherever the program is installed.
pub(crate) fn identity(words: &[String], tape: &ProcessTape) -> Value {
    let mut words = words.to_vec();
    if let Some(program) = words.first_mut().filter(|program| !program.contains("://")) {
        *program = file_name(program).into();
    }
    tape.rules.apply(json!({"command": words}))
}

/// A URL or a `METHOD url` target as the recorder masks it.
fn masked_url(url: &str, scrubber: &Scrubber) -> String {
    String::from_utf8_lossy(&scrubber.mask_url(url).bytes).into_owned()
}

/// A request's `METHOD url` target as it is compared.
pub(super) fn masked_target(target: &str, scrubber: &Scrubber) -> String {
    with_sorted_query(&masked_url(target, scrubber))
}

/// A server's command line as the recorder masks it.
pub(super) fn masked_words(words: &[String], scrubber: &Scrubber) -> Vec<String> {
    let Some((program, arguments)) = words.split_first() else { return Vec::new() };
    std::iter::once(masked_url(program, scrubber)).chain(scrubber.scrub_words(arguments)).collect()
}

impl Server {
    pub fn route(&self, number: usize, method: &str) -> Route {
        let method = if method.is_empty() { "a message with no method" } else { method };
        Route::Mcp(number, format!("{method} to {}", self.name))
    }

    pub fn route_of_answer(&self, number: usize, step: u64) -> Route {
        self.route(number, &format!("the answer to step {step}"))
    }
}

impl CallIndex {
    /// Indexes a journal, and puts its calls on `tape`. Steps that no signature covers are left out.
    pub fn read(journal: &Journal, tape: &mut ProcessTape) -> Self {
        let components = journal.components();
        let mut index = Self::default();
        let outlines = (1..=journal.step_count()).filter_map(|step| journal.outline(step));
        for outline in outlines.filter(|outline| outline.is_proven) {
            let origin = components[outline.component as usize - 1].origin;
            // A confined tool reaches the process only through the MCP messages of `serve`, and those are replayed.
            if origin == Origin::Confined {
                continue;
            }
            let is_accounted_for = match outline.replay {
                InReplay::Relayed => {
                    let added = index.add(journal, &outline, origin, tape);
                    tape.checked(outline.step, added);
                    true
                }
                InReplay::Evidence => outline.kind != Kind::Unrecognised || origin == Origin::Imported,
                InReplay::Instance => is_unknown_tool(journal, &outline),
                InReplay::SideEffect if outline.kind == Kind::Socket && index.is_intercepted() => {
                    let attempt = journal.step(outline.step);
                    let attempt = attempt.and_then(|step| journal.read_part(step.intent.call.target, 0, MAX_TARGET));
                    if let Some(attempt) = tape.checked(outline.step, attempt) {
                        index.add_passed_on(outline.step, &String::from_utf8_lossy(&attempt), tape);
                    }
                    true
                }
                // A connection or lookup that a sandbox refused has no answer to serve, and is refused again.
                InReplay::SideEffect if matches!(outline.kind, Kind::Socket | Kind::Dns) => {
                    origin == Origin::Contained && outline.status == Some(Status::Denied)
                }
                InReplay::SideEffect | InReplay::Query => false,
            };
            if !is_accounted_for {
                index.mark_unreplayed(not_replayed(&outline));
            }
        }
        tape.rules.uncompared_headers = index.uncompared_headers();
        index
    }

    fn uncompared_headers(&self) -> Vec<&'static str> {
        match &self.provider_settings {
            // A contained request has every header, and its URL was made from its `Host`.
            _ if self.grants.is_some() => vec!["host"],
            Some(settings) if settings.is_of_first_release() => {
                credentials::SELECTING_HEADERS.into_iter().chain(["range", "x-amz-target"]).collect()
            }
            Some(_) => Vec::new(),
            None => credentials::SELECTING_HEADERS.to_vec(),
        }
    }

    /// The key of a message's connection. None if the command is not to send or get the message again.
    fn connection_key(&mut self, journal: &Journal, step: &Step, process: &Outline) -> Result<Option<u64>, ReadError> {
        let component = &journal.components()[process.component as usize - 1];
        if component.origin != Origin::Contained {
            return Ok(Some(process.step));
        }
        if component.role == Role::Server {
            // A server that `verbatim serve` has started speaks to the host, and not to the command.
            let cause = process.parent.and_then(|parent| journal.outline(parent));
            return Ok(cause.is_none_or(|cause| cause.kind != Kind::Mcp).then_some(process.step));
        }
        // A step with no detail stands for a connection that was refused.
        let detail = journal.read_part(step.intent.call.detail, 0, MAX_TARGET)?;
        Ok((!detail.is_empty()).then(|| *self.first_messages.entry(detail).or_insert(step.intent.step)))
    }

    /// Whether the journal was made by `record --intercept`.
    pub fn is_intercepted(&self) -> bool {
        self.provider_settings.as_ref().is_some_and(|settings| settings.intercept)
    }

    fn add_passed_on(&mut self, step: u64, target: &str, tape: &ProcessTape) {
        if !tape.rules.is_background(target) {
            self.mark_unreplayed(format!("what passed through `{target}` at step {step} was not recorded"));
        }
        self.passed_on.insert(masked_target(target, &tape.scrubber));
    }

    fn mark_unreplayed(&mut self, reason: String) {
        self.unreplayed.get_or_insert(reason);
    }

    fn add(
        &mut self,
        journal: &Journal,
        outline: &Outline,
        origin: Origin,
        tape: &mut ProcessTape,
    ) -> Result<(), ReadError> {
        let step = journal.step(outline.step)?;
        let call = &step.intent.call;
        if call.target.span > MAX_TARGET {
            return Err(ReadError::Malformed("its target is longer than 64 KiB".into()));
        }
        let target = || Ok::<_, ReadError>(String::from_utf8_lossy(&journal.read(call.target)?).into_owned());
        let component = &journal.components()[outline.component as usize - 1];
        let is_contained = origin == Origin::Contained;
        // Of the imported formats, only a cassette has exchanges.
        let is_cassette = origin == Origin::Imported && call.op == Op::Exchange;
        if is_cassette {
            let host = target()?.split('/').nth(2).map(String::from);
            self.cassette_hosts.get_or_insert_default().extend(host);
        }
        // A contained server does not run in a replay, so nobody makes its requests again.
        if (is_contained || is_cassette || self.is_intercepted())
            && call.op == Op::Exchange
            && (component.role == Role::Server || tape.rules.is_background(&target()?))
        {
            return Ok(());
        }
        tape.tally.masked.note_answer(journal, &step)?;
        let answer = step.answer();
        match call.op {
            Op::Exchange if answer.is_some_and(|answer| answer.http_status() == Some(101)) => {
                self.add_passed_on(outline.step, &target()?, tape);
            }
            // A WebSocket to a model's API is declined again, however often the command asks for one.
            Op::Exchange
                if outline.status == Some(Status::Denied)
                    && answer.is_some_and(|it| it.code == Some(Code::Protocol)) => {}
            Op::Exchange => {
                if self.is_intercepted() && !self.is_signed_for_aws {
                    let headers = decode_headers(&journal.read_part(call.detail, 0, MAX_TARGET)?);
                    self.is_signed_for_aws = !header(&headers, "x-amz-date").is_empty();
                }
                // A cassette may have been saved without its headers.
                let headers = Some(call.detail).filter(|headers| origin != Origin::Imported || !headers.is_empty());
                tape.add(outline.step, Route::Http(masked_target(&target()?, &tape.scrubber)), headers, call.data);
                if is_contained && outline.status == Some(Status::Denied) {
                    tape.repeatable.insert(outline.step);
                }
            }
            Op::Process if outline.parent.is_none() && is_contained => {
                self.status = step.answer().and_then(|answer| answer.exit_status());
                self.grants = journal.read_grants(component)?;
            }
            Op::Process if outline.parent.is_none() && !call.detail.is_empty() => {
                self.status = step.answer().and_then(|answer| answer.exit_status());
                match serde_json::from_slice(&journal.read(call.detail)?) {
                    Ok(settings) => self.provider_settings = Some(settings),
                    // Calls are then matched by path alone, which does not prove that the provider is the same.
                    Err(error) => self.mark_unreplayed(format!(
                        "the provider settings of step {} cannot be read: {error}",
                        outline.step
                    )),
                }
                tape.rules.sets_traces_aside |= self.is_intercepted();
            }
            Op::Mcp { from_server } => {
                let target = target()?;
                self.add_message(journal, &step, target.split(' ').next().unwrap_or_default(), from_server, tape)?;
            }
            // This is an MCP server, which is indexed with its first message.
            Op::Process if call.detail.is_empty() => {}
            _ => self.mark_unreplayed(not_replayed(outline)),
        }
        Ok(())
    }

    pub fn add_message(
        &mut self,
        journal: &Journal,
        step: &Step,
        method: &str,
        from_server: bool,
        tape: &mut ProcessTape,
    ) -> Result<(), ReadError> {
        let number = step.intent.step;
        let above = |step: Option<u64>| step.and_then(|step| journal.outline(step));
        let parent = above(step.intent.parent);
        let process =
            parent.and_then(|parent| if parent.kind == Kind::Mcp { above(parent.parent) } else { Some(parent) });
        let process = process.filter(|process| process.kind == Kind::Process);
        let process = process.ok_or_else(|| ReadError::Malformed("it belongs to no MCP server".into()))?;
        let Some(key) = self.connection_key(journal, step, &process)? else { return Ok(()) };
        let process = process.step;
        if !self.connections.contains_key(&key) {
            self.connect(journal, key, tape)?;
        }
        let connection = self.connections.get_mut(&key).expect("it was just added");
        let server = &mut self.servers[connection.server];
        if !from_server {
            if !is_timing(method) {
                tape.add(number, server.route(connection.server, method), None, step.intent.call.data);
                let frames = journal.frames_of(number);
                let began = frames.first().copied().unwrap_or_default();
                let ended = step.outcome.as_ref().and(frames.last()).copied().unwrap_or(u64::MAX);
                tape.order.add_recorded(key, CallSpan { step: number, began, ended });
                connection.last_from_client = Some(number);
            }
            return Ok(());
        }
        if let Some(answer) = step.answer().filter(|answer| !answer.data.is_empty() && !is_timing(method)) {
            tape.add(number, server.route_of_answer(connection.server, number), None, answer.data);
        }
        if step.intent.parent == Some(process) {
            match connection.last_from_client {
                Some(last) => self.afterwards.entry(last).or_default().push(number),
                None => server.greetings[connection.greeting].push(number),
            }
        }
        Ok(())
    }

    pub fn connect(&mut self, journal: &Journal, step: u64, tape: &ProcessTape) -> Result<(), ReadError> {
        let process = journal.step(step)?;
        let call = journal.read_call(&process.intent.call)?;
        let words = if call.op == Op::Process {
            let arguments: Vec<String> = serde_json::from_slice(&call.data)
                .map_err(|_| ReadError::Malformed("a server's arguments are not understood".into()))?;
            [vec![String::from_utf8_lossy(&call.target).into_owned()], arguments].concat()
        } else {
            SERVE.map(String::from).into()
        };
        let command = RecordedCommand {
            words: words.clone(),
            lists_masks: lists_masks(&process),
            masks_short_value: masks_short_value(journal, &process)?,
        };
        // An earlier release masked less, so the record is masked again as a live command line will be.
        let credentials = credentials::in_command(&words);
        let words = masked_words(&masked_words(&words, &tape.scrubber), &Scrubber::of(&credentials));
        let identity = identity(&words, tape);
        let server = *self.by_identity.entry(document::digest(&identity)).or_insert(self.servers.len());
        if server == self.servers.len() {
            self.servers.push(Server {
                name: server_name(&words),
                step,
                identity,
                commands: Vec::new(),
                greetings: VecDeque::new(),
            });
        }
        if !self.servers[server].commands.contains(&command) {
            self.servers[server].commands.push(command);
        }
        let greetings = &mut self.servers[server].greetings;
        self.connections.insert(step, RecordedConnection { server, greeting: greetings.len(), last_from_client: None });
        greetings.push_back(Vec::new());
        Ok(())
    }
}
