//! Removes parts of a TOML document. A comment on a removed line goes with it, and one on a line of its own stays.
//!
//! `toml_edit` keeps the comments above an entry as part of that entry. So an entry with a line of its own is only
//! marked, and the marked lines are dropped from the text.

use toml_edit::{Array, DocumentMut, InlineTable, Item, RawString, Table, Value};

/// No valid TOML holds this character.
const MARK: &str = "\0";

/// The text of the document, without what was removed.
pub(super) fn render(document: &DocumentMut) -> String {
    let text = document.to_string();
    let mut kept: Vec<&str> = Vec::new();
    let mut follows_removal = false;
    let is_blank = |line: &str| line.trim().is_empty();
    for line in text.split_inclusive('\n') {
        let doubles_a_gap = follows_removal && is_blank(line) && kept.last().is_none_or(|last| is_blank(last));
        follows_removal = line.contains(MARK) || doubles_a_gap;
        kept.extend((!follows_removal).then_some(line));
    }
    kept.pop_if(|last| follows_removal && is_blank(last));
    kept.concat()
}

/// Removes a key from a table of any form.
pub(super) fn remove(table: &mut Item, key: &str) {
    match table {
        Item::Table(table) => table.get_mut(key).into_iter().for_each(mark),
        Item::Value(Value::InlineTable(table)) if has_a_line_for_each_key(table) => {
            if let Some(value) = table.get_mut(key) {
                let suffix = format!("{MARK}{}", text(value.decor().suffix()));
                *value = Value::from(0).decorated("", suffix);
            }
        }
        Item::Value(Value::InlineTable(table)) => {
            let last_suffix = table.iter().last().and_then(|(_, value)| value.decor().suffix().cloned());
            table.remove(key);
            if let Some(((_, last), suffix)) = table.iter_mut().last().zip(last_suffix) {
                last.decor_mut().set_suffix(suffix);
            }
        }
        _ => {}
    }
}

/// Whether an inline table has no dotted key, and each of its keys and its closing brace begins a line.
fn has_a_line_for_each_key(table: &InlineTable) -> bool {
    let entries = table.get_values();
    let last_suffix = entries.last().map(|(_, value)| text(value.decor().suffix())).unwrap_or_default();
    let last_gap = last_suffix + &text(Some(table.trailing()));
    !table.is_dotted()
        && last_gap.contains('\n')
        && entries.iter().all(|(path, _)| path.len() == 1 && text(path[0].leaf_decor().prefix()).contains('\n'))
}

fn text(raw: Option<&RawString>) -> String {
    raw.and_then(RawString::as_str).unwrap_or_default().to_owned()
}

fn mark(item: &mut Item) {
    match item {
        Item::Value(value) => *value = Value::from(0).decorated("", MARK),
        Item::Table(table) => mark_table(table),
        Item::ArrayOfTables(tables) => tables.iter_mut().for_each(mark_table),
        Item::None => {}
    }
}

/// Removes a table that has a header or dotted keys.
pub(super) fn mark_table(table: &mut Table) {
    table.decor_mut().set_suffix(MARK);
    table.iter_mut().for_each(|(_, item)| mark(item));
}

/// Puts in the place of each value of an array the values that `replace` gives for it, which may be none.
pub(super) fn replace_values(array: &mut Array, mut replace: impl FnMut(usize, &Value) -> Vec<Value>) {
    let old: Vec<Value> = array.iter().cloned().collect();
    // Each gap is the space and comments before a value, or before the closing bracket.
    let mut gaps: Vec<String> = old.iter().map(|value| text(value.decor().prefix())).collect();
    let last_suffix = old.last().filter(|_| !array.trailing_comma()).map(|last| text(last.decor().suffix()));
    gaps.push(last_suffix.unwrap_or_default() + &text(Some(array.trailing())));

    array.clear();
    let mut gap = gaps[0].clone();
    for (index, value) in old.iter().enumerate() {
        let next = &gaps[index + 1];
        let is_last = index + 1 == old.len();
        let new = replace(index, value);
        if new.is_empty() {
            gap = match (gap.rfind('\n'), next.find('\n')) {
                (Some(line_start), Some(line_end)) => format!("{}{}", &gap[..line_start], &next[line_end..]),
                (None, line_end) if is_last || line_end.is_some() => next.clone(),
                _ => gap,
            };
            continue;
        }
        let separator = gap.rfind('\n').map_or(" ", |line_start| &gap[line_start..]).to_owned();
        let suffix = if is_last && !array.trailing_comma() { String::new() } else { text(value.decor().suffix()) };
        for value in new {
            array.push_formatted(value.decorated(std::mem::replace(&mut gap, separator.clone()), suffix.clone()));
        }
        gap = next.clone();
    }
    array.set_trailing(gap);
}
