use insta::assert_snapshot;
use verbatim_format::*;

use super::incident::*;
use super::*;

#[test]
fn a_divergence_is_marked_and_shown_side_by_side() {
    let recorder = Recorder::new(Origin::Confined);
    let code =
        verbatim_recorder::component::builtin::BUILTINS.iter().find(|each| each.name.ends_with("files")).unwrap().code;
    let declaration = Declaration::outside("real", Role::Tool, Origin::Confined);
    let declaration =
        Declaration { code, digest: Some(Digest::of(code)), grants: Some(&Grants::default()), ..declaration };
    let real = recorder.writer.declare(declaration).unwrap();
    // The journal claims that the real component looked at the clock, which it does not.
    let tool = recorder.begin(None, real, Call::new(Op::Tool).target("real.read").data(r#"{"path":"/a"}"#));
    let clock = recorder.step(Some(tool), real, Call::new(Op::Clock { wall: true }), Answer::clock(0));
    recorder.finish(tool, 1, executed("text"));
    let recorder = recorder.seal();
    assert_snapshot!("divergence", Viewer::new(&recorder).press("r").is_at(clock).shows("2≠").hides("1=").screen());
}

#[test]
fn a_transcript_says_that_it_cannot_be_replayed() {
    let recorder = Recorder::new(Origin::Imported);
    recorder.step(None, 1, Call::new(Op::Tool).target("Read").data("{}"), Answer::ok("text"));
    Viewer::new(&recorder.seal()).press("r").shows("it cannot be replayed");
}

#[test]
fn a_journal_without_its_code_is_incomplete_and_marks_nothing() {
    let incident = Recorder::incident();
    Viewer::new(&incident).press("R").shows("incomplete The whole session").shows("has no code").hides("=");
}
