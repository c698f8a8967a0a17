//! A file that is served with a content encoding, such as a `.tar.gz`. Its client checks its hash, so it is not decoded.

use verbatim_format::http::{Head, header};
use verbatim_format::{Answer, Code};

use crate::failure::Failure;
use crate::scrub::{ScrubStream, Scrubber};

/// A decoder may keep a whole block to itself, and zstd's are the largest, at 128 KiB.
const HELD_BACK: usize = 256 << 10;

/// Whether a response is a file to keep as it is, and not a text that was compressed for the way.
pub(crate) fn is_file(path: &str, head: &Head) -> bool {
    let content_type = header(&head.headers, "content-type").to_ascii_lowercase();
    let is_text = content_type.is_empty()
        || ["text/", "json", "xml", "javascript", "urlencoded"].iter().any(|part| content_type.contains(part));
    !is_text || [".gz", ".tgz", ".zst", ".br"].iter().any(|ending| path.ends_with(ending))
}

/// Holds a file's bytes back until what they decode to has been searched for secrets.
pub(crate) struct EncodedFile {
    held: Vec<u8>,
    decoded: ScrubStream,
}

impl EncodedFile {
    pub fn new(scrubber: &Scrubber) -> Self {
        Self { held: Vec::new(), decoded: scrubber.stream(&Head::default()) }
    }

    /// Takes the next bytes as they came.
    pub fn hold(&mut self, bytes: &[u8]) {
        self.held.extend_from_slice(bytes);
    }

    /// Takes the next decoded bytes. A secret cannot be taken out of the encoded ones, so it is a failure.
    pub fn search(&mut self, decoded: &[u8]) -> Result<(), Failure> {
        self.decoded.push(decoded);
        self.check()
    }

    /// The bytes that are safe to pass on, once all that were held have been decoded.
    pub fn take_searched(&mut self, is_last: bool) -> Result<Option<Vec<u8>>, Failure> {
        if is_last {
            self.decoded.finish();
            self.check()?;
        }
        let end = self.held.len().saturating_sub(if is_last { 0 } else { HELD_BACK });
        Ok((end > 0).then(|| self.held.drain(..end).collect()))
    }

    fn check(&mut self) -> Result<(), Failure> {
        if self.decoded.take_masks().is_empty() {
            return Ok(());
        }
        Err(Answer::error(Code::Secret, "the compressed file holds the value of a secret").into())
    }
}
