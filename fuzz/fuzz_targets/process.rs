//! Bytes that a contained process or a stranger's file supplies. The first byte chooses the parser.

#![no_main]

use std::sync::{LazyLock, Once};
use std::{fs, panic};

use rustix::termios::Winsize;
use verbatim_format::{Digest, Hex, Home};
use verbatim_recorder::process::contained::network::answer_query;
use verbatim_recorder::process::contained::terminal::ScreenState;
use verbatim_snapshot::{ContentId, Contents, Store, check_bundle, content_id};

const RECORD_BYTES: usize = 100;

/// A home with the packs of the golden one, whose index is a seed.
static HOME: LazyLock<Home> = LazyLock::new(|| {
    let home = Home::at(&tempfile::tempdir().unwrap().keep());
    let folder = home.folder("contents").unwrap();
    macro_rules! copy {
        ($name:literal) => {
            fs::write(folder.join($name), include_bytes!(concat!("../../fixtures/golden/second/home/contents/", $name)))
        };
    }
    copy!("2e6c31a9db47a876.pack").unwrap();
    copy!("5b50c543d4f7e42f.pack").unwrap();
    copy!("e059c6fec9b0a0f9.pack").unwrap();
    home
});

fn lookup(query: &[u8]) -> (Option<String>, Option<Vec<u8>>) {
    let mut name = None;
    let reply = answer_query(query, |asked| name = Some(asked.to_owned()));
    (name, reply)
}

fn dns(query: &[u8]) {
    let (name, Some(mut reply)) = lookup(query) else { return };
    assert!(name.is_some(), "a lookup was answered unseen");
    assert!(reply.len() <= 512);
    assert_eq!(reply[..2], query[..2]);
    // These count the questions, the answers and two other kinds of record.
    match reply[4..12] {
        [0, 1, 0, 0, 0, 0, 0, 0] => {}
        [0, 1, 0, 1, 0, 0, 0, 0] => assert!(reply.ends_with(&[198, 18, 0, 1])),
        _ => panic!("{reply:?}"),
    }
    assert_eq!(lookup(&reply), (None, None));
    // Without the flag that marks a reply, it asks for the same name.
    reply[2] &= 0x7f;
    assert_eq!(lookup(&reply).0, name);
}

/// libFuzzer aborts at any panic, but `ScreenState` catches those of the emulator. One that it misses still aborts.
fn let_emulator_unwind() {
    let abort = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        if info.location().is_some_and(|location| location.file().contains("/vt100-")) {
            eprintln!("{info}");
        } else {
            abort(info);
        }
    }));
}

fn terminal(output: &[u8]) {
    static HOOK: Once = Once::new();
    HOOK.call_once(let_emulator_unwind);
    let size = |ws_row, ws_col| Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
    let [whole, split] = [usize::MAX, output.len() % 7 + 1].map(|length| {
        let mut state = ScreenState::new(size(6, 20));
        output.chunks(length).for_each(|piece| state.follow(piece));
        state.resize(size(4, 9));
        let before = state.before_question();
        // The alternate screen is redrawn from the emulator's copy, which a fault may have emptied.
        let after = Some(state.after_question()).filter(|_| !state.is_alternate());
        let end = state.at_end();
        state.follow(&end);
        assert_eq!(state.at_end(), b"", "a mode is left on");
        (before, after, end)
    });
    assert_eq!(whole, split);
}

/// The id of the content at the start of an uncompressed bundle, and what follows it.
fn first_content(bytes: &[u8]) -> Option<(ContentId, &[u8])> {
    let (salt, rest) = bytes.split_first_chunk::<32>()?;
    let (size, rest) = rest.split_first_chunk::<8>()?;
    let (content, rest) = rest.split_at_checked(usize::try_from(u64::from_le_bytes(*size)).ok()?)?;
    Some((content_id(&Hex(*salt), &Digest::of(content)), rest))
}

/// The input is read as it is, and also compressed, so that mutations get past zstd.
fn bundle(bytes: &[u8]) {
    let unknown = Digest::of(b"the id of no content");
    assert!(check_bundle(bytes, &[unknown]).is_err());

    let compressed = zstd::bulk::compress(bytes, 1).unwrap();
    let contents = std::iter::successors(first_content(bytes), |&(_, rest)| first_content(rest));
    let mut ids: Vec<_> = contents.map(|(id, _)| id).collect();
    check_bundle(compressed.as_slice(), &ids).unwrap();
    ids.push(unknown);
    assert!(check_bundle(compressed.as_slice(), &ids).is_err());
    assert!(check_bundle(compressed.as_slice(), &[unknown]).is_err());
}

fn listed(store: &Store) -> Vec<(ContentId, u64)> {
    let mut list = store.list();
    list.sort();
    list
}

/// Each record gets its right checksum, so that mutations get past it, or a wrong one if the input has zero there.
fn index(bytes: &[u8]) {
    let mut bytes = bytes.to_vec();
    let mut sound = Vec::new();
    for record in bytes.as_chunks_mut::<RECORD_BYTES>().0 {
        let (fields, checksum) = record.split_at_mut(RECORD_BYTES - 4);
        let is_damaged = checksum.iter().all(|byte| *byte == 0);
        checksum.copy_from_slice(&(crc32fast::hash(fields) ^ u32::from(is_damaged)).to_le_bytes());
        if !is_damaged {
            sound.push(Hex::<32>(fields[..32].try_into().unwrap()));
        }
    }
    let path = HOME.root().join("contents/index");
    fs::write(&path, &bytes[..bytes.len() / 2]).unwrap();
    let store = Store::open(&HOME).unwrap();
    fs::write(&path, &bytes).unwrap();
    store.refresh().unwrap();
    for (id, _) in listed(&store) {
        assert!(sound.contains(&id));
        let content = Contents::open(&store, &id).unwrap().unwrap();
        if let Ok(read) = store.read(&id, content.size) {
            assert_eq!((content_id(&content.salt, &Digest::of(&read)), read.len() as u64), (id, content.size));
        }
    }
    // This store read the index in two parts, and has since recorded the damage that it found.
    assert_eq!(listed(&store), listed(&Store::open(&HOME).unwrap()));
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((choice, rest)) = bytes.split_first() else { return };
    match choice % 4 {
        0 => dns(rest),
        1 => terminal(rest),
        2 => bundle(rest),
        _ => index(rest),
    }
});
