//! The parts of a text that may differ between two runs: durations, times, temporary names, commits and an agent's ids.
//!
//! A pattern only finds such a part. Whether the two values may differ is then judged by what is known of both runs, so
//! that a setting of `30s` or a date in a file is not taken for a measurement.

use std::ops::Range;
use std::sync::LazyLock;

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
    /// A date or a time of day. Each must fall within its run, in the same time zone.
    Time,
    /// What follows a prefix that only temporary names have.
    TemporaryName,
    /// The end of any other name in `/tmp`, which must not be a word or a number.
    Suffix,
    /// A name that the model may use later.
    Name,
    /// An id that nothing uses.
    Id,
    /// A number, which may be a Unix time, or hex digits, which may begin the id of a commit that the session made.
    Digits,
}

const DESCRIPTIONS: [&str; 5] = [
    "in tool results: durations that are no longer than the run, unless they follow = or a word such as timeout",
    "in tool results: times and dates that fall within the run in some time zone, and Unix times of the run",
    "in tool results: the last 6 to 12 characters of a name in /tmp, if they look random in either run",
    "in tool results: the hash of a stash that git says it dropped",
    "the hashes of the commits that the session made",
];
/// A duration after one of these words is a setting.
const SETTINGS: [&str; 10] =
    ["timeout", "retry", "delay", "interval", "backoff", "ttl", "deadline", "limit", "sleep", "every"];

const MONTHS: &str = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec";
const WEEKDAY: &str = "(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?";
const CLOCK: &str = r"[0-2]?\d:[0-5]\d(?::[0-6]\d(?:[.,]\d+)?)?(?: [AP]M)?";
const NUMBER: &str = r"\d+(?:\.\d+)?";
const UNIT: &str = "(?:ns|[µμu]s|ms|milliseconds?|s|secs?|seconds?)";
/// A clock may be read this long before a run is said to begin, or after it is said to end.
const SLACK: SignedDuration = SignedDuration::from_secs(2);
/// Every time zone is a whole number of these seconds from UTC.
const QUARTER_HOUR: i64 = 15 * 60;
const DAY: i64 = 24 * 60 * 60;
/// A time is looked for in no more days of a run.
const MAX_DAYS: usize = 400;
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
        (Part::TemporaryName, r"/tmp/(?:\.?tmp\.?|go-build|rustc|cc)([A-Za-z0-9_]{6,12})\b".into()),
        (Part::Suffix, r"/tmp/[\w.-]*?[.-]([A-Za-z0-9_]{6,12})\b".into()),
        (Part::Name, r"\bDropped (?:refs/)?stash@\{\d+\} \(([0-9a-f]{40}|[0-9a-f]{64})\)".into()),
        (Part::Digits, r"(\d{10}\.\d+|[0-9a-f]{7,})".into()),
    ];
    patterns.into_iter().map(|(part, pattern)| (part, compile(&pattern))).collect()
});
static DATE: LazyLock<Regex> =
    LazyLock::new(|| compile(&format!(r"2\d{{3}}[-/](\d\d)[-/](\d\d)|({MONTHS}) +(\d\d?)\b|(\d\d?) ({MONTHS})")));
static TIME_OF_DAY: LazyLock<Regex> = LazyLock::new(|| compile(r"(\d\d?):(\d\d)(?::(\d\d))?(?:[.,]\d+)?(?: ([AP])M)?"));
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
        found.retain(|(range, part)| *part != Part::Duration || !is_setting(&text[..range.start]));
        // The last letters of a prefix such as `go-build` are hex digits too, and would hide the name that follows.
        let names = found.iter().filter(|(_, part)| *part == Part::TemporaryName);
        let name_ends: std::collections::HashSet<_> = names.map(|(range, _)| range.end).collect();
        found.retain(|(range, part)| *part != Part::Digits || !name_ends.contains(&range.end));
        found.sort_by_key(|(range, _)| range.start);
        found.dedup_by(|(later, _), (kept, _)| later.start < kept.end);
        found
    }

    fn may_differ(&self, part: Part, recorded: &str, live: &str, within: Within, renames: &mut Renames) -> bool {
        let now = Timestamp::now();
        let are_measured = |seconds: &dyn Fn(&str) -> Option<f64>| {
            let fits = |text, run: SignedDuration| seconds(text).is_some_and(|took| took <= run.as_secs_f64());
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
            Part::Time => {
                let zones = zones_between(recorded, self.began, self.ended);
                let runs = [(self.replay_began, now), (self.began, self.ended)];
                runs.into_iter().flat_map(|(from, to)| zones_between(live, from, to)).any(|zone| zones.contains(&zone))
            }
            Part::Suffix => !(is_word(recorded) && is_word(live)) && renames.learn(recorded, live),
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

/// Whether the duration that follows this text is set, and not measured.
fn is_setting(before: &str) -> bool {
    let before = before.trim_end_matches([' ', ':', '"', '\'', '\\']);
    let word = before.rsplit(|letter: char| !letter.is_ascii_alphabetic()).next().unwrap_or_default();
    let word = word.to_ascii_lowercase();
    before.ends_with('=') || SETTINGS.iter().any(|setting| word.ends_with(*setting))
}

/// Whether it is a number, or letters that are all of one case after the first.
fn is_word(name: &str) -> bool {
    let is_all = |is_kind: fn(&u8) -> bool| name.bytes().skip(1).all(|byte| byte == b'_' || is_kind(&byte));
    is_all(u8::is_ascii_digit) || is_all(u8::is_ascii_lowercase) || is_all(u8::is_ascii_uppercase)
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

/// The first and the last second of a day that a text can mean.
fn seconds_of_day(text: &str) -> (i64, i64) {
    let Some(groups) = TIME_OF_DAY.captures(text) else { return (0, DAY - 1) };
    let number = |group: usize| groups.get(group).and_then(|digits| digits.as_str().parse::<i64>().ok());
    let hour = number(1).unwrap_or_default();
    let hour = groups.get(4).map_or(hour, |half| hour % 12 + if half.as_str() == "P" { 12 } else { 0 });
    let minute = hour * 3600 + number(2).unwrap_or_default() * 60;
    (minute + number(3).unwrap_or(0), minute + number(3).unwrap_or(59))
}

fn month_and_day(text: &str) -> Option<(i8, i8)> {
    let groups = DATE.captures(text)?;
    let number = |group: usize| groups.get(group)?.as_str().parse::<i8>().ok();
    let named = |group: usize| Some(MONTHS.find(groups.get(group)?.as_str())? as i8 / 4 + 1);
    let month = number(1).or(named(3)).or(named(6)).unwrap_or_default();
    let day = number(2).or(number(4)).or(number(5)).unwrap_or_default();
    Some((month, day))
}

/// The time zones, in quarters of an hour from UTC, in which a date or a time of day lies between two moments.
fn zones_between(text: &str, from: Timestamp, to: Timestamp) -> Vec<i64> {
    let (first, last) = seconds_of_day(text);
    let written = month_and_day(text);
    let year = YEAR.captures(text).and_then(|groups| groups[1].parse::<i16>().ok());
    let is_written = |day: i64| {
        Timestamp::from_second(day * DAY).is_ok_and(|midnight| {
            let date = TimeZone::UTC.to_datetime(midnight).date();
            written.is_none_or(|written| written == (date.month(), date.day()))
                && year.is_none_or(|year| year == date.year())
        })
    };
    let fits = |zone: &i64| {
        let from = from.as_second() + *zone * QUARTER_HOUR - SLACK.as_secs();
        let to = to.as_second() + *zone * QUARTER_HOUR + SLACK.as_secs();
        let mut days = (from / DAY..=to / DAY).take(MAX_DAYS);
        days.any(|day| day * DAY + first <= to && from <= day * DAY + last && is_written(day))
    };
    (-12 * 4..=14 * 4_i64).filter(fits).collect()
}

#[cfg(test)]
mod tests {
    use super::super::agents::AGENTS;
    use super::*;

    const COMMIT: &str = "fe17b57cd43f14361b17e5396ecb4db8ff0e26fe";

    /// A moment of the replay, however long the tests take.
    static IN_REPLAY: LazyLock<Timestamp> = LazyLock::new(Timestamp::now);

    /// The recording ran for ten seconds on 5 March 2024, and the replay has run for at least twenty.
    fn is_allowed(agent: Option<&Agent>, recorded: &str, live: &str) -> bool {
        let began: Timestamp = "2024-03-05T12:00:00Z".parse().unwrap();
        let mut variations = Variations::new(began, began + SignedDuration::from_secs(10), vec![COMMIT.into()], agent);
        variations.replay_began = *IN_REPLAY - SignedDuration::from_secs(20);
        variations.patch(recorded, live, Within::Result, &mut Renames::default()) == recorded
    }

    #[test]
    fn what_a_run_measures_or_names_may_differ() {
        let now = |format: &str| IN_REPLAY.strftime(format).to_string();
        for (recorded, live) in [
            ("3 passed in 9.21s", "3 passed in 0.4s"),
            ("real\t0m1.003s\nok (12 ms)", "real\t0m0.020s\nok (7 ms)"),
            ("Tue Mar  5 12:00:03 UTC 2024", &now("%a %b %e %T UTC %Y")),
            ("5 Mar  5 12:00 new.txt", &now("5 %b %e %H:%M new.txt")),
            ("at 2024-03-05T12:00:03.123456789Z", &now("at %FT%T.987654321Z")),
            ("1709640003", &now("%s")),
            ("/tmp/tmp.Ab3dE9xQ1z/a", "/tmp/tmp.Zz91kLmNop/a"),
            ("/tmp/tmpk3j_9xab /tmp/build-Xk29aa", "/tmp/tmp8d7sjw2k /tmp/build-qqqqqq"),
            ("fe17b57 Fix\\n[main (root-commit) fe17b57] One", "0123456 Fix\\n[main (root-commit) 0123456] One"),
            ("/tmp/go-build123456789", "/tmp/go-build987654321"),
            ("at 12:00:03", &now("at %T")),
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
            ("timeout = 100ms", "timeout = 1900ms"),
            ("retry 1s", "retry 2s"),
            ("took 1s", "took 11m 2s"),
            ("took 11s", "took 1s"),
            ("cron at 03:07:00", "cron at 17:45:00"),
            ("mac 00:11:22:aa:bb:cc", "mac 02:42:17:aa:bb:cc"),
            ("expires 2024-03-05 01:00", "expires 2024-03-06 23:59"),
            ("/tmp/report-FAILED", "/tmp/report-PASSED"),
            ("/tmp/report-100000", "/tmp/report-200000"),
            ("commit 1111111111111111111111111111111111111111", "commit 2222222222222222222222222222222222222222"),
            ("[main 1234abc] One", "[main 9999999] One"),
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
