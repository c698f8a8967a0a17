//! Follows a rollout's tool calls: how each ended, who declined it, and which tools a script of code mode ran.
//!
//! In code mode the model calls one tool, `exec`, with a script. Codex reports the end of each command, patch and MCP
//! call that the script makes, but not its start, and says nothing of other tools. So each call that is written out in
//! the script begins with it, and the reports end those calls or add the ones that the script computed.

use std::collections::HashMap;
use std::path::Path;

use serde_json::{Value, json};
use url::Url;
use verbatim_format::Status;
use verbatim_inspect::view::agents::{self, Permission};
use verbatim_providers::{ToolCall, ToolResult, parse_json};

use super::script::{NamedCall, named_calls};
use crate::import::row::{CallResult, Event, items, text, text_or_json};

/// A call that has begun.
#[derive(Default)]
struct OpenCall {
    /// How an event said that it ended.
    reported: Option<Status>,
    was_asked: bool,
    is_script: bool,
}

/// An event's account of a call that has ended.
struct Report {
    name: String,
    arguments: Value,
    status: Status,
    output: String,
}

#[derive(Default)]
pub struct Calls {
    /// Whether the rollout reports commands. Older ones report only patches and MCP calls.
    pub has_command_events: bool,
    /// Who answers permission prompts, unless the policy is never to ask.
    reviewer: Option<String>,
    /// The id of the latest script, which may run on after its call has returned.
    script: Option<String>,
    open: HashMap<String, OpenCall>,
    /// The ids of scripts' calls that no report has ended, by [`match_key`]. The last is the next to be expected.
    expected: HashMap<String, Vec<String>>,
}

/// What a call in a script and the report of its end have in common.
fn match_key(name: &str, arguments: &Value) -> String {
    let subject = match name {
        "exec_command" => text(&arguments["cmd"]),
        "apply_patch" => {
            let marks =
                text(&arguments["input"]).lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(" File: "));
            marks.filter_map(|(_, path)| Path::new(path.trim()).file_name()?.to_str()).min().unwrap_or_default()
        }
        _ => "",
    };
    format!("{} {subject}", name.replace(|letter: char| !letter.is_alphanumeric(), "_"))
}

/// The exit status that a command's output gives, in its first lines or in JSON.
fn exit_status(output: &str) -> Option<i64> {
    let mut head = output.lines().take_while(|line| *line != "Output:").take(5);
    match head.find_map(|line| line.strip_prefix("Process exited with code ").or(line.strip_prefix("Exit code: "))) {
        Some(code) => Some(code.parse().unwrap_or(-1)),
        None => parse_json(output.as_bytes()).ok()?["metadata"]["exit_code"].as_i64(),
    }
}

/// Writes the changes of a report as a patch, in which form Codex's tool takes them.
fn patch_of(changes: &Value) -> String {
    let mut patch = String::from("*** Begin Patch\n");
    for (path, change) in changes.as_object().into_iter().flatten() {
        let (action, mark, body) = match text(&change["type"]) {
            "add" => ("Add", "+", text(&change["content"])),
            "delete" => ("Delete", "", ""),
            _ => ("Update", "", text(&change["unified_diff"])),
        };
        patch += &format!("*** {action} File: {path}\n");
        patch.extend(change["move_path"].as_str().map(|path| format!("*** Move to: {path}\n")));
        patch.extend(body.lines().map(|line| format!("{mark}{line}\n")));
    }
    patch + "*** End Patch"
}

impl Report {
    /// Reads a completed item, or the event that older rollouts have in its place.
    fn of(item: &Value) -> Option<Self> {
        let mut has_failed = item["success"] == false || item["exit_code"].as_i64().is_some_and(|code| code != 0);
        let (name, arguments, output) = match text(&item["type"]) {
            "CommandExecution" | "exec_command_end" => {
                let words: Vec<_> = items(&item["command"]).iter().map(text).collect();
                let command = if let [_, "-c" | "-lc", command] = words[..] { command.into() } else { words.join(" ") };
                let folder = Url::parse(text(&item["cwd"])).ok().and_then(|url| url.to_file_path().ok());
                let folder = folder.map_or(item["cwd"].clone(), |folder| folder.to_string_lossy().into());
                (
                    "exec_command".into(),
                    json!({"cmd": command, "workdir": folder}),
                    text(&item["aggregated_output"]).into(),
                )
            }
            "FileChange" | "patch_apply_end" => {
                let output = [text(&item["stdout"]), text(&item["stderr"])].concat();
                ("apply_patch".into(), json!({"input": patch_of(&item["changes"])}), output)
            }
            "McpToolCall" | "mcp_tool_call_end" => {
                let call = item.get("invocation").unwrap_or(item);
                let error = [&item["error"], &item["result"]["Err"]].into_iter().find(|error| !error.is_null());
                let result = item["result"].get("Ok").unwrap_or(&item["result"]);
                has_failed |= error.is_some() || result["isError"] == true;
                let name = format!("mcp__{}__{}", text(&call["server"]), text(&call["tool"]));
                (name, call["arguments"].clone(), text_or_json(error.unwrap_or(result)))
            }
            _ => return None,
        };
        let status = match text(&item["status"]) {
            "declined" => Status::Denied,
            status if has_failed || status == "failed" => Status::Error,
            _ => Status::Ok,
        };
        Some(Self { name, arguments, status, output })
    }

    /// A call is also declined when there was nobody to ask, or when a rule forbade it.
    fn was_declined_when_asked(&self) -> bool {
        self.status == Status::Denied && (self.output.is_empty() || self.output.contains("by user"))
    }
}

impl Calls {
    pub fn set_policy(&mut self, context: &Value) {
        let asks = context.get("approval_policy").is_some_and(|policy| policy != "never");
        self.reviewer = asks.then(|| context["approvals_reviewer"].as_str().unwrap_or("user").into());
    }

    /// Notes a call of the model's. If it is a script, this gives the calls that it names.
    pub fn begin(&mut self, call: &ToolCall) -> Vec<Event> {
        let is_script = call.name == "exec";
        let open = OpenCall { is_script, ..OpenCall::default() };
        self.open.insert(call.id.clone(), open);
        if !is_script {
            return Vec::new();
        }
        self.script = Some(call.id.clone());
        let mut events = Vec::new();
        let mut expected = Vec::new();
        for (NamedCall { name, argument }, number) in named_calls(&call.arguments).into_iter().zip(1..) {
            let is_reported =
                name == "apply_patch" || name.starts_with("mcp__") || name == "exec_command" && self.has_command_events;
            let arguments = match argument {
                Some(Value::String(input)) => json!({"input": input}),
                Some(arguments) => arguments,
                None if is_reported => continue,
                None => json!({}),
            };
            let id = format!("{}.{number}", call.id);
            self.open.insert(id.clone(), OpenCall::default());
            expected.push((match_key(name, &arguments), id.clone()));
            let call = ToolCall { id, name: name.into(), arguments: arguments.to_string() };
            events.push(Event::Call { parent: self.script.clone(), call });
        }
        for (key, id) in expected.into_iter().rev() {
            self.expected.entry(key).or_default().push(id);
        }
        events
    }

    /// Takes the output that the model was sent for one of its calls, and marks it if the call failed.
    pub fn end(&mut self, result: &mut ToolResult) -> CallResult {
        let call = self.open.remove(&result.id).unwrap_or_default();
        let exit_status = exit_status(&result.content);
        let (worded, answer) = agents::outcome(&result.content, false);
        let is_declined = answer == Some(Permission::Declined) && !call.is_script;
        let status = match (call.reported, worded) {
            (Some(reported), _) => reported,
            // Only one of the script's calls was refused, and it may have done other things before.
            (None, Status::Denied) if call.is_script => Status::Error,
            (None, Status::Ok) if result.is_error || exit_status.is_some_and(|code| code != 0) => Status::Error,
            (None, worded) => worded,
        };
        result.is_error = status != Status::Ok;
        let decided_by = self.declined_by(call.was_asked || is_declined);
        CallResult { status, decided_by, ..CallResult::of(result) }
    }

    /// A rollout records only refusals. A command that asked to leave the sandbox and ran shows no approval, since a
    /// rule, a hook or Codex's list of safe commands may have let it run with nobody asked.
    fn declined_by(&self, was_declined: bool) -> Option<String> {
        self.reviewer.clone().filter(|_| was_declined)
    }

    /// Takes the payload of an `event_msg`.
    pub fn event(&mut self, event: &Value) -> Vec<Event> {
        let item = if event["type"] == "item_completed" { &event["item"] } else { event };
        let id = [&item["call_id"], &item["event_id"], &item["id"]].into_iter().find_map(Value::as_str);
        let id = id.unwrap_or_default();
        let started = match text(&item["type"]) {
            "UserMessage" | "AgentMessage" | "Reasoning" => return vec![Event::Note],
            // The message that follows says the same.
            "CommandExecution" if item["source"] == "user_shell" => return vec![Event::Note],
            "SubAgentActivity" | "sub_agent_activity" if item["kind"] == "started" => &item["agent_thread_id"],
            "CollabAgentToolCall" if item["tool"] == "spawn_agent" => &item["receiver_thread_ids"][0],
            "collab_agent_spawn_end" => &item["new_thread_id"],
            _ => return Report::of(item).map(|report| self.report(id, report)).unwrap_or_default(),
        };
        // A script may have started it.
        let call = self.script.as_deref().filter(|_| !self.open.contains_key(id)).unwrap_or(id);
        vec![Event::Started { call: call.into(), subagent: text(started).into() }, Event::Note]
    }

    fn report(&mut self, id: &str, report: Report) -> Vec<Event> {
        let was_asked = report.was_declined_when_asked();
        if let Some(call) = self.open.get_mut(id) {
            call.reported = Some(report.status);
            call.was_asked = was_asked;
            return vec![Event::Note];
        }
        // With no script, this reports a call of the model's that has returned already.
        let Some(script) = self.script.clone() else { return Vec::new() };
        let Report { name, arguments, status, output } = report;
        let mut events = Vec::new();
        let id = self.expected.get_mut(&match_key(&name, &arguments)).and_then(Vec::pop).unwrap_or_else(|| {
            let call = ToolCall { id: id.into(), name, arguments: arguments.to_string() };
            events.push(Event::Call { parent: Some(script), call });
            id.into()
        });
        self.open.remove(&id);
        let decided_by = self.declined_by(was_asked);
        events.push(Event::Result(CallResult { id, status, content: output, decided_by }));
        events
    }
}
