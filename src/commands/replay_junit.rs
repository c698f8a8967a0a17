//! The part of `replay` that turns results into JUnit test cases.

use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus};
use verbatim_format::text::{inert, inert_line};
use verbatim_replayer::component::{Report, Verdict};

/// Only a match passes: what cannot be proven is an error, not a skipped test.
pub fn test_case(name: &str, report: &Result<Report>, time: Duration) -> TestCase {
    let failure = |kind, message: &str, description: String| {
        let mut status = TestCaseStatus::non_success(kind);
        status.set_message(message).set_description(description);
        status
    };
    let status = match report {
        Ok(Report { verdict: Verdict::Matched, .. }) => TestCaseStatus::success(),
        Ok(report) => {
            let kind =
                if report.verdict == Verdict::Incomplete { NonSuccessKind::Error } else { NonSuccessKind::Failure };
            failure(kind, report.verdict.into_str(), report.describe(name.as_ref()))
        }
        Err(error) => failure(NonSuccessKind::Error, "could not run", inert(&format!("{error:#}")).into()),
    };
    let mut case = TestCase::new(&*inert_line(name), status);
    case.set_classname("verbatim.replay").set_time(time);
    case
}
