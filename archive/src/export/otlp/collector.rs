//! Sends export requests over OTLP/HTTP.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, Method, header};
use url::Url;
use verbatim_egress::net::{Client, NetError, Request};
use verbatim_format::http::{Head, header as value_of};
use verbatim_inspect::view::gist;
use verbatim_providers::parse_json;

const HEADER_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];
const ATTEMPTS: u32 = 4;
const PATIENCE: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 64 << 10;

pub struct Collector {
    url: Url,
    headers: HeaderMap,
    client: Client,
    runtime: tokio::runtime::Runtime,
}

fn parse_header(pair: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = pair.split_once('=')?;
    let value: Vec<_> = percent_encoding::percent_decode_str(value.trim()).collect();
    Some((name.trim().parse().ok()?, value.try_into().ok()?))
}

impl Collector {
    /// `endpoint` is the collector's base URL, or the whole URL of its traces.
    pub fn new(endpoint: &str) -> Result<Self> {
        let url = Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.context("the endpoint must be a URL, such as http://localhost:4318")?;
        url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/').trim_end_matches("/v1/traces")));
        let mut headers = HeaderMap::new();
        for variable in HEADER_VARIABLES {
            for pair in std::env::var(variable).unwrap_or_default().split(',').filter(|pair| !pair.trim().is_empty()) {
                let (name, value) =
                    parse_header(pair).with_context(|| format!("{variable} must be NAME=VALUE,NAME=VALUE"))?;
                headers.insert(name, value);
            }
        }
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { url, headers, client: Client::default(), runtime })
    }

    async fn post(&self, body: &str) -> Result<(Head, Vec<u8>), NetError> {
        let request = Request {
            method: Method::POST,
            url: self.url.clone(),
            headers: self.headers.clone(),
            body: body.to_owned().into(),
        };
        let mut response = self.client.send(request, &self.client.resolve(&self.url).await?, |_| ()).await?;
        let mut answer = Vec::new();
        while let Some(bytes) = response.next().await?.filter(|_| answer.len() < MAX_ANSWER) {
            answer.extend(bytes);
        }
        Ok((response.head, answer))
    }

    /// Tries again where the protocol says to.
    pub fn send(&self, body: &str) -> Result<()> {
        for attempt in 1.. {
            let answered = self.runtime.block_on(async { tokio::time::timeout(PATIENCE, self.post(body)).await });
            let mut wait = Duration::from_millis(125 << attempt);
            let failure = match answered.context("the collector did not answer in 30 s")? {
                Err(error) => anyhow!("the collector cannot be reached: {}", error.message),
                Ok((Head { status: 200..300, .. }, answer)) => {
                    let partial = &parse_json(&answer).unwrap_or_default()["partialSuccess"];
                    let rejected =
                        partial["rejectedSpans"].as_u64().or_else(|| partial["rejectedSpans"].as_str()?.parse().ok());
                    let (rejected, cause) =
                        (rejected.unwrap_or(0), partial["errorMessage"].as_str().unwrap_or_default());
                    ensure!(rejected == 0, "the collector rejected {rejected} of the spans: {}", gist(cause, 300));
                    break;
                }
                Ok((Head { status, headers }, answer)) => {
                    let failure =
                        anyhow!("the collector answered {status}: {}", gist(&String::from_utf8_lossy(&answer), 300));
                    if !matches!(status, 429 | 502..=504) {
                        bail!(failure);
                    }
                    wait = value_of(&headers, "retry-after").parse().map_or(wait, Duration::from_secs).min(PATIENCE);
                    failure
                }
            };
            ensure!(attempt < ATTEMPTS, failure);
            std::thread::sleep(wait);
        }
        Ok(())
    }
}
