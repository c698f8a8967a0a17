//! Carries a stdio client's messages to a streamable HTTP server, and its answers back.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::{HeaderMap, HeaderName};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use url::Url;
use verbatim_egress::credentials;
use verbatim_egress::scrub::Credential;
use verbatim_format::UserError;

use super::transport::HttpTransport;
use super::{Message, Outbox};

/// The URL and headers of a server that speaks streamable HTTP.
pub struct Remote {
    url: Url,
    /// Their values may name variables.
    headers: Vec<(HeaderName, String)>,
}

impl Remote {
    /// Takes `--url` and each `--header`. Errors quote neither the URL nor a header, which may hold credentials.
    pub fn new(url: &str, headers: &[String]) -> Result<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.context("--url must start with http:// or https://")?;
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            UserError::new("--url cannot hold a user", "use --header")
        );
        let parse = |line: &String| {
            let (name, value) = line.split_once(':')?;
            Some((name.trim().parse().ok()?, value.trim().to_owned()))
        };
        let headers = headers.iter().map(parse).collect::<Option<_>>().context("write --header as 'Name: value'")?;
        Ok(Self { url, headers })
    }

    pub(super) fn url(&self) -> String {
        self.url.to_string()
    }

    /// A replay needs none of the variables, so they are read only here.
    pub(super) fn headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, template) in &self.headers {
            let mut parts = template.split("${");
            let mut value = parts.next().unwrap_or_default().to_owned();
            for part in parts {
                let (variable, rest) = part.split_once('}').with_context(|| format!("--header {name} lacks a `}}`"))?;
                let unset = || format!("--header {name} needs the variable {variable}, which is not set");
                value.extend([std::env::var(variable).ok().with_context(unset)?.trim(), rest]);
            }
            headers.append(name, value.parse().with_context(|| format!("--header {name} holds a control character"))?);
        }
        Ok(headers)
    }

    pub(super) fn secrets(&self) -> Vec<Credential> {
        let mut values = credentials::in_request(&self.headers().unwrap_or_default(), self.url.as_str());
        let variables = self.headers.iter().flat_map(|(_, template)| template.split("${").skip(1));
        let names = variables.filter_map(|part| Some(part.split_once('}')?.0));
        values.extend(names.filter_map(|name| Some(Credential::new(name, std::env::var(name).ok()?.trim()))));
        values
    }

    /// Ends when the client has, and its requests have been answered.
    pub(super) async fn relay(&self, mut from_client: UnboundedReceiver<Vec<u8>>, out: &Outbox) -> Result<()> {
        let transport = Arc::new(HttpTransport::new(self.url.clone(), self.headers()?, out.clone()));
        let mut requests = JoinSet::new();
        let mut streams = JoinSet::new();
        let mut by_id = HashMap::new();
        while let Some(line) = from_client.recv().await {
            while requests.try_join_next().is_some() {}
            by_id.retain(|_, task: &mut tokio::task::AbortHandle| !task.is_finished());
            let message = Message::new(&line);
            let posting = transport.clone().post(line.clone());
            match message.method().unwrap_or_default() {
                _ if line.trim_ascii().is_empty() => {}
                // What follows needs the session that this opens.
                "initialize" => posting.await,
                "notifications/initialized" => {
                    posting.await;
                    streams.spawn(transport.clone().listen());
                }
                "notifications/cancelled" => {
                    let task = message.key(Message::CANCELLED_ID).and_then(|id| by_id.remove(&id));
                    // With no handshake, hanging up is the only way to cancel.
                    if transport.is_initialized() {
                        posting.await;
                    }
                    task.inspect(|task| task.abort());
                }
                method if message.is_request() || message.value.is_array() => {
                    let tasks = if method == "subscriptions/listen" { &mut streams } else { &mut requests };
                    by_id.insert(message.key(Message::ID).unwrap_or_default(), tasks.spawn(posting));
                }
                _ => posting.await,
            }
        }
        while requests.join_next().await.is_some() {}
        transport.close().await;
        Ok(())
    }
}
