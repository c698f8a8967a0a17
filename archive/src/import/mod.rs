//! Turns other tools' logs into journals, marked `imported`.

mod cassette;
mod claude;
mod codex;
mod formats;
mod transcript;
mod transcript_writer;
mod yaml;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use verbatim_format::{
    Answer, Call, EndReason, Home, Op, Opening, Origin, SessionId, UserError, WriteError, Writer, text,
};

pub use self::formats::Format;
use self::formats::Layout;

/// No tool has this many types of record. Any further types are counted together.
const MAX_TYPES: usize = 200;

/// The result of importing one file.
#[derive(Debug, Serialize)]
pub struct Imported {
    /// Where the journal was written.
    #[serde(skip)]
    pub journal: PathBuf,
    /// The id of the new session.
    pub session: SessionId,
    /// This is always `imported`.
    pub origin: Origin,
    /// The format that the file was found to have.
    pub format: &'static Format,
    /// How much of the file was understood.
    #[serde(flatten)]
    pub counts: Counts,
}

/// How many records a file had, and how many were not understood.
#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// Lines of a transcript, or interactions of a cassette.
    pub records: u64,
    /// The records that are kept unchanged, as steps of kind `unrecognised`.
    pub unrecognised: u64,
    /// The number of unrecognised records of each type.
    pub unrecognised_types: BTreeMap<String, u64>,
}

impl Counts {
    fn keep(&mut self, writer: &Writer, component: u32, kind: &str, bytes: &[u8]) -> Result<(), WriteError> {
        let kind = text::shorten(kind, 100);
        let is_listed = self.unrecognised_types.len() < MAX_TYPES || self.unrecognised_types.contains_key(&*kind);
        *self.unrecognised_types.entry(if is_listed { &kind } else { "other" }.into()).or_default() += 1;
        self.unrecognised += 1;
        let step = writer.begin(None, component, &Call::new(Op::Unrecognised).target(&*kind).data(bytes))?;
        writer.finish(step, &Answer::default()).map(drop)
    }
}

/// Imports one file as a session. The file's format is checked before a journal is begun. `progress` is given the
/// number of bytes done.
pub fn import(home: &Home, source: &Path, output: Option<&Path>, progress: impl FnMut(u64)) -> Result<Imported> {
    let metadata = source.metadata()?;
    ensure!(
        metadata.is_file(),
        UserError::new("it is not a regular file", "name the transcripts or cassettes themselves")
    );
    let mut file = BufReader::new(File::open(source)?);
    let (format, time) = formats::detect(&mut file, metadata.len())?;
    file.rewind()?;
    match format.layout {
        Layout::Transcript(new_reader) => record(home, output, format, format.name, time, |writer| {
            transcript::write(format.name, new_reader(), &mut file, writer, progress)
        }),
        Layout::Document { parse, .. } => {
            let document = parse(&mut file)?;
            let name = source.file_stem().unwrap_or_default().to_string_lossy();
            record(home, output, format, &name, time.or(document.time()), |writer| document.write(writer))
        }
    }
}

/// Begins a journal, lets `write` fill it, and seals it even if that fails.
fn record(
    home: &Home,
    output: Option<&Path>,
    format: &'static Format,
    name: &str,
    time: Option<i64>,
    write: impl FnOnce(&Writer) -> Result<Counts>,
) -> Result<Imported> {
    let mut opening = Opening::new(name, Origin::Imported);
    opening.settings.insert("imported_from".into(), format.name.into());
    opening.settings.insert("imported_at".into(), verbatim_inspect::view::Time(opening.time).to_string());
    opening.time = time.unwrap_or(opening.time);
    let recording = home.record(output, opening)?;
    let counts = write(&recording.writer);
    let sealed = recording.seal(if counts.is_ok() { EndReason::Completed } else { EndReason::Failed });
    let counts = counts?;
    sealed?;
    let session = recording.writer.start().session;
    Ok(Imported { journal: recording.path, session, origin: Origin::Imported, format, counts })
}
