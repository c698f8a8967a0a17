//! Sends export requests over OTLP/HTTP.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::{HeaderMap, HeaderName, HeaderValue, header};
use url::Url;
use verbatim_inspect::view::one_line;
use verbatim_providers::parse_json;

use crate::http_client::HttpClient;

const HEADER_VARIABLES: [&str; 2] = ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"];
const ATTEMPTS: u32 = 4;
const TIMEOUT: Duration = Duration::from_secs(30);
/// A collector that asks for a longer wait than this is not tried again.
const MAX_WAIT: Duration = Duration::from_secs(120);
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
                    wait = wait.max(retry_after(&response.headers, SystemTime::now()).unwrap_or_default());
                    ensure!(wait <= MAX_WAIT, "{failure}; it asks to be tried again in {} s", wait.as_secs());
                    failure
                }
            };
            ensure!(attempt < ATTEMPTS, failure);
            std::thread::sleep(wait);
        }
        Ok(())
    }
}

/// The header holds seconds or a date. A date is by the collector's clock, which may differ from this machine's.
fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let date = |name| httpdate::parse_http_date(text(name)?).ok();
    let until_date = || date(header::RETRY_AFTER)?.duration_since(date(header::DATE).unwrap_or(now)).ok();
    text(header::RETRY_AFTER)?.parse().ok().map(Duration::from_secs).or_else(until_date)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_is_given_in_seconds_or_as_a_date_by_the_collectors_clock() {
        let wait = |pairs: &[&str]| {
            let headers = pairs.iter().map(|pair| parse_header(pair).unwrap()).collect();
            retry_after(&headers, SystemTime::UNIX_EPOCH + Duration::from_secs(10)).map(|wait| wait.as_secs())
        };
        assert_eq!(wait(&["retry-after=45"]), Some(45));
        assert_eq!(wait(&["retry-after=Thu, 01 Jan 1970 00:01:00 GMT"]), Some(50));
        assert_eq!(wait(&["retry-after=Thu, 01 Jan 1970 00:01:00 GMT", "date=Thu, 01 Jan 1970 00:00:52 GMT"]), Some(8));
        assert_eq!(wait(&["retry-after=Thu, 01 Jan 1970 00:00:01 GMT"]), None);
        assert_eq!(wait(&["retry-after=soon"]), None);
    }
}
