//! The table of formats that can be imported, and how a file's format is detected.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::Value;
use verbatim_format::{Start, Writer};
use verbatim_providers::{Api, parse_json};

use super::transcript::{RecordReader, for_each_line, time_of};
use super::{Counts, cassette, claude, codex};

/// A file has the format of the first of these that recognises one of its lines.
static FORMATS: &[Format] = &[cassette::FORMAT, claude::FORMAT, codex::FORMAT];

/// The most bytes of a file that is parsed whole.
pub(super) const MAX_DOCUMENT: u64 = 1 << 30;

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
    Transcript(fn() -> Box<dyn RecordReader>),
    /// The file is parsed whole. `syntax` tells a user what such a file looks like.
    Document { syntax: &'static str, parse: fn(&mut dyn BufRead) -> Result<Box<dyn Document>> },
}

/// A file that has been parsed whole.
pub(super) trait Document {
    /// When its session began, in microseconds since 1970, if it says.
    fn time(&self) -> Option<i64>;
    /// Writes its records as steps.
    fn write(self: Box<Self>, writer: &Writer) -> Result<Counts>;
}

/// Finds a file's format and, for a transcript, its first timestamp. A document of too great a `size` is refused as
/// soon as it is recognised.
pub(super) fn detect(file: &mut impl BufRead, size: u64) -> Result<(&'static Format, Option<i64>)> {
    let mut format: Option<&Format> = None;
    let mut time = None;
    for_each_line(file, |line, _| {
        if format.is_some_and(|format| time.is_some() || matches!(format.layout, Layout::Document { .. })) {
            return Ok(());
        }
        let record = parse_json(line).unwrap_or_default();
        time = time.or(time_of(&record));
        format = format.or_else(|| FORMATS.iter().find(|format| (format.recognises)(line, &record)));
        if let Some(Format { description, layout: Layout::Document { .. }, .. }) = format {
            ensure!(size <= MAX_DOCUMENT, "it is larger than 1 GiB, the limit for {description}");
        }
        Ok(())
    })?;
    Ok((format.with_context(unknown_format)?, time))
}

fn unknown_format() -> String {
    let mut transcripts = Vec::new();
    let mut documents = String::new();
    for format in FORMATS {
        match format.layout {
            Layout::Transcript(_) => transcripts.push(format.description),
            Layout::Document { syntax, .. } => documents += &format!(", nor {} ({syntax})", format.description),
        }
    }
    let transcripts = transcripts.join(" or ");
    format!("it is not {transcripts} (UTF-8, one JSON record a line, with at least one message){documents}")
}
