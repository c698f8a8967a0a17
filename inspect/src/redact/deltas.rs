//! Joins the strings that a stream sends in parts. No I/O.
//!
//! It knows no provider, and is not a JSON parser: it must work on streams that are cut, damaged or partly erased.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::decoded::Decoded;

/// The groups of fields by which a stream may tell interleaved strings apart. The empty group is for a stream that does
/// not interleave.
const IDENTITIES: [&[&[u8]]; 3] = [&[], &[b"index", b"output_index"], &[b"id", b"item_id"]];
/// Fields that each event repeats whole. Joining them could only produce false matches.
const CONSTANTS: [&[u8]; 8] =
    [b"id", b"item_id", b"type", b"object", b"model", b"role", b"system_fingerprint", b"obfuscation"];
/// Only this many objects around a string are asked for its identity.
const IDENTITY_DEPTH: usize = 4;

#[derive(Default)]
struct Object<'a> {
    outer: Option<usize>,
    /// The key that it lies under.
    name: &'a [u8],
    /// The key whose value is being read.
    key: &'a [u8],
    identities: [&'a [u8]; IDENTITIES.len()],
}

/// A string value, still escaped.
struct StringValue<'a> {
    object: usize,
    key: &'a [u8],
    range: Range<usize>,
}

/// Where the string that begins at `at` ends. No string goes past its line, so that a lost quote spoils only one.
fn string_end(text: &[u8], mut at: usize) -> usize {
    while let Some(skipped) = text.get(at..).and_then(|rest| memchr::memchr3(b'"', b'\\', b'\n', rest)) {
        at += skipped;
        if text[at] != b'\\' {
            return at;
        }
        at += 2;
    }
    text.len()
}

/// Finds the objects and string values of a text, and whether the text ends inside an object.
fn scan(text: &[u8]) -> (Vec<Object<'_>>, Vec<StringValue<'_>>, bool) {
    let mut objects = Vec::<Object>::new();
    let mut parts = Vec::new();
    let mut current = None::<usize>;
    let mut at = 0;
    while let Some(byte) = text.get(at) {
        at += 1;
        match (byte, current) {
            // Only an object with a key is kept, so that a text of braces cannot fill memory.
            (b'{', outer) if text[at..].trim_ascii_start().starts_with(b"\"") => {
                let name = outer.map_or(&[][..], |outer| objects[outer].key);
                current = Some(objects.len());
                objects.push(Object { outer, name, ..Object::default() });
            }
            (b'{', _) if text[at..].trim_ascii_start().starts_with(b"}") => {
                at = text.len() - text[at..].trim_ascii_start().len() + 1;
            }
            (b'}', Some(object)) => current = objects[object].outer,
            (b'\n' | b'\r', _) if text[at..].starts_with(b"data:") => current = None,
            (b'"', Some(object)) => {
                let range = at..string_end(text, at);
                at = range.end + usize::from(text.get(range.end) == Some(&b'"'));
                match text[at..].trim_ascii_start().strip_prefix(b":") {
                    Some(rest) => objects[object].note_key(&text[range], rest),
                    None => parts.push(StringValue { object, key: objects[object].key, range }),
                }
            }
            _ => (),
        }
    }
    (objects, parts, current.is_some())
}

impl<'a> Object<'a> {
    fn note_key(&mut self, key: &'a [u8], rest: &'a [u8]) {
        self.key = key;
        if let Some(group) = IDENTITIES.iter().position(|fields| fields.contains(&key)) {
            let rest = &rest[..rest.len().min(200)];
            self.identities[group] = rest[..memchr::memchr2(b',', b'}', rest).unwrap_or(0)].trim_ascii();
        }
    }
}

/// Each way in which several strings under one key may make one text.
pub(super) fn join(text: &[u8]) -> Vec<Decoded> {
    let (objects, parts, is_cut) = scan(text);
    let mut channels = HashMap::<_, Vec<Range<usize>>>::new();
    for &StringValue { object, key, ref range } in &parts {
        if range.is_empty() || CONSTANTS.contains(&key) {
            continue;
        }
        for group in 0..IDENTITIES.len() {
            let around = std::iter::successors(Some(&objects[object]), |inner| Some(&objects[inner.outer?]));
            let identities = around.take(IDENTITY_DEPTH).map(|object| object.identities[group]);
            let identity: Vec<_> = identities.filter(|identity| !identity.is_empty()).collect();
            if group == 0 || !identity.is_empty() {
                channels.entry((objects[object].name, key, group, identity)).or_default().push(range.clone());
            }
        }
    }
    // The field that identifies the last string may have been cut off, so it joins every text that it could continue.
    if let Some(last) = parts.last().filter(|_| is_cut) {
        for ((name, key, ..), ranges) in &mut channels {
            if (*name, *key) == (objects[last.object].name, last.key) && ranges.last() != Some(&last.range) {
                ranges.push(last.range.clone());
            }
        }
    }
    let distinct: HashSet<_> = channels.into_values().filter(|ranges| ranges.len() > 1).collect();
    let joined = distinct.into_iter().map(|ranges| {
        let mut joined = Decoded::default();
        ranges.into_iter().for_each(|range| joined.push(&text[range.clone()], range));
        joined
    });
    joined.collect()
}
