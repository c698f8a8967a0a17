//! Makes journals frame by frame from `docs/format.md`, signed however wrong they are. It uses neither the writer nor
//! the verifier, and gives the same bytes every time.

use serde_json::{Value, json};
use verbatim_format::SigningKey;
use verbatim_format::frame::kind::*;

pub const MAGIC: &[u8] = b"\x89VBJ\r\n\x1a\n";
pub const PROMPT: &str = "List the files in /notes, read each of them, and say which reports are about the same bug. ";

pub fn named_key(name: &str) -> SigningKey {
    SigningKey::from_seed(name, blake3::hash(name.as_bytes()).as_bytes())
}

/// In [`cbor`], a byte string.
pub fn bytes(bytes: &[u8]) -> Value {
    format!("bytes:{}", hex::encode(bytes)).into()
}

/// Text that begins `bytes:` is a byte string in hex; text that begins `cbor:` is put in as it is, from hex.
pub fn cbor(value: &Value) -> Vec<u8> {
    let item = |major: u8, number: usize, contents: &[u8]| {
        let width = [23, 0xff, 0xffff, 0xffff_ffff].iter().filter(|most| number > **most).count();
        let initial = major << 5 | if width == 0 { number } else { 23 + width } as u8;
        [&[initial], &number.to_be_bytes()[8 - (1 << width) / 2..], contents].concat()
    };
    match value {
        Value::Null => vec![0xf6],
        Value::Bool(truth) => vec![0xf4 + u8::from(*truth)],
        Value::Number(number) => match number.as_u64() {
            Some(number) => item(0, number as usize, &[]),
            None => item(1, !number.as_i64().unwrap() as usize, &[]),
        },
        Value::String(text) => match text.split_once(':') {
            Some(("bytes", digits)) => item(2, digits.len() / 2, &hex::decode(digits).unwrap()),
            Some(("cbor", digits)) => hex::decode(digits).unwrap(),
            _ => item(3, text.len(), text.as_bytes()),
        },
        Value::Array(items) => item(4, items.len(), &items.iter().flat_map(cbor).collect::<Vec<_>>()),
        Value::Object(map) => {
            let pairs = map.iter().flat_map(|(key, value)| [cbor(&key.as_str().into()), cbor(value)].concat());
            item(5, map.len(), &pairs.collect::<Vec<_>>())
        }
    }
}

fn label(text: &str) -> [u8; 32] {
    format!("{text:\0<32}").as_bytes().try_into().unwrap()
}

fn hash(text: &str, bytes: &[u8]) -> [u8; 32] {
    blake3::keyed_hash(&label(text), bytes).into()
}

pub fn with_crc(bytes: &[u8]) -> Vec<u8> {
    [bytes, &crc32fast::hash(bytes).to_le_bytes()].concat()
}

pub fn header(kind: u8, length: usize) -> Vec<u8> {
    with_crc(&[&[kind], &(length as u32).to_le_bytes()[..]].concat())
}

pub fn frame(kind: u8, payload: &[u8]) -> Vec<u8> {
    [&header(kind, payload.len()), payload].concat()
}

fn leaf(frame: &[u8]) -> Vec<u8> {
    let payload = &frame[9..];
    let span = |at: usize| payload.get(at..at + 4).unwrap_or(&[0; 4]);
    match frame[0] {
        PIECE => [&[PIECE], span(17), &hash("verbatim 1 piece", payload)].concat(),
        ERASED => [&[PIECE], payload].concat(),
        COPY => [&[COPY], span(8), &hash("verbatim 1 frame", payload)].concat(),
        kind => [&[kind, 0, 0, 0, 0][..], &hash("verbatim 1 frame", payload)].concat(),
    }
}

/// A zstd frame of run-length blocks.
pub fn zstd_of_repeated(byte: u8, length: usize) -> Vec<u8> {
    const BLOCK: usize = 128 << 10;
    let mut stored = vec![0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x38];
    for from in (0..length).step_by(BLOCK) {
        let block = (length - from).min(BLOCK) << 3 | 0b10 | usize::from(from + BLOCK >= length);
        stored.extend(&block.to_le_bytes()[..3]);
        stored.push(byte);
    }
    stored
}

/// An erasure note's contents, before it is signed.
pub fn note_of(signer: &SigningKey, pieces: &[Value]) -> Value {
    json!({"signer": signer.public().to_string(), "time": 1_800_000_000_000_000u64, "reason": "private", "pieces": pieces})
}

#[derive(Clone)]
pub struct Forge {
    /// Each with its header.
    pub frames: Vec<Vec<u8>>,
    pub key: SigningKey,
    pub session: [u8; 16],
    pub head: [u8; 32],
    pub count: u64,
    pub previous: u64,
}

impl Forge {
    /// A start frame by the key `recorder`, after `edit`.
    pub fn start(session: u8, edit: impl FnOnce(&mut Value)) -> Self {
        Self::start_by(named_key("recorder"), session, edit)
    }

    pub fn start_by(key: SigningKey, session: u8, edit: impl FnOnce(&mut Value)) -> Self {
        let mut start = json!({
            "version": 1, "session": bytes(&[session; 16]), "signer": key.public().to_string(),
            "time": 1_700_000_000_000_000u64, "name": "vector", "origin": "confined", "engine": "none",
        });
        edit(&mut start);
        let empty = Self { frames: Vec::new(), key, session: [session; 16], head: [0; 32], count: 0, previous: 0 };
        empty.chained(START, &cbor(&start))
    }

    /// The start of a fork, whose `parent` map passes through `edit`, and then all of this journal's frames.
    pub fn fork(&self, edit: impl FnOnce(&mut Value)) -> Self {
        let mut parent =
            json!({"session": bytes(&self.session), "frames": self.frames.len(), "head": bytes(&self.head), "step": 1});
        edit(&mut parent);
        let mut fork = Self::start(self.session[0].wrapping_add(1), |start| start["parent"] = parent);
        fork.frames.extend_from_slice(&self.frames);
        fork
    }

    pub fn chained(mut self, kind: u8, payload: &[u8]) -> Self {
        let frame = frame(kind, payload);
        self.head = hash("verbatim 1 chain", &[&self.head[..], &leaf(&frame)].concat());
        self.count += 1;
        self.raw(frame)
    }

    /// Adds bytes to the file and nothing to the chain.
    pub fn raw(mut self, bytes: Vec<u8>) -> Self {
        self.frames.push(bytes);
        self
    }

    pub fn record(self, record: Value) -> Self {
        self.chained(RECORD, &cbor(&record))
    }

    pub fn component(self, id: u64) -> Self {
        self.record(json!({"component": {"id": id, "name": "agent", "role": "harness", "origin": "confined"}}))
    }

    pub fn intent(self, step: u64, call: Value) -> Self {
        self.record(json!({"intent": {"step": step, "component": 1, "at": step * 10, "call": call}}))
    }

    pub fn say(self, step: u64, start: u64, span: u64) -> Self {
        self.intent(step, json!({"op": "say", "data": [start, span]}))
    }

    pub fn outcome(self, step: u64, answer: Value) -> Self {
        self.record(json!({"outcome": {"step": step, "at": step * 10 + 5, "answer": answer}}))
    }

    pub fn end(self) -> Self {
        self.record(json!({"end": {"at": 1000, "reason": "completed"}}))
    }

    pub fn piece(self, codec: u8, span: usize, stored: &[u8]) -> Self {
        let salt = self.head;
        self.chained(PIECE, &[&salt[..16], &[codec], &(span as u32).to_le_bytes(), stored].concat())
    }

    pub fn text(self, text: &str) -> Self {
        self.piece(0, text.len(), text.as_bytes())
    }

    pub fn padded(self, text: &str) -> Self {
        self.piece(2, 64, format!("{}{text:\0<63}", text.len() as u8 as char).as_bytes())
    }

    pub fn copy(self, start: u64, span: u32) -> Self {
        self.chained(COPY, &[&start.to_le_bytes()[..], &span.to_le_bytes()].concat())
    }

    /// A checkpoint or seal, whose 96 bytes pass through `edit` before they get their CRC.
    pub fn signed(mut self, kind: u8, edit: impl FnOnce(&mut [u8])) -> Self {
        let fields = [&self.session[..], &self.count.to_le_bytes(), &self.previous.to_le_bytes()].concat();
        let signature = self.key.sign(&[&label("verbatim 1 checkpoint")[..], &[kind], &fields, &self.head].concat());
        let mut payload = [&fields[..], &signature].concat();
        edit(&mut payload);
        self.previous = self.count;
        self.chained(kind, &with_crc(&payload))
    }

    pub fn commit(self) -> Self {
        self.signed(CHECKPOINT, |_| ())
    }

    pub fn seal(self) -> Self {
        self.signed(SEAL, |_| ())
    }

    /// Ends a session as a writer does.
    pub fn close(self) -> Self {
        self.end().commit().seal()
    }

    pub fn note(self, key: &SigningKey, note: &Value) -> Self {
        let text = cbor(note);
        let signature = key.sign(&[&label("verbatim 1 erasure note")[..], &text].concat());
        self.raw(frame(NOTE, &[&signature[..], &text].concat()))
    }

    /// Adds a note in which the key of that name answers for these frames.
    pub fn noted(self, name: &str, frames: &[usize]) -> Self {
        let pieces: Vec<_> = frames.iter().map(|at| self.digest(*at)).collect();
        self.note(&named_key(name), &note_of(&named_key(name), &pieces))
    }

    pub fn digest(&self, at: usize) -> Value {
        bytes(&leaf(&self.frames[at])[5..])
    }

    pub fn erase(self, at: usize) -> Self {
        self.edit(|frames| frames[at] = frame(ERASED, &leaf(&frames[at])[1..]))
    }

    /// Changes the file without updating the chain.
    pub fn edit(mut self, change: impl FnOnce(&mut Vec<Vec<u8>>)) -> Self {
        change(&mut self.frames);
        self
    }

    /// Flips a bit in a frame. Its payload begins at byte 9.
    pub fn flip(self, frame: usize, byte: usize) -> Self {
        self.edit(|frames| frames[frame][byte] ^= 1)
    }

    pub fn file(&self) -> Vec<u8> {
        [MAGIC, &self.frames.concat()].concat()
    }
}

/// Frames 0 to 2: a start, its checkpoint, and component 1.
pub fn opened() -> Forge {
    Forge::start(1, |_| ()).commit().component(1)
}

/// Where things are in [`two_steps`] and [`sealed`].
pub mod at {
    pub const PROMPT: usize = 3;
    pub const INTENT: usize = 4;
    pub const FIRST_COMMIT: usize = 5;
    pub const ANSWER: usize = 6;
    pub const OUTCOME: usize = 7;
    pub const COPY: usize = 8;
    pub const COMPRESSED: usize = 9;
    pub const SECOND_COMMIT: usize = 11;
    pub const LAST_COMMIT: usize = 14;
    pub const SEAL: usize = 15;
}

/// Goes on from [`opened`] with a piece of each codec and a copy. Step 2 says [`PROMPT`] and 100 dots, and is open.
pub fn two_steps(opened: Forge) -> Forge {
    let length = PROMPT.len() as u64;
    let asked = opened.text(PROMPT).say(1, 0, length).commit();
    let answered = asked.padded("yes").outcome(1, json!({"status": "ok", "data": [length, 64]}));
    let stored = answered.copy(0, length as u32).piece(1, 100, &zstd_of_repeated(b'.', 100));
    stored.say(2, length + 64, length + 100).commit()
}

pub fn finished(opened: Forge) -> Forge {
    two_steps(opened).outcome(2, json!({"status": "ok"})).close()
}

pub fn sealed() -> Forge {
    finished(opened())
}
