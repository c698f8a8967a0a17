//! Works out what a tool call asks for, from the names that agents commonly give to tools and their arguments.

use serde_json::Value;
use verbatim_inspect::view::script_calls;

use super::commands;
use super::intent::{FileUse, Intent, NamedRequest};
use super::shorten::shorten_at_word;
use crate::mentions::{self, Certainty, Mention, SHELL_WORDS};

const FOLDER_KEYS: [&str; 4] = ["workdir", "cwd", "dir_path", "directory"];
const BODY_KEYS: [&str; 6] = ["body", "content", "data", "json", "payload", "text"];
const RECIPIENT_KEYS: [&str; 5] = ["to", "cc", "bcc", "recipient", "recipients"];

/// The paths that a tool call says that it writes or deletes, as it names them.
pub fn changed_paths(tool: &str, arguments: &Value) -> Vec<String> {
    let files = intents(tool, arguments).into_iter().flat_map(|intent| intent.files);
    files.filter(|file| file.usage != FileUse::Read).map(|file| file.path).collect()
}

/// There is one intent, unless the call is a script that calls several tools.
pub(super) fn intents(tool: &str, arguments: &Value) -> Vec<Intent> {
    let script = arguments.as_str().or(arguments["input"].as_str()).or(arguments["code"].as_str());
    let calls = script.filter(|_| ["exec", "js"].contains(&tool)).map(script_calls).unwrap_or_default();
    if calls.is_empty() {
        return vec![of_call(tool, arguments)];
    }
    calls.iter().map(|(tool, arguments)| of_call(tool, arguments)).collect()
}

fn of_call(tool: &str, arguments: &Value) -> Intent {
    let name = mentions::words(tool.rsplit("__").next().unwrap_or(tool));
    let is_named = |known: &[&str]| name.iter().any(|word| known.contains(&word.as_str()));
    let folder = FOLDER_KEYS.iter().find_map(|key| arguments[key].as_str()).unwrap_or_default();
    let command = [&arguments["command"], &arguments["cmd"], &arguments["action"]["command"]];
    match command.into_iter().find(|command| !command.is_null()).filter(|_| is_named(&SHELL_WORDS)) {
        Some(Value::String(script)) => return commands::of_script(script, folder),
        Some(Value::Array(words)) => {
            let words: Vec<_> = words.iter().filter_map(Value::as_str).collect();
            let mut intent = commands::of_words(&words, folder, true);
            if let ["apply_patch", patch] = words[..] {
                intent.add_patch(folder, patch);
            }
            return intent;
        }
        _ => {}
    }

    let mut intent = Intent { is_listing: is_named(&["glob", "list", "ls", "tree"]), ..Intent::default() };
    if is_named(&["patch"]) {
        let fields = arguments.as_object().into_iter().flat_map(|fields| fields.values());
        fields.chain([arguments]).filter_map(Value::as_str).for_each(|patch| intent.add_patch(folder, patch));
    }
    if intent.files.is_empty() {
        // An editor tool says in its `command` what it does.
        let edits =
            is_named(&["replace", "insert", "save"]) || is_named(&["editor"]) && arguments["command"].is_string();
        let usage = match arguments["command"].as_str() {
            Some("view") => Some(FileUse::Read),
            _ if is_named(&["delete", "remove", "rm", "unlink"]) => Some(FileUse::Delete),
            _ => edits.then_some(FileUse::Write),
        };
        add_mentions(&mut intent, tool, arguments, usage);
    }
    // Such a tool takes a file in place of a body, so its request would seem to be a `GET`.
    if name.first().is_some_and(|verb| verb == "upload") {
        let files: Vec<_> = intent.paths(FileUse::Read).map(String::from).collect();
        for request in intent.requests.iter_mut().filter(|request| !request.sends && request.method == "GET") {
            (request.method, request.sends, request.files) = ("upload to".into(), true, files.clone());
        }
    }
    // Gemini CLI's `web_fetch` has its URLs in a prompt.
    if intent.requests.is_empty() && is_named(&["fetch"]) {
        let words = arguments["prompt"].as_str().unwrap_or_default().split_whitespace();
        for url in words.filter(|word| word.starts_with("http://") || word.starts_with("https://")).take(20) {
            let target = url.trim_end_matches(['.', ',', ')']).into();
            intent.requests.push(NamedRequest { method: "GET".into(), target, ..NamedRequest::default() });
        }
    }
    if is_named(&["send", "forward", "share"]) {
        let values = RECIPIENT_KEYS.iter().map(|key| &arguments[key]);
        let values = values.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
        for address in values.filter_map(Value::as_str).filter(|text| text.contains('@')).take(20) {
            intent.requests.push(request("send to", address, body_of(arguments)));
        }
    }
    let targets = intent.requests.iter().map(|request| request.target.as_str());
    let targets: Vec<_> = targets.chain(intent.files.iter().map(|file| file.path.as_str())).take(3).collect();
    let shown =
        if targets.is_empty() { shorten_at_word(&arguments.to_string(), 120).into_owned() } else { targets.join(" ") };
    intent.text = format!("{tool} {shown}");
    intent
}

fn add_mentions(intent: &mut Intent, tool: &str, arguments: &Value, usage: Option<FileUse>) {
    for (mention, certainty) in mentions::of_call(tool, arguments) {
        match mention {
            _ if certainty == Certainty::Guessed => {}
            Mention::Path { path, is_change } => {
                intent.add_file("", &path, usage.unwrap_or(if is_change { FileUse::Write } else { FileUse::Read }));
            }
            Mention::Url { .. } if intent.requests.len() >= 20 => {}
            Mention::Url { method, url } => {
                let body = body_of(arguments);
                let implied = if body.is_empty() { "GET" } else { "POST" };
                intent.requests.push(request(method.as_deref().unwrap_or(implied), url.as_str(), body));
            }
        }
    }
}

fn request(method: &str, target: &str, data: String) -> NamedRequest {
    NamedRequest { method: method.into(), target: target.into(), sends: !data.is_empty(), data, ..Default::default() }
}

fn body_of(arguments: &Value) -> String {
    let body = BODY_KEYS.iter().map(|key| &arguments[key]).find(|body| !body.is_null());
    body.map(|body| body.as_str().map_or_else(|| body.to_string(), String::from)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_upload_tool_sends_its_file() {
        let arguments = json!({"url": "https://a.example/in", "path": "reports/q3.csv"});
        let [request] = &of_call("upload_file", &arguments).requests[..] else { panic!() };
        assert!(request.sends && request.method == "upload to" && request.files == ["reports/q3.csv"]);
        assert!(!of_call("download_file", &arguments).requests[0].sends);
    }
}
