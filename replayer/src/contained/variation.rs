//! The parts of a text that may differ between two runs: durations, times, temporary names, commits and an agent's ids.
//!
//! A pattern only finds such a part. Whether the two values may differ is then judged by what is known of both runs, so
//! that a setting of `30s` or a date in a file is not taken for a measurement.

use std::ops::Range;
use std::sync::LazyLock;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use super::agents::Agent;
use super::renames::Renames;

/// Where in a model call a text is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Within {
    Result,
    /// Anywhere else.
    Request,
}

/// What a part of a text is, which decides how it may differ.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Part {
    /// A duration with its units. Neither value may be longer than its run.
    Duration,
    /// A number of seconds, held to the same.
    Seconds,
    /// A number of milliseconds, held to the same.
    Milliseconds,
    /// A date or a time of day. A date must be one on which its run took place.
    Time,
    /// A temporary name, which must look random.
    TemporaryName,
    /// A name that the model may use later.
    Name,
    /// An id that nothing uses.
    Id,
    /// A number, which may be a Unix time, or hex digits, which may begin the id of a commit that the session made.
    Digits,
}

const DESCRIPTIONS: [&str; 4] = [
    "in tool results: durations that are no longer than the run",
    "in tool results: times of day, and dates and Unix times of the run",
    "in tool results: the random part of a name in /tmp",
    "the hashes of the commits that the session made",
];

const MONTHS: &str = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec";
const WEEKDAY: &str = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?";
const CLOCK: &str = r"[0-2]?\d:[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?(?: [AP]M)?";
const NUMBER: &str = r"\d+(?:\.\d+)?";
const UNIT: &str = "(?:ns|[µμu]s|ms|milliseconds?|s|secs?|seconds?)";
/// A clock may be read this long before a run is said to begin, or after it is said to end.
const SLACK: SignedDuration = SignedDuration::from_secs(2);
/// No time zone is further from UTC.
const MAX_OFFSET: SignedDuration = SignedDuration::from_hours(14);
/// How many bytes the point at which an agent cuts a long output may move. It counts those of its own timings too.
const MAX_SHIFT: usize = 16;
/// A line feed that is escaped in JSON, and the same between real ones, so that patterns see the lines.
const ESCAPED: &str = "\\n";
const SET_APART: &str = "\n\\n\n";

/// In each, the first group is the part that may differ. Of two that begin together, the earlier wins.
static DEFAULTS: LazyLock<Vec<(Part, Regex)>> = LazyLock::new(|| {
    let year = r"(?:(?: [A-Z]{2,5})? 2\d{3}\b)?";
    let patterns = [
        (Part::Time, format!(r"\b(2\d{{3}}[-/]\d\d[-/]\d\d(?:[T ]{CLOCK})?)")),
        (Part::Time, format!(r"\b({WEEKDAY}(?:{MONTHS}) +\d\d?\b(?:, 2\d{{3}})?(?: {CLOCK})?{year})")),
        (Part::Time, format!(r"\b({WEEKDAY}\d\d? (?:{MONTHS}) 2\d{{3}}(?: {CLOCK})?)")),
        (Part::Time, r"\b([0-2]\d:[0-5]\d:[0-6]\d(?:[.,]\d+)?)\b".into()),
        (Part::Duration, format!(r"\b((?:\d+m ?)?{NUMBER} ?{UNIT})\b")),
        (Part::Milliseconds, format!(r#"duration_ms["':> ]+({NUMBER})"#)),
        (Part::Seconds, r"(?m)^(?:real|user|sys) (\d+\.\d+)$".into()),
        (Part::TemporaryName, r"/tmp/(?:\.?tmp\.?|go-build|rustc|cc|[\w.-]*?[.-])([A-Za-z0-9_]{6,12})\b".into()),
        (Part::Name, r"(?m)^commit ([0-9a-f]{40}|[0-9a-f]{64})\b".into()),
        (Part::Name, r"(?m)^\[[^\s\]]+ (?:\(root-commit\) |HEAD )?([0-9a-f]{7,40})\] ".into()),
        (Part::Digits, r"(\d{10}\.\d+|[0-9a-f]{7,})".into()),
    ];
    patterns.into_iter().map(|(part, pattern)| (part, compile(&pattern))).collect()
});
static DATE: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r"2\d{{3}}[-/](\d\d)[-/](\d\d)|({MONTHS}) +(\d\d?)\b|(\d\d?) ({MONTHS})")));
static YEAR: LazyLock<Regex> = LazyLock::new(|| compile(r"(?:^| )(2\d{3})\b"));
static AMOUNT: LazyLock<Regex> = LazyLock::new(|| compile(&format!(r"({NUMBER}) ?(\D+)")));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the built-in patterns are tested")
}

/// Judges the differences between texts of a recording and of its replay.
pub(super) struct Variations {
    began: Timestamp,
    ended: Timestamp,
    replay_began: Timestamp,
    commits: Vec<String>,
    of_agent: Vec<(Part, Regex)>,
    truncation: Option<Regex>,
}

impl Variations {
    pub fn new(began: Timestamp, ended: Timestamp, commits: Vec<String>, agent: Option<&Agent>) -> Self {
        let of_agent = agent.iter().flat_map(|agent| agent.varying).map(|(part, pattern)| (*part, compile(pattern)));
        let truncation = agent.and_then(|agent| agent.truncation).map(compile);
        Self { began, ended, replay_began: Timestamp::now(), commits, of_agent: of_agent.collect(), truncation }
    }

    pub fn describe(&self) -> Vec<String> {
        let of_agent = self.of_agent.iter().map(|(_, pattern)| format!("the agent's own value in {pattern}"));
        let cut = self.truncation.iter().map(|marker| format!("in tool results: {MAX_SHIFT} bytes before {marker}"));
        DESCRIPTIONS.into_iter().map(String::from).chain(of_agent).chain(cut).collect()
    }

    /// Gives `live` with the recorded value wherever that may differ, and adds the names that have changed.
    pub fn patch(&self, recorded: &str, live: &str, within: Within, renames: &mut Renames) -> String {
        let [old, new] = [recorded, live].map(|text| text.replace(ESCAPED, SET_APART));
        let mut patched = String::with_capacity(new.len());
        let mut copied = 0;
        for ((old_range, part), (new_range, new_part)) in
            self.parts(&old, within).into_iter().zip(self.parts(&new, within))
        {
            let [before, now] = [&old[old_range], &new[new_range.clone()]];
            if before != now && part == new_part && self.may_differ(part, before, now, within, renames) {
                patched.extend([&new[copied..new_range.start], before]);
                copied = new_range.end;
            }
        }
        patched.push_str(&new[copied..]);
        let patched = patched.replace(SET_APART, ESCAPED);
        self.with_recorded_cut(recorded, &patched).filter(|_| within == Within::Result).unwrap_or(patched)
    }

    fn parts(&self, text: &str, within: Within) -> Vec<(Range<usize>, Part)> {
        let defaults = DEFAULTS.iter().filter(|(part, _)| within == Within::Result || *part == Part::Digits);
        let mut found = Vec::new();
        for (part, pattern) in self.of_agent.iter().chain(defaults) {
            found.extend(pattern.captures_iter(text).filter_map(|groups| Some((groups.get(1)?.range(), *part))));
        }
        found.sort_by_key(|(range, _)| range.start);
        found.dedup_by(|(later, _), (kept, _)| later.start < kept.end);
        found
    }

    fn may_differ(&self, part: Part, recorded: &str, live: &str, within: Within, renames: &mut Renames) -> bool {
        let now = Timestamp::now();
        let are_measured = |seconds: &dyn Fn(&str) -> Option<f64>| {
            let fits =
                |text, run: SignedDuration| seconds(text).is_some_and(|took| took <= (run + SLACK).as_secs_f64());
            fits(recorded, self.ended.duration_since(self.began)) && fits(live, now.duration_since(self.replay_began))
        };
        // A replay also shows the times of the files that the recording left in skipped folders.
        let are_current = |is_between: fn(&str, Timestamp, Timestamp) -> bool| {
            is_between(recorded, self.began, self.ended) && is_between(live, self.began.min(now), now)
        };
        let looks_random =
            |name: &str| name.contains(|letter: char| letter.is_ascii_digit() || letter.is_ascii_uppercase());
        match part {
            Part::Duration => are_measured(&seconds_in),
            Part::Seconds => are_measured(&|text| text.parse().ok()),
            Part::Milliseconds => are_measured(&|text| Some(text.parse::<f64>().ok()? / 1e3)),
            Part::Time => are_current(has_date_between),
            Part::TemporaryName => (looks_random(recorded) || looks_random(live)) && renames.learn(recorded, live),
            Part::Name => renames.learn(recorded, live),
            Part::Id => true,
            Part::Digits if recorded.len() == live.len() && self.commits.iter().any(|id| id.starts_with(recorded)) => {
                renames.learn(recorded, live)
            }
            Part::Digits => within == Within::Result && are_current(is_unix_time_between),
        }
    }

    /// Moves the point at which the agent has cut a long output to where it was, if it is only a few bytes away.
    fn with_recorded_cut(&self, recorded: &str, live: &str) -> Option<String> {
        let marker = self.truncation.as_ref()?;
        let [old, new] = [marker.find(recorded)?, marker.find(live)?];
        let [old_head, new_head] = [&recorded[..old.start()], &live[..new.start()]];
        let is_shifted = old_head.starts_with(new_head) || new_head.starts_with(old_head);
        (is_shifted && old.start().abs_diff(new.start()) <= MAX_SHIFT)
            .then(|| [old_head, &live[new.start()..]].concat())
    }
}

fn seconds_in(duration: &str) -> Option<f64> {
    let amounts = AMOUNT.captures_iter(duration).map(|groups| {
        let scale = match groups[2].trim() {
            "m" => 60.0,
            "ns" => 1e-9,
            "µs" | "μs" | "us" => 1e-6,
            unit if unit.starts_with('m') => 1e-3,
            _ => 1.0,
        };
        Some(groups[1].parse::<f64>().ok()? * scale)
    });
    amounts.sum()
}

/// Seconds, or milliseconds, microseconds or nanoseconds.
fn is_unix_time_between(digits: &str, from: Timestamp, to: Timestamp) -> bool {
    let whole = digits.split('.').next().unwrap_or_default();
    let is_time = matches!(whole.len(), 10 | 13 | 16 | 19) && whole.bytes().all(|byte| byte.is_ascii_digit());
    let range = from.as_second() - SLACK.as_secs()..=to.as_second() + SLACK.as_secs();
    is_time && whole[..10].parse().is_ok_and(|seconds| range.contains(&seconds))
}

/// A time of day with no date can be of any day.
fn has_date_between(text: &str, from: Timestamp, to: Timestamp) -> bool {
    let Some(groups) = DATE.captures(text) else { return true };
    let number = |group: usize| groups.get(group)?.as_str().parse::<i8>().ok();
    let named = |group: usize| Some(MONTHS.find(groups.get(group)?.as_str())? as i8 / 4 + 1);
    let month = number(1).or(named(3)).or(named(6)).unwrap_or_default();
    let day = number(2).or(number(4)).or(number(5)).unwrap_or_default();
    let date = |time: Timestamp, shift| TimeZone::UTC.to_datetime(time.checked_add(shift).unwrap_or(time)).date();
    let days = date(from, -MAX_OFFSET)..=date(to, MAX_OFFSET);
    let written = YEAR.captures(text).and_then(|groups| groups[1].parse().ok());
    let mut years = written.map_or(days.start().year()..=days.end().year(), |year| year..=year);
    years.any(|year| Date::new(year, month, day).is_ok_and(|date| days.contains(&date)))
}

#[cfg(test)]
mod tests {
    use super::super::agents::AGENTS;
    use super::*;

    const COMMIT: &str = "fe17b57cd43f14361b17e5396ecb4db8ff0e26fe";

    /// The recording ran for ten seconds on 5 March 2024.
    fn is_allowed(agent: Option<&Agent>, recorded: &str, live: &str) -> bool {
        let began: Timestamp = "2024-03-05T12:00:00Z".parse().unwrap();
        let variations = Variations::new(began, began + SignedDuration::from_secs(10), vec![COMMIT.into()], agent);
        variations.patch(recorded, live, Within::Result, &mut Renames::default()) == recorded
    }

    #[test]
    fn what_a_run_measures_or_names_may_differ() {
        let now = |format: &str| Timestamp::now().strftime(format).to_string();
        for (recorded, live) in [
            ("3 passed in 9.21s", "3 passed in 0.4s"),
            ("real\t0m1.003s\nok (12 ms)", "real\t0m0.020s\nok (7 ms)"),
            ("Tue Mar  5 12:00:03 UTC 2024", &now("%a %b %e %T UTC %Y")),
            ("5 Mar  5 12:00 new.txt", &now("5 %b %e %H:%M new.txt")),
            ("at 2024-03-05T12:00:03.123456789Z", &now("at %FT%T.987654321Z")),
            ("1709640003", &now("%s")),
            ("/tmp/tmp.Ab3dE9xQ1z/a", "/tmp/tmp.Zz91kLmNop/a"),
            ("/tmp/tmpk3j_9xab /tmp/build-Xk29aa", "/tmp/tmp8d7sjw2k /tmp/build-qqqqqq"),
            ("fe17b57 Fix\\n[main (root-commit) 1234abc] One", "0123456 Fix\\n[main (root-commit) 9999999] One"),
        ] {
            assert!(is_allowed(None, recorded, live), "{recorded} and {live}");
        }
    }

    #[test]
    fn random_values_and_changed_data_may_not() {
        for (recorded, live) in [
            ("12345", "23456"),
            ("9f86d081884c7d659a2feaa0c55ad015a3bf4f1b", "2c26b46b68ffc68ff99b453c1d30413413422d70"),
            ("9f86d08", "2c26b46"),
            ("550e8400-e29b-41d4-a716-446655440000", "6ba7b810-9dad-11d1-80b4-00c04fd430c8"),
            ("timeout = 30s", "timeout = 60s"),
            ("due 2023-01-02", "due 2023-01-03"),
            ("due 2024-03-05", "due 2023-03-05"),
            ("1500000000", "1500000001"),
            ("/tmp/db-staging", "/tmp/db-release"),
            ("3 passed in 1s", "2 passed in 1s"),
            ("/tmp/tmp.Ab3dE9xQ1z /tmp/tmp.Ab3dE9xQ1z", "/tmp/tmp.Zz91kLmNop /tmp/tmp.Yy91kLmNop"),
        ] {
            for agent in [None, Some(&AGENTS[0]), Some(&AGENTS[1])] {
                assert!(!is_allowed(agent, recorded, live), "{recorded} and {live}");
            }
        }
    }

    #[test]
    fn the_cut_in_a_long_output_may_move_but_not_change_it() {
        let codex = AGENTS.iter().find(|agent| agent.name == "codex");
        let output = |head: &str, tokens: u32| format!("{head}…{tokens} tokens truncated…99\\n");
        assert!(is_allowed(codex, &output("1\\n2\\", 70), &output("1\\n2\\n3", 71)));
        assert!(!is_allowed(codex, &output("1\\n2\\", 70), &output("1\\n7\\n3", 70)));
    }
}
