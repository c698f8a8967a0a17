use insta::assert_snapshot;
use ratatui::style::Color;
use verbatim_format::Origin;

use super::*;

#[test]
fn each_pane_at_eighty_by_twenty_four() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::new(&incident);
    assert_snapshot!("opening", viewer.press("s").screen());
    assert_snapshot!("refusal", viewer.press("d").screen());
    assert_snapshot!("conversation", viewer.press("2\t").screen());
    assert_snapshot!("grants", viewer.press("3").screen());
    assert_snapshot!("changes", viewer.press("\tG4\t").screen());
    assert_snapshot!("raw", viewer.press(":13\nxz").screen());
    assert_snapshot!("filter", viewer.press("x\x1bfkind:file,http").screen());
    assert_snapshot!("bad_filter", viewer.press(" outcome:no").screen());
    assert_snapshot!("help", viewer.press("\x1b?").screen());
}

#[test]
fn a_wide_terminal_has_the_panes_side_by_side() {
    let incident = Recorder::incident();
    assert_snapshot!("model_call", Viewer::wide(&incident).press(":10\n").screen());
    assert_snapshot!("observed", Viewer::wide(&Recorder::new(Origin::Observed).observed().seal()).screen());
}

#[test]
fn the_list_is_newest_first_can_be_searched_and_opens_a_session() {
    let incident = Recorder::incident();
    let _others = [
        incident.beside(2, "cleaner", Origin::Observed).observed().seal(),
        incident.beside(1, "crashed", Origin::Confined),
    ];
    let list = |size| Viewer::of(App::of_home(incident.home(), incident.trust()), size);
    assert_snapshot!("sessions_wide", list((130, 12)).screen());
    let mut viewer = list((80, 24));
    assert_snapshot!("sessions", viewer.screen());
    viewer.press("/BUG 17\n").shows("1 of 3 sessions").hides("cleaner");
    viewer.press("\n").shows("[Summary]").shows("a0a0a0a0").press("q").shows("1 of 3 sessions");
    assert!(viewer.press("q").app.is_done);
}

#[test]
fn an_empty_home_says_how_to_begin() {
    let folder = tempfile::tempdir().unwrap();
    let app = App::of_home(verbatim_format::Home::at(folder.path()), Default::default());
    Viewer::of(app, (80, 24)).press("jkG\n").shows("verbatim demo");
}

#[test]
fn without_colour_the_words_are_the_same() {
    let incident = Recorder::incident();
    let mut viewer = Viewer::new(&incident);
    let is_coloured = |viewer: &Viewer| {
        viewer.terminal.backend().buffer().content.iter().any(|cell| (cell.fg, cell.bg) != (Color::Reset, Color::Reset))
    };
    let coloured = viewer.press("d").screen();
    assert!(is_coloured(&viewer));
    viewer.has_colour = false;
    viewer.settle();
    assert!(!is_coloured(&viewer));
    assert_eq!(viewer.screen(), coloured);
}

#[test]
fn no_keys_and_no_size_lose_the_focus_or_the_verdicts() {
    let incident = Recorder::incident();
    let keys: Vec<_> = "jjkkgG[]JKhl  .\t\nzsc12345xdDeEnNoObyY/f:a1\x1b\x1b".chars().collect();
    for seed in 0..6 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut viewer = Viewer::new(&incident);
        for _ in 0..150 {
            if random.u8(..8) == 0 {
                viewer.terminal.backend_mut().resize(random.u16(30..150), random.u16(8..40));
            }
            let screen = viewer.press(&random.choice(&keys).unwrap().to_string()).screen();
            let session = viewer.app.session.as_ref().unwrap();
            if !screen.starts_with("Needs") {
                assert!(screen.contains("verify intact") && screen.contains("audit held"), "seed {seed}:\n{screen}");
                let is_focus_shown = screen.contains(&format!(">{:>2} ", session.timeline.row().step));
                let is_covered = session.is_zoomed || session.pane == crate::state::session::Pane::Summary;
                assert!(is_focus_shown || is_covered || session.prompt.is_some(), "seed {seed}:\n{screen}");
            }
        }
    }
}
