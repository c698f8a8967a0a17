//! The scan for secrets, as it masks text.

use serde_json::json;
use verbatim_inspect::redact::{MASK, mask_likely_secrets};

const RANDOM: &str = "9f8e7d6c5b4a39281706f5e4d3c2b1a0";

fn escaped(text: &str) -> String {
    json!({"text": format!("é\n{text}\n"), "next": 1}).to_string()
}

#[test]
fn only_the_value_is_masked_at_every_level_of_escaping() {
    let pem = format!("-----BEGIN PRIVATE KEY-----\n{RANDOM}{RANDOM}\nAb==\n-----END PRIVATE KEY-----");
    let token = format!("ghp_{RANDOM}");
    let cases = [
        ("DEPLOY_TOKEN=@", RANDOM),
        (r#"{"token": "@", "n": 1}"#, RANDOM),
        ("PRIVATE_KEY=@", RANDOM),
        ("export ENCRYPTION_KEY='@'", RANDOM),
        ("SECRET_KEY_BASE=@", RANDOM),
        ("key: @", RANDOM),
        ("API_KEY_STAGING = @", RANDOM),
        ("deploy --token @ --now", RANDOM),
        ("https://example.com/?token=@&page=2", RANDOM),
        ("location: /file?X-Amz-Signature=@&part=2", RANDOM),
        ("https://example.com/blob?sv=2024&amp;sig=@", RANDOM),
        ("https://example.com/file?Expires=1&Signature=@", "Ab3~dE6-gH9_jK2mN5pQ8__"),
        ("Authorization: Bearer @", RANDOM),
        ("The password: @.", "hunter2hunter"),
        ("DB_PASS=@", "hunter2hunter"),
        ("clientSecret := \"@\"", "p4ss(w)ord;é"),
        ("use @ here", &token),
        ("before\n@\nafter", &pem),
    ];
    for (form, secret) in cases {
        let mut text = form.replace('@', secret);
        let mut masked = form.replace('@', MASK);
        for _ in 0..3 {
            assert_eq!(mask_likely_secrets(&text), masked);
            assert_eq!(mask_likely_secrets(&masked), masked);
            text = escaped(&text);
            masked = escaped(&masked);
        }
    }
    assert_eq!(mask_likely_secrets("postgres://app:hunter22@db/x"), "postgres://app:[credential]@db/x");
    assert_eq!(mask_likely_secrets("DB_PASSWORD=correcthorsebattery\n"), "DB_PASSWORD=[credential]\n");
}

#[test]
fn ordinary_text_code_and_placeholders_are_left_alone() {
    let texts = [
        "let key = sha256_digest(data); token = tokens_v2[0]; token = oauth2_token",
        "secret = config.oauth2.value; signing_key: Ed25519KeyPair, secret_key: ed25519_dalek::SecretKey",
        r#"{"max_tokens": 10000000, "key": "user_12345678", "token": 123456789, "issue_key": "PROJ-12345"}"#,
        r#"{"prompt_cache_key": "0199a213-81c0-7800-8aa1-bbab2a035a53", "nextPageToken": "9f8e7d6c5b4a39281706"}"#,
        "https://example.com/?X-Amz-SignedHeaders=host&SignatureMethod=HmacSHA256&sig=1&auth=none",
        "tokenizer=cl100k_base PASSWORD_FILE=/run/db1/pass private_key: ./keys/server1.pem",
        r#"password="${DB_PASSWORD_1}" token=$TOKEN_2024 token=[DEPLOY_TOKEN_2] https://me:[credential]@example.com"#,
        "API_KEY=your-api-key-here DB_PASSWORD=changeme TOKEN=GITHUB_TOKEN password=forgotten",
        "API_KEY=sk-verbatim-placeholder-0123456789abcdef0123 TOKEN=verbatim-secret-0123456789abcdef",
    ];
    for text in texts {
        assert_eq!(mask_likely_secrets(text), text);
        assert_eq!(mask_likely_secrets(&escaped(text)), escaped(text));
    }
}

#[test]
fn a_secret_is_masked_in_each_event_that_holds_a_part_of_it() {
    let stream =
        |parts: [&str; 3]| parts.map(|text| format!("data: {}\n\n", json!({"delta": {"text": text}}))).concat();
    let split = stream(["TOKEN=9f8e", "7d6c5b4a3928", "1706 is it"]);
    assert_eq!(mask_likely_secrets(&split), stream(["TOKEN=[credential]", MASK, "[credential] is it"]));
    let messages = |first: &str| json!([{"content": first}, {"content": "Thanks"}]).to_string();
    assert_eq!(mask_likely_secrets(&messages("TOKEN=9f8e7d6c5b")), messages("TOKEN=[credential]"));
}
