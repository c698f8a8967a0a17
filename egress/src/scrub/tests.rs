use base64::prelude::*;
use verbatim_format::http::Head;

use super::*;

const SECRET: &str = "s3cr/et+s3cr\"value";

#[test]
fn every_split_gives_the_same_result() {
    let scrubber = Scrubber::new([(SECRET, "[A]"), ("s3cr/et+", "[B]")]);
    let text = format!("s3cr{SECRET}{SECRET} s3cr/et+s3 s3cr%2Fet%2Bs3cr%22value s3cr\\/et+s3cr\\\"value s3");
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut stream = scrubber.stream(&head(200, "text/plain"));
        let mut scrubbed = Vec::new();
        let mut rest = text.as_bytes();
        while !rest.is_empty() {
            scrubbed.extend(stream.push(rest.split_off(..rng.usize(1..=rest.len().min(9))).unwrap()));
        }
        scrubbed.extend(stream.finish());
        assert_eq!(String::from_utf8(scrubbed).unwrap(), "s3cr[A][A] [B]s3 [A] [A] s3");
    }
}

#[test]
fn a_secret_is_found_in_base64_at_any_offset() {
    let scrubber = Scrubber::new([(SECRET, "[A]")]);
    for user in ["a:", "ab:", "abc:"] {
        assert!(scrubber.scrub_text(&BASE64_STANDARD.encode(format!("{user}{SECRET}!"))).contains("[A]"));
    }
}

#[test]
fn a_secret_is_found_whichever_signs_are_escaped() {
    let scrubber = Scrubber::new([("wJalr/K7+bPx z=", "[A]"), ("aB3!#$%&(/x~é", "[A]")]);
    for echo in [
        r"wJalr/K7+bPx z\u003d",
        r"wJalr\/K7\u002BbPx z=",
        "wJalr%2fK7%2bbPx%20z%3d",
        "wJalr/K7%2BbPx+z%3D",
        "aB3%21%23%24%25%26%28/x~%C3%A9",
        "aB3!%23%24%25%26(%2Fx~%C3%A9",
        r"aB3!#$%&(/x~\u00e9",
    ] {
        assert_eq!(scrubber.scrub_text(echo), "[A]");
    }
}

#[test]
fn a_secret_in_utf16_is_replaced_in_utf16() {
    let orders: [fn(u16) -> [u8; 2]; 2] = [u16::to_le_bytes, u16::to_be_bytes];
    for order in orders {
        let encode = |text: &str| text.encode_utf16().flat_map(order).collect::<Vec<u8>>();
        for value in [SECRET, "ключ-0123456789", "0123456789-ключ"] {
            let scrubber = Scrubber::new([(value, "[A]")]);
            for around in ["{}", "<{}>", "\u{feff}{}天"] {
                assert_eq!(scrubber.scrub(&encode(&around.replace("{}", value))), encode(&around.replace("{}", "[A]")));
            }
        }
    }
}

#[test]
fn other_bytes_are_not_held_back() {
    assert_eq!(Scrubber::new([(SECRET, "")]).stream(&head(200, "text/plain")).push(b"data: {}\n\n"), b"data: {}\n\n");
}

fn head(status: u16, content_type: &str) -> Head {
    Head { status, headers: vec![("content-type".into(), content_type.into())] }
}

/// Also checks that the masks account for every byte that was taken out or put in.
fn in_random_parts(scrubber: &Scrubber, head: &Head, text: &str, rng: &mut fastrand::Rng) -> String {
    let mut stream = scrubber.stream(head);
    let mut scrubbed = Vec::new();
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        scrubbed.extend(stream.push(rest.split_off(..rng.usize(1..=rest.len().min(90))).unwrap()));
    }
    scrubbed.extend(stream.finish());
    let mut original = 0;
    let mut stored = 0;
    for mask in stream.take_masks() {
        let kept = &scrubbed[stored..mask.offset as usize];
        assert_eq!(kept, &text.as_bytes()[original..][..kept.len()]);
        original += kept.len() + mask.length as usize;
        stored = (mask.offset + mask.replacement_length) as usize;
    }
    assert_eq!(&scrubbed[stored..], &text.as_bytes()[original..]);
    String::from_utf8(scrubbed).unwrap()
}

#[test]
fn a_secret_that_is_split_between_events_is_masked() {
    let key = "sk-proj-0123456789abcdefghij";
    let scrubber = Scrubber::new([(key, "[A]")]);
    let event = |index: usize, text: &str| {
        format!("data: {{\"id\":\"c\",\"choices\":[{{\"index\":{index},\"delta\":{{\"content\":\"{text}\"}}}}]}}\n\n")
    };
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let said = format!("not sk-proj-01, but {key}.");
        let mut rest = said.as_str();
        let mut stream = String::new();
        while !rest.is_empty() {
            let (part, later) = rest.split_at(rng.usize(1..=rest.len().min(9)));
            stream += &event(0, part);
            stream += &[event(1, "other"), ": ping\n\n".into(), String::new()][rng.usize(..3)];
            rest = later;
        }
        let scrubbed = in_random_parts(&scrubber, &head(200, "text/event-stream"), &stream, &mut rng);
        let events = scrubbed.lines().filter_map(|line| line.strip_prefix("data: "));
        let choices = events.map(|data| serde_json::from_str::<serde_json::Value>(data).unwrap()["choices"][0].take());
        let own = choices.filter(|choice| choice["index"] == 0);
        let joined: String = own.map(|choice| choice["delta"]["content"].as_str().unwrap().to_owned()).collect();
        let left = joined.strip_prefix("not sk-proj-01, but ").unwrap().strip_suffix("[A].").unwrap();
        assert!("sk-".starts_with(left), "{joined}");
    }
}

fn with_short(name: &str, value: &str) -> Scrubber {
    Scrubber::of(&[Credential { name: name.into(), value: value.into(), replacement: "[A]".into() }])
}

#[test]
fn a_word_is_masked_only_beside_its_name_or_in_an_error() {
    let scrubber = with_short("DB_PASSWORD", "sunshine");
    for beside in ["DB_PASSWORD={}", r#"\"db_password\": \"{}\""#, "postgres://app:{}@db", r#"["DB_PASSWORD","{}"]"#] {
        assert_eq!(scrubber.scrub_text(&beside.replace("{}", "sunshine")), beside.replace("{}", "[A]"));
    }
    let prose = "a day of sunshine; DB_PASSWORD=sunshines";
    assert_eq!(scrubber.scrub_text(prose), prose);
    let echo = r#"{"sunshine":1,"message":"wrong key\nsunshine, not sunshines"}"#;
    let mut rng = fastrand::Rng::with_seed(1);
    assert_eq!(in_random_parts(&scrubber, &head(200, ""), echo, &mut rng), echo);
    assert_eq!(in_random_parts(&scrubber, &head(401, ""), echo, &mut rng), echo.replace("nsunshine", "n[A]"));
}

#[test]
fn the_fields_of_a_token_exchange_are_masked_outside_model_traffic() {
    let scrubber = Scrubber::default();
    for text in [
        r#"{"access_token": "{}", "token_type": "Bearer"}"#,
        r#"{"grant_type":"x","assertion":"{}"}"#,
        "grant_type=authorization_code&code={}&scope=a",
        "refresh_token={}",
        r#"{"client_secret": {"value": "{}"}}"#,
    ] {
        let sent = text.replace("{}", "abc.def-1");
        let masked = scrubber.for_path("/v1/oauth/token").scrub_text(&sent);
        assert_eq!(masked, text.replace("{}", CREDENTIAL));
        assert_eq!(scrubber.for_path("/v1/oauth/token").mask(masked.as_bytes()).spans.len(), 0);
        assert_eq!(scrubber.for_path("/v1/messages").scrub_text(&sent), sent);
    }
    let error = r#"{"code": "not_found"}"#;
    assert_eq!(scrubber.for_path("/v1/files").scrub_text(error), error);
}

#[test]
fn a_secret_of_several_lines_is_found_in_json() {
    let scrubber = Scrubber::new([("first line\nsecond line", "[A]")]);
    assert_eq!(scrubber.scrub_text(r#""first line\nsecond line""#), r#""[A]""#);
}

#[test]
fn a_word_with_a_hyphen_is_left_alone_in_a_reply() {
    let scrubber = with_short("API_KEY", "lm-studio");
    assert_eq!(scrubber.scrub_text("Start lm-studio with API_KEY=lm-studio"), "Start lm-studio with API_KEY=[A]");
}

#[test]
fn a_path_under_a_model_api_is_conversation() {
    let sent = r#"{"input": {"password": "see the form", "token": "a1b2c3d4e5f6"}}"#;
    for path in ["/v1/messages/count_tokens?beta=true", "POST https://llm.invalid/v1/responses/input_tokens"] {
        assert_eq!(Scrubber::default().for_path(path).scrub_text(sent), sent);
    }
}

#[test]
fn a_token_that_is_issued_or_quoted_in_an_error_is_masked() {
    for (path, status, text) in [
        ("/v1/realtime/client_secrets", 200, r#"{"value": "{}", "session": {"value": "plain"}}"#),
        ("/v1/auth/token", 200, r#"{"token": "{}"}"#),
        ("/v1/oauth/token", 400, r#"{"error": "invalid_grant", "error_description": "Expired:\n{}."}"#),
        ("/v1/oauth/token", 401, r#"{"message": "Invalid refresh token: \"{}\""}"#),
    ] {
        let sent = text.replace("{}", "ek_68af296e8e408191a112");
        let mut rng = fastrand::Rng::with_seed(1);
        let mut stored =
            |path| in_random_parts(&Scrubber::default().for_path(path), &head(status, ""), &sent, &mut rng);
        assert_eq!(stored(path), text.replace("{}", CREDENTIAL));
        assert_eq!(stored("/v1/messages"), sent);
    }
}
