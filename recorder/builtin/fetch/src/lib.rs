//! `builtin:fetch`: HTTP requests to the granted hosts.

mod body;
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

struct Fetch;
bindings::export!(Fetch with_types_in bindings);

impl bindings::Guest for Fetch {
    fn get(url: String, offset: Option<u32>) -> Result<String, String> {
        fetch(Request::new("GET", &url, Vec::new(), None, environment::get_environment)?, offset)
    }

    fn request(
        method: String,
        url: String,
        headers: Option<Vec<(String, String)>>,
        body: Option<String>,
        offset: Option<u32>,
    ) -> Result<String, String> {
        fetch(Request::new(&method, &url, headers.unwrap_or_default(), body, environment::get_environment)?, offset)
    }
}

fn fetch(mut request: Request, offset: Option<u32>) -> Result<String, String> {
    // Reading on sends the request again, which must not repeat a change.
    let can_read_on = request.method == "GET";
    let offset = offset.unwrap_or(0) as usize;
    if offset > 0 && !can_read_on {
        return Err("`offset` is only for GET, because the request is sent again".into());
    }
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
        let content_type = response.header("content-type");
        if let Some(content_type) = &content_type {
            output.push_str(&format!("Content-Type: {content_type}\n"));
        }
        let bytes = response
            .body(offset.saturating_add(body::MAX_BYTES + 1))
            .map_err(|cause| format!("the response (status {status}) broke off before the end of its body: {cause}"))?;
        // Verbatim removes this header when it decompresses the body.
        let text = match response.header("content-encoding") {
            Some(name) if !bytes.is_empty() && !matches!(&*name.to_ascii_lowercase(), "" | "identity") => {
                format!("[The body is in the content encoding {name}, which the host did not decode.]")
            }
            _ => body::show(&bytes, &content_type.unwrap_or_default(), offset, can_read_on),
        };
        return Ok(format!("{output}\n{text}"));
    }
    Err(format!("gave up after {MAX_REDIRECTS} redirects; the next one is to {}", request.url))
}
