//! An erasure hides only what it erased.

use super::super::mend::Fragment;
use super::super::message_list::SplitRequest;
use super::*;
use crate::redact::{Selection, redact};

fn filler(random: &mut fastrand::Rng, length: usize) -> String {
    (0..length).map(|_| random.choice(["a", "b", " ", "é", "\"", "\\", "\n", "{", "]", ":", ","]).unwrap()).collect()
}

/// A request in which each turn is a call, its result and a prompt.
fn request(random: &mut fastrand::Rng, api: Api) -> Vec<u8> {
    let message = |role, block| Message { role, blocks: vec![block] };
    let mut messages = vec![message(verbatim_providers::Role::System, Block::Text(filler(random, 200)))];
    for turn in 0..8 {
        let call = verbatim_providers::ToolCall { id: format!("id{turn}"), name: "f".into(), arguments: "{}".into() };
        let content = format!("result {turn} {}", filler(random, 150));
        let result = verbatim_providers::ToolResult { id: call.id.clone(), content, is_error: false };
        messages.push(message(verbatim_providers::Role::User, Block::Text(format!("prompt {turn}"))));
        messages.push(message(verbatim_providers::Role::Assistant, Block::ToolCall(call)));
        messages.push(message(verbatim_providers::Role::User, Block::ToolResult(result)));
    }
    verbatim_providers::encode_request(api, "m", &Request { messages, ..Request::default() }).unwrap()
}

#[test]
fn every_message_that_no_erasure_touches_is_read_wherever_the_erasures_fall() {
    for (seed, api) in (0..600).zip([Api::OpenAiChat, Api::OpenAiResponses, Api::Anthropic].into_iter().cycle()) {
        let mut random = fastrand::Rng::with_seed(seed);
        let body = request(&mut random, api);
        let fragment = |start: usize, end: usize| Fragment { bytes: body[start..end].into(), end: end as u64 };
        let whole = SplitRequest::new(Some(api), vec![fragment(0, body.len())]).unwrap();
        let mut cuts: Vec<_> = (0..2 * random.usize(1..=3)).map(|_| random.usize(..=body.len())).collect();
        cuts.sort();
        let ends = [&[0], &cuts[..], &[body.len()]].concat();
        let fragments = ends.chunks(2).map(|range| fragment(range[0], range[1])).collect();
        let mended = SplitRequest::new(Some(api), fragments).unwrap_or_else(|| panic!("seed {seed}"));
        for pair in whole.items.windows(2) {
            let [start, end] = [&pair[0], &pair[1]].map(|item| item.start.unwrap() as usize);
            let is_kept = ends.chunks(2).any(|range| range[0] < start && end <= range[1]);
            let is_read = mended.items.iter().any(|item| item.start == pair[0].start && item.value == pair[0].value);
            assert!(is_read || !is_kept, "seed {seed}: {}", pair[0].value);
        }
    }
}

#[test]
fn what_follows_an_erasure_is_not_taken_for_the_persons_words() {
    let session = TestJournal::new(Origin::Observed);
    let messages = [says("user", "<sys[erased] a reminder"), says("user", "Tidy [erased] a result")];
    session.chat(None, &messages, &says("assistant", "Done."));
    let journal = session.load();
    assert_eq!(View::new(&journal).prompts(1).unwrap(), ["Tidy [erased]"]);
    assert_eq!(matching(&journal, "reminder result"), [1]);
}

#[test]
fn erasing_one_result_leaves_the_other_results_outcomes_and_prompts() {
    let session = TestJournal::new(Origin::Observed);
    let mut random = fastrand::Rng::with_seed(1);
    let mut history = vec![says("user", "Tidy up.")];
    for turn in 0..6 {
        let answer = calls(&format!("id{turn}"), "read", json!({}));
        session.chat(None, &history, &answer);
        let secret = if turn == 1 { "hunter2hunter2" } else { "" };
        let content = format!("start {turn} {}{secret}{} end", filler(&mut random, 9000), filler(&mut random, 9000));
        history.extend([answer, result(&format!("id{turn}"), &content), says("user", &format!("Next {turn}."))]);
    }
    session.chat(None, &history, &says("assistant", "Done."));
    let key = SigningKey::from_seed("t", &[7; 32]);
    let selection = Selection { texts: vec!["hunter2hunter2".into()], ..Selection::default() };
    let copy = session.folder.path().join("copy");
    redact(&session.load(), &selection, &copy, (&key, &Trust::of([key.public().clone()])), &|_| None, |_| ()).unwrap();
    let journal = Journal::load(&copy).unwrap();
    let mut view = View::new(&journal);
    for turn in 0..6 {
        let call = view.describe(turn + 1).unwrap().sub.remove(0);
        let result = call.result.unwrap();
        assert!(result.starts_with(&format!("start {turn}")) && result.ends_with(" end"));
        assert_eq!((result.contains("[erased]"), call.outcome), (turn == 1, (turn != 1).then_some(Status::Ok)));
        assert_eq!(view.prompts(turn + 2).unwrap(), [format!("Next {turn}.")]);
    }
    assert_eq!(view.conversation(7).unwrap().unwrap().turns.len(), history.len() + 1);
    assert!(view.requests.bytes_skipped(7) > journal.step(5).unwrap().intent.call.data.span);
}
