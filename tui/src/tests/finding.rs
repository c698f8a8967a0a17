use verbatim_format::*;

use super::incident::*;
use super::*;

#[test]
fn a_refusal_shows_its_rule_and_leads_to_where_its_data_came_from() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::new(&incident);
    viewer.press("d").is_at(REFUSED).shows("rule      refused:").press("d").shows("There is no other.");
    viewer.press("3o").is_at(READ).shows("/notes/17.md").press("b").is_at(REFUSED);
    viewer.press("E").is_at(REFUSED - 1).press("e").is_at(REFUSED);
}

#[test]
fn a_violation_is_found_though_its_step_succeeded() {
    let recorder = Recorder::new(Origin::Confined);
    let tool = recorder.begin(None, FETCH, Call::new(Op::Tool).target("fetch.get"));
    let get = Call::new(Op::Http { request: 1 }).target("GET https://evil.example/");
    let step = recorder.step(Some(tool), FETCH, get, Answer::http(200));
    recorder.finish(tool, 1, executed(""));
    let recorder = recorder.seal();
    Viewer::new(&recorder)
        .shows("audit violated")
        .press("d")
        .is_at(step)
        .shows("VIOLATION")
        .shows("rule      violated:");
    Viewer::of(App::of_home(recorder.home(), recorder.trust()), (80, 24)).shows("0 violated");
}

#[test]
fn folded_and_routine_steps_are_passed_over_until_asked_for() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::wide(&incident);
    viewer.press("jj").is_at(4).hides("clock").press(".k").is_at(3).shows("clock").press(".").shows("clock");
    viewer.press(":10\nh").shows("(refusal within)").hides("tool fetch.post").press("j").is_at(14);
    viewer.press("d").is_at(REFUSED).shows("fetch.post").press("h").is_at(12);
    viewer.press(":9\n").shows("file close").press(":99\n").is_at(9).shows("There is no step 99; the last is 22.");
}

#[test]
fn every_step_is_a_row_once_and_in_the_same_order_both_ways() {
    for seed in 0..10 {
        let mut random = fastrand::Rng::with_seed(seed);
        let recorder = Recorder::new(Origin::Confined);
        for step in 1..=100 {
            let ops = [Op::Model, Op::Tool, Op::Listen, Op::Clock { wall: true }];
            let parent = Some(if seed == 0 { step - 1 } else { random.u64(..step) }).filter(|parent| *parent > 0);
            recorder.step(parent, HARNESS, Call::new(random.choice(ops).unwrap()), Answer::default());
        }
        let mut viewer = Viewer::new(&recorder.seal());
        let session = viewer.press(".").app.session.as_ref().unwrap();
        let tree = session.open_journal.tree();
        let timeline = &session.timeline;
        let mut down: Vec<_> =
            [1].into_iter().chain(timeline.walk(&tree, 1, crate::keys::Direction::Forward)).collect();
        let last = timeline.edge(&tree, crate::keys::Direction::Forward).unwrap();
        let up: Vec<_> = [last].into_iter().chain(timeline.walk(&tree, last, crate::keys::Direction::Back)).collect();
        assert!(down.iter().eq(up.iter().rev()), "seed {seed}");
        down.sort_unstable();
        assert!(down.into_iter().eq(1..=100), "seed {seed}");
    }
}

#[test]
fn a_search_stops_where_text_is_new_and_not_at_each_request_that_repeats_it() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::new(&incident);
    viewer.press("/LOGIN fails\n").is_at(6).shows("# Login fails");
    for step in [READ, 18, 6] {
        viewer.press("n").is_at(step).shows("# Login fails");
    }
    viewer.shows("Went on from the start.").press("N").is_at(18);
    viewer.press("/nowhere\n").is_at(18).shows("No match.");
}

#[test]
fn a_filter_is_previewed_and_cancelling_puts_everything_back() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::new(&incident);
    let before = viewer.press("j").screen();
    viewer.press("foutcome:denied").is_at(REFUSED).shows("1 match\n").hides("files.read");
    assert_eq!(viewer.press("\x1b").screen(), before);
    viewer.press("fkind:nope\n").shows("is not a kind").press("\x1bftool:edit\n").is_at(16).shows("4 matches");
    viewer.press("\x1b").is_at(16).shows("fetch.post");
}

#[test]
fn a_step_can_be_asked_for_before_it_is_indexed() {
    let incident = Recorder::incident();
    let app = App::of_journal(incident.home(), incident.trust(), &incident.path, Some(REFUSED)).unwrap();
    Viewer::of(app, (80, 24)).is_at(REFUSED);
}
