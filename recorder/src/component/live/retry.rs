//! When a model call is tried again, by the rules of OpenAI's SDK and after an overload within a stream.

use std::time::{Duration, SystemTime};

use verbatim_format::http::{Head, header};

/// A server that asks for a longer wait than this is not tried again.
const MAX_HINT: Duration = Duration::from_secs(120);

/// What a failed attempt saw of its response.
#[derive(Default)]
pub(super) struct Seen {
    /// None if the server was not reached or gave no answer.
    pub head: Option<Head>,
    /// Whether the status was good, but the reply ended in an error that passes.
    pub has_transient_error: bool,
}

/// None if it is not to be tried again.
pub(super) fn delay(seen: &Seen, retries_so_far: u32) -> Option<Duration> {
    let longest = (0.5 * 2f64.powi(retries_so_far.min(8) as i32)).min(8.0);
    let backoff = Duration::from_secs_f64(longest * (1.0 - 0.25 * fastrand::f64()));
    let Some(head) = &seen.head else { return Some(backoff) };
    let is_wanted = match &*header(&head.headers, "x-should-retry") {
        "false" => false,
        _ if head.status < 400 => seen.has_transient_error,
        "true" => true,
        _ => matches!(head.status, 408 | 409 | 429 | 500..),
    };
    Some(hint(head).unwrap_or(backoff)).filter(|delay| is_wanted && *delay <= MAX_HINT)
}

fn hint(head: &Head) -> Option<Duration> {
    let value = |name| header(&head.headers, name);
    let seconds = |name, unit: f64| Duration::try_from_secs_f64(value(name).trim().parse::<f64>().ok()? * unit).ok();
    let date = || httpdate::parse_http_date(&value("retry-after")).ok()?.duration_since(SystemTime::now()).ok();
    let hint = seconds("retry-after-ms", 0.001).or_else(|| seconds("retry-after", 1.0)).or_else(date);
    hint.filter(|hint| !hint.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(status: u16, headers: &[(&str, &str)]) -> Option<u128> {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), value.as_bytes().to_vec())).collect();
        delay(&Seen { head: Some(Head { status, headers }), has_transient_error: false }, 0)
            .map(|delay| delay.as_millis())
    }

    #[test]
    fn the_servers_hints_decide() {
        assert_eq!(after(429, &[("retry-after", "3"), ("retry-after-ms", "250")]), Some(250));
        assert_eq!(after(503, &[("retry-after", "1.5")]), Some(1500));
        assert_eq!(after(400, &[("x-should-retry", "true"), ("retry-after", "1")]), Some(1000));
        assert_eq!(after(500, &[("x-should-retry", "false")]), None);
        assert_eq!(after(429, &[("retry-after", "121")]), None);
        let soon = httpdate::fmt_http_date(SystemTime::now() + Duration::from_secs(100));
        assert!(after(429, &[("retry-after", &soon)]).is_some_and(|delay| delay > 8000));
    }

    #[test]
    fn only_passing_faults_are_tried_again() {
        for status in [408, 409, 429, 500, 529] {
            assert!((375..=500).contains(&after(status, &[("retry-after", "-1")]).unwrap()), "{status}");
        }
        for status in [200, 301, 400, 401, 404] {
            assert_eq!(after(status, &[]), None, "{status}");
        }
        assert!(delay(&Seen::default(), 1000).unwrap() <= Duration::from_secs(8));
    }
}
