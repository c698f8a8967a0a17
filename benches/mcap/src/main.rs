//! Does with the `mcap` crate what `format/examples/speed.rs` and `verbatim verify` do with a journal.
//!
//! `mcap-peer append FILE COUNT BODIES` and `mcap-peer read FILE` each print one JSON object.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::time::Instant;

use mcap::records::{MessageHeader, Record};
use mcap::sans_io::{LinearReadEvent, LinearReader, LinearReaderOptions};
use mcap::{Compression, WriteOptions};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const BODY: usize = 1024;
/// Records in one sync.
const GROUP: u32 = 1000;

/// Each group is one chunk, which zstd compresses at level 1 on the calling thread.
fn append(path: &str, count: u32, bodies: &[u8]) -> Result<String> {
    let file = File::create_new(path)?;
    let options = WriteOptions::new().compression(Some(Compression::Zstd)).compression_level(1).compression_threads(0);
    let mut writer = options.chunk_size(None).create(BufWriter::new(&file))?;
    let channel_id = writer.add_channel(0, "steps", "text", &BTreeMap::new())?;
    writer.flush()?;
    file.sync_data()?;
    let began = Instant::now();
    for (sequence, body) in (1..=count).zip(bodies.chunks(BODY).cycle()) {
        let time = began.elapsed().as_nanos() as u64;
        writer.write_to_known_channel(
            &MessageHeader { channel_id, sequence, log_time: time, publish_time: time },
            body,
        )?;
        if sequence % GROUP == 0 {
            writer.flush()?;
            file.sync_data()?;
        }
    }
    writer.finish()?;
    writer.into_inner().flush()?;
    file.sync_data()?;
    Ok(format!(r#"{{"seconds": {}}}"#, began.elapsed().as_secs_f64()))
}

/// Reads every message without copying it, in bounded memory, and checks the checksum of each chunk.
fn read(path: &str) -> Result<String> {
    let mut file = File::open(path)?;
    let mut reader = LinearReader::new_with_options(LinearReaderOptions::default().with_validate_chunk_crcs(true));
    let mut records = 0_u64;
    while let Some(event) = reader.next_event() {
        match event? {
            LinearReadEvent::ReadRequest(wanted) => {
                let read = file.read(reader.insert(wanted))?;
                reader.notify_read(read);
            }
            LinearReadEvent::Record { opcode, data } => {
                records += u64::from(matches!(mcap::parse_record(opcode, data)?, Record::Message { .. }));
            }
        }
    }
    Ok(format!(r#"{{"records": {records}}}"#))
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let result = match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["append", file, count, bodies] => append(file, count.parse()?, &std::fs::read(bodies)?)?,
        ["read", file] => read(file)?,
        _ => return Err("usage: mcap-peer append FILE COUNT BODIES, read FILE".into()),
    };
    Ok(writeln!(io::stdout(), "{result}")?)
}
