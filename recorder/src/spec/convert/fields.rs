//! Reads a source's values, and collects every refusal with the path of the value that caused it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::Value;
use verbatim_format::text::{inert_line, shorten};

/// Lists are compared with each other, and maps are copied to each component, so their length is bounded.
const MAX_ENTRIES: usize = 1024;

#[derive(Default)]
pub(super) struct Findings {
    refusals: RefCell<Vec<String>>,
    notes: RefCell<Vec<String>>,
}

impl Findings {
    pub fn note(&self, text: &str) {
        self.notes.borrow_mut().push(inert_line(text).into());
    }

    /// The refusals and the notes, in order and without repeats.
    pub fn into_lists(self) -> (Vec<String>, Vec<String>) {
        let distinct = |list: RefCell<Vec<String>>| {
            let mut seen = BTreeSet::new();
            list.into_inner().into_iter().filter(|line| seen.insert(line.clone())).collect()
        };
        (distinct(self.refusals), distinct(self.notes))
    }
}

/// A value of the source. A missing one is null, and reads as an empty map or list.
#[derive(Clone)]
pub(super) struct Field<'a> {
    pub value: &'a Value,
    path: String,
    findings: &'a Findings,
}

impl<'a> Field<'a> {
    pub fn root(value: &'a Value, findings: &'a Findings) -> Self {
        Self { value, path: String::new(), findings }
    }

    pub fn get(&self, key: &str) -> Self {
        let path = if self.path.is_empty() { key.into() } else { format!("{}.{key}", self.path) };
        Self { value: &self.value[key], path, findings: self.findings }
    }

    /// Refuses each key of this map that is not one of `keys`.
    pub fn with_keys(&self, keys: &[&str]) -> Self {
        let unknown = self.entries().into_iter().filter(|(key, _)| !keys.contains(key));
        unknown.for_each(|(_, field)| field.refuse("this key is not known"));
        self.clone()
    }

    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        if !self.value.is_object() && !self.value.is_null() {
            self.refuse("it must be a map");
        }
        let map = self.value.as_object().filter(|map| self.admits_length(map.len()));
        map.into_iter().flatten().map(|(key, _)| (key.as_str(), self.get(key))).collect()
    }

    pub fn items(&self) -> Vec<Self> {
        if !self.value.is_array() && !self.value.is_null() {
            self.refuse("it must be a list");
        }
        let item = |(index, value)| Self { value, path: format!("{}[{index}]", self.path), findings: self.findings };
        let list = self.value.as_array().filter(|list| self.admits_length(list.len()));
        list.into_iter().flatten().enumerate().map(item).collect()
    }

    /// Refuses a list or map that is too long.
    fn admits_length(&self, length: usize) -> bool {
        if length > MAX_ENTRIES {
            self.refuse(&format!("it has more than {MAX_ENTRIES} entries"));
        }
        length <= MAX_ENTRIES
    }

    /// The value of a field that must be a string.
    pub fn text(&self) -> Option<&'a str> {
        match self.value {
            Value::String(text) => return Some(text),
            Value::Null => self.refuse("it is missing"),
            _ => self.refuse("it must be a string, so put it in quotes"),
        }
        None
    }

    /// The value of a field that is false unless it is given.
    pub fn flag(&self) -> bool {
        if !self.value.is_boolean() && !self.value.is_null() {
            self.refuse("it must be true or false");
        }
        self.value.as_bool().unwrap_or_default()
    }

    /// Whether it is there, and is not an empty map or list.
    pub fn is_given(&self) -> bool {
        match self.value {
            Value::Null => false,
            Value::Array(items) => !items.is_empty(),
            Value::Object(entries) => !entries.is_empty(),
            _ => true,
        }
    }

    pub fn refuse(&self, reason: &str) {
        let line = format!("{}: {}", shorten(&self.path, 200), shorten(reason, 400));
        self.findings.refusals.borrow_mut().push(inert_line(&line).into());
    }

    /// Refuses a string, and quotes it unless it may hold a password, as `USER:PASSWORD@HOST` and `NAME=VALUE` do.
    pub fn refuse_text(&self, reason: &str) {
        let text = self.value.as_str().unwrap_or_default();
        if text.contains(['@', '=']) {
            self.refuse(&format!("it {reason}"));
        } else {
            self.refuse(&format!("`{}` {reason}", shorten(text, 200)));
        }
    }

    pub fn refuse_if_given(&self, reason: &str) {
        if self.is_given() {
            self.refuse(reason);
        }
    }

    pub fn note(&self, text: &str) {
        self.findings.note(text);
    }
}
