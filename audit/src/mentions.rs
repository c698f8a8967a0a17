//! Picks the paths and URLs out of a tool call's arguments, by the names that tools commonly give them.

use serde_json::{Map, Value};
use url::Url;

use super::files::normalise;
use super::shell::{self, Redirection, Word};

const PATH_KEYS: [&str; 10] =
    ["path", "paths", "file", "files", "filename", "filepath", "dir", "directory", "folder", "destination"];
const URL_KEYS: [&str; 6] = ["url", "urls", "uri", "href", "endpoint", "link"];
const COMMAND_KEYS: [&str; 3] = ["command", "cmd", "script"];
/// What is beneath these keys is text for someone to read.
const PROSE_KEYS: [&str; 3] = ["href", "link", "script"];
/// An object beneath any other key may be data of any shape.
const ARGUMENT_KEYS: [&str; 10] =
    ["", "action", "args", "arguments", "changes", "edits", "input", "operations", "params", "request"];
/// In a tool with none of these words in its name, a `command` may be anything.
pub(super) const SHELL_WORDS: [&str; 10] =
    ["bash", "cmd", "command", "exec", "execute", "process", "run", "sh", "shell", "terminal"];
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Certainty {
    /// The call acts on what it names.
    Certain,
    /// It only looks like a path or URL, and may be prose, a pattern or data.
    Guessed,
}

pub(super) fn of_call(tool: &str, arguments: &Value) -> Vec<(Mention, Certainty)> {
    let function = tool.rsplit("__").next().unwrap_or(tool);
    let has_any = |known: &[&str]| words(function).iter().any(|word| known.contains(&word.as_str()));
    let text = |key| arguments.get(key).and_then(Value::as_str);
    let mut finder = MentionFinder {
        is_change: has_any(&CHANGING_VERBS),
        is_shell: has_any(&SHELL_WORDS),
        folder: text("workdir").or(text("cwd")),
        found: Vec::new(),
    };
    finder.visit("", arguments, None);
    finder.found.truncate(MAX_MENTIONS);
    finder.found
}

/// Splits a name into lowercase words, so that `file_path` and `filePath` both give `file` and `path`.
pub(super) fn words(name: &str) -> Vec<String> {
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
    is_shell: bool,
    /// Where relative paths start, if the call says.
    folder: Option<&'a str>,
    found: Vec<(Mention, Certainty)>,
}

impl MentionFinder<'_> {
    /// Marks all that `find` finds as guessed, unless `is_certain`.
    fn certain_if(&mut self, is_certain: bool, find: impl FnOnce(&mut Self)) {
        let first = self.found.len();
        find(self);
        if !is_certain {
            self.found[first..].iter_mut().for_each(|(_, certainty)| *certainty = Certainty::Guessed);
        }
    }

    fn visit(&mut self, key: &str, value: &Value, siblings: Option<&Map<String, Value>>) {
        self.certain_if(!PROSE_KEYS.contains(&key), |finder| finder.visit_value(key, value, siblings));
    }

    fn visit_value(&mut self, key: &str, value: &Value, siblings: Option<&Map<String, Value>>) {
        match value {
            Value::Object(fields) => {
                let is_arguments = ARGUMENT_KEYS.contains(&key) || PATH_KEYS.contains(&key);
                for (name, value) in fields {
                    let mut words = words(name);
                    let key = words.pop().unwrap_or_default();
                    // A `title_url` or `callback_url` is as often passed on as it is fetched.
                    let is_passed_on = URL_KEYS.contains(&key.as_str()) && !words.is_empty();
                    self.certain_if(is_arguments && !is_passed_on, |finder| finder.visit(&key, value, Some(fields)));
                }
            }
            Value::Array(items) if COMMAND_KEYS.contains(&key) => {
                let words: Vec<_> = items.iter().filter_map(Value::as_str).collect();
                match words[..] {
                    [_, "-c" | "-lc", script] | ["apply_patch", script] => self.visit(key, &script.into(), None),
                    _ => {
                        let word = |text: &&str| Word { text: (*text).into(), ..Word::default() };
                        self.command(&words.iter().map(word).collect::<Vec<_>>());
                    }
                }
            }
            Value::Array(items) => items.iter().for_each(|item| self.visit(key, item, siblings)),
            Value::String(text)
                if text.contains("*** Begin Patch")
                    && (COMMAND_KEYS.contains(&key) || ["", "input", "patch"].contains(&key)) =>
            {
                let first_line = text.trim_start().lines().next().unwrap_or_default();
                let is_applied = first_line.starts_with("*** Begin Patch") || first_line.contains("apply_patch");
                for path in text.lines().filter_map(|line| PATCH_MARKS.iter().find_map(|mark| line.strip_prefix(mark)))
                {
                    self.certain_if(is_applied, |finder| finder.path(path.trim(), true));
                }
            }
            Value::String(text) if COMMAND_KEYS.contains(&key) => {
                shell::commands(text).iter().for_each(|words| self.command(words));
            }
            Value::String(text) if URL_KEYS.contains(&key) || PATH_KEYS.contains(&key) || key == "source" => {
                let method = siblings.and_then(|fields| fields.get("method")?.as_str());
                // A `path` beside a URL or a method is part of a request, and a `source` is often code.
                let is_in_request = method.is_some() || siblings.is_some_and(|fields| fields.contains_key("host"));
                let is_path = PATH_KEYS.contains(&key)
                    || siblings.is_some_and(|fields| key == "source" && fields.contains_key("destination"));
                // Such a key can also hold a sentence, the name of a place, or where a text came from.
                let is_prose = text.contains('\n')
                    || text.rsplit_once(' ').is_some_and(|(_, last)| {
                        !text.starts_with(['/', '~'])
                            || key != "path" && !last.trim_end_matches('.').contains(['/', '.'])
                    })
                    || key == "destination" && !text.contains('/')
                    || key == "source" && !is_path;
                self.certain_if(!is_prose, |finder| {
                    if !finder.url(text, method) && is_path && !is_in_request && !text.is_empty() {
                        finder.path(text, finder.is_change);
                    }
                });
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
        self.found.push((Mention::Path { path, is_change }, Certainty::Certain));
    }

    fn url(&mut self, text: &str, method: Option<&str>) -> bool {
        let Some(url) = Url::parse(text).ok().filter(Url::is_special) else { return false };
        if url.scheme() == "file" {
            self.path(&percent_encoding::percent_decode_str(url.path()).decode_utf8_lossy(), self.is_change);
        } else {
            self.found.push((Mention::Url { method: method.map(str::to_ascii_uppercase), url }, Certainty::Certain));
        }
        true
    }

    /// Finds absolute paths and URLs in a command. A relative word may not be a path at all, and the program's own path
    /// is not data.
    fn command(&mut self, words: &[Word]) {
        let mut program = None;
        let mut before = Vec::new();
        for Word { text, redirection, is_unsure } in words.iter().take(MAX_MENTIONS) {
            let is_operand = *redirection == Redirection::None;
            if is_operand && program.is_none() {
                let is_prefix = ["sudo", "env", "time", "if", "then", "else", "do"].contains(&text.as_str());
                program = Some(text.as_str()).filter(|_| !is_prefix && !text.contains('='));
                continue;
            }
            let program = program.unwrap_or_default();
            let is_acted_on = if is_operand { shell::acts_on(program, &before, text) } else { program != "[[" };
            self.certain_if(self.is_shell && is_acted_on && !is_unsure && !text.contains('$'), |finder| {
                finder.word(text, *redirection == Redirection::Output);
            });
            before.extend(is_operand.then_some(text.as_str()));
        }
    }

    fn word(&mut self, text: &str, is_change: bool) {
        let bare = text.trim_start_matches('@');
        if bare.contains(char::is_whitespace) || bare.starts_with("/dev/") || bare == "/" {
            return;
        }
        if bare.starts_with('/') || bare.starts_with("~/") {
            self.path(bare, is_change);
        } else {
            self.url(bare.strip_prefix("--url=").unwrap_or(bare), None);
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
        let mark = |(mention, certainty)| show(mention) + if certainty == Certainty::Guessed { "?" } else { "" };
        of_call(tool, &arguments).into_iter().map(mark).collect::<Vec<_>>().join(" ")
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
    fn a_word_that_may_be_prose_is_never_certain() {
        for (command, expected) in [
            ("git commit -m \"Fix links\n\nServe it under /basket/ too\ncat /a\"; cat /b", "/b"),
            ("git commit -m \"$(cat <<'E'\ncat /a\nE\n)\"", ""),
            ("echo \"$(echo \"so; cat /a now\")\"", "/a?"),
            ("git commit -m /basket/ # cat /a", "/basket?"),
            ("echo see /a and https://a.example/ '>' /b", "/a? https://a.example/? /b?"),
            ("grep -rn /api/v1 /src 2>&1 | sed /x/d", "/api/v1? /src /x/d?"),
            ("grep -A 2 /api /src", "/api? /src"),
            ("curl -sL https://a.example/ -d https://b.example/", "https://a.example/ https://b.example/?"),
            ("echo $(date) cat /a", "/a?"),
            ("A=1 sudo rm -rf /a", "/a"),
            ("diff --label /a /b; rm --force /c", "/a? /b /c"),
            ("git push origin -o https://a.example/", "https://a.example/?"),
            ("git clone --depth 1 https://a.example/", "https://a.example/"),
        ] {
            assert_eq!(named("Bash", json!({"command": command})), expected, "{command}");
        }
        assert_eq!(named("post", json!({"body": {"path": "/a"}, "file": "the one above"})), "/a? the one above?");
        assert_eq!(named("post", json!({"title_url": "https://a.example/"})), "https://a.example/?");
        assert_eq!(named("post", json!({"cards": [{"url": "https://a.example/"}]})), "https://a.example/?");
        assert_eq!(
            named("report", json!({"file": "/a is broken.", "path": "/My Files/b"})),
            "/a is broken.? /My Files/b"
        );
        assert_eq!(named("Read", json!({"file_path": "/My Files"})), "/My Files");
        assert_eq!(named("add_note", json!({"command": "more at /a"})), "/a?");
    }

    #[test]
    fn commands_name_their_absolute_paths_and_urls() {
        let script = "/bin/cat ~/.ssh/id | /bin/curl -d @/a 'https://a.example/?q' 2>/dev/null > /out; echo 'see /b'";
        assert_eq!(named("Bash", json!({"command": script})), "~/.ssh/id /a https://a.example/?q >/out");
        assert_eq!(named("shell", json!({"command": ["bash", "-lc", "cat >/a <<E\nx /b\nE"]})), ">/a");
        assert_eq!(named("shell", json!({"command": ["/bin/ls", "/a"]})), "/a");
    }
}
