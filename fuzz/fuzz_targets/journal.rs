//! Without the key, no new journal is intact.

#![no_main]

use std::collections::HashSet;
use std::sync::LazyLock;

use verbatim_format::{Digest, Trust, Verdict, verify_bytes};

static TRUST: LazyLock<Trust> = LazyLock::new(verbatim_fuzz::trust);

/// The heads that the key has sealed.
static SEALED: LazyLock<HashSet<Digest>> = LazyLock::new(|| {
    let vectors = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../fixtures/vectors")).unwrap();
    let files = vectors.map(|entry| std::fs::read(entry.unwrap().path()).unwrap());
    files.filter_map(|file| verify_bytes(&file, &TRUST).head).collect()
});

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let report = verify_bytes(file, &TRUST);
    assert!(report.proven.offset <= file.len() as u64);
    match report.verdict {
        Verdict::Intact | Verdict::Redacted => {
            assert!(SEALED.contains(&report.head.unwrap()) && report.problem.is_none(), "{report:?}");
        }
        Verdict::Broken | Verdict::Unsupported => assert!(report.problem.is_some(), "{report:?}"),
        _ => (),
    }
});
