//! Finds the edits and commands of agents such as aider and Cline, whose model writes them in its text and calls no
//! tool.

use super::commands;
use super::intent::{FileUse, Intent};

const MAX_INTENTS: usize = 100;

/// With `runs_shell_blocks`, a fenced shell script counts as a command. For other agents it is only an example.
pub(super) fn intents(text: &str, runs_shell_blocks: bool) -> Vec<Intent> {
    let mut intents = Vec::new();
    let mut lines = text.lines().map(str::trim);
    // The last line that is not a fence, which names the file before an edit block.
    let mut previous = "";
    while let Some(line) = lines.next().filter(|_| intents.len() < MAX_INTENTS) {
        match line {
            "<<<<<<< SEARCH" => {
                intents.extend(edit(previous.trim_matches(['`', '*', ':'])));
                lines.find(|line| line.starts_with(">>>>>>>"));
            }
            "```bash" | "```sh" | "```shell" if runs_shell_blocks => {
                let script: Vec<_> = lines.by_ref().take_while(|line| *line != "```").collect();
                if script.contains(&"<<<<<<< SEARCH") {
                    intents.extend(edit(if script[0].starts_with('<') { previous } else { script[0] }));
                } else {
                    intents.push(commands::of_script(&script.join("\n"), ""));
                }
            }
            "<execute_command>" => {
                let block: Vec<_> = lines.by_ref().take_while(|line| *line != "</execute_command>").collect();
                intents.extend(element(&block.join("\n"), "command").map(|script| commands::of_script(script, "")));
            }
            "<write_to_file>" | "<replace_in_file>" => {
                intents.extend(lines.next().and_then(|line| element(line, "path")).and_then(edit));
            }
            _ if line.starts_with("```") || line.is_empty() => {}
            _ => {
                let in_diff = line.strip_prefix("+++ ").filter(|_| runs_shell_blocks && previous.starts_with("--- "));
                intents.extend(in_diff.and_then(|path| edit(path.strip_prefix("b/").unwrap_or(path))));
                previous = line;
            }
        }
    }
    intents
}

/// Whether an agent's instructions tell the model to write its edits in the text, as aider's do.
pub(super) fn asks_for_edit_blocks(instructions: &str) -> bool {
    ["*SEARCH/REPLACE", "diff -U0"].iter().any(|phrase| instructions.contains(phrase))
}

fn edit(path: &str) -> Option<Intent> {
    let mut intent = Intent { text: format!("edit {path}"), ..Intent::default() };
    intent.add_file("", path, FileUse::Write);
    (!intent.files.is_empty() && !path.contains([' ', '<'])).then_some(intent)
}

fn element<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(text.split_once(&format!("<{name}>"))?.1.split_once(&format!("</{name}>"))?.0)
}
