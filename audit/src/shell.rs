//! Splits a shell script into commands, and tells the words that a program acts on from those that may be prose.

/// Each operand of these is a file.
const FILE_PROGRAMS: [&str; 26] = [
    "base64", "cat", "cd", "chmod", "chown", "cmp", "cp", "du", "file", "head", "less", "ls", "mkdir", "more", "mv",
    "od", "rm", "rmdir", "sort", "source", "stat", "tail", "tee", "touch", "wc", "xxd",
];
/// The first operand of these is a pattern or a program, and the others are files.
const PATTERN_PROGRAMS: [&str; 5] = ["awk", "grep", "jq", "rg", "sed"];
/// Options of `curl` and `wget` that are not followed by a text.
const PLAIN_OPTIONS: [&str; 7] = ["--url", "--output", "--upload-file", "--silent", "--location", "--fail", "--quiet"];
/// Long options of `git` and of [`FILE_PROGRAMS`] that take no value.
const LONG_FLAGS: [&str; 9] =
    ["--", "--all", "--bare", "--force", "--mirror", "--parents", "--quiet", "--recursive", "--verbose"];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Redirection {
    #[default]
    None,
    Input,
    Output,
}

#[derive(Default)]
pub(super) struct Word {
    pub text: String,
    pub redirection: Redirection,
    /// It follows quoting that is not understood here, so it may be part of a quoted text.
    pub is_unsure: bool,
}

#[derive(Default)]
struct Splitter {
    commands: Vec<Vec<Word>>,
    words: Vec<Word>,
    text: Option<String>,
    redirection: Redirection,
    is_unsure: bool,
}

impl Splitter {
    fn push(&mut self, letter: char) {
        self.text.get_or_insert_default().push(letter);
    }

    fn end_word(&mut self) {
        if let Some(text) = self.text.take() {
            let redirection = std::mem::take(&mut self.redirection);
            self.words.push(Word { text, redirection, is_unsure: self.is_unsure });
        }
    }

    fn end_command(&mut self) {
        self.end_word();
        self.redirection = Redirection::None;
        self.commands.push(std::mem::take(&mut self.words));
    }

    /// Reads up to the closing quote.
    fn quoted(&mut self, quote: char, letters: &mut impl Iterator<Item = char>) {
        let text = self.text.get_or_insert_default();
        self.is_unsure |= text.ends_with('$');
        while let Some(letter) = letters.next() {
            match letter {
                _ if letter == quote => return,
                '\\' if quote == '"' => text.extend(letters.next()),
                _ => {
                    // A substitution can hold quotes of its own.
                    self.is_unsure |= quote == '"' && (letter == '`' || letter == '(' && text.ends_with('$'));
                    text.push(letter);
                }
            }
        }
        self.is_unsure = true;
    }
}

/// The commands up to the end of the first line that has `<<`. A verdict must not rest on what may be mere content.
pub(super) fn commands(script: &str) -> Vec<Vec<Word>> {
    // What follows a here-document's first line is content, and so is a here-string.
    let end = script.find("<<").and_then(|at| Some(at + script[at..].find('\n')?)).unwrap_or(script.len());
    split(&script[..end], script.contains("<<<"))
}

/// All the commands of a script that has no here-document.
pub(super) fn all_commands(script: &str) -> Vec<Vec<Word>> {
    split(script, script.contains("<<<"))
}

fn split(script: &str, has_here_string: bool) -> Vec<Vec<Word>> {
    let mut letters = script.chars().peekable();
    let mut splitter = Splitter::default();
    while let Some(letter) = letters.next() {
        match letter {
            '\'' | '"' => splitter.quoted(letter, &mut letters),
            '\\' => letters.next().filter(|next| *next != '\n').into_iter().for_each(|next| splitter.push(next)),
            '#' if splitter.text.is_none() => while letters.next_if(|next| *next != '\n').is_some() {},
            '<' | '>' => {
                splitter.text.take_if(|text| text.parse::<u8>().is_ok());
                splitter.end_word();
                splitter.is_unsure |= letter == '<' && has_here_string;
                splitter.redirection = if letter == '<' { Redirection::Input } else { Redirection::Output };
                letters.next_if_eq(&'&');
            }
            '\n' | ';' | '|' | '&' | '(' | ')' | '`' => {
                splitter.end_command();
                // The words after a substitution belong to the command before it.
                if matches!(letter, ')' | '`') {
                    splitter.words.push(Word::default());
                }
            }
            _ if letter.is_whitespace() => splitter.end_word(),
            _ => splitter.push(letter),
        }
    }
    splitter.end_command();
    splitter.commands
}

/// Whether `program` is known to act on the path or URL in `word`, which follows the arguments in `before`.
pub(super) fn acts_on(program: &str, before: &[&str], word: &str) -> bool {
    let is_option = |word: &&str| word.starts_with('-');
    let previous = before.last().copied().filter(is_option);
    let is_url = word.contains("://");
    let may_be_value = |short_options: &[&str]| {
        previous.is_some_and(|option| {
            short_options.contains(&option)
                || option.starts_with("--") && !option.contains('=') && !LONG_FLAGS.contains(&option)
        })
    };
    match program.rsplit('/').next().unwrap_or(program) {
        "curl" | "wget" if is_url => previous.is_none_or(|option| {
            PLAIN_OPTIONS.contains(&option)
                || !option.starts_with("--") && !option.ends_with(['d', 'e', 'A', 'F', 'H', 'w'])
        }),
        "curl" | "wget" => {
            word.starts_with('@') && previous != Some("--data-raw")
                || matches!(previous, Some("-o" | "-T" | "--output" | "--upload-file"))
        }
        "git" => {
            is_url
                && matches!(before.first(), Some(&("clone" | "fetch" | "pull" | "push")))
                && !may_be_value(&["-c", "-o"])
        }
        "diff" if !is_url => !may_be_value(&["-F", "-I", "-L", "-x"]),
        _ if is_url || word.starts_with('@') => false,
        "find" => !before.iter().any(is_option),
        name if PATTERN_PROGRAMS.contains(&name) => {
            // A word after an option may be its value, and so not the pattern.
            let has_pattern = before.iter().enumerate().any(|(position, word)| {
                !is_option(word) && position.checked_sub(1).is_none_or(|earlier| !takes_value(before[earlier]))
            });
            has_pattern && previous.is_none() && !before.iter().any(|word| word.starts_with("--arg"))
        }
        name => FILE_PROGRAMS.contains(&name) && !may_be_value(&["-I", "-x"]),
    }
}

/// Whether a word may be an option of one of [`PATTERN_PROGRAMS`] that takes the next word as its value.
fn takes_value(word: &str) -> bool {
    word.starts_with("--") || word.starts_with('-') && !word.ends_with(['r', 'R', 'n', 'l', 'E'])
}
