//! Any file is either refused, or becomes intact journals that can be read and are never `held`.

#![no_main]

use verbatim_archive::import::{Destination, Importer, find};
use verbatim_format::{Home, Journal, Verdict};
use verbatim_inspect::diff::diff;
use verbatim_inspect::view::script_calls;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(script) = str::from_utf8(bytes) {
        script_calls(script);
    }
    // The importer looks for subagents beside the file, so the file has a folder of its own.
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("input");
    std::fs::write(&file, bytes).unwrap();
    let home = Home::at(&folder.path().join("home"));
    let mut importer = Importer::new(&home, Destination::Folder(folder.path().join("journals")));
    for input in find(&[file], &mut || ()).inputs {
        let _ = importer.import(&input, &mut |_| (), &mut |imported| {
            let trust = home.trust().unwrap();
            let journal = Journal::load(&imported.journal).unwrap();
            assert_eq!(journal.report(&trust).verdict, Verdict::Intact);
            assert_eq!(verbatim_fuzz::read_everything(&journal, &trust), verbatim_audit::Verdict::Unproven);
            assert!(diff(&journal, &journal).unwrap().changes.is_empty());
            Ok(())
        });
    }
});
