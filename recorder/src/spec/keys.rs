//! Which kind of party takes which keys. A key that would have no effect is an error at its own line.

use anyhow::Result;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::reader::error_at;
use super::{HARNESS, PROCESS};

const HARNESS_KEYS: &[&str] = &["system", "max_steps", "options"];

/// The keys that only one kind of party takes: in its table, in a folder, and in its limits.
struct OwnKeys {
    table: &'static [&'static str],
    folder: &'static [&'static str],
    limits: &'static [&'static str],
    taker: &'static str,
}

const COMPONENT_KEYS: OwnKeys = OwnKeys {
    table: &["component", "wit", "stores"],
    folder: &[],
    limits: &["memory", "fuel", "handles"],
    taker: "a component, and this table describes a process",
};

const PROCESS_KEYS: OwnKeys = OwnKeys {
    table: &["command", "cwd", "home", "home_files", "watch"],
    folder: &["skip", "hide", "snapshot"],
    limits: &[],
    taker: "[process] or a tool with a `command`, and this table describes a component",
};

/// Checks the text of a spec whose tables are known to have the right types.
pub(super) fn check(text: &str) -> Result<()> {
    let document = DeTable::parse(text)?.into_inner();
    let top = |name| document.get(name).map(Spanned::get_ref);
    if let Some(harness) = top(HARNESS) {
        refuse_keys(text, harness, &PROCESS_KEYS)?;
    }
    if let Some(process) = top(PROCESS) {
        refuse_harness_keys(text, process)?;
        refuse_keys(text, process, &COMPONENT_KEYS)?;
    }
    for (name, tool) in top("tools").and_then(DeValue::as_table).into_iter().flatten() {
        let tool = tool.get_ref();
        let is_server = tool.get("command").is_some();
        let problem = match (is_server, tool.get("component")) {
            (true, Some(_)) => Some("a tool has a `component` or a `command`, not both"),
            (false, None) => Some("a tool needs a `component` or a `command`"),
            _ if name.get_ref() == PROCESS && (is_server || top(PROCESS).is_some()) => {
                Some("this tool cannot be named `process`, which is the name of [process]")
            }
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(error_at(text, name.span().start, problem));
        }
        refuse_harness_keys(text, tool)?;
        refuse_keys(text, tool, if is_server { &COMPONENT_KEYS } else { &PROCESS_KEYS })?;
    }
    Ok(())
}

fn refuse_harness_keys(text: &str, party: &DeValue) -> Result<()> {
    find(party, HARNESS_KEYS)
        .map_or(Ok(()), |(offset, _)| Err(error_at(text, offset, "this key belongs under [harness]")))
}

fn refuse_keys(text: &str, party: &DeValue, keys: &OwnKeys) -> Result<()> {
    let folders = party.get("folders").and_then(|folders| folders.get_ref().as_array());
    let found = find(party, keys.table)
        .or_else(|| folders?.iter().find_map(|folder| find(folder.get_ref(), keys.folder)))
        .or_else(|| find(party.get("limits")?.get_ref(), keys.limits));
    found.map_or(Ok(()), |(offset, key)| Err(error_at(text, offset, &format!("`{key}` is only for {}", keys.taker))))
}

/// The offset and name of the first of these keys that a table has.
fn find(table: &DeValue, names: &[&'static str]) -> Option<(usize, &'static str)> {
    let table = table.as_table()?;
    names.iter().filter_map(|name| Some((table.get_key_value(*name)?.0.span().start, *name))).min()
}
