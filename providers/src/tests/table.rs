//! What must hold for the row of every API, including one that is added later.

use strum::VariantArray;

use super::*;

#[test]
fn every_api_recognises_its_own_endpoint_and_no_other_api_does() {
    for &api in Api::VARIANTS {
        let url = format!("{}{}", row(api).provider.default_url, row(api).endpoint);
        assert_eq!(api_of_path(&url), Some(api));
        let segments: Vec<_> = url.split('?').next().unwrap().split('/').collect();
        assert_eq!(crate::table::rows().filter(|row| (row.is_reply_path)(&segments)).count(), 1, "{api}");
    }
}

#[test]
fn every_api_reads_back_its_request_and_its_row_locates_the_messages() {
    let message = |role, words| Message { role, blocks: vec![text(words)] };
    let messages = vec![message(Role::User, "Hello"), message(Role::Assistant, "Yes?"), message(Role::User, "Bye")];
    let tool = Tool { name: "read".into(), description: "Reads.".into(), parameters: r#"{"type":"object"}"#.into() };
    let request = Request { options: r#"{"max_tokens":9}"#.into(), tools: vec![tool], messages };
    for &api in Api::VARIANTS {
        let bytes = encode_request(api, "m", &request).unwrap();
        let view = read_request(api, &bytes).unwrap();
        let model = view.model.or_else(|| model_of_path(&row(api).endpoint.replace("{model}", "m")));
        assert_eq!(model.as_deref(), Some("m"), "{api}");
        assert_eq!(view.request.messages, request.messages, "{api}");
        assert_eq!(view.request.tools, request.tools, "{api}");
        assert_eq!(parse_json(view.request.options.as_bytes()).unwrap()["max_tokens"], 9, "{api}");

        let body = parse_json(&bytes).unwrap();
        let items = body[row(api).message_list_key].as_array().unwrap();
        let is_from_model =
            |item: &Value| (row(api).is_from_model)(item["role"].as_str(), item["type"].as_str().unwrap_or(""));
        assert_eq!(items.iter().map(is_from_model).collect::<Vec<_>>(), [false, true, false], "{api}");
    }
}

#[test]
fn every_api_assembles_a_reply_and_reads_its_error_body_as_an_error() {
    for &api in Api::VARIANTS {
        let view = streamed(api, &sample(api));
        assert_eq!((view.ending, view.reply.text()), (Ending::Complete, "It is 5 €".into()), "{api}");
        for status in [200, 400] {
            let view = read_reply(api, status, "application/json", &error_body(Some(api), "no such model"));
            assert_eq!(view.ending, Ending::Error("no such model".into()), "{api}");
        }
    }
}

#[test]
fn each_provider_is_listed_once_in_the_order_that_journals_store() {
    let providers: Vec<_> = Provider::all().collect();
    assert!(providers.is_sorted_by(|earlier, later| earlier < later));
    assert_eq!(providers.iter().map(|provider| provider.name).collect::<Vec<_>>(), ["openai", "anthropic", "gemini"]);
    for &api in Api::VARIANTS {
        assert_eq!(Provider::named(row(api).provider.name), Some(row(api).provider));
    }
}
