//! Judges the messages that a contained process's tools are sent.

use serde_json::{Map, Value};
use verbatim_format::{Gate, Role};

use crate::approvals;
use crate::case::StepAudit;
use crate::effect::Effect;
use crate::report::{Access, Decision};

/// These only set up a connection or list what a server has. Any other request is a call, for the `call` gate.
const FREE_METHODS: [&str; 9] = [
    "initialize",
    "ping",
    "server/discover",
    "tools/list",
    "prompts/list",
    "resources/list",
    "resources/templates/list",
    "logging/setLevel",
    "subscriptions/listen",
];

pub(super) fn judge(case: &mut StepAudit) {
    if case.effect == Effect::Refused {
        return;
    }
    let Some(target) = case.text(case.step.intent.call.target, "the message's method") else { return };
    let (method, subject) = target.split_once(' ').unwrap_or((&target, ""));
    if FREE_METHODS.contains(&method) || method.starts_with("notifications/") {
        return;
    }
    let is_server = case.builder.report.role == Role::Server;
    if method.is_empty() {
        if is_server && case.grants.approve.contains(&Gate::Call) && !is_response(case) {
            case.doubt("`approve` lists `call`, and this message may hold one");
        }
        return;
    }
    // A message is passed on once it is recorded, so the server may have acted on one that it never answered.
    case.effect = Effect::Happened;
    if method == "tools/call" {
        case.builder.report.calls += 1;
        case.reached(Access::Tool, subject);
        case.rule(Decision::Allowed, "the tool is part of the workload");
    }
    if is_server {
        approvals::require(case, Gate::Call);
    }
}

fn is_response(case: &mut StepAudit) -> bool {
    let message: Option<Map<String, Value>> = case.json(case.step.intent.call.data, "the message");
    message.is_some_and(|fields| fields.keys().all(|key| ["jsonrpc", "id", "result", "error"].contains(&key.as_str())))
}
