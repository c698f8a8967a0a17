//! Picks the paths and URLs out of a tool call's arguments, by the names that tools commonly give them.

use serde_json::{Map, Value};
use url::Url;

use super::files::normalise;

const PATH_KEYS: [&str; 10] =
    ["path", "paths", "file", "files", "filename", "filepath", "dir", "directory", "folder", "destination"];
const URL_KEYS: [&str; 6] = ["url", "urls", "uri", "href", "endpoint", "link"];
const COMMAND_KEYS: [&str; 3] = ["command", "cmd", "script"];
const CHANGING_VERBS: [&str; 10] =
    ["write", "edit", "create", "delete", "remove", "move", "rename", "patch", "append", "mkdir"];
const PATCH_MARKS: [&str; 4] = ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];
/// No real call names this many paths and URLs.
const MAX_MENTIONS: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Mention {
    Path { path: String, is_change: bool },
    Url { method: Option<String>, url: Url },
}

pub(super) fn of_call(tool: &str, arguments: &Value) -> Vec<Mention> {
    let function = tool.rsplit("__").next().unwrap_or(tool);
    let is_change = words(function).iter().any(|word| CHANGING_VERBS.contains(&word.as_str()));
    let text = |key| arguments.get(key).and_then(Value::as_str);
    let mut finder = MentionFinder { is_change, folder: text("workdir").or(text("cwd")), found: Vec::new() };
    finder.visit("", arguments, None);
    finder.found.truncate(MAX_MENTIONS);
    finder.found
}

/// Splits a name into lowercase words, so that `file_path` and `filePath` both give `file` and `path`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for letter in name.chars() {
        if letter.is_ascii_uppercase() && spaced.ends_with(|last: char| last.is_ascii_lowercase()) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    spaced.split(|letter: char| !letter.is_ascii_alphanumeric()).map(str::to_ascii_lowercase).collect()
}

struct MentionFinder<'a> {
    is_change: bool,
    /// Where relative paths start, if the call says.
    folder: Option<&'a str>,
    found: Vec<Mention>,
}

impl MentionFinder<'_> {
    fn visit(&mut self, key: &str, value: &Value, siblings: Option<&Map<String, Value>>) {
        match value {
            Value::Object(fields) => {
                for (key, value) in fields {
                    self.visit(&words(key).pop().unwrap_or_default(), value, Some(fields));
                }
            }
            Value::Array(items) if COMMAND_KEYS.contains(&key) => {
                let words: Vec<_> = items.iter().filter_map(Value::as_str).collect();
                match words[..] {
                    [_, "-c" | "-lc", script] | ["apply_patch", script] => self.visit(key, &script.into(), None),
                    _ => self.command_words(words),
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.visit(key, item, siblings)),
            Value::String(text)
                if text.contains("*** Begin Patch")
                    && (COMMAND_KEYS.contains(&key) || ["", "input", "patch"].contains(&key)) =>
            {
                for path in text.lines().filter_map(|line| PATCH_MARKS.iter().find_map(|mark| line.strip_prefix(mark)))
                {
                    self.path(path.trim(), true);
                }
            }
            Value::String(text) if COMMAND_KEYS.contains(&key) => self.script(text),
            Value::String(text) if URL_KEYS.contains(&key) || PATH_KEYS.contains(&key) || key == "source" => {
                let method = siblings.and_then(|fields| fields.get("method")?.as_str());
                // A `path` beside a URL or a method is part of a request, and a `source` is often code.
                let is_in_request = method.is_some() || siblings.is_some_and(|fields| fields.contains_key("host"));
                let is_path = PATH_KEYS.contains(&key)
                    || siblings.is_some_and(|fields| key == "source" && fields.contains_key("destination"));
                if !self.url(text, method) && is_path && !is_in_request && !text.is_empty() {
                    self.path(text, self.is_change);
                }
            }
            _ => {}
        }
    }

    fn path(&mut self, path: &str, is_change: bool) {
        let path = match self.folder {
            _ if path.starts_with('/') => normalise(path),
            Some(folder) if folder.starts_with('/') && !path.starts_with('~') => normalise(&format!("{folder}/{path}")),
            _ => path.into(),
        };
        self.found.push(Mention::Path { path, is_change });
    }

    fn url(&mut self, text: &str, method: Option<&str>) -> bool {
        let Some(url) = Url::parse(text).ok().filter(Url::is_special) else { return false };
        if url.scheme() == "file" {
            self.path(&percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy(), self.is_change);
        } else {
            self.found.push(Mention::Url { method: method.map(str::to_ascii_uppercase), url });
        }
        true
    }

    fn script(&mut self, script: &str) {
        // What follows a here-document's first line is content.
        let end = script.find("<<").and_then(|at| Some(at + script[at..].find('\n')?)).unwrap_or(script.len());
        for line in script[..end].replace("\\\n", " ").lines() {
            let words = shlex::split(line).unwrap_or_else(|| line.split_whitespace().map(String::from).collect());
            self.command_words(words.iter().map(String::as_str));
        }
    }

    /// Finds absolute paths and URLs in a command. A relative word may not be a path at all, and the program's own path
    /// is not data.
    fn command_words<'w>(&mut self, words: impl IntoIterator<Item = &'w str>) {
        let mut previous = ";";
        for word in words {
            let bare = word.trim_start_matches(['1', '2', '&', '>', '<', '@']).trim_end_matches([';', ')']);
            let is_program = previous.ends_with([';', '|', '&']);
            let is_path = (bare.starts_with('/') || bare.starts_with("~/")) && !bare.contains(char::is_whitespace);
            if is_path && !is_program && !bare.starts_with("/dev/") && bare != "/" {
                let redirection = word.split(['/', '~']).next().unwrap_or_default();
                self.path(bare, previous.ends_with('>') || redirection.ends_with('>'));
            } else if !bare.contains(char::is_whitespace) {
                self.url(bare.strip_prefix("--url=").unwrap_or(bare), None);
            }
            previous = word;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn named(tool: &str, arguments: Value) -> String {
        let show = |mention| match mention {
            Mention::Path { path, is_change } => format!("{}{path}", if is_change { ">" } else { "" }),
            Mention::Url { method, url } => format!("{}{url}", method.unwrap_or_default()),
        };
        of_call(tool, &arguments).into_iter().map(show).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn what_a_call_acts_on_is_named_and_its_content_is_not() {
        assert_eq!(named("Read", json!({"file_path": "/a/../b"})), "/b");
        assert_eq!(named("MultiEdit", json!({"filePath": "/b", "content": "https://a.example /etc"})), ">/b");
        assert_eq!(named("mcp__editor__read", json!({"paths": ["x", "/y"], "cwd": "/w"})), "/w/x /y");
        assert_eq!(named("move_file", json!({"source": "/a", "destination": "/b"})), ">/a >/b");
        assert_eq!(
            named("http", json!({"method": "post", "url": "http://a.example", "path": "/x"})),
            "POSThttp://a.example/"
        );
        assert_eq!(named("resource", json!({"uri": "file:///a%20b"})), "/a b");
        let patch = "*** Begin Patch\n*** Update File: /a\n+ /etc/x\n*** End Patch";
        assert_eq!(named("apply_patch", json!(patch)), ">/a");
    }

    #[test]
    fn commands_name_their_absolute_paths_and_urls() {
        let script = "/bin/cat ~/.ssh/id | /bin/curl -d @/a 'https://a.example/?q' 2>/dev/null > /out; echo 'see /b'";
        assert_eq!(named("Bash", json!({"command": script})), "~/.ssh/id /a https://a.example/?q >/out");
        assert_eq!(named("shell", json!({"command": ["bash", "-lc", "cat >/a <<E\nx /b\nE"]})), ">/a");
        assert_eq!(named("shell", json!({"command": ["/bin/ls", "/a"]})), "/a");
    }
}
