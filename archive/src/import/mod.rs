//! Turns other tools' logs into journals, marked `imported`.

mod cassette;
mod claude;
mod codex;
mod scribe;
mod transcript;
mod yaml;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Serialize;
use verbatim_format::{Answer, Call, EndReason, Home, Op, Opening, Origin, SessionId, WriteError, Writer, text};

use self::cassette::Cassette;

/// More types than any tool has. Past this, they are counted together.
const MAX_TYPES: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Format {
    #[strum(serialize = "claude-code")]
    ClaudeCode,
    Codex,
    Vcr,
}

impl Format {
    pub fn description(self) -> &'static str {
        match self {
            Self::ClaudeCode => "a Claude Code transcript",
            Self::Codex => "a Codex rollout",
            Self::Vcr => "a VCR.py cassette",
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Imported {
    #[serde(skip)]
    pub journal: PathBuf,
    pub session: SessionId,
    pub origin: Origin,
    pub format: Format,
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
    ensure!(source.metadata()?.is_file(), "it is not a regular file; name the transcripts or cassettes themselves");
    let mut file = BufReader::new(File::open(source)?);
    let (format, time) = transcript::survey(&mut file)?;
    file.rewind()?;
    let cassette = (format == Format::Vcr).then(|| Cassette::read(&mut file)).transpose()?;
    let name = match cassette {
        Some(_) => source.file_stem().unwrap_or_default().to_string_lossy(),
        None => format.into_str().into(),
    };
    let mut opening = Opening::new(&name, Origin::Imported);
    opening.settings.insert("imported_from".into(), format.into_str().into());
    opening.settings.insert("imported_at".into(), verbatim_inspect::view::Time(opening.time).to_string());
    opening.time = time.or(cassette.as_ref().and_then(Cassette::time)).unwrap_or(opening.time);
    let recording = home.record(output, opening)?;
    let counts = match cassette {
        Some(cassette) => cassette.write(&recording.writer),
        None => transcript::write(format, &mut file, &recording.writer, progress),
    };
    let sealed = recording.seal(if counts.is_ok() { EndReason::Completed } else { EndReason::Failed });
    let counts = counts?;
    sealed?;
    let session = recording.writer.start().session;
    Ok(Imported { journal: recording.path, session, origin: Origin::Imported, format, counts })
}
