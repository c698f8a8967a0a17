use std::path::PathBuf;
use std::sync::Arc;

use verbatim_format::frame::{Frame, MAGIC};
use verbatim_format::*;

pub fn key() -> SigningKey {
    SigningKey::from_seed("recorder", &[1; 32])
}

pub fn trust() -> Trust {
    Trust::of([key().public().clone()])
}

pub struct Scratch {
    pub folder: tempfile::TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A journal with one declared component, whose id is 1.
    pub fn writer(&self, name: &str, opening: Opening, key: SigningKey) -> Arc<Writer> {
        let writer = Writer::create(&self.path(name), opening, key).unwrap();
        writer.declare(Declaration::outside("agent", Role::Process, Origin::Confined)).unwrap();
        writer
    }

    /// Three commits and a seal.
    pub fn small_journal(&self, name: &str, key: SigningKey) -> Vec<u8> {
        let writer = self.writer(name, Opening::new("small", Origin::Confined), key);
        for turn in 1..=2 {
            let step =
                writer.begin(None, 1, &Call::new(Op::Model).data("a history that grows. ".repeat(8 * turn))).unwrap();
            writer.commit().unwrap();
            writer.finish(step, &Answer::ok("yes")).unwrap();
        }
        writer.seal(EndReason::Completed).unwrap();
        std::fs::read(self.path(name)).unwrap()
    }
}

pub fn check(bytes: &[u8]) -> Report {
    verify_bytes(bytes, &trust())
}

/// Each frame's bytes.
pub fn split(journal: &[u8]) -> Vec<Vec<u8>> {
    let bytes = |frame: Frame| {
        let mut bytes = Vec::new();
        frame.append_to(&mut bytes);
        bytes
    };
    Frame::split(&journal[MAGIC.len()..]).map(bytes).collect()
}

pub fn join(frames: &[Vec<u8>]) -> Vec<u8> {
    [&MAGIC[..], &frames.concat()].concat()
}
