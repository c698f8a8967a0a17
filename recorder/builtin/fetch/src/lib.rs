//! `builtin:fetch`: HTTP requests to the granted hosts.

mod request;
mod transport;

use bindings::wasi::cli::environment;
use request::Request;

#[allow(clippy::too_many_arguments, reason = "generated code")]
mod bindings {
    wit_bindgen::generate!({
        path: ["../../wit", "../../components/fetch.wit"],
        inline: "package verbatim:guest;
            world guest {
                include verbatim:fetch/fetch;
                import wasi:cli/environment@0.2.12;
                import wasi:http/outgoing-handler@0.2.12;
            }",
        generate_all,
    });
}

const MAX_REDIRECTS: usize = 5;
const MAX_BODY_BYTES: usize = 64 << 10;

struct Fetch;
bindings::export!(Fetch with_types_in bindings);

impl bindings::Guest for Fetch {
    fn get(url: String) -> Result<String, String> {
        Self::request("GET".into(), url, None, None)
    }

    fn request(
        method: String,
        url: String,
        headers: Option<Vec<(String, String)>>,
        body: Option<String>,
    ) -> Result<String, String> {
        let mut request = Request::new(&method, &url, headers.unwrap_or_default(), body, environment::get_environment)?;
        for redirects in 0..=MAX_REDIRECTS {
            let response = transport::send(&request)?;
            let status = response.status();
            if let (301..=303 | 307 | 308, Some(location)) = (status, response.header("location")) {
                request.redirect(status, &location)?;
                continue;
            }
            let mut output = format!("Status: {status}\n");
            if redirects > 0 {
                output.push_str(&format!("Redirected to: {}\n", request.url));
            }
            if let Some(content_type) = response.header("content-type") {
                output.push_str(&format!("Content-Type: {content_type}\n"));
            }
            let body = response.body(MAX_BODY_BYTES + 1).map_err(|cause| {
                format!("the response (status {status}) broke off before the end of its body: {cause}")
            })?;
            return Ok(format!("{output}\n{}", show(&body)));
        }
        Err(format!("gave up after {MAX_REDIRECTS} redirects; the next one is to {}", request.url))
    }
}

fn show(body: &[u8]) -> String {
    if body.contains(&0) {
        return "[The body is not text.]".into();
    }
    let text = String::from_utf8_lossy(&body[..body.len().min(MAX_BODY_BYTES)]);
    if body.len() > MAX_BODY_BYTES { format!("{text}\n[Cut after {MAX_BODY_BYTES} bytes.]") } else { text.into_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_says_when_it_is_cut_or_not_text() {
        assert_eq!(show(&[b'a'; MAX_BODY_BYTES]).len(), MAX_BODY_BYTES);
        assert_eq!(&show(&[b'a'; MAX_BODY_BYTES + 1])[MAX_BODY_BYTES..], "\n[Cut after 65536 bytes.]");
        assert_eq!(show(b"\x89PNG\0"), "[The body is not text.]");
    }
}
