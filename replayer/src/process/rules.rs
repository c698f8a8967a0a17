//! Ignore rules: the parts of a request that may differ from the recording.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;
use serde_json::Value;
use verbatim_format::text::without_bom;
use verbatim_inspect::json_diff::is_plain_key_letter;

use super::document;
use super::named::NamedRule;
use super::spelling::Spelling;

/// The built-in rule sets, each as an agent's name and the text of a rules file.
pub const PRESETS: &[(&str, &str)] = &[
    ("claude-code", include_str!("presets/claude-code.ignore")),
    ("codex", include_str!("presets/codex.ignore")),
    ("gemini-cli", include_str!("presets/gemini-cli.ignore")),
    ("opencode", include_str!("presets/opencode.ignore")),
    ("aider", include_str!("presets/aider.ignore")),
];

/// The rule that lets a credential's value differ.
pub(super) const CREDENTIALS: &str = "credentials";
/// The rule that lets the calls on an MCP connection, and the requests of a contained process, come in any order.
pub(super) const ORDER: &str = "order";
/// The rule that holds an answer back until the calls that overlapped it have been made.
const TIMING: &str = "timing";
/// The first word of a rule for a header.
pub(super) const HEADER: &str = "header";
/// The word for a request's URL, where a rule could have a path.
pub(super) const URL: &str = "url";
/// The first word of a rule for the requests that a contained process may make or leave out.
const BACKGROUND: &str = "background";
/// The OpenAI Agents SDK sends this from a thread of its own, at any time and with random ids.
const TRACE_UPLOAD: &str = "POST https://api.openai.com/v1/traces/ingest";
/// The first word of a rule for the mark at which a text was cut.
const CUT: &str = "cut";
/// The text before such a mark is compared in whole blocks of this many bytes.
const CUT_BLOCK: usize = 256;
const NEEDS_PATTERN: &str = "it needs ` ~ ` and a regular expression";
const MAX_SEGMENTS: usize = 256;

#[derive(Clone)]
enum Segment {
    Key(String),
    Index(usize),
    /// Every field or item.
    Any,
    /// This value and all those inside it.
    Descend,
}

#[derive(Clone)]
struct Rule {
    text: String,
    /// None for a rule that applies only to the URL.
    path: Option<Vec<Segment>>,
    covers_url: bool,
    /// If there is one, only these parts of strings are ignored.
    part: Option<Part>,
}

#[derive(Clone)]
enum Part {
    Matches(Regex),
    /// The mark of a cut, whose place may differ a little.
    Cut(Regex),
    Named(NamedRule),
}

#[derive(Clone)]
struct HeaderRule {
    text: String,
    name: String,
    /// If there is a pattern, only the parts of the header's items that it matches are ignored.
    pattern: Option<Regex>,
}

/// The parts of requests that are left out when a call is compared with the recording.
#[derive(Clone, Default)]
pub struct Rules {
    rules: Vec<Rule>,
    headers: Vec<HeaderRule>,
    background: Vec<Regex>,
    /// The headers that the journal does not hold, or whose value its URLs hold.
    pub(crate) uncompared_headers: Vec<&'static str>,
    pub(crate) ignores_credentials: bool,
    pub(crate) ignores_order: bool,
    pub(crate) keeps_timing: bool,
    /// Whether [`TRACE_UPLOAD`] is a background request, as it is for a test and for an intercepted journal.
    pub(crate) sets_traces_aside: bool,
    /// How a rule is written where it is suggested.
    pub spelling: Spelling,
}

impl Rules {
    /// Adds one rule, written as `PATH`, `PATH ~ REGEX`, `header NAME`, `header NAME ~ REGEX`, `cut PATH ~ REGEX`,
    /// `url ~ REGEX`, `uuids` or `timestamps` with or without a path or `url`, `background ~ REGEX`, `order`, `timing`
    /// or `credentials`.
    pub fn add(&mut self, text: &str) -> Result<()> {
        let text = text.trim();
        let unusable = || format!("the ignore rule `{text}` cannot be used");
        let (first_word, place) = text.split_once([' ', '\t']).unwrap_or((text, ""));
        match text {
            CREDENTIALS => self.ignores_credentials = true,
            ORDER => self.ignores_order = true,
            TIMING => self.keeps_timing = true,
            _ if text.starts_with(HEADER) => self.headers.push(parse_header(text).with_context(unusable)?),
            _ if text.starts_with(CUT) => self.rules.push(parse_cut(text).with_context(unusable)?),
            _ if text.starts_with(URL) => self.rules.push(parse_url(text).with_context(unusable)?),
            _ if let Ok(named) = first_word.parse::<NamedRule>() => {
                self.rules.push(parse_named(text, named, place.trim_start()).with_context(unusable)?);
            }
            _ if let Some(rest) = text.strip_prefix(BACKGROUND) => {
                let pattern = parse_pattern(rest).and_then(|pattern| pattern.context(NEEDS_PATTERN));
                self.background.push(pattern.with_context(unusable)?);
            }
            _ => self.rules.push(parse(text).with_context(unusable)?),
        }
        Ok(())
    }

    /// Adds the rules of a file, one a line. Lines that start with `#` are comments.
    pub fn add_lines(&mut self, text: &str) -> Result<()> {
        let lines = (1..).zip(without_bom(text).lines().map(str::trim));
        let mut rules = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
        rules.try_for_each(|(number, line)| self.add(line).with_context(|| format!("line {number}")))
    }

    /// The rules as they are printed, and as [`Self::add`] takes them.
    pub fn texts(&self) -> Vec<String> {
        let credentials = self.ignores_credentials.then(|| CREDENTIALS.into());
        let order = self.ignores_order.then(|| ORDER.into());
        let timing = self.keeps_timing.then(|| TIMING.into());
        let headers = self.headers.iter().map(|rule| rule.text.clone());
        let background = self.background.iter().map(|pattern| format!("{BACKGROUND} ~ {pattern}"));
        let paths = self.rules.iter().map(|rule| rule.text.clone());
        paths.chain(headers).chain(background).chain(order).chain(timing).chain(credentials).collect()
    }

    /// Whether a contained process's request to `METHOD url` may be missing or extra.
    pub(crate) fn is_background(&self, target: &str) -> bool {
        self.sets_traces_aside && target == TRACE_UPLOAD
            || self.background.iter().any(|pattern| pattern.is_match(target))
    }

    /// What is left of one of a header's comma-separated items.
    pub(crate) fn apply_to_header(&self, name: &str, item: String) -> String {
        self.headers.iter().filter(|rule| rule.name == name).fold(item, |item, rule| {
            rule.pattern.as_ref().map(|pattern| pattern.replace_all(&item, "").into_owned()).unwrap_or_default()
        })
    }

    /// What is left of a `METHOD url` target.
    pub(crate) fn apply_to_target(&self, target: &str) -> String {
        let Some((method, url)) = target.split_once(' ') else { return target.into() };
        let mut url = url.to_owned();
        let parts = self.rules.iter().filter(|rule| rule.covers_url).filter_map(|rule| rule.part.as_ref());
        parts.for_each(|part| part.apply_to_text(&mut url));
        format!("{method} {url}")
    }

    pub(crate) fn apply(&self, mut value: Value) -> Value {
        for rule in &self.rules {
            rule.path.iter().for_each(|path| rule.apply(&mut value, path));
        }
        if !self.rules.is_empty() {
            drop_ignored(&mut value, &document::ignored());
        }
        value
    }
}

impl Rule {
    fn apply(&self, value: &mut Value, path: &[Segment]) {
        match (path, &self.part) {
            ([], None) => *value = document::ignored(),
            ([], Some(part)) => part.apply(value),
            ([Segment::Key(key), rest @ ..], _) => {
                value.get_mut(key).into_iter().for_each(|inner| self.apply(inner, rest))
            }
            ([Segment::Index(index), rest @ ..], _) => {
                value.get_mut(index).into_iter().for_each(|inner| self.apply(inner, rest));
            }
            ([Segment::Any, rest @ ..], _) => inside(value).for_each(|inner| self.apply(inner, rest)),
            ([Segment::Descend, rest @ ..], _) => {
                self.apply(value, rest);
                inside(value).for_each(|inner| self.apply(inner, path));
            }
        }
    }
}

fn inside(value: &mut Value) -> Box<dyn Iterator<Item = &mut Value> + '_> {
    match value {
        Value::Array(items) => Box::new(items.iter_mut()),
        Value::Object(fields) => Box::new(fields.values_mut()),
        _ => Box::new(std::iter::empty()),
    }
}

impl Part {
    fn apply(&self, value: &mut Value) {
        if let Value::String(text) = value {
            self.apply_to_text(text);
        }
        inside(value).for_each(|inner| self.apply(inner));
    }

    fn apply_to_text(&self, text: &mut String) {
        let rest = match self {
            Self::Matches(pattern) => pattern.replace_all(text, ""),
            Self::Named(named) => named.apply(text),
            Self::Cut(mark) => {
                let Some(found) = mark.find(text).map(|found| found.range()) else { return };
                let start = text.floor_char_boundary(found.start - found.start % CUT_BLOCK);
                return text.replace_range(start..found.end, "");
            }
        };
        if let Cow::Owned(rest) = rest {
            *text = rest;
        }
    }
}

/// Removes ignored values, so that they equal missing ones. One in the middle of a list stays, so that the later items
/// keep their paths.
fn drop_ignored(value: &mut Value, ignored: &Value) {
    match value {
        Value::Array(items) => while items.pop_if(|last| last == ignored).is_some() {},
        Value::Object(fields) => fields.retain(|_, field| field != ignored),
        _ => return,
    }
    inside(value).for_each(|inner| drop_ignored(inner, ignored));
}

fn parse(text: &str) -> Result<Rule> {
    let mut rest = text.strip_prefix('$').context("it must start with `$`, as in $.metadata.user_id")?;
    let mut path = Vec::new();
    while !rest.is_empty() && !rest.starts_with([' ', '\t', '~']) {
        if rest.starts_with("..") {
            ensure!(!path.iter().any(|segment| matches!(segment, Segment::Descend)), "it can have only one `..`");
            path.push(Segment::Descend);
            rest = &rest[if rest.starts_with("..[") { 2 } else { 1 }..];
        }
        let (segment, after) = parse_segment(rest)
            .with_context(|| format!("`{rest}` starts with none of .key, [\"key\"], [0], [*], .* and ..key"))?;
        path.push(segment);
        ensure!(path.len() <= MAX_SEGMENTS, "its path has more than {MAX_SEGMENTS} parts");
        rest = after;
    }
    Ok(Rule { text: text.into(), path: Some(path), covers_url: false, part: parse_pattern(rest)?.map(Part::Matches) })
}

fn parse_cut(text: &str) -> Result<Rule> {
    let rule = parse(text[CUT.len()..].trim_start())?;
    let Some(Part::Matches(mark)) = rule.part else { bail!(NEEDS_PATTERN) };
    Ok(Rule { text: text.into(), path: rule.path, covers_url: false, part: Some(Part::Cut(mark)) })
}

fn parse_url(text: &str) -> Result<Rule> {
    let pattern = parse_pattern(&text[URL.len()..])?.context(NEEDS_PATTERN)?;
    Ok(Rule { text: text.into(), path: None, covers_url: true, part: Some(Part::Matches(pattern)) })
}

fn parse_named(text: &str, named: NamedRule, place: &str) -> Result<Rule> {
    let path = match place {
        "" => Some(Vec::new()),
        URL => None,
        _ => {
            let rule = parse(place)?;
            ensure!(rule.part.is_none(), "only a path or `{URL}` can follow `{named}`");
            rule.path
        }
    };
    Ok(Rule { text: text.into(), path, covers_url: matches!(place, "" | URL), part: Some(Part::Named(named)) })
}

/// The value at the path of a difference.
pub(super) fn value_at<'a>(body: &'a Value, path: &str) -> Option<&'a Value> {
    parse(path).ok()?.path?.iter().try_fold(body, |value, segment| match segment {
        Segment::Key(key) => value.get(key),
        Segment::Index(index) => value.get(index),
        Segment::Any | Segment::Descend => None,
    })
}

fn parse_header(text: &str) -> Result<HeaderRule> {
    let rest = text[HEADER.len()..].trim_start();
    let (name, rest) = rest.split_at(rest.find([' ', '\t', '~']).unwrap_or(rest.len()));
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
    ensure!(is_name, "it needs the name of a header");
    let name = name.to_ascii_lowercase();
    Ok(HeaderRule { text: text.into(), name, pattern: parse_pattern(rest)? })
}

fn parse_pattern(text: &str) -> Result<Option<Regex>> {
    match text.trim_start().strip_prefix('~').map(str::trim_start) {
        None if text.is_empty() => Ok(None),
        None | Some("") => bail!("only ` ~ ` and a regular expression can follow its path"),
        Some(pattern) => Ok(Some(Regex::new(pattern)?)),
    }
}

fn parse_segment(text: &str) -> Option<(Segment, &str)> {
    if let Some(rest) = text.strip_prefix(".*").or(text.strip_prefix("[*]")) {
        return Some((Segment::Any, rest));
    }
    if let Some(rest) = text.strip_prefix('.') {
        let (key, rest) = rest.split_at(rest.find(|letter| !is_plain_key_letter(letter)).unwrap_or(rest.len()));
        return (!key.is_empty()).then(|| (Segment::Key(key.into()), rest));
    }
    let inner = text.strip_prefix('[')?;
    if inner.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(inner).into_iter();
        let key = strings.next()?.ok()?;
        return Some((Segment::Key(key), inner[strings.byte_offset()..].strip_prefix(']')?));
    }
    let (index, rest) = inner.split_once(']')?;
    Some((Segment::Index(index.parse().ok()?), rest))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use verbatim_inspect::json_diff::differences;

    fn applied(lines: &str, value: Value) -> Value {
        let mut rules = Rules::default();
        rules.add_lines(lines).unwrap();
        rules.apply(value)
    }

    #[test]
    fn a_rule_takes_out_what_it_names_and_no_more() {
        let value = || json!({"id": 1, "m": [{"id": 2, "t": "on 2031-01-02, go"}], "a.b": 3});
        assert_eq!(applied("$..id\n$[\"a.b\"]", value()), json!({"m": [{"t": "on 2031-01-02, go"}]}));
        assert_eq!(applied("$.m[*].t\n$.m[4]\n$.id.x", value()), json!({"id": 1, "m": [{"id": 2}], "a.b": 3}));
        assert_eq!(applied("\u{feff}# dates\r\n\r\n $.m ~ [0-9-]{10} \r\n", value())["m"][0]["t"], "on , go");
    }

    #[test]
    fn codex_may_cut_a_large_output_a_few_bytes_earlier_but_not_change_it() {
        let compared = |seconds: &str, first: u32, last: u32| {
            let lines: Vec<_> = (first..=last).map(|line| line.to_string()).collect();
            let whole =
                format!(r#"{{"chunk_id":"3d8932","wall_time_seconds":{seconds},"output":"{}"}}"#, lines.join(" "));
            let tokens = whole.len() / 4;
            let warning = format!("Warning: truncated output (original token count: {tokens})\nTotal output lines: 1");
            let tail = &whole[whole.len() - 20_000..];
            let text = format!("{warning}\n\n{}…{} tokens truncated…{tail}", &whole[..20_000], tokens - 10_000);
            applied(PRESETS[1].1, json!({"input": [{"output": [{"text": text}]}]}))
        };
        let recorded = compared("0.000007164", 1, 30_000);
        for seconds in ["0.1", "7.1e-6", "0.10234567800000001"] {
            assert!(compared(seconds, 1, 30_000) == recorded, "{seconds}");
        }
        assert!(compared("0.000007164", 2, 30_000) != recorded);
        assert!(compared("0.000007164", 1, 30_001) != recorded);
    }

    #[test]
    fn gemini_cli_may_list_its_own_skills_in_either_order_but_no_other_skill() {
        let compared = |names: [&str; 2]| {
            let skill = |name| format!("<skill>\n<name>{name}</name>\n<location>/{name}</location>\n</skill>");
            let tool = json!({"description": format!("Available: '{}'", names.join("', '")), "enum": names});
            let (_, preset) = PRESETS.iter().find(|(name, _)| *name == "gemini-cli").unwrap();
            applied(preset, json!({"systemInstruction": {"text": names.map(skill).concat()}, "tools": [tool]}))
        };
        let recorded = compared(["antigravity-support", "skill-creator"]);
        assert_eq!(compared(["skill-creator", "antigravity-support"]), recorded);
        let other = compared(["antigravity-support", "deploy"]);
        assert!(other["systemInstruction"] != recorded["systemInstruction"] && other["tools"] != recorded["tools"]);
    }

    #[test]
    fn a_bad_rule_is_refused_with_its_line() {
        for rule in [
            "model",
            "$.",
            "$..",
            "$.a[",
            "$.a[-1]",
            "$.a b",
            "$.a ~",
            "$.a ~ (",
            "$..a..b",
            "$.é",
            "header",
            "header a:b",
            "cut $.a",
            "background",
            "url",
            "uuid",
            "uuids a",
            "uuids $.a ~ b",
        ] {
            let error = Rules::default().add_lines(&format!("\n{rule}")).unwrap_err();
            assert!(format!("{error:#}").starts_with(&format!("line 2: the ignore rule `{rule}`")), "{error:#}");
        }
    }

    fn random(rng: &mut fastrand::Rng, depth: u8) -> Value {
        const KEYS: [&str; 6] = ["a", "b", "", "x ~ y", "\"]", "*"];
        match rng.u8(..if depth == 0 { 2 } else { 5 }) {
            0 => rng.u8(..2).into(),
            1 => KEYS[rng.usize(..2)].into(),
            2 => (0..rng.u8(..4)).map(|_| random(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (KEYS[rng.usize(..6)], random(rng, depth - 1))).collect(),
        }
    }

    #[test]
    fn the_paths_of_a_difference_are_rules_that_accept_it() {
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let left = json!([random(&mut rng, 3)]);
            let right = json!([random(&mut rng, 3)]);
            assert_eq!(document::parse(left.to_string().as_bytes(), None), left);
            let paths: Vec<_> = differences(&left, &right, usize::MAX).into_iter().map(|found| found.path).collect();
            assert_eq!(paths.is_empty(), document::digest(&left) == document::digest(&right));
            assert_eq!(applied(&paths.join("\n"), left), applied(&paths.join("\n"), right), "seed {seed}");
        }
    }
}
