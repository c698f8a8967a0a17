//! Keeps a command at the gateway when a response names a URL: in a redirect, or in JSON that is not a model's reply.

use bytes::Bytes;
use tokio::sync::mpsc;
use url::Url;
use verbatim_format::http::{Head, header};
use verbatim_providers::api_of_path;

use super::routes::Routes;
use super::{Responder, ResponsePart};

/// Replaces a text in a stream, wherever the stream's parts end.
struct Replacer {
    from: Vec<u8>,
    to: Vec<u8>,
    held: Vec<u8>,
}

impl Replacer {
    fn push(&mut self, bytes: &[u8]) -> Vec<u8> {
        self.held.extend_from_slice(bytes);
        let mut replaced = Vec::with_capacity(self.held.len());
        let mut done = 0;
        for start in memchr::memmem::find_iter(&self.held, &self.from) {
            replaced.extend_from_slice(&self.held[done..start]);
            replaced.extend_from_slice(&self.to);
            done = start + self.from.len();
        }
        let rest = &self.held[done..];
        let unsure = (1..self.from.len()).rev().find(|length| rest.ends_with(&self.from[..*length])).unwrap_or(0);
        replaced.extend_from_slice(&rest[..rest.len() - unsure]);
        self.held.drain(..self.held.len() - unsure);
        replaced
    }
}

/// Changes the response to one request. The journal holds it as the server sent it.
pub(super) struct Links<'a> {
    pub routes: &'a Routes,
    /// The first segment of the request's route.
    pub name: &'a str,
    /// None if the journal does not say where the request went.
    pub url: Option<Url>,
}

impl Links<'_> {
    /// Gives the responder to answer with, and the work of passing its response on to `out`.
    pub fn around(self, out: Responder) -> (Responder, impl Future<Output = ()> + Send) {
        let (sender, parts) = mpsc::channel(1);
        (Responder(sender), self.pass_on(parts, out))
    }

    async fn pass_on(self, mut parts: mpsc::Receiver<ResponsePart>, out: Responder) {
        let mut replacer = None;
        while let Some(Some(part)) = out.while_wanted(parts.recv()).await {
            match part {
                ResponsePart::Head(mut head, length) => {
                    self.redirect(&mut head);
                    replacer = self.replacer_for(&head);
                    out.head_with_length(head, length.filter(|_| replacer.is_none())).await;
                }
                ResponsePart::Bytes(bytes) => {
                    let bytes = replacer.as_mut().map_or(bytes.clone(), |replacer| Bytes::from(replacer.push(&bytes)));
                    out.bytes(bytes.into()).await;
                }
                ResponsePart::End => {
                    out.bytes(replacer.map(|replacer| replacer.held).unwrap_or_default()).await;
                    return out.end().await;
                }
            }
        }
        out.bytes(replacer.map(|replacer| replacer.held).unwrap_or_default()).await;
    }

    fn redirect(&self, head: &mut Head) {
        head.headers.retain_mut(|(name, value)| {
            if !name.eq_ignore_ascii_case("location") {
                return true;
            }
            // With no URL to lead back here, a replayed command would be sent on to a live server.
            let Some(Ok(next)) = self.url.as_ref().map(|url| url.join(&String::from_utf8_lossy(value))) else {
                return false;
            };
            *value = self.routes.link(self.name, &next).into();
            true
        });
    }

    /// A model's words and the content of a file stay as they are.
    fn replacer_for(&self, head: &Head) -> Option<Replacer> {
        let path = self.url.as_ref()?.path();
        let is_json = header(&head.headers, "content-type").to_ascii_lowercase().starts_with("application/json");
        if !is_json || api_of_path(path).is_some() || path.ends_with("/content") || path.ends_with("/results") {
            return None;
        }
        let from = format!("\"{}/", self.routes.base_of(self.name)?);
        let to = format!("\"{}/", self.routes.url_of(self.name));
        Some(Replacer { from: from.into(), to: to.into(), held: Vec::new() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_replaced_wherever_the_stream_is_split() {
        let mut rng = fastrand::Rng::with_seed(17);
        for _ in 0..500 {
            let text: String = (0..rng.usize(..30)).map(|_| rng.choice(["\"", "a", "/", "\"aa/"]).unwrap()).collect();
            let mut replacer = Replacer { from: "\"aa/".into(), to: "\"b/".into(), held: Vec::new() };
            let parts = text.as_bytes().chunks(rng.usize(1..8));
            let mut replaced: Vec<u8> = parts.flat_map(|part| replacer.push(part)).collect();
            replaced.extend(replacer.held);
            assert_eq!(replaced, text.replace("\"aa/", "\"b/").as_bytes());
        }
    }
}
