//! Transcripts have one JSON record a line. This tells whose they are, and passes each on with its meaning.

use std::io::{BufRead, Read};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use verbatim_format::Writer;
use verbatim_format::text::bytes_without_bom;
use verbatim_providers::{Block, Message, Reply, Usage, parse_json};

use super::claude::Claude;
use super::codex::Codex;
use super::scribe::Scribe;
use super::{Counts, Format};

const MAX_LINE: u64 = 256 << 20;
const UNKNOWN: &str = "it is not a Claude Code transcript or a Codex rollout (UTF-8, one JSON record a line, with at \
    least one message), nor a VCR.py cassette (UTF-8 YAML or JSON, with `interactions`)";

pub struct Row {
    /// The tool's own word for the record.
    pub kind: String,
    /// Which subagent's conversation it is part of.
    pub subagent: Option<String>,
    pub meaning: Meaning,
}

pub enum Meaning {
    /// What a model is told next. With `is_prompt`, its text is the user's own.
    Input {
        message: Message,
        is_prompt: bool,
    },
    /// A part of a model's reply, with the usage that no earlier part gave. With no id, a reply lasts until the next input.
    Output {
        id: Option<String>,
        reply: Reply,
        error: Option<String>,
    },
    /// Of the reply just before or just after.
    Usage(Usage),
    None,
}

pub fn text_of(message: &Message) -> String {
    let texts =
        message.blocks.iter().filter_map(|block| if let Block::Text(text) = block { Some(&**text) } else { None });
    texts.collect::<Vec<_>>().join("\n")
}

/// `visit` gets each line that is not blank, without its ending, and the bytes read so far.
fn for_each_line(file: &mut impl BufRead, mut visit: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
    let (mut line, mut position) = (Vec::new(), 0);
    for number in 1u64.. {
        line.clear();
        let length = file.take(MAX_LINE + 1).read_until(b'\n', &mut line)? as u64;
        if length == 0 {
            break;
        }
        ensure!(length <= MAX_LINE, "line {number} is longer than 256 MiB");
        position += length;
        let line = bytes_without_bom(&line).trim_ascii();
        if !line.is_empty() {
            visit(line, position)?;
        }
    }
    Ok(())
}

fn time_of(record: &Value) -> Option<i64> {
    Some(record["timestamp"].as_str()?.parse::<jiff::Timestamp>().ok()?.as_microsecond())
}

/// The format, and a transcript's first time.
pub fn survey(file: &mut impl BufRead) -> Result<(Format, Option<i64>)> {
    let (mut format, mut time) = (None, None);
    for_each_line(file, |line, _| {
        if format == Some(Format::Vcr) || (format.is_some() && time.is_some()) {
            return Ok(());
        }
        let record = parse_json(line).unwrap_or_default();
        time = time.or(time_of(&record));
        let is_cassette = line.starts_with(b"interactions:")
            || line.starts_with(b"\"interactions\"")
            || record.get("interactions").is_some();
        let formats = [
            (Format::Vcr, is_cassette),
            (Format::ClaudeCode, Claude::recognises(&record)),
            (Format::Codex, Codex::recognises(&record)),
        ];
        format = format.or(formats.into_iter().find_map(|(format, is_it)| is_it.then_some(format)));
        Ok(())
    })?;
    Ok((format.context(UNKNOWN)?, time))
}

pub fn write(
    format: Format,
    file: &mut impl BufRead,
    writer: &Writer,
    mut progress: impl FnMut(u64),
) -> Result<Counts> {
    let (mut claude, mut codex, mut scribe) =
        (Claude::default(), Codex::default(), Scribe::new(writer, format.into_str()));
    for_each_line(file, |line, position| {
        progress(position);
        let record = parse_json(line).ok();
        let row = match &record {
            Some(record) if format == Format::Codex => codex.read(record),
            Some(record) => claude.read(record),
            None => Row { kind: "not JSON".into(), subagent: None, meaning: Meaning::None },
        };
        Ok(scribe.add(row, record.as_ref().and_then(time_of), line)?)
    })?;
    Ok(scribe.finish()?)
}
