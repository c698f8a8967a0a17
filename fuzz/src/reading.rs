//! Reads a journal in the ways that the commands do.

use std::sync::LazyLock;

use verbatim_archive::export::{html, otlp};
use verbatim_format::{Journal, ReadError, Trust, Verdict};
use verbatim_inspect::view::{Filter, Matcher, Tree, View};
use verbatim_snapshot::{Contents, History, JournalContents};

static FILTER: LazyLock<Filter> = LazyLock::new(|| Filter::parse("-host:a.example -path:/x -tool:y bug").unwrap());

/// Showing more steps only slows the search.
const MAX_STEPS: usize = 24;

/// The file does not change, and nothing is wrong with the disk.
fn check<T>(result: Result<T, ReadError>) {
    if let Err(error @ (ReadError::Changed | ReadError::Io(_) | ReadError::NoStep(_))) = result {
        panic!("{error}");
    }
}

fn read_steps(journal: &Journal) {
    let mut view = View::new(journal);
    let mut matcher = Matcher::new(&FILTER);
    for component in journal.components() {
        check(journal.read_grants(&component));
        check(journal.read_code(&component));
    }
    assert_eq!(Tree::new(journal).count() as u64, journal.step_count());
    for (outline, _) in Tree::new(journal).take(MAX_STEPS) {
        let step = journal.step(outline.step).unwrap();
        let data = step.intent.call.data;
        if let (Ok(whole), Ok(window)) = (journal.read(data), journal.read_part_marked(data, 1, 70)) {
            assert!(whole.iter().skip(1).take(70).eq(&window));
        }
        check(journal.extents(data));
        check(journal.read_stream(&step));
        check(view.describe(outline.step).map(|description| description.headline(40)));
        check(view.bodies(outline.step));
        check(view.conversation(outline.step));
        check(matcher.matches(&mut view, &outline));
    }
    check(view.summary());
    check(journal.signed_prefix(1, 1));
}

fn read_snapshots(journal: &Journal) {
    let contents = match JournalContents::carried_by(journal) {
        Ok(contents) => contents,
        failure => return check(failure),
    };
    for id in contents.list().ids() {
        let _ = contents.size(id).map(|size| contents.copy(id, size, &mut std::io::sink()));
    }
    let Ok(history) = History::read(journal) else { return };
    if let (Ok(start), Ok(latest)) = (history.start(), history.latest()) {
        assert!(latest.changes_since(&latest).is_empty());
        assert!(latest.changes_since(&start).iter().all(|change| change.before != change.after));
        latest.repository_changes(&start, &contents);
    }
}

/// Reads, audits and exports a journal, and gives the audit's verdict.
pub fn read_everything(journal: &Journal, trust: &Trust) -> verbatim_audit::Verdict {
    read_steps(journal);
    read_snapshots(journal);
    let integrity = journal.report(trust);
    let audit = verbatim_audit::audit(journal, trust, None);
    if audit.verdict == verbatim_audit::Verdict::Held {
        assert!(matches!(integrity.verdict, Verdict::Intact | Verdict::Redacted), "{integrity:?}");
    }
    if let Ok(page) = html::report(journal, &integrity, &audit, None, None) {
        assert!(!page.contains("<script"), "recorded text became markup");
    }
    let _ = otlp::trace(journal, &integrity, true, None, |request| {
        serde_json::from_str::<serde_json::Value>(&request).expect("a trace is JSON");
        Ok(())
    });
    audit.verdict
}
