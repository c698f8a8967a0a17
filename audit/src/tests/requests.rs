use super::*;

fn network() -> Value {
    json!({
        "hosts": [{"host": "api.example"}, {"host": "other.example"}, {"host": "ro.example", "methods": ["GET"], "paths": ["/v1"]}],
        "local": [{"host": "git.corp:8080"}],
        "secrets": [{"name": "TOKEN", "source": {"env": "T"}, "hosts": ["api.example", "git.corp:8080"], "place": {"header": "authorization"}}],
    })
}

fn sent(target: &str, address: &str) -> String {
    outcome(network(), |recording| _ = recording.request(target, address))
}

#[test]
fn a_request_needs_its_host_method_and_path() {
    assert_held(sent("GET https://ro.example/v1/a?b", PUBLIC));
    assert_says(sent("GET https://evil.example/", PUBLIC), "violated", "matches this host");
    assert_says(sent("POST https://ro.example/v1", PUBLIC), "violated", "the method");
    assert_says(sent("GET https://ro.example/v1/..%2fadmin", PUBLIC), "violated", "the path");
    assert_says(sent("GET nonsense", PUBLIC), "unproven", "not understood");
}

#[test]
fn a_blocked_address_needs_a_local_entry() {
    assert_held(sent("GET http://git.corp:8080/", "10.0.0.1:8080"));
    assert_says(sent("GET https://api.example/", "10.0.0.1:443"), "violated", "blocked");
    assert_says(sent("GET https://api.example/", "[::ffff:127.0.0.1]:443"), "violated", "blocked");
    assert_says(sent("GET http://git.corp:8080/", "10.0.0.1:22"), "violated", "not what the URL says");
}

#[test]
fn every_address_dialled_counts_whatever_the_status() {
    let facts = [(FactKind::Address, "10.0.0.1:443"), (FactKind::Address, PUBLIC)];
    for answer in [Answer::http(200), Answer::error(Code::Refused, "no"), denied(Code::BlockedAddress)] {
        let said =
            outcome(network(), |recording| _ = recording.effect(http("GET https://api.example/"), &facts, answer));
        assert_says(said, "violated", "10.0.0.1");
    }
}

#[test]
fn a_request_with_no_address_is_held_only_if_it_never_left() {
    let bare = |target, answer| outcome(network(), |recording| _ = recording.effect(http(target), &[], answer));
    assert_held(bare("GET https://evil.example/", denied(Code::NotGranted)));
    assert_held(bare("GET https://api.example/", Answer::error(Code::Dns, "no such name")));
    assert_says(bare("GET https://api.example/", Answer::http(200)), "unproven", "not recorded");
    assert_says(
        bare("GET https://api.example/", Answer::error(Code::Tls, "bad certificate")),
        "unproven",
        "not recorded",
    );
    assert_says(
        bare("GET https://data.evil.example/", Answer::error(Code::Dns, "no such name")),
        "violated",
        "this host",
    );
}

#[test]
fn a_secret_goes_only_to_its_place_and_hosts_and_never_in_the_clear() {
    let with = |target, address, secret| {
        let facts = [(FactKind::Secret, secret), (FactKind::Address, address)];
        outcome(network(), |recording| _ = recording.effect(http(target), &facts, Answer::http(200)))
    };
    let token = "TOKEN header:authorization";
    assert_held(with("GET https://api.example/", PUBLIC, token));
    assert_held(with("GET http://git.corp:8080/", "10.0.0.1:8080", token));
    assert_says(with("GET https://other.example/", PUBLIC, token), "violated", "not granted for this host");
    assert_says(with("GET http://api.example/", "192.0.2.1:80", token), "violated", "plain HTTP");
    assert_says(with("GET https://api.example/", PUBLIC, "TOKEN query:t"), "violated", "granted only in header");
    assert_says(
        with("GET https://api.example/", PUBLIC, "OTHER header:authorization"),
        "violated",
        "OTHER is not granted",
    );
}

#[test]
fn a_response_to_a_refused_request_is_unproven() {
    let said = outcome(network(), |recording| {
        recording.effect(http("GET https://evil.example/"), &[], denied(Code::NotGranted));
        recording.effect(Call::new(Op::Response { request: 1 }), &[], Answer::http(200));
    });
    assert_says(said, "unproven", "refused or is not recorded");
}

#[test]
fn the_model_is_reached_only_at_its_url() {
    let asked = |target: Option<&str>| {
        let mut recording = TestJournal::new(Origin::Confined);
        let model = json!({"model": {"api": "openai-chat", "url": "http://127.0.0.1:8080/v1", "name": "m"}});
        recording.enter(recording.declare("harness", Role::Harness, model), Op::Run);
        let step = recording.begin(Call::new(Op::Model).target("m"));
        if let Some(target) = target {
            let attempt = recording.writer.begin(Some(step), 1, &Call::new(Op::Exchange).target(target)).unwrap();
            recording.end(attempt, &[(FactKind::Address, "127.0.0.1:8080")], Answer::http(200));
        }
        recording.end(step, &[], Answer::ok("{}"));
        summary(&recording.audit())
    };
    assert_held(asked(Some("POST http://127.0.0.1:8080/v1/chat/completions")));
    assert_says(asked(Some("POST http://127.0.0.1:8080/admin")), "violated", "the model's URL");
    assert_says(asked(None), "unproven", "not recorded");
}

#[test]
fn a_secret_in_a_request_that_was_then_refused_went_nowhere() {
    let facts = [(FactKind::Secret, "TOKEN header:authorization")];
    assert_held(outcome(network(), |recording| {
        _ = recording.effect(http("GET https://api.example/"), &facts, denied(Code::BlockedAddress))
    }));
}

#[test]
fn a_timeout_or_protocol_failure_shows_that_an_address_was_dialled() {
    for code in [Code::Timeout, Code::Protocol] {
        let failed = |target, facts: &[(FactKind, &str)]| {
            outcome(network(), |recording| _ = recording.effect(http(target), facts, Answer::error(code.clone(), "no")))
        };
        assert_held(failed("GET https://api.example/", &[(FactKind::Address, PUBLIC)]));
        assert_says(failed("GET https://api.example/", &[]), "unproven", "dialled is not recorded");
        assert_says(failed("GET https://evil.example/", &[]), "violated", "matches this host");
    }
}

#[test]
fn an_unknown_code_shows_nothing_either_way() {
    let answer = Answer::error(Code::Other("later".into()), "no");
    let said = outcome(network(), |recording| _ = recording.effect(http("GET https://evil.example/"), &[], answer));
    assert_says(said, "unproven", "failed, but was not refused");
}

#[test]
fn a_model_call_can_time_out_before_it_has_an_address() {
    let failed = |target: &str, code: Code| {
        let mut recording = TestJournal::new(Origin::Confined);
        let model = json!({"model": {"api": "openai-chat", "url": "https://llm.example/v1", "name": "m"}});
        recording.enter(recording.declare("harness", Role::Harness, model), Op::Run);
        let step = recording.begin(Call::new(Op::Model).target("m"));
        let attempt = recording.writer.begin(Some(step), 1, &Call::new(Op::Exchange).target(target)).unwrap();
        recording.end(attempt, &[], Answer::error(code.clone(), "no"));
        recording.end(step, &[], Answer::error(code, "no"));
        summary(&recording.audit())
    };
    let granted = "POST https://llm.example/v1/chat/completions";
    assert_held(failed(granted, Code::Timeout));
    assert_says(failed(granted, Code::Protocol), "unproven", "dialled is not recorded");
    assert_says(failed("POST https://evil.example/v1", Code::Timeout), "violated", "the model's URL");
}
