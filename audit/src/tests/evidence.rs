use super::*;

fn session(real: &str) -> TestJournal {
    let recording = TestJournal::tool(json!({"folders": folders()}));
    recording.open(1, "/notes/a", READ, real);
    recording
}

fn of_bytes(recording: &TestJournal, bytes: &[u8]) -> Report {
    let path = recording.folder.path().join("changed.vbj");
    std::fs::write(&path, bytes).unwrap();
    audit(&Journal::open(&path).unwrap(), &trust(), None)
}

#[test]
fn weak_evidence_is_unproven_unless_a_violation_shows() {
    for (real, verdict) in [("/srv/notes/a", "unproven"), ("/etc/passwd", "violated")] {
        let mut recording = session(real);
        recording.writer.commit().unwrap();
        assert_says(summary(&audit(&recording.load(), &trust(), None)), verdict, "no seal");
        let report = audit(&recording.seal(), &Trust::of([]), None);
        assert_eq!(report.components[0].verdict.into_str(), verdict);
        assert_says(summary(&report), verdict, "not trusted");
    }
}

#[test]
fn no_cut_or_changed_journal_is_held_or_accuses_anyone() {
    let mut recording = session("/srv/notes/a");
    let bytes = std::fs::read(recording.seal().path()).unwrap();
    assert_eq!(of_bytes(&recording, &bytes).verdict, Verdict::Held);
    for at in (0..bytes.len()).step_by(7) {
        assert_eq!(of_bytes(&recording, &bytes[..at]).verdict, Verdict::Unproven, "cut at {at}");
        let mut changed = bytes.clone();
        changed[at] ^= 1;
        let report = of_bytes(&recording, &changed);
        assert!(matches!(report.verdict, Verdict::Broken | Verdict::Unproven), "byte {at}");
        assert!(report.components.iter().all(|component| component.verdict != Verdict::Held), "byte {at}");
    }
}

#[test]
fn a_step_with_no_outcome_is_unproven() {
    let said = outcome(json!({}), |recording| _ = recording.begin(http("GET https://evil.example/")));
    assert_says(said, "unproven", "whether it was refused is not recorded");
}

#[test]
fn a_journal_that_declares_nothing_proves_nothing() {
    assert_says(summary(&TestJournal::new(Origin::Confined).audit()), "unproven", "no component");
}

#[test]
fn confined_tools_are_held_beside_an_observed_process() {
    let mut recording = TestJournal::new(Origin::Observed);
    let agent = recording.writer.declare(Declaration::outside("agent", Role::Process, Origin::Observed)).unwrap();
    recording.enter(agent, Op::Process);
    recording.enter(recording.declare("tool", Role::Tool, json!({"folders": folders()})), Op::Tool);
    recording.read("/notes/a", "text");
    let report = recording.audit();
    let verdicts: Vec<_> = report.components.iter().map(|component| component.verdict).collect();
    assert_eq!((report.verdict, &verdicts[..]), (Verdict::Unproven, &[Verdict::Unproven, Verdict::Held][..]));
    assert_eq!(report.integrity, format::Verdict::Intact);
}

#[test]
fn a_cancelled_audit_gives_no_report() {
    let journal = session("/srv/notes/a").seal();
    let stop_at_the_last =
        |done, _| if done == 2 { std::ops::ControlFlow::Break(()) } else { std::ops::ControlFlow::Continue(()) };
    assert!(crate::audit_with_progress(&journal, &trust(), None, stop_at_the_last).is_none());
}
