use verbatim_format::*;
use verbatim_inspect::redact;

use super::incident::*;
use super::*;

#[test]
fn recorded_text_is_visible_and_inert_on_screen_and_in_the_clipboard() {
    const HOSTILE: &str = "\x1b]0;x\x07\r\x08\u{202e}";
    const SHOWN: &str = r"\u{1b}]0;x\u{7}\r\u{8}\u{202e}";
    let home = Recorder::new(Origin::Observed);
    let recorder = home.beside(1, HOSTILE, Origin::Confined);
    let call = Call::new(Op::Tool).target(HOSTILE).data(HOSTILE);
    recorder.step(None, FILES, call, Answer::error(HOSTILE.into(), format!("{HOSTILE}\nrule      allowed")));
    let mut viewer = Viewer::at(&home, &recorder.seal().path, (200, 30));
    assert!(viewer.screen().matches(SHOWN).count() >= 6, "{}", viewer.screen());
    let copied = viewer.press("y").app.take_copied().unwrap();
    assert!(copied.contains(&format!("message   {SHOWN}\\nrule")) && !copied.contains(['\x1b', '\r', '\u{202e}']));
    assert_eq!(viewer.press("Y").app.take_copied().unwrap(), format!("{SHOWN}\n"));
    Viewer::of(App::of_home(home.home(), home.trust()), (200, 30)).shows(SHOWN);
}

#[test]
fn a_body_too_large_to_format_scrolls_to_its_end_and_is_searched_whole() {
    let lines = crate::MAX_PARSED / 100 + 1000;
    assert!(lines > u16::MAX.into());
    let body: String = (1..=lines).map(|number| format!("line {number:-<94}\n")).collect();
    let recorder = Recorder::of_result(body.as_bytes());
    let mut viewer = Viewer::new(&recorder);
    viewer.shows("too large to format").press("\tG").shows(&format!("line {lines}-")).shows("100%");
    viewer.press("g/line 70000-\n").shows("line 70000-").press("kkk").shows("line 69997-");
    assert_eq!(viewer.press("Y").shows("the first 512.0 KiB").app.take_copied().unwrap(), body[..512 << 10]);
}

#[test]
fn binary_shows_as_its_type_and_size_with_the_bytes_a_key_away() {
    let recorder = Recorder::of_result(&[b"\x89PNG\r\n\x1a\n".as_slice(), &[0; 2040], b"hidden"].concat());
    let mut viewer = Viewer::new(&recorder);
    viewer.shows("Result  2.0 KiB").shows("a PNG image").press("zx\t").shows("00000000 89 50 4e 47");
    viewer.press("x/hidden\n").shows("Call, raw").shows("00000800 68 69 64 64 65 6e");
}

#[test]
fn a_streamed_body_is_read_across_its_chunks() {
    let recorder = Recorder::new(Origin::Observed);
    let step = recorder.begin(None, 1, Call::new(Op::Exchange).target("GET https://a.example/"));
    recorder.writer.fact(step, FactKind::Head, b"200\n").unwrap();
    [b"5 \xe2".as_slice(), b"\x82\xac", &[b'.'; 60]]
        .iter()
        .for_each(|chunk| recorder.writer.chunk(step, chunk).unwrap());
    recorder.finish(step, 1, Answer::http(200));
    Viewer::wide(&recorder.seal()).shows("│ 5 €....").press("x").shows("│ 5 €....");
}

#[test]
fn what_was_erased_says_so_in_every_pane() {
    let incident = Recorder::incident();
    let copy = incident.path.with_extension("copy");
    let journal = Journal::load(&incident.path).unwrap();
    let selection = redact::Selection { texts: vec![TOKEN.into()], ..Default::default() };
    redact::redact(&journal, &selection, &copy, (&key(), &incident.trust()), &|_| None, |_| ()).unwrap();
    let mut viewer = Viewer::at(&incident, &copy, (130, 36));
    viewer.press("d").shows("some of its text is gone").shows("│ [erased]").press("x").shows("│ [erased][erased]");
    viewer.press("2").shows("missing").press("G4").shows("The whole content is not known").shows("│ [erased]");
}

#[test]
fn the_settings_of_a_fork_show_its_system_prompt_and_only_the_names_of_its_tools() {
    let settings = serde_json::json!({
        "options": "{}",
        "tools": [{"name": "fetch__get", "description": "Lengthy", "parameters": "{}"}],
        "messages": [{"role": "system", "blocks": [{"text": "Be kind."}]}],
    });
    let recorder = Recorder::new(Origin::Confined);
    let sent = r#"{"options":"","tools":[],"messages":[{"role":"user","blocks":[{"text":"Hello."}]}]}"#;
    let call = Call::new(Op::Model).target("m1").detail(settings.to_string()).data(sent);
    recorder.step(None, HARNESS, call, Answer::default());
    Viewer::wide(&recorder.seal()).press(":1\n").shows("Be kind.").shows("fetch__get").hides("Lengthy");
}
