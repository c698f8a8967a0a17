//! What the path of a URL says about a model call, at a provider's own server or at Azure, Vertex AI or Bedrock.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use strum::VariantArray;

use crate::{Api, row};

/// Calls `read` with the decoded segments of a path, or of a URL's path.
fn with_segments<T>(path_or_url: &str, read: impl FnOnce(&[&str]) -> Option<T>) -> Option<T> {
    let path = path_or_url.split(['?', '#']).next()?;
    let path = match path.split_once("://") {
        Some((_, rest)) => rest.split_once('/')?.1,
        None => path,
    };
    let decoded: Vec<Cow<str>> =
        path.trim_end_matches('/').split('/').map(|segment| percent_decode_str(segment).decode_utf8_lossy()).collect();
    read(&decoded.iter().map(|segment| &**segment).collect::<Vec<_>>())
}

/// The API whose replies come from this path or URL.
pub fn api_of_path(path_or_url: &str) -> Option<Api> {
    with_segments(path_or_url, |segments| Api::VARIANTS.iter().copied().find(|api| (row(*api).is_reply_path)(segments)))
}

/// The model that the path or URL of a model call names. At Azure, that is the name of a deployment.
pub fn model_of_path(path_or_url: &str) -> Option<String> {
    api_of_path(path_or_url)?;
    with_segments(path_or_url, |segments| {
        let model = match segments {
            [.., "models" | "tunedModels" | "endpoints", last] => last.rsplit_once(':')?.0,
            [.., "deployments", name, "chat", "completions"] | [.., "deployments", name, "responses"] => *name,
            _ => bedrock_call(segments)?.0,
        };
        Some(model.to_owned())
    })
}

/// Whether this is the path at which Vertex AI passes a call on to one of a publisher's models.
pub(crate) fn is_vertex_call(segments: &[&str], publisher: &str) -> bool {
    let [.., "publishers", named, "models", last] = segments else { return false };
    *named == publisher
        && matches!(last.rsplit_once(':'), Some((model, "rawPredict" | "streamRawPredict")) if model != "count-tokens")
}

/// The model and the operation in the path of a call to Bedrock. Some clients leave the slash in a model's ARN as it
/// is.
pub(crate) fn bedrock_call<'a>(segments: &[&'a str]) -> Option<(&'a str, &'a str)> {
    match *segments {
        [.., "model", model, operation] => Some((model, operation)),
        [.., "model", arn, model, operation] if arn.starts_with("arn:") => Some((model, operation)),
        _ => None,
    }
}
