//! Adds recorded bodies to a document, in the form that suits them.

use std::sync::Arc;

use verbatim_format::{Body, Journal, ReadError};
use verbatim_inspect::view::byte_size;
use verbatim_providers::decode_content;

use super::source::BlockBytes;
use super::{Document, Form, json};
use crate::MAX_PARSED;
use crate::keys::Action;
use crate::styled::{Line, Tone};

const SNIFF_SIZE: u64 = 4096;
const SIGNATURES: [(&[u8], &str); 8] = [
    (b"\x89PNG", "a PNG image"),
    (b"\xff\xd8\xff", "a JPEG image"),
    (b"GIF8", "a GIF image"),
    (b"%PDF", "a PDF document"),
    (b"PK\x03\x04", "a ZIP archive"),
    (b"\x1f\x8b", "gzip data"),
    (b"\0asm", "WebAssembly"),
    (b"\x7fELF", "an ELF program"),
];

/// Names the type of a binary body. Returns `None` for text, even if it has a few invalid bytes.
fn binary_type(source: &BlockBytes) -> Result<Option<&'static str>, ReadError> {
    let start = source.read(0..SNIFF_SIZE)?;
    let stray: usize = start.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    let known = SIGNATURES.iter().find(|(signature, _)| start.starts_with(signature));
    Ok((start.contains(&0) || stray * 10 > start.len()).then(|| known.map_or("binary data", |(_, name)| name)))
}

fn bar() -> Line {
    Line::of(Tone::Faint, "│ ")
}

impl Document {
    /// Adds recorded text, with JSON formatted and long base64 left out.
    pub fn quote(&mut self, tone: Tone, text: &str) {
        let (text, is_json) = json::readable(text);
        if !text.is_empty() {
            self.push(
                bar(),
                tone,
                if is_json { Form::Json } else { Form::Body },
                BlockBytes::Memory(text.into_bytes()),
            );
        }
    }

    /// Adds one line of a diff.
    pub fn quote_line(&mut self, sign: &str, tone: Tone, text: &str) {
        self.item(bar().and(tone, sign), tone, text);
    }

    /// Adds a body under a heading, unless it is empty. `encoding` is its HTTP content encoding.
    pub fn body(
        &mut self,
        name: &str,
        journal: &Arc<Journal>,
        parts: &[Body],
        encoding: &str,
    ) -> Result<(), ReadError> {
        let mut source = BlockBytes::stored(journal, parts);
        if source.size() == 0 {
            return Ok(());
        }
        let mut about = byte_size(source.size());
        if source.size() <= MAX_PARSED {
            let mut bytes = Vec::new();
            for part in parts {
                bytes.extend(journal.read_marked(*part)?);
            }
            if let Some(Ok(plain)) =
                (!encoding.is_empty()).then(|| decode_content(encoding, &bytes, MAX_PARSED as usize))
            {
                about = format!("{}, sent as {about} of {encoding}", byte_size(plain.len() as u64));
                bytes = plain.into_owned();
            }
            source = BlockBytes::Memory(bytes);
        } else {
            about += ", too large to format";
        }
        self.body_heading(name, &about);
        match (binary_type(&source)?, source) {
            (Some(kind), _) => self.paragraph(Tone::Faint, &format!("{kind}; {} shows the bytes", Action::Raw.key())),
            (None, BlockBytes::Memory(bytes)) => match String::from_utf8(bytes) {
                Ok(text) => self.quote(Tone::Plain, &text),
                Err(error) => self.push(bar(), Tone::Plain, Form::Body, BlockBytes::Memory(error.into_bytes())),
            },
            (None, stored) => self.push(bar(), Tone::Plain, Form::Body, stored),
        }
        Ok(())
    }

    /// Adds a body exactly as it was recorded.
    pub fn raw_body(&mut self, name: &str, journal: &Arc<Journal>, parts: &[Body]) -> Result<(), ReadError> {
        let source = BlockBytes::stored(journal, parts);
        if source.size() > 0 {
            self.body_heading(name, &byte_size(source.size()));
            self.push(bar(), Tone::Plain, binary_type(&source)?.map_or(Form::Body, |_| Form::Hex), source);
        }
        Ok(())
    }

    fn body_heading(&mut self, name: &str, about: &str) {
        self.gap();
        self.item(Line::of(Tone::Strong, name).and(Tone::Plain, "  "), Tone::Faint, about);
    }
}
