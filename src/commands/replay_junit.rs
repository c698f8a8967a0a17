//! The part of `replay` that writes its results as JUnit XML.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use verbatim_format::os::folder_of;
use verbatim_format::text::{inert, inert_line};
use verbatim_inspect::redact::mask_likely_secrets;
use verbatim_replayer::component::Verdict;

use super::replay::Report;
use crate::files;

const SUITE: &str = "verbatim replay";

/// The results that will be written to one file.
pub struct JunitFile {
    path: PathBuf,
    keeps_secrets: bool,
    suite: TestSuite,
}

impl JunitFile {
    /// Fails at once if the file could not be written, so that no replay is run in vain.
    pub fn new(path: PathBuf, keeps_secrets: bool) -> Result<Self> {
        files::check_replaceable(&path)?;
        ensure!(!path.is_dir(), "cannot write {}: it is a folder", path.display());
        let tried = if path.is_file() {
            std::fs::File::options().append(true).open(&path).map(drop)
        } else if path.exists() {
            Ok(())
        } else {
            tempfile::tempfile_in(folder_of(&path)).map(drop)
        };
        tried.with_context(|| format!("cannot write {}", path.display()))?;
        Ok(Self { path, keeps_secrets, suite: TestSuite::new(SUITE) })
    }

    /// Only a match passes: what cannot be proven is an error, not a skipped test.
    pub fn add(&mut self, name: &str, report: &Result<Report>, time: Duration) {
        let failure = |kind, message: &str, description: &str| {
            let mut status = TestCaseStatus::non_success(kind);
            status.set_message(message).set_description(self.text(description));
            status
        };
        let status = match report {
            Ok(report) if report.verdict() == Verdict::Matched => TestCaseStatus::success(),
            Ok(report) => {
                let kind = if report.verdict() == Verdict::Incomplete {
                    NonSuccessKind::Error
                } else {
                    NonSuccessKind::Failure
                };
                failure(kind, report.verdict().into_str(), &report.describe(name.as_ref()))
            }
            Err(error) => failure(NonSuccessKind::Error, "could not run", &format!("{error:#}")),
        };
        let mut case = TestCase::new(self.text(&inert_line(name)), status);
        case.set_classname("verbatim.replay").set_time(time);
        self.suite.add_test_case(case);
    }

    /// Text as the file may hold it. XML has no way to write control characters, U+FFFE or U+FFFF.
    fn text(&self, text: &str) -> String {
        let text = if self.keeps_secrets { text.into() } else { mask_likely_secrets(text) };
        inert(&text).replace('\u{fffe}', "\\u{fffe}").replace('\u{ffff}', "\\u{ffff}")
    }

    pub fn write(self) -> Result<()> {
        let xml = quick_junit::Report::new(SUITE).add_test_suite(self.suite).to_string()?;
        // The schema that Jenkins validates against allows this attribute on a suite, but not on the root element.
        let xml = xml.replacen(r#" skipped="0""#, "", 1);
        std::fs::write(&self.path, xml).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
