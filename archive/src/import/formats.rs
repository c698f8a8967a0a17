//! The table of formats that can be imported, and how a file's format is detected.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::Value;
use verbatim_format::{Digest, Start, Writer};
use verbatim_providers::{Api, parse_json};

use super::counts::Counts;
use super::row::{RecordReader, time_of};
use super::source::Source;
use super::{cassette, claude, codex, gemini, otlp};

/// A file has the format of the first of these that recognises one of its lines.
static FORMATS: &[Format] =
    &[cassette::FORMAT, claude::FORMAT, codex::FORMAT, gemini::FORMAT, gemini::DOCUMENT_FORMAT, otlp::FORMAT];

/// A kind of log that can be imported. It is serialised as its name.
#[derive(Debug, Serialize)]
#[serde(transparent)]
pub struct Format {
    /// The name that journals store and `--json` prints.
    pub(super) name: &'static str,
    #[serde(skip)]
    pub(super) description: &'static str,
    /// The API that its model calls speak, if the format has only one.
    #[serde(skip)]
    pub(super) api: Option<Api>,
    /// Takes a line, and its value as JSON, which is null if it has none.
    #[serde(skip)]
    pub(super) recognises: fn(&[u8], &Value) -> bool,
    #[serde(skip)]
    pub(super) layout: Layout,
}

impl Format {
    /// The API that a journal's model calls speak, if it was imported from a format that has only one.
    pub(crate) fn api_of(start: &Start) -> Option<Api> {
        let name = start.settings.get("imported_from")?;
        FORMATS.iter().find(|format| format.name == name)?.api
    }

    /// Names the format in a sentence, as in "a Codex rollout".
    pub fn description(&self) -> &'static str {
        self.description
    }
}

/// How the files of a format are read.
#[derive(Debug)]
pub(super) enum Layout {
    /// The file has one JSON record a line, and is read as a stream.
    Transcript(TranscriptLayout),
    /// The file is parsed whole.
    Document(fn(&str) -> Result<Documents>),
}

#[derive(Debug)]
pub(super) struct TranscriptLayout {
    pub new_reader: fn() -> Box<dyn RecordReader>,
    /// Takes a file's path and the record that was recognised.
    pub identify: fn(&Path, &Value) -> Identity,
    /// Takes a file's path and its conversation's id, and lists the files that may be its subagents'.
    pub neighbours: fn(&Path, &str) -> Vec<Neighbours>,
}

/// Which conversation a transcript's file holds.
#[derive(Clone, Debug, Default)]
pub(super) struct Identity {
    pub id: String,
    /// For a subagent, the id of the conversation that it belongs to.
    pub parent: Option<String>,
    /// For a subagent, the id of the call that started it, if that is noted beside the file.
    pub call: Option<String>,
}

/// The files at most `depth` levels down in `folder` whose names start with `prefix`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Neighbours {
    pub folder: PathBuf,
    pub depth: usize,
    pub prefix: &'static str,
}

/// The sessions in a file that has been parsed whole.
pub(super) struct Documents {
    pub sessions: Vec<Box<dyn Document>>,
    /// What belongs to none of them.
    pub rest: Counts,
}

impl Documents {
    pub fn one(session: impl Document + 'static) -> Self {
        Self { sessions: vec![Box::new(session)], rest: Counts::default() }
    }
}

pub(super) trait Document {
    /// The session's name, if the file gives one.
    fn name(&self) -> Option<String> {
        None
    }
    /// When its session began, in microseconds since 1970, if it says.
    fn time(&self) -> Option<i64>;
    /// The parts that can grow, each with a key and its records. With none, the session is known by the file's text.
    fn parts(&self) -> Vec<(Digest, Vec<&[u8]>)> {
        Vec::new()
    }
    /// Writes its records as steps.
    fn write(self: Box<Self>, writer: &Writer) -> Result<Counts>;
}

/// Why a file that could be read makes no session.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotImportable {
    /// It is empty, or the agent only noted things in it such as a title.
    #[error("it holds no prompt and no reply")]
    Empty,
    /// It is another tool's file, which resembles one of the formats.
    #[error("it is {0}, which cannot be imported")]
    OtherTool(&'static str),
    /// It began as one of the formats does, and turned out to be something else.
    #[error("{0}")]
    Unlike(String),
    /// It is a link to a folder, which could lead anywhere or round in a circle.
    #[error("it is a link to a folder, which is followed only if it is named")]
    FolderLink,
    /// No line of it was recognised.
    #[error(
        "it is not a Claude Code transcript, a Codex rollout, a Gemini CLI transcript, a VCR.py cassette or an \
         OpenTelemetry trace in OTLP's JSON, in UTF-8"
    )]
    Unknown,
}

/// What the first lines of a file say about it.
#[derive(Clone, Debug)]
pub(super) struct Detected {
    pub format: &'static Format,
    /// A transcript's first timestamp.
    pub time: Option<i64>,
    /// The digest of the line that was recognised, which stays the same as the file grows.
    pub key: Digest,
    pub identity: Identity,
}

/// Names a file whose rows resemble Claude Code's.
fn other_tool(record: &Value) -> Option<&'static str> {
    // Cursor's agent and others print such rows with `--output-format stream-json`.
    if claude::is_message(record) && record["session_id"].is_string() && record.get("sessionId").is_none() {
        return Some("an agent's `stream-json` output");
    }
    // Forks of Gemini CLI took the envelope of the rows.
    let session = record["sessionId"].as_str().filter(|_| record.get("uuid").is_some())?;
    if record["message"].get("parts").is_some() || record.get("systemPayload").is_some() {
        Some("a Qwen Code transcript")
    } else {
        (session.starts_with("session-") && session.len() == "session-".len() + 36).then_some("an iFlow transcript")
    }
}

pub(super) fn detect(source: &Source) -> Result<Detected> {
    let mut lines = source.lines()?;
    let mut time = None;
    let mut is_empty = true;
    while let Some(line) = lines.next_line()? {
        let record = parse_json(&line).unwrap_or_default();
        time = time.or(time_of(&record));
        if let Some(tool) = other_tool(&record) {
            bail!(NotImportable::OtherTool(tool));
        }
        let Some(format) = FORMATS.iter().find(|format| (format.recognises)(&line, &record)) else {
            is_empty &= claude::is_bookkeeping(&record);
            continue;
        };
        let mut identity = Identity::default();
        if let Layout::Transcript(layout) = &format.layout {
            identity = (layout.identify)(&source.path, &record);
            while time.is_none()
                && let Some(line) = lines.next_line()?
            {
                time = time_of(&parse_json(&line).unwrap_or_default());
            }
        }
        return Ok(Detected { format, time, key: Digest::of(&line), identity });
    }
    bail!(if is_empty { NotImportable::Empty } else { NotImportable::Unknown })
}
