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

/// More types than any tool has. Past this, they are counted together.
const MAX_TYPES: usize = 200;

#[derive(Debug, Serialize)]
pub struct Imported {
    #[serde(skip)]
    pub journal: PathBuf,
    pub session: SessionId,
    pub origin: Origin,
    pub format: &'static Format,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Debug, Default, Serialize)]
pub struct Counts {
    /// Lines of a transcript, or interactions of a cassette.
    pub records: u64,
    /// Those that are kept as they are, as steps of kind `unrecognised`.
    pub unrecognised: u64,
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

/// Whatever is wrong with the file is found before a journal is begun. `progress` hears how many bytes are done.
pub fn import(home: &Home, source: &Path, output: Option<&Path>, progress: impl FnMut(u64)) -> Result<Imported> {
    ensure!(
        source.metadata()?.is_file(),
        UserError::new("it is not a regular file", "name the transcripts or cassettes themselves")
    );
    let mut file = BufReader::new(File::open(source)?);
    let (format, time) = formats::detect(&mut file)?;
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
