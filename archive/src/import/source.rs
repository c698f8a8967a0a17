//! Reads the files to import, which may be compressed and may still be growing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbatim_format::UserError;
use verbatim_format::text::{bytes_without_bom, without_bom};

const MAX_LINE: usize = 256 << 20;
/// The most bytes of a file that is parsed whole.
const MAX_DOCUMENT: u64 = 1 << 30;
/// A compressed transcript may grow to this many times its size, or to the size after that, whichever is more.
const MAX_EXPANSION: u64 = 1000;
const MIN_EXPANDED: u64 = 16 << 20;
pub const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
const ZSTD_MAGIC: &[u8] = b"\x28\xb5\x2f\xfd";

/// A file as long as it was when it was found, so that every pass over it reads the same bytes.
#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    pub size: u64,
}

impl Source {
    pub fn at(path: &Path) -> Result<Self> {
        let metadata = path.metadata()?;
        ensure!(metadata.is_file(), UserError::new("it is not a regular file", "name files or folders"));
        Ok(Self { path: path.into(), size: metadata.len() })
    }

    /// The file's name without the endings that say how it is stored.
    pub fn stem(&self) -> String {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        Path::new(without_compression(&name)).file_stem().unwrap_or_default().to_string_lossy().into()
    }

    fn open(&self) -> io::Result<Box<dyn BufRead>> {
        let mut file = BufReader::new(File::open(&self.path)?.take(self.size));
        let start = file.fill_buf()?;
        Ok(if start.starts_with(GZIP_MAGIC) {
            Box::new(BufReader::new(flate2::bufread::MultiGzDecoder::new(file)))
        } else if start.starts_with(ZSTD_MAGIC) {
            Box::new(BufReader::new(zstd::Decoder::with_buffer(file)?))
        } else {
            Box::new(file)
        })
    }

    pub fn lines(&self) -> io::Result<Lines> {
        Ok(Lines { text: self.open()?, room: self.size.saturating_mul(MAX_EXPANSION).max(MIN_EXPANDED) })
    }

    /// All of the text, with no byte-order mark.
    pub fn text(&self) -> Result<String> {
        let too_large = "it is larger than 1 GiB, the limit for a file that is read whole";
        ensure!(self.size <= MAX_DOCUMENT, too_large);
        let mut bytes = Vec::new();
        let length = self.open()?.take(MAX_DOCUMENT + 1).read_to_end(&mut bytes)?;
        ensure!(length as u64 <= MAX_DOCUMENT, too_large);
        Ok(without_bom(str::from_utf8(&bytes).context("it is not UTF-8 text")?).into())
    }
}

pub fn without_compression(name: &str) -> &str {
    name.strip_suffix(".gz").or(name.strip_suffix(".zst")).unwrap_or(name)
}

/// The lines that are not blank, without their endings. A carriage return ends a line too, since no JSON text holds
/// one.
pub struct Lines {
    text: Box<dyn BufRead>,
    /// How many more bytes may be read.
    room: u64,
}

impl Lines {
    pub fn next_line(&mut self) -> Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        loop {
            let available = self.text.fill_buf()?;
            let is_last = available.is_empty();
            let ending = memchr::memchr2(b'\n', b'\r', available);
            let length = ending.map_or(available.len(), |at| at + 1);
            line.extend(&available[..length]);
            self.text.consume(length);
            self.room = self.room.checked_sub(length as u64).context("it expands to over 1,000 times its size")?;
            ensure!(line.len() <= MAX_LINE, "it has a line that is longer than 256 MiB");
            if ending.is_some() || is_last {
                match bytes_without_bom(&line).trim_ascii() {
                    [] if is_last => return Ok(None),
                    [] => line.clear(),
                    text => return Ok(Some(text.into())),
                }
            }
        }
    }
}
