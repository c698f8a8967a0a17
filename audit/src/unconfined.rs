//! Judges unconfined components by the paths and URLs that their tool calls name. This can show a violation, but never
//! that there was none.

use serde_json::Value;
use url::Position;
use verbatim_format::{Body, FolderGrant, Grants, Op};
use verbatim_inspect::view::MAX_PARSED;
use verbatim_providers::parse_json;

use super::case::{StepAudit, display_text};
use super::effect::Effect;
use super::files::{OUTSIDE, folder_for, normalise};
use super::mentions::{self, Certainty, Mention};
use super::report::{Access, Decision, GrantKind, Ruling, Rulings};
use super::report_builder::{FindingKind, ReportBuilder};
use super::requests::NEEDS_LOCAL;
use super::{addresses, calls, hosts};

/// A call that a model requested is held back, in case a tool step records it too. At most this many are held back.
const MAX_WAITING: usize = 256;

struct NamedCall {
    step: u64,
    component: u32,
    is_proven: bool,
    id: String,
    tool: String,
    mentions: Vec<(Mention, Certainty)>,
}

pub(super) struct UnconfinedCalls {
    /// The grants of each of the spec's components. An unconfined tool matches none by name, so any may allow a call.
    grants: Vec<Grants>,
    /// The prefix `component__` of each confined tool. Calls of those tools are judged by what they did.
    confined: Vec<String>,
    waiting: Vec<NamedCall>,
}

impl UnconfinedCalls {
    pub fn new<'a>(spec: Option<&[(String, Grants)]>, confined: impl Iterator<Item = &'a str>) -> Self {
        let under_both_names = |(_, grants): &(String, Grants)| {
            // A call may name a file as the host sees it, or as a component would.
            let as_seen = |folder: &FolderGrant| FolderGrant { root: normalise(&folder.at), ..folder.clone() };
            [grants.clone(), Grants { folders: grants.folders.iter().map(as_seen).collect(), ..Grants::default() }]
        };
        let grants = spec.unwrap_or_default().iter().flat_map(under_both_names).collect();
        Self { grants, confined: confined.map(|name| format!("{name}__")).collect(), waiting: Vec::new() }
    }

    pub fn judge(&mut self, case: &mut StepAudit) {
        let call = &case.step.intent.call;
        match call.op {
            Op::Tool => {
                let id = read_json(case, call.detail)["id"].as_str().unwrap_or_default().to_owned();
                self.waiting.retain(|waiting| id.is_empty() || waiting.id != id);
                self.add(case, "", &display_text(case.journal, call.target), &read_json(case, call.data));
            }
            Op::Mcp { from_server: false } => {
                let message = read_json(case, call.data);
                let parameters = &message["params"];
                match message["method"].as_str() {
                    Some("tools/call") => {
                        self.add(case, "", parameters["name"].as_str().unwrap_or_default(), &parameters["arguments"])
                    }
                    Some(method @ "resources/read") => self.add(case, "", method, parameters),
                    _ => {}
                }
            }
            Op::Model | Op::Exchange => {
                calls::read_reply(case);
                for asked in case.model_answer.iter().flat_map(|answer| answer.reply.tool_calls()) {
                    self.add(case, &asked.id, &asked.name, &json_or_text(asked.arguments.as_bytes()));
                }
            }
            // These hold no tool call. The component is unproven in any case, because it was not confined.
            Op::Run
            | Op::Load
            | Op::ListTools
            | Op::Mcp { from_server: true }
            | Op::Process
            | Op::Unrecognised
            | Op::Sandbox
            | Op::Command
            | Op::Path
            | Op::Snapshot { .. }
            | Op::Listen
            | Op::Say
            | Op::Approval { .. }
            | Op::Environment
            | Op::Folders
            | Op::Print { .. }
            | Op::Clock { .. }
            | Op::Random { .. }
            | Op::Poll { .. }
            | Op::File { .. }
            | Op::Http { .. }
            | Op::Response { .. }
            | Op::Receive { .. }
            | Op::Abandon { .. }
            | Op::Store(_)
            | Op::Import
            | Op::Socket
            | Op::Dns => {}
        }
    }

    fn add(&mut self, case: &StepAudit, id: &str, tool: &str, arguments: &Value) {
        let is_confined =
            self.confined.iter().any(|name| tool.starts_with(name) || tool.contains(&format!("__{name}")));
        if !is_confined && case.effect != Effect::Refused {
            self.waiting.push(NamedCall {
                step: case.number(),
                component: case.step.intent.component,
                is_proven: case.is_proven,
                id: id.into(),
                tool: tool.into(),
                mentions: mentions::of_call(tool, arguments),
            });
        }
    }

    pub fn is_full(&self) -> bool {
        self.waiting.len() >= MAX_WAITING
    }

    pub fn judge_waiting(&mut self, builders: &mut [ReportBuilder], rulings: &mut Rulings) {
        for call in self.waiting.drain(..) {
            let builder = &mut builders[call.component as usize - 1];
            builder.reached(call.step, Access::Tool, &call.tool);
            for (mention, certainty) in &call.mentions {
                let (access, target) = match mention {
                    Mention::Path { path, is_change: true } => (Access::Write, path.as_str()),
                    Mention::Path { path, is_change: false } => (Access::Read, path.as_str()),
                    Mention::Url { url, .. } => (Access::Request, &url[..Position::AfterPath]),
                };
                builder.reached(call.step, access, target);
                let Some((decision, rule)) = mildest_objection(&self.grants, mention) else { continue };
                let (decision, rule) = match certainty {
                    Certainty::Certain => (decision, rule),
                    Certainty::Guessed => (Decision::Unproven, format!("{rule}, but the call may only mention it")),
                };
                let decision = if call.is_proven { decision } else { Decision::Unproven };
                let finding_kind =
                    if decision == Decision::Violated { FindingKind::Violation } else { FindingKind::Doubt };
                builder.add_finding(finding_kind, Some(call.step), &format!("{} names {target}", call.tool), &rule);
                rulings.set(call.step, Ruling { decision, rule });
            }
        }
    }
}

/// Returns None if any of the grants allow the mention.
fn mildest_objection(grants: &[Grants], mention: &Mention) -> Option<(Decision, String)> {
    let objections: Vec<_> = grants.iter().map(|grants| objection_to(grants, mention)).collect::<Option<_>>()?;
    // Grants that come near to allowing it give a more telling reason than having none does.
    let vaguest = objection_to(&Grants::default(), mention);
    objections
        .into_iter()
        .min_by_key(|objection| (objection.0 == Decision::Violated, Some(objection) == vaguest.as_ref()))
}

fn objection_to(grants: &Grants, mention: &Mention) -> Option<(Decision, String)> {
    let reason = match mention {
        Mention::Url { method, url } => {
            let is_blocked =
                hosts::literal_address(url).is_some_and(addresses::is_blocked) || url.domain() == Some("localhost");
            match hosts::entry_for(grants, method.as_deref(), url) {
                Ok((GrantKind::Host, _)) if is_blocked => NEEDS_LOCAL.into(),
                entry => entry.err()?,
            }
        }
        Mention::Path { path, is_change } if path.starts_with('/') => {
            folder_for(&grants.folders, path, *is_change).err()?
        }
        Mention::Path { path, is_change } => {
            let mut candidates = grants.folders.iter().filter(|folder| folder.writable || !is_change);
            if candidates.any(|folder| path.strip_prefix("~/").is_none_or(|rest| could_hold(&folder.root, rest))) {
                return Some((Decision::Unproven, "the journal does not say where this path starts".into()));
            }
            if *is_change { "no writable folder holds this path" } else { OUTSIDE }.into()
        }
    };
    Some((Decision::Violated, reason))
}

/// Whether a folder could hold a path that starts in a home folder whose location is unknown.
fn could_hold(root: &str, in_home: &str) -> bool {
    let parts: Vec<_> = root.split('/').filter(|part| !part.is_empty()).collect();
    let could_hold_a_home = matches!(parts[..], [] | ["root"] | ["home" | "Users"] | ["home" | "Users", _]);
    let in_home = normalise(in_home);
    could_hold_a_home
        || (0..parts.len()).any(|start| hosts::beneath(&format!("/{}", parts[start..].join("/")), &in_home).is_some())
}

/// Some tools take free text instead of JSON.
fn json_or_text(bytes: &[u8]) -> Value {
    parse_json(bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes).into())
}

fn read_json(case: &StepAudit, body: Body) -> Value {
    json_or_text(&case.journal.read_part_marked(body, 0, MAX_PARSED).unwrap_or_default())
}
