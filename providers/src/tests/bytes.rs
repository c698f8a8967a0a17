//! Content encodings, JSON and event framing.

use std::io::Read;

use super::*;

const ENCODINGS: [&str; 4] = ["gzip", "deflate", "br", "zstd"];

fn compress(encoding: &str, plain: &[u8]) -> Vec<u8> {
    let mut encoder: Box<dyn Read> = match encoding {
        "gzip" => Box::new(flate2::read::GzEncoder::new(plain, flate2::Compression::fast())),
        "deflate" => Box::new(flate2::read::ZlibEncoder::new(plain, flate2::Compression::fast())),
        "br" => Box::new(brotli::CompressorReader::new(plain, 4096, 1, 22)),
        _ => Box::new(zstd::stream::read::Encoder::new(plain, 1).unwrap()),
    };
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn every_encoding_is_decoded_and_may_mark_an_empty_body() {
    for encoding in ENCODINGS {
        assert_eq!(decode_content(&encoding.to_uppercase(), &compress(encoding, b"hello"), 5).unwrap(), &b"hello"[..]);
        assert_eq!(decode_content(encoding, b"", 0).unwrap(), &b""[..]);
    }
    for encoding in ["", "identity"] {
        assert_eq!(decode_content(encoding, b"hello", 5).unwrap(), &b"hello"[..]);
    }
    assert_eq!(decode_content("gzip, br", &compress("br", &compress("gzip", b"hi")), 99).unwrap(), &b"hi"[..]);
    assert_eq!(decode_content("gzip", &compress("gzip", b"hi").repeat(2), 99).unwrap(), &b"hihi"[..]);
}

#[test]
fn a_cut_compressed_stream_gives_what_it_held() {
    let mut random = fastrand::Rng::with_seed(4);
    let plain: Vec<u8> = (0..400_000).map(|_| random.lowercase() as u8).collect();
    for encoding in ENCODINGS {
        let bytes = compress(encoding, &plain);
        for cut in (0..24).chain([bytes.len() / 2, bytes.len() - 1]) {
            let decoded = decode_content(encoding, &bytes[..cut], usize::MAX).unwrap();
            assert!(plain.starts_with(&decoded), "{encoding} at {cut}");
            // zstd gives only whole blocks, of up to 128 KiB.
            assert!(decoded.len() + 140_000 > plain.len() * cut / bytes.len(), "{encoding} at {cut}");
        }
    }
}

fn decode_in_parts(encoding: &str, bytes: &[u8], size: usize) -> (Vec<u8>, Option<crate::DecodeError>) {
    let mut decoder = crate::ContentDecoder::new(encoding).unwrap().unwrap();
    let mut plain = Vec::new();
    for part in bytes.chunks(size).map(Some).chain([None]) {
        match part {
            Some(part) => decoder.push(part),
            None => decoder.end(),
        }
        loop {
            match decoder.next_part() {
                Ok(part) if part.is_empty() => break,
                Ok(part) => plain.extend(part),
                Err(error) => return (plain, Some(error)),
            }
        }
    }
    (plain, None)
}

#[test]
fn every_encoding_and_split_gives_the_plain_bytes_and_a_cut_is_never_whole() {
    let plain: Vec<u8> = (0..3000).flat_map(|number| format!("data: {number}\n\n").into_bytes()).collect();
    let zlib = compress("deflate", &plain);
    let mut bodies = ENCODINGS.map(|encoding| (encoding, compress(encoding, &plain))).to_vec();
    bodies.push(("GZip, zstd", compress("zstd", &compress("gzip", &plain))));
    bodies.push(("deflate", zlib[2..zlib.len() - 4].to_vec()));
    for (encoding, bytes) in bodies {
        for size in [1, 7, 1000, bytes.len()] {
            assert!(decode_in_parts(encoding, &bytes, size) == (plain.clone(), None), "{encoding} in parts of {size}");
        }
        for cut in [1, 9, bytes.len() / 2, bytes.len() - 1] {
            let (decoded, error) = decode_in_parts(encoding, &bytes[..cut], 100);
            assert!(plain.starts_with(&decoded), "{encoding} at {cut}");
            assert_eq!(error, Some(crate::DecodeError::Cut), "{encoding} at {cut}");
        }
    }
}

#[test]
fn a_bomb_is_decoded_a_part_at_a_time() {
    let mut decoder = crate::ContentDecoder::new("zstd").unwrap().unwrap();
    decoder.push(&compress("zstd", &vec![0; 16 << 20]));
    assert_eq!(decoder.next_part().unwrap().len(), 256 << 10);
}

#[test]
fn bombs_damage_and_unknown_encodings_are_refused() {
    for encoding in ENCODINGS {
        let error = decode_content(encoding, &compress(encoding, &vec![0; 1 << 20]), 1000).unwrap_err();
        assert_eq!(error, "the decoded body is larger than 1000 bytes");
        assert!(decode_content(encoding, &[0xFF; 64], 1000).unwrap_err().contains("not valid"), "{encoding}");
    }
    let mut bytes = compress("gzip", b"hello");
    let checksum = bytes.len() - 8;
    bytes[checksum] ^= 1;
    assert!(decode_content("gzip", &bytes, 99).unwrap_err().contains("not valid"));
    assert!(decode_content("br", &[0x11, 0x1E], 99).unwrap_err().contains("window"));
    assert!(decode_content("lzma", b"x", 99).unwrap_err().contains("lzma"));
    assert!(decode_content(&["gzip"; 5].join(","), b"x", 99).unwrap_err().contains("more than 4"));
}

#[test]
fn only_lone_surrogates_are_replaced() {
    let parsed = parse_json(br#"{"t":"\ud83d", "\uDE00":"\ud83d\ud83d\ude00 \\ud83d \ud83d\n"}"#).unwrap();
    assert_eq!(parsed, json!({"t": "\u{fffd}", "\u{fffd}": "\u{fffd}😀 \\ud83d \u{fffd}\n"}));
    assert_eq!(parse_json("\u{feff}1".as_bytes()).unwrap(), 1);
    for broken in [r#""\"#, r#""\ud8"#, r#""\ud83d"#] {
        assert!(parse_json(broken.as_bytes()).unwrap_err().is_eof());
    }
}

#[test]
fn a_servers_wish_for_a_pause_is_kept_even_from_an_event_with_no_data() {
    let mut splitter = EventSplitter::new();
    assert_eq!((splitter.push(b"retry: 5000\n\nretry: soon\n\n"), splitter.retry), (Vec::new(), Some(5000)));
}

#[test]
fn events_follow_the_standards_framing() {
    let event = |name: &str, data: &str, id: Option<&str>| Event {
        name: name.into(),
        data: data.into(),
        id: id.map(Into::into),
    };
    let mut splitter = EventSplitter::new();
    let events = splitter.push(b"event: lost\n\nid: 7\nevent:a\ndata:  x: y\ndata\nretry: 1\ndata:z\r\r");
    assert_eq!(events, [event("a", " x: y\n\nz", Some("7"))]);
    assert_eq!(splitter.push(b"\ndata: \xE2"), []);
    assert_eq!(splitter.push(b"\x82\xAC\n\ndata: cu"), [event("", "€", None)]);
    assert_eq!(splitter.finish(), Some(event("", "cu", None)));
}
