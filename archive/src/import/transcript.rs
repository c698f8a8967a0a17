//! Reads transcripts, which have one JSON record a line, and passes each record on with its meaning.

use std::io::{BufRead, Read};

use anyhow::{Result, ensure};
use serde_json::Value;
use verbatim_format::Writer;
use verbatim_format::text::bytes_without_bom;
use verbatim_providers::{Block, Message, Reply, Usage, parse_json};

use super::Counts;
use super::transcript_writer::TranscriptWriter;

const MAX_LINE: u64 = 256 << 20;

/// Interprets the records of one tool's transcript, in order.
pub trait RecordReader {
    fn read(&mut self, record: &Value) -> TranscriptRow;
}

/// One record of a transcript, in terms that are the same for every tool.
pub struct TranscriptRow {
    /// The tool's own word for the record.
    pub kind: String,
    /// Which subagent's conversation it is part of.
    pub subagent: Option<String>,
    pub meaning: RowContent,
}

pub enum RowContent {
    /// A message that goes to the model next. If `is_prompt`, the user wrote its text.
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
    /// The token usage of the reply just before or just after.
    Usage(Usage),
    None,
}

pub fn text_of(message: &Message) -> String {
    let texts =
        message.blocks.iter().filter_map(|block| if let Block::Text(text) = block { Some(&**text) } else { None });
    texts.collect::<Vec<_>>().join("\n")
}

/// `visit` gets each line that is not blank, without its ending, and the bytes read so far.
pub fn for_each_line(file: &mut impl BufRead, mut visit: impl FnMut(&[u8], u64) -> Result<()>) -> Result<()> {
    let mut line = Vec::new();
    let mut position = 0;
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

pub fn time_of(record: &Value) -> Option<i64> {
    Some(record["timestamp"].as_str()?.parse::<jiff::Timestamp>().ok()?.as_microsecond())
}

/// Writes every line of a transcript to the journal. `program` names the main conversation.
pub fn write(
    program: &'static str,
    mut reader: Box<dyn RecordReader>,
    file: &mut impl BufRead,
    writer: &Writer,
    mut progress: impl FnMut(u64),
) -> Result<Counts> {
    let mut transcript_writer = TranscriptWriter::new(writer, program);
    for_each_line(file, |line, position| {
        progress(position);
        let record = parse_json(line).ok();
        let row = match &record {
            Some(record) => reader.read(record),
            None => TranscriptRow { kind: "not JSON".into(), subagent: None, meaning: RowContent::None },
        };
        Ok(transcript_writer.add(row, record.as_ref().and_then(time_of), line)?)
    })?;
    Ok(transcript_writer.finish()?)
}
