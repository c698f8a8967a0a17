//! What holds for the streams of every API.

use super::*;

fn in_pieces<'a>(api: Api, pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Delta>, bool, ReplyView) {
    let mut reader = ReplyReader::new(api, 200, STREAM);
    let deltas = pieces.into_iter().flat_map(|piece| reader.push(piece)).collect();
    (deltas, reader.is_complete(), reader.finish())
}

/// The sample up to the event that holds its last text.
fn up_to_last_text(api: Api) -> (String, String) {
    let stream = sample(api);
    let end = stream[..stream.find("5 €").unwrap()].rfind("\n\n").unwrap() + 2;
    (stream[..end].into(), stream[end..].into())
}

#[test]
fn the_three_apis_give_one_view_of_one_answer() {
    for api in APIS {
        let (deltas, complete, ReplyView { reply, ending, .. }) = in_pieces(api, [sample(api).as_bytes()]);
        let live = [
            Delta::Reasoning("Hmm ".into()),
            Delta::Reasoning("€".into()),
            Delta::Text("It is ".into()),
            Delta::Text("5 €".into()),
        ];
        assert_eq!((deltas.as_slice(), complete, ending), (live.as_slice(), true, Ending::Complete), "{api:?}");
        assert_eq!(reply.blocks[1..], [text("It is 5 €"), call("a", "read", ARGUMENTS)]);
        assert_eq!((reply.reasoning().as_str(), reply.model.as_deref()), ("Hmm €", Some("m")));
        assert_eq!(reply.stop, StopReason::ToolCalls);
        assert_eq!(
            reply.usage,
            Some(Usage { input_tokens: 10, output_tokens: 7, cached_tokens: 4, reasoning_tokens: 2 })
        );
    }
}

#[test]
fn every_split_line_ending_and_comment_gives_the_same_result() {
    let mut random = fastrand::Rng::with_seed(1);
    for api in APIS {
        let expected = in_pieces(api, [sample(api).as_bytes()]);
        for newline in ["\n", "\r", "\r\n"] {
            let stream = format!("\u{feff}{}", sample(api).replace("\n\n", "\n: note\n\n:\n\n").replace('\n', newline));
            let bytes = stream.as_bytes();
            assert_eq!(in_pieces(api, bytes.chunks(1)), expected);
            for _ in 0..50 {
                let mut cuts: Vec<_> = (0..random.usize(1..60)).map(|_| random.usize(..=bytes.len())).collect();
                cuts.extend([0, bytes.len()]);
                cuts.sort();
                assert_eq!(in_pieces(api, cuts.windows(2).map(|cut| &bytes[cut[0]..cut[1]])), expected, "{cuts:?}");
            }
        }
        let stream = sample(api);
        for cut in 0..stream.len() {
            assert_eq!(in_pieces(api, <[_; 2]>::from(stream.as_bytes().split_at(cut))), expected, "{api:?} at {cut}");
        }
    }
}

#[test]
fn text_is_handed_on_as_it_comes_and_kept_when_the_stream_stops() {
    for api in APIS {
        let (deltas, complete, view) = in_pieces(api, [up_to_last_text(api).0.as_bytes()]);
        assert_eq!((deltas.last(), complete), (Some(&Delta::Text("It is ".into())), false));
        assert_eq!((view.reply.text(), view.reply.reasoning()), ("It is ".into(), "Hmm €".into()));
        assert_eq!((view.ending, view.reply.stop), (Ending::Incomplete, StopReason::Other));
    }
}

#[test]
fn no_cut_gives_half_a_call_or_passes_for_a_whole_answer() {
    for api in APIS {
        let stream = sample(api);
        let full = streamed(api, &stream).reply;
        let decisive = ["\"finish_reason\":\"tool_calls\"", "response.completed", "message_stop"];
        let answered_at = decisive.iter().find_map(|mark| stream.rfind(mark)).unwrap();
        for cut in 0..stream.len() {
            let ReplyView { reply, ending, .. } = read_reply(api, 200, STREAM, &stream.as_bytes()[..cut]);
            assert!(reply.tool_calls().is_empty() || reply.tool_calls() == full.tool_calls(), "{api:?} at {cut}");
            assert!(full.text().starts_with(&reply.text()));
            match ending {
                Ending::Complete => assert!(cut > answered_at && reply.blocks == full.blocks, "{api:?} at {cut}"),
                other => assert_eq!(other, Ending::Incomplete, "{api:?} at {cut}"),
            }
        }
    }
}

#[test]
fn a_missing_last_blank_line_a_wrong_label_and_bytes_after_the_end_change_nothing() {
    for api in APIS {
        let stream = sample(api);
        let expected = streamed(api, &stream);
        assert_eq!(streamed(api, stream.trim_end()), expected);
        assert_eq!(streamed(api, &format!("{stream}data: junk\n\n")), expected);
        assert_eq!(read_reply(api, 200, "", stream.as_bytes()), expected);
    }
}

#[test]
fn an_error_event_gives_the_providers_message_and_keeps_what_came_before() {
    let errors = [
        (Api::OpenAiChat, json!({"error": {"message": "busy"}})),
        (Api::OpenAiChat, json!({"choices": [{"finish_reason": "error", "error": {"message": "busy"}}]})),
        (Api::OpenAiResponses, json!({"type": "error", "code": "x", "message": "busy"})),
        (Api::OpenAiResponses, json!({"type": "response.failed", "response": {"error": {"message": "busy"}}})),
        (Api::Anthropic, json!({"type": "error", "error": {"type": "overloaded_error", "message": "busy"}})),
    ];
    for (api, error) in errors {
        let (before, after) = up_to_last_text(api);
        let view = streamed(api, &(before + &sse(&[error]) + &after));
        assert_eq!((view.ending, view.reply.text()), (Ending::Error("busy".into()), "It is ".into()));
    }
}

#[test]
fn unknown_events_are_passed_over_but_a_damaged_one_is_an_error() {
    for api in APIS {
        let (before, after) = up_to_last_text(api);
        let unknown = "event: news\ndata: {\"type\":\"news\"}\n\nevent: ping\ndata: hello\n\ndata:\n\n";
        assert_eq!(streamed(api, &format!("{before}{unknown}{after}")), streamed(api, &sample(api)));
        let damaged = streamed(api, &format!("{before}data: {{\"delta\n\n{after}"));
        assert!(matches!(damaged.ending, Ending::Error(message) if message.contains("not JSON")));
    }
}

#[test]
fn a_lone_surrogate_in_a_stream_drops_nothing() {
    for api in APIS {
        let view = streamed(api, &sample(api).replace("5 €", r"5 \ud83d!"));
        assert_eq!((view.ending, view.reply.text()), (Ending::Complete, "It is 5 \u{fffd}!".into()));
    }
}

#[test]
fn a_value_of_any_type_in_any_place_causes_no_panic() {
    fn mutate(value: &mut Value, random: &mut fastrand::Rng) {
        let odd =
            [json!(null), json!(u64::MAX), json!(-1), json!("x"), json!([]), json!({}), json!([1, {}]), json!(true)];
        match value {
            _ if random.u8(..25) == 0 => *value = random.choice(odd).unwrap(),
            Value::Array(items) => items.iter_mut().for_each(|item| mutate(item, random)),
            Value::Object(fields) => fields.values_mut().for_each(|field| mutate(field, random)),
            _ => {}
        }
    }
    let mut random = fastrand::Rng::with_seed(2);
    for api in APIS.repeat(300) {
        let events = EventSplitter::new().push(sample(api).as_bytes());
        let mut events: Vec<_> = events.iter().filter_map(|event| parse_json(event.data.as_bytes()).ok()).collect();
        events.iter_mut().for_each(|event| mutate(event, &mut random));
        let blocks = streamed(api, &sse(&events)).reply.blocks;
        assert!(blocks.iter().all(|block| !matches!(block, Block::Opaque(text) if Opaque::parse(text).is_none())));
        let request = Request { messages: vec![Message { role: Role::Assistant, blocks }], ..Request::default() };
        let mut body = parse_json(&encode_request(api, "m", &request).unwrap()).unwrap();
        mutate(&mut body, &mut random);
        let _ = read_request(api, body.to_string().as_bytes());
    }
}
