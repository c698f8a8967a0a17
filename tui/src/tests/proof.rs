use insta::assert_snapshot;
use verbatim_format::*;

use super::incident::*;
use super::*;

/// A writer also commits by the clock, so where proof ends is read from the report.
fn assert_nothing_past_proof_looks_proven(viewer: &mut Viewer) {
    let report = viewer.app.session.as_ref().unwrap().checks.report.clone().unwrap();
    assert!(report.proven.step < report.steps);
    viewer.shows(&format!("Proof ends after step {}", report.proven.step)).hides("intact").hides("held").press(".");
    for step in report.proven.step + 1..=report.steps {
        let screen = viewer.press(&format!(":{step}\n")).shows("UNPROVEN  no good signature").screen();
        assert!(screen.lines().any(|row| row.starts_with('>') && row.contains("UNPROVEN")), "{screen}");
    }
}

#[test]
fn a_damaged_or_cut_journal_shows_where_proof_ends() {
    let incident = Recorder::incident();
    let whole = std::fs::read(&incident.path).unwrap();
    let journal = Journal::load(&incident.path).unwrap();
    let last_intent = journal.frames_of(journal.step_count())[0] as usize;
    let edit = whole.windows(18).rposition(|bytes| bytes == b"Bug 17 is triaged.").unwrap();
    let mut damaged = whole.clone();
    damaged[edit] = b'H';
    std::fs::write(&incident.path, damaged).unwrap();
    assert_nothing_past_proof_looks_proven(Viewer::wide(&incident).shows("verify broken").shows("audit broken"));

    let cut = incident.path.with_extension("cut");
    // The cut is in the first checkpoint that would prove the last step, which a commit by the clock may have written.
    let frames = frame::Frame::split(&whole[frame::MAGIC.len()..]).enumerate();
    let kept = frames.take_while(|(number, it)| *number < last_intent || it.kind != frame::kind::CHECKPOINT);
    let length = frame::MAGIC.len() + kept.map(|(_, it)| it.size()).sum::<usize>();
    std::fs::write(&cut, &whole[..length + 1]).unwrap();
    assert_nothing_past_proof_looks_proven(Viewer::at(&incident, &cut, (130, 36)).shows("verify unsealed"));
}

#[test]
fn the_end_of_proof_is_drawn_across_the_timeline() {
    let recorder = Recorder::new(Origin::Observed).observed();
    recorder.writer.commit().unwrap();
    recorder.step(None, 1, Call::new(Op::Print { error: false }).data("all is well"), Answer::default());
    let recorder = recorder.seal();
    let mut bytes = std::fs::read(&recorder.path).unwrap();
    let edit = bytes.windows(11).position(|bytes| bytes == b"all is well").unwrap();
    bytes[edit] = b'A';
    std::fs::write(&recorder.path, bytes).unwrap();
    assert_snapshot!("broken", Viewer::new(&recorder).press("G").screen());
}

#[test]
fn a_strangers_journal_opens_and_says_so() {
    let incident = Recorder::incident();
    let app = App::of_journal(incident.home(), Trust::of([]), &incident.path, None).unwrap();
    Viewer::of(app, (80, 24))
        .shows("verify untrusted")
        .shows("audit unproven")
        .shows("UNTRUSTED signer")
        .shows("--key");
}

#[test]
fn what_is_no_journal_opens_with_the_reason() {
    let recorder = Recorder::new(Origin::Observed);
    let path = recorder.path.with_extension("txt");
    std::fs::write(&path, "plain text").unwrap();
    Viewer::at(&recorder, &path, (80, 24)).press("jGdenf1\n/a\nhlyr").shows("verify broken").shows("does not begin as");
}

#[test]
fn a_journal_that_changes_after_the_check_loses_its_verdicts() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::new(&incident);
    viewer.shows("verify intact");
    std::fs::File::options().write(true).open(&incident.path).unwrap().set_len(100).unwrap();
    viewer.wait_for("verify withdrawn").hides("intact").hides("held").press("3").hides("held");
    viewer.press("s").shows("It is withdrawn").hides("proven");
}

#[test]
fn so_does_one_that_is_edited_in_place() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::new(&incident);
    viewer.shows("verify intact");
    let mut file = std::fs::File::options().write(true).open(&incident.path).unwrap();
    std::io::Write::write_all(&mut file, b"edited").unwrap();
    file.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(1)).unwrap();
    viewer.wait_for("verify withdrawn").hides("intact").hides("held");
}

#[test]
fn a_journal_is_followed_while_it_is_written() {
    let recorder = Recorder::new(Origin::Confined);
    let mut viewer = Viewer::new(&recorder);
    viewer.wait_for("unsealed, live").shows("No step yet.").press("Gfkind:tool,dns\n");
    let tool = recorder.begin(None, FETCH, Call::new(Op::Tool).target("fetch.get"));
    viewer.wait_for("none yet").shows("following");
    let refused = recorder.step(
        Some(tool),
        FETCH,
        Call::new(Op::Dns).target("evil.example"),
        Answer::denied(Code::NotGranted, "no"),
    );
    viewer.wait_for("denied (not-granted)").is_at(refused).press("k");
    recorder.finish(tool, 1, executed("the answer"));
    let _sealed = recorder.seal();
    viewer.wait_for("audit held").shows("verify intact").hides("live").is_at(tool).press("J").shows("the answer");
}

#[test]
fn a_crash_leaves_an_outcome_unknown_and_not_failed() {
    let recorder = Recorder::new(Origin::Confined);
    recorder.begin(None, FETCH, Call::new(Op::Tool).target("fetch.get"));
    recorder.writer.commit().unwrap();
    let copy = recorder.path.with_extension("copy");
    std::fs::copy(&recorder.path, &copy).unwrap();
    Viewer::at(&recorder, &copy, (80, 24)).shows("outcome   unknown").shows("no seal").hides("live");
}

#[test]
fn a_withdrawn_audit_marks_no_violation() {
    let recorder = Recorder::new(Origin::Confined);
    let tool = recorder.begin(None, FETCH, Call::new(Op::Tool).target("fetch.get"));
    recorder.step(Some(tool), FETCH, Call::new(Op::Dns).target("evil.example"), Answer::default());
    recorder.finish(tool, 1, executed(""));
    let sealed = recorder.seal();
    let mut viewer = Viewer::wide(&sealed);
    viewer.shows("VIOLATION");
    let file = std::fs::File::options().write(true).open(&sealed.path).unwrap();
    file.set_modified(std::time::SystemTime::now() + std::time::Duration::from_secs(1)).unwrap();
    viewer.wait_for("verify withdrawn").hides("VIOLATION").press("d").shows("Nothing was refused");
}
