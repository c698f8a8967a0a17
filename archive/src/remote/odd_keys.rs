//! Lets a listing hold keys that S3 allows and object_store does not, such as `a//b`. One would fail the whole listing.

use std::borrow::Cow;

use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};
use object_store::path::Path as Key;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// How the key that stands for an odd one begins. A real key that begins so counts as odd too.
const MARK: &str = "%odd-key%";
/// The ending of a name stays readable, so that an odd key of a journal is still taken for one, and is reported.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.');

/// The key as the bucket has it, if this one only stands for it.
pub(super) fn original(key: &Key) -> Option<String> {
    Some(percent_decode_str(key.as_ref().strip_prefix(MARK)?).decode_utf8_lossy().into_owned())
}

/// Connects as usual, and replaces the odd keys in each listing.
#[derive(Debug)]
pub(super) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Service(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct Service(HttpClient);

#[async_trait::async_trait]
impl HttpService for Service {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "list-type=2"));
        let response = self.0.execute(request).await?;
        if !is_listing {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let listing = replace_odd_keys(&String::from_utf8_lossy(&body.bytes().await?));
        Ok(HttpResponse::from_parts(head, listing.into()))
    }
}

fn replace_odd_keys(listing: &str) -> String {
    let replace = |piece| {
        let (escaped, rest) = str::split_once(piece, "</Key>")?;
        let key = quick_xml::escape::unescape(escaped).unwrap_or(escaped.into());
        // object_store would drop a slash at the start, and so read another object.
        let is_odd = Key::parse(&key).is_err() || key.starts_with('/') || key.starts_with(MARK);
        is_odd.then(|| format!("{MARK}{}</Key>{rest}", utf8_percent_encode(&key, ESCAPED)))
    };
    let pieces = listing.split("<Key>").map(|piece| replace(piece).map_or(Cow::Borrowed(piece), Cow::Owned));
    pieces.collect::<Vec<_>>().join("<Key>")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_odd_keys_are_replaced_and_each_can_be_named_again() {
        for (written, odd) in [
            ("a/b&amp;c.vbj", None),
            ("a/folder/", None),
            ("a//b&amp;c.vbj", Some("a//b&c.vbj")),
            ("a/../b", Some("a/../b")),
            ("/a", Some("/a")),
            ("a/&#13;", Some("a/\r")),
            ("%odd-key%a", Some("%odd-key%a")),
        ] {
            let listing = replace_odd_keys(&format!("<C><Key>{written}</Key></C>"));
            let listed = listing.strip_prefix("<C><Key>").unwrap().strip_suffix("</Key></C>").unwrap();
            assert_eq!(original(&Key::parse(listed).unwrap()).as_deref(), odd);
            assert_eq!((listed == written, listed.ends_with(".vbj")), (odd.is_none(), written.ends_with(".vbj")));
        }
    }
}
