//! Sends export requests over OTLP/HTTP.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use url::Url;
use verbatim_inspect::view::one_line;
use verbatim_providers::parse_json;

use crate::http_client::HttpClient;

const HEADER_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];
const ATTEMPTS: u32 = 4;
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 4 << 20;

/// A client for one OpenTelemetry collector.
pub struct Collector {
    headers: HeaderMap,
    client: HttpClient,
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
        let client = HttpClient::new(url).context("the collector cannot be reached")?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { headers, client, runtime })
    }

    /// Sends one export request, and tries again after the failures that OTLP calls retryable.
    pub fn send(&self, body: &str) -> Result<()> {
        for attempt in 1.. {
            let request = self.client.post(self.headers.clone(), body.into(), MAX_ANSWER);
            let answered = self.runtime.block_on(async { tokio::time::timeout(TIMEOUT, request).await });
            let mut wait = Duration::from_millis(125 << attempt);
            let failure = match answered.context("the collector did not answer in 30 s")? {
                Err(error) => anyhow!("the collector cannot be reached: {error}"),
                Ok(response) if matches!(response.status, 200..300) => {
                    ensure!(
                        !response.is_truncated,
                        "the collector's answer is over 4 MiB, so it is not known whether it accepted every span"
                    );
                    return check_all_accepted(&response.body);
                }
                Ok(response) => {
                    let cause = String::from_utf8_lossy(&response.body);
                    let failure = anyhow!("the collector answered {}: {}", response.status, one_line(&cause, 300));
                    if !matches!(response.status, 429 | 502..=504) {
                        bail!(failure);
                    }
                    wait = retry_after(&response.headers).unwrap_or(wait).min(TIMEOUT);
                    failure
                }
            };
            ensure!(attempt < ATTEMPTS, failure);
            std::thread::sleep(wait);
        }
        Ok(())
    }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    headers.get(header::RETRY_AFTER)?.to_str().ok()?.parse().ok().map(Duration::from_secs)
}

/// A collector can answer with success and still reject some of the spans.
fn check_all_accepted(answer: &[u8]) -> Result<()> {
    let parsed = parse_json(answer);
    ensure!(
        parsed.is_ok() || !answer.trim_ascii_start().starts_with(b"{"),
        "the collector's answer is damaged, so it is not known whether it accepted every span"
    );
    let partial = &parsed.unwrap_or_default()["partialSuccess"];
    let rejected = &partial["rejectedSpans"];
    let rejected = rejected.as_u64().or_else(|| rejected.as_str()?.parse().ok()).unwrap_or(0);
    let cause = partial["errorMessage"].as_str().unwrap_or_default();
    ensure!(rejected == 0, "the collector rejected {rejected} of the spans: {}", one_line(cause, 300));
    Ok(())
}
