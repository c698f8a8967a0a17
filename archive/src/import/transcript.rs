//! Reads a transcript and its subagents' files, which have one JSON record a line, in the order of their times.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use anyhow::{Context, Result, ensure};
use verbatim_format::Writer;
use verbatim_providers::parse_json;

use super::counts::Counts;
use super::earlier::{EarlierImports, Part, PartHasher};
use super::find::LogFile;
use super::formats::TranscriptLayout;
use super::row::{Event, RecordReader, Row};
use super::source::Lines;
use super::transcript_writer::TranscriptWriter;

/// The rows of one file.
struct Rows {
    lines: Lines,
    reader: Box<dyn RecordReader>,
    hasher: PartHasher,
}

impl Rows {
    fn open(layout: &TranscriptLayout, file: &LogFile) -> Result<Self> {
        let hasher = PartHasher::new(file.detected.key);
        Ok(Self { lines: file.source.lines()?, reader: (layout.new_reader)(), hasher })
    }

    fn next_row(&mut self) -> Result<Option<(Row, Vec<u8>)>> {
        let Some(line) = self.lines.next_line()? else { return Ok(None) };
        self.hasher.add(&line);
        let row = match parse_json(&line) {
            Ok(record) => self.reader.read(&record),
            Err(_) => Row { kind: "not JSON".into(), ..Row::default() },
        };
        Ok(Some((row, line)))
    }
}

/// The main file comes first in `files`.
pub struct Transcript<'a> {
    pub program: &'static str,
    pub layout: &'a TranscriptLayout,
    pub files: &'a [LogFile],
}

impl Transcript<'_> {
    /// Whether nobody said anything in it.
    pub fn is_empty(&self) -> Result<bool> {
        for file in self.files {
            let mut rows = Rows::open(self.layout, file)?;
            while let Some((row, _)) = rows.next_row()? {
                let is_said = |event: &Event| !matches!(event, Event::Input(_) | Event::Context(..) | Event::Note);
                if row.events.iter().any(is_said) {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// Reads every file to its end, so that one which cannot be read is refused before a journal is begun.
    pub fn parts(&self, earlier: Option<&EarlierImports>) -> Result<Vec<Part>> {
        let part_of = |file: &LogFile| {
            let key = file.detected.key;
            let mut hasher = earlier.map_or_else(|| PartHasher::new(key), |earlier| earlier.hasher(key));
            let mut lines = file.source.lines()?;
            while let Some(line) = lines.next_line()? {
                hasher.add(&line);
            }
            anyhow::Ok(hasher.finish())
        };
        let named =
            |file: &LogFile| part_of(file).with_context(|| format!("cannot read {}", file.source.path.display()));
        self.files.iter().map(named).collect()
    }

    /// For each file, the id of the call that started its subagent. A parent may say so only once the call has ended.
    fn starting_calls(&self) -> Result<Vec<Option<String>>> {
        let subagents = &self.files[1..];
        let mut started = HashMap::new();
        if subagents.iter().any(|file| file.detected.identity.call.is_none()) {
            for file in self.files {
                let mut rows = Rows::open(self.layout, file)?;
                while let Some((row, _)) = rows.next_row()? {
                    for event in row.events {
                        if let Event::Started { call, subagent } = event {
                            started.entry(subagent).or_insert(call);
                        }
                    }
                }
            }
        }
        let identities = subagents.iter().map(|file| &file.detected.identity);
        let calls = identities.map(|identity| identity.call.as_ref().or(started.get(&identity.id)).cloned());
        Ok(std::iter::once(None).chain(calls).collect())
    }

    /// Writes every line to the journal. `parts` is what an earlier pass read, and `progress` is given each line's
    /// size.
    pub fn write(&self, writer: &Writer, parts: &[Part], progress: &mut dyn FnMut(u64)) -> Result<Counts> {
        let calls = self.starting_calls()?;
        let first_time = |file: usize| Reverse((self.files[file].detected.time, file));
        // A file is due at the time of its next row. A subagent's is not due before its call has been written.
        let mut due = BinaryHeap::new();
        let mut waiting: HashMap<&str, Vec<usize>> = HashMap::new();
        for (file, call) in calls.iter().enumerate() {
            match call {
                Some(call) => waiting.entry(call).or_default().push(file),
                None => due.push(first_time(file)),
            }
        }
        let mut open: HashMap<usize, (Rows, Row, Vec<u8>)> = HashMap::new();
        let mut transcript_writer = TranscriptWriter::new(writer, self.program);
        loop {
            if due.is_empty() {
                due.extend(waiting.drain().flat_map(|(_, files)| files).map(first_time));
            }
            let Some(Reverse((time, file))) = due.pop() else { return Ok(transcript_writer.finish()?) };
            let mut rows = match open.remove(&file) {
                None => Rows::open(self.layout, &self.files[file])?,
                Some((rows, mut row, line)) => {
                    let begun = row.call_ids();
                    due.extend(begun.iter().filter_map(|call| waiting.remove(&**call)).flatten().map(first_time));
                    if file > 0 {
                        row.subagent.get_or_insert_with(|| self.files[file].detected.identity.id.clone());
                    }
                    transcript_writer.add(file, calls[file].as_deref(), row, Some(&line))?;
                    progress(line.len() as u64 + 1);
                    rows
                }
            };
            match rows.next_row()? {
                Some((row, line)) => {
                    due.push(Reverse((row.time.or(time), file)));
                    open.insert(file, (rows, row, line));
                }
                None => ensure!(
                    rows.hasher.finish().whole == parts[file].whole,
                    "{} was changed while it was read",
                    self.files[file].source.path.display()
                ),
            }
        }
    }
}
