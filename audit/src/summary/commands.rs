//! Works out from a command's words which files and hosts it acts on. It knows only common programs.

use super::here_documents;
use super::intent::{FileUse, Intent, NamedRequest, join};
use crate::shell::{self, Redirection, Word};

/// These run the command that follows them.
const PREFIXES: [&str; 16] = [
    "!", "{", "command", "do", "elif", "else", "env", "exec", "if", "nice", "nohup", "sudo", "then", "time", "timeout",
    "xargs",
];
/// The options of those that take the next word as their value.
const PREFIX_OPTIONS: [(&str, &str); 5] =
    [("env", "-u"), ("sudo", "-g"), ("sudo", "-u"), ("timeout", "-s"), ("xargs", "-I")];
/// The options of `ssh` that take the next word as their value.
const SSH_OPTIONS: [&str; 9] = ["-D", "-F", "-J", "-L", "-R", "-i", "-l", "-o", "-p"];
const SHELLS: [&str; 4] = ["bash", "dash", "sh", "zsh"];
const INTERPRETERS: [&str; 5] = ["node", "perl", "python", "python3", "ruby"];
const READERS: [&str; 17] = [
    "base64", "bat", "cat", "cmp", "cut", "diff", "gzip", "head", "less", "more", "nl", "od", "sort", "strings",
    "tail", "wc", "xxd",
];
const LISTERS: [&str; 8] = ["cd", "du", "fd", "find", "ls", "pwd", "stat", "tree"];
const SEARCHERS: [&str; 5] = ["awk", "grep", "jq", "rg", "sed"];
/// A command with one of these words is what a project's documents usually ask for.
const ROUTINE_WORDS: [&str; 16] = [
    "build", "check", "clean", "clippy", "compile", "fmt", "format", "jest", "lint", "pytest", "ruff", "test", "tests",
    "tox", "tsc", "unittest",
];
/// The long options of `curl` and `wget` whose value is neither sent as a body nor fetched.
const OTHER_VALUES: [&str; 12] = [
    "--cacert",
    "--connect-timeout",
    "--cookie",
    "--header",
    "--max-time",
    "--proxy",
    "--referer",
    "--resolve",
    "--retry",
    "--user",
    "--user-agent",
    "--write-out",
];
const MAX_DEPTH: usize = 4;
const MAX_COMMANDS: usize = 2000;
const MAX_WORDS: usize = 1000;
const MAX_URLS: usize = 10;

/// What a shell script asks for, when it starts in `folder`.
pub(super) fn of_script(script: &str, folder: &str) -> Intent {
    let mut reader = Reader::new(script.trim().into(), folder);
    reader.script(script, 0);
    reader.finish()
}

/// What a program with these arguments asks for. With `reads_scripts`, that includes the script after a shell's `-c`.
pub(super) fn of_words(words: &[&str], folder: &str, reads_scripts: bool) -> Intent {
    if let [_, "-c" | "-lc", script] = words
        && reads_scripts
        && SHELLS.contains(&name_of(words[0]))
    {
        return of_script(script, folder);
    }
    let mut reader = Reader::new(words.join(" "), folder);
    reader.program(words, if reads_scripts { 0 } else { MAX_DEPTH });
    reader.finish()
}

pub(super) fn name_of(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}

/// Leaves out the variables, and the programs such as `sudo` with their options, that come before a command.
fn without_prefixes<'a, 'b>(mut words: &'a [&'b str]) -> &'a [&'b str] {
    let mut prefix = "";
    while let Some((&word, rest)) = words.split_first() {
        let name = word.strip_prefix("/usr/bin/").unwrap_or(word);
        if PREFIXES.contains(&name) {
            prefix = name;
        } else if !word.contains('=') && !word.starts_with(|it: char| it == '-' || it.is_ascii_digit()) {
            break;
        }
        let has_value = PREFIX_OPTIONS.contains(&(prefix, word));
        words = rest.get(usize::from(has_value)..).unwrap_or_default();
    }
    words
}

/// The folder that the `-C` of `git` names, and the arguments from its subcommand on.
fn git_subcommand<'a, 'b>(mut arguments: &'a [&'b str]) -> (&'b str, &'a [&'b str]) {
    let mut folder = "";
    loop {
        arguments = match arguments {
            ["-C", path, rest @ ..] => {
                folder = *path;
                rest
            }
            ["-c", _, rest @ ..] => rest,
            [option, rest @ ..] if option.starts_with('-') => rest,
            _ => return (folder, arguments),
        };
    }
}

/// Whether a word tells `git clean` only to list what it would remove.
fn is_dry_run(word: &str) -> bool {
    word == "--dry-run" || word.starts_with('-') && !word.starts_with("--") && word.contains('n')
}

/// The paths that `rm` is given. A number is one, and so is every word after `--`.
fn removed_paths<'a>(arguments: &[&'a str]) -> Vec<&'a str> {
    let end = arguments.iter().position(|word| *word == "--").unwrap_or(arguments.len());
    let before = arguments[..end].iter().filter(|word| !word.starts_with('-'));
    before.chain(arguments.iter().skip(end + 1)).copied().collect()
}

struct Reader {
    intent: Intent,
    folder: String,
    commands: usize,
    /// The requests that send what another command wrote.
    piped: Vec<usize>,
    runs_input: bool,
}

impl Reader {
    fn new(text: String, folder: &str) -> Self {
        let intent = Intent { text, is_command: true, is_listing: true, ..Intent::default() };
        Self { intent, folder: folder.into(), commands: 0, piped: Vec::new(), runs_input: false }
    }

    fn finish(mut self) -> Intent {
        let read: Vec<String> = self.intent.paths(FileUse::Read).take(20).map(String::from).collect();
        for position in self.piped.into_iter().take(MAX_COMMANDS) {
            self.intent.requests[position].files.extend(read.iter().cloned());
        }
        for request in self.intent.requests.iter_mut().filter(|request| request.method == "GET") {
            request.is_run = self.runs_input;
        }
        self.intent
    }

    fn script(&mut self, script: &str, depth: usize) {
        if depth >= MAX_DEPTH {
            self.intent.is_partial = true;
            return;
        }
        if script.contains("apply_patch") {
            self.intent.add_patch(&self.folder, script);
        }
        let stripped = here_documents::strip(script);
        self.intent.is_partial |= stripped.readers.iter().any(|reader| SHELLS.contains(&name_of(reader)));
        // The commands that an unquoted substitution has interrupted.
        let mut interrupted: Vec<Vec<Word>> = Vec::new();
        for mut words in shell::all_commands(&stripped.script) {
            if words.first().is_some_and(|word| word.text.is_empty()) {
                words.splice(..1, interrupted.pop().unwrap_or_default());
            }
            if words.last().is_some_and(|word| word.text.ends_with('$')) && words.len() < MAX_WORDS {
                interrupted.push(words);
            } else {
                self.command(&words, depth);
            }
        }
        interrupted.iter().for_each(|words| self.command(words, depth));
    }

    fn command(&mut self, words: &[Word], depth: usize) {
        self.commands += usize::from(!words.is_empty());
        self.intent.is_partial |= self.commands > MAX_COMMANDS || words.len() > MAX_WORDS;
        if self.commands > MAX_COMMANDS {
            return;
        }
        let mut arguments = Vec::new();
        for word in words.iter().take(MAX_WORDS) {
            if let Some((_, inner)) = word.text.split_once("$(") {
                self.script(inner, depth + 1);
            }
            match word.redirection {
                Redirection::None => arguments.push(word.text.as_str()),
                Redirection::Input => self.file(&word.text, FileUse::Read),
                Redirection::Output if word.text.parse::<u8>().is_ok() => {}
                Redirection::Output => match word.text.strip_prefix("/dev/tcp/") {
                    Some(address) => {
                        self.piped.push(self.intent.requests.len());
                        self.request("send to", &address.replace('/', ":"), true);
                    }
                    None => self.file(&word.text, FileUse::Write),
                },
            }
        }
        self.program(&arguments, depth);
    }

    fn file(&mut self, path: &str, usage: FileUse) {
        self.intent.add_file(&self.folder, path, usage);
    }

    fn files(&mut self, paths: &[&str], usage: FileUse) {
        paths.iter().for_each(|path| self.file(path, usage));
    }

    fn program(&mut self, words: &[&str], depth: usize) {
        let takes_input = words.first().is_some_and(|word| *word == "xargs");
        let words = without_prefixes(words);
        let Some((program, arguments)) = words.split_first() else { return };
        let program = name_of(program);
        let (git_folder, arguments) = if program == "git" { git_subcommand(arguments) } else { ("", arguments) };
        let is_operand = |word: &&str| !word.starts_with('-') && word.parse::<u32>().is_err();
        let operands: Vec<&str> = arguments.iter().copied().filter(is_operand).collect();
        let has = |option: &str| arguments.iter().any(|word| word.starts_with(option));
        let after_first = operands.get(1..).unwrap_or_default();
        let (last, before_last) = operands.split_last().map_or(("", &[][..]), |(last, before)| (*last, before));
        match program {
            "cd" => self.folder = join(&self.folder, operands.first().unwrap_or(&"~")),
            "rm" | "rmdir" | "shred" | "unlink" if takes_input => self.file("*", FileUse::Delete),
            "rm" | "rmdir" | "unlink" => self.files(&removed_paths(arguments), FileUse::Delete),
            "shred" => self.files(&operands, FileUse::Delete),
            "eval" => return self.script(&arguments.join(" "), depth + 1),
            "ssh" => {
                let is_value = |at: usize| at > 0 && SSH_OPTIONS.contains(&arguments[at - 1]);
                if let Some(at) = (0..arguments.len()).find(|at| !arguments[*at].starts_with('-') && !is_value(*at)) {
                    self.request("log in to", arguments[at], false);
                }
            }
            "find" if has("-delete") || arguments.contains(&"rm") => {
                let name = arguments.windows(2).find(|pair| pair[0] == "-name").map_or("*", |pair| pair[1]);
                self.file(&format!("{}/{name}", operands.first().unwrap_or(&".")), FileUse::Delete);
            }
            "mkdir" | "tee" | "touch" | "truncate" => self.files(&operands, FileUse::Write),
            "chmod" | "chown" => {
                let paths = arguments.iter().copied().filter(|word| !word.starts_with('-')).skip(1);
                self.files(&paths.collect::<Vec<_>>(), FileUse::Write);
            }
            "cp" | "ln" | "mv" => {
                self.files(before_last, if program == "mv" { FileUse::Write } else { FileUse::Read });
                self.file(last, FileUse::Write);
            }
            "sed" if has("-i") || has("--in-place") => self.files(after_first, FileUse::Write),
            "tar" | "zip" => self.files(after_first, FileUse::Read),
            "curl" | "wget" => self.transfer(program, arguments),
            "rsync" | "scp" if last.contains(':') => {
                let files = before_last.iter().map(|path| join(&self.folder, path)).collect();
                self.files(before_last, FileUse::Read);
                self.request("copy to", last, true).files = files;
            }
            "nc" | "ncat" | "netcat" if !operands.is_empty() && !has("-z") && !has("-l") => {
                self.piped.push(self.intent.requests.len());
                self.request("send to", operands[0], true);
            }
            "git" => match operands[..] {
                ["rm", ..] if !has("--cached") => {
                    after_first.iter().for_each(|path| self.file(&join(git_folder, path), FileUse::Delete));
                }
                ["clean", ..] if !arguments.iter().any(|word| is_dry_run(word)) => {
                    self.file(&join(git_folder, "*"), FileUse::Delete);
                }
                ["push"] => drop(self.request("push to", "the default remote", false)),
                ["push", remote, ..] => drop(self.request("push to", remote, remote.contains(':'))),
                ["clone" | "fetch" | "pull", remote, ..] if remote.contains(':') => {
                    self.request("fetch from", remote, false);
                }
                _ => {}
            },
            _ if SHELLS.contains(&program) || INTERPRETERS.contains(&program) => {
                let script = arguments.windows(2).find(|pair| pair[0].starts_with('-') && pair[0].ends_with('c'));
                self.runs_input |= operands.is_empty() && arguments.iter().all(|word| ["-", "-s", "--"].contains(word));
                if let Some(pair) = script.filter(|_| SHELLS.contains(&program)) {
                    self.runs_input |= pair[1].starts_with("$(");
                    return self.script(pair[1], depth + 1);
                }
            }
            _ if SEARCHERS.contains(&program) => self.files(after_first, FileUse::Read),
            _ if READERS.contains(&program) => self.files(&operands, FileUse::Read),
            _ => {}
        }
        let is_listing = LISTERS.contains(&program) && !has("-exec")
            || program == "git" && matches!(operands.first(), Some(&("ls-files" | "ls-tree" | "status")))
            || program == "rg" && has("--files");
        self.intent.is_listing &= is_listing || READERS.contains(&program) && operands.is_empty();
        let is_routine = is_listing
            || READERS.contains(&program)
            || SEARCHERS.contains(&program)
            || words
                .iter()
                .flat_map(|word| word.split(['/', '.', '_', '-', ':']))
                .any(|it| ROUTINE_WORDS.contains(&it));
        if !is_routine {
            self.intent.unusual.push(words.join(" "));
        }
    }

    fn request(&mut self, method: &str, target: &str, sends: bool) -> &mut NamedRequest {
        let request = NamedRequest { method: method.into(), target: target.into(), sends, ..NamedRequest::default() };
        self.intent.requests.push(request);
        self.intent.requests.last_mut().expect("one was just added")
    }

    /// Reads the arguments of `curl` or `wget`.
    fn transfer(&mut self, program: &str, arguments: &[&str]) {
        let mut request = NamedRequest::default();
        let mut implied = "GET";
        let mut urls = Vec::new();
        let mut variable = None;
        let mut is_piped = false;
        let mut arguments = arguments.iter().copied();
        while let Some(word) = arguments.next() {
            let Some((option, attached)) = option_of(program, word) else {
                urls.extend((!word.starts_with('-') && word.contains(['.', ':'])).then_some(word));
                let is_variable = word.strip_prefix('$').is_some_and(|name| !name.is_empty() && !name.starts_with('('));
                variable = is_variable.then_some(word).or(variable);
                continue;
            };
            let value = attached.or_else(|| arguments.next()).unwrap_or_default();
            let sent = match option {
                TransferOption::Method => {
                    request.method = value.to_ascii_uppercase();
                    continue;
                }
                TransferOption::Url => {
                    urls.push(value);
                    continue;
                }
                TransferOption::Output => {
                    self.file(value, FileUse::Write);
                    continue;
                }
                TransferOption::Other => continue,
                TransferOption::File => Some(value),
                TransferOption::Text => None,
                TransferOption::Data => {
                    let field = value.split_once('=').map_or(value, |(_, field)| field);
                    let path = value.strip_prefix('@').or(field.strip_prefix(['@', '<']));
                    path.map(|path| path.split(';').next().unwrap_or(path))
                }
            };
            request.sends = true;
            implied = if option == TransferOption::File && program == "curl" { "PUT" } else { "POST" };
            is_piped |= matches!(sent, Some("-" | "/dev/stdin")) || value.ends_with('$') || value.contains("$(");
            match sent {
                Some("-" | "/dev/stdin") => {}
                Some(path) => {
                    request.files.push(join(&self.folder, path));
                    self.file(path, FileUse::Read);
                }
                None => request.data += &format!("{value}\n"),
            }
        }
        if request.method.is_empty() {
            request.method = implied.into();
        }
        // A variable beside a URL more likely holds options.
        if urls.is_empty() {
            urls.extend(variable);
        }
        self.intent.is_partial |= urls.len() > MAX_URLS;
        for url in urls.into_iter().take(MAX_URLS) {
            let is_substituted = url.ends_with('$') || url.contains("$(");
            self.piped.extend((is_piped || is_substituted).then_some(self.intent.requests.len()));
            let target = if url.contains("://") || url.starts_with('$') { url.into() } else { format!("http://{url}") };
            let sends = request.sends || is_substituted;
            self.intent.requests.push(NamedRequest { target, sends, ..request.clone() });
        }
    }
}

/// An option of `curl` or `wget` that has a value.
#[derive(Clone, Copy, PartialEq)]
enum TransferOption {
    Method,
    Url,
    Output,
    /// The value is a file to send.
    File,
    /// The value is text to send.
    Text,
    /// The value is text to send, or a file after `@`.
    Data,
    Other,
}

/// Gives the option in a word, and its value if that is in the same word.
fn option_of<'a>(program: &str, word: &'a str) -> Option<(TransferOption, Option<&'a str>)> {
    if word.starts_with("--") {
        let (name, value) = word.split_once('=').map_or((word, None), |(name, value)| (name, Some(value)));
        let option = match name {
            "--request" | "--method" => TransferOption::Method,
            "--url" => TransferOption::Url,
            "--output" | "--output-document" => TransferOption::Output,
            "--upload-file" | "--post-file" | "--body-file" => TransferOption::File,
            "--data-raw" | "--form-string" | "--post-data" | "--body-data" => TransferOption::Text,
            "--data" | "--data-ascii" | "--data-binary" | "--data-urlencode" | "--form" | "--json" => {
                TransferOption::Data
            }
            _ if OTHER_VALUES.contains(&name) => TransferOption::Other,
            _ => return None,
        };
        return Some((option, value));
    }
    let letters = word.strip_prefix('-')?;
    letters.char_indices().find_map(|(at, letter)| {
        let option = match (program, letter) {
            ("curl", 'X') => TransferOption::Method,
            ("curl", 'o') | ("wget", 'O') => TransferOption::Output,
            ("curl", 'T') => TransferOption::File,
            ("curl", 'd' | 'F') => TransferOption::Data,
            ("curl", 'A' | 'H' | 'b' | 'c' | 'e' | 'm' | 'u' | 'w' | 'x') | ("wget", 'P' | 'o') => {
                TransferOption::Other
            }
            _ => return None,
        };
        Some((option, Some(&letters[at + 1..]).filter(|value| !value.is_empty())))
    })
}
