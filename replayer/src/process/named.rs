//! The named rules, each for one kind of value that differs on every run.

use std::borrow::Cow;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use verbatim_inspect::exact_json::marked;

/// A kind of value, by the word of its rule.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum NamedRule {
    Uuids,
    Timestamps,
}

static UUID: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new("[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}").expect("the pattern is tested")
});
/// A date with a time of day, as ISO 8601 writes it, and also as it stands in a URL. A zone needs the seconds before
/// it, since `10:00-11:30` is a span. So is `10:00:00-11:30:00`, whose `end` is still compared.
static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x-u)
        \d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01]) (?:[T\x20+]|%20)
        (?:[01]\d|2[0-3]) (?::|%3[Aa]) [0-5]\d
        (?: (?::|%3[Aa]) (?:[0-5]\d|60) (?:\.\d+)?
            (?: (?<end>-\d\d:\d\d:\d\d) | Z | (?:[+-]|%2[Bb]) (?:0\d|1[0-4]) (?::|%3[Aa])? (?:00|30|45) )? )?";
    Regex::new(pattern).expect("the pattern is tested")
});

impl NamedRule {
    /// Puts a mark in the place of each such value, so that one which is missing, extra or moved still differs.
    pub fn apply(self, text: &str) -> Cow<'_, str> {
        let mark = marked(self);
        self.pattern()
            .replace_all(text, |found: &Captures| format!("{mark}{}", found.name("end").map_or("", |end| end.as_str())))
    }

    /// The values of this kind in a text.
    pub fn values(self, text: &str) -> impl Iterator<Item = &str> {
        self.pattern().find_iter(text).map(|value| value.as_str())
    }

    fn pattern(self) -> &'static Regex {
        match self {
            Self::Uuids => &UUID,
            Self::Timestamps => &TIMESTAMP,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE: &str = "3f2b8c1e-9d4a-4b7e-8a21-0c5d6e7f8a9b";
    const OTHER: &str = "A0000000-0000-0000-0000-00000000000F";

    #[test]
    fn the_rule_for_uuids_hides_nothing_else() {
        let same = |left: &str, right: &str| {
            NamedRule::Uuids.apply(&left.replace('@', ONE)) == NamedRule::Uuids.apply(&right.replace('@', OTHER))
        };
        assert!(same("order_@ and @", "order_@ and @"));
        for other in ["paid ", "paid @@", "@paid ", "lost @", "paid a@", "paid @0", "paid uuids"] {
            assert!(!same("paid @", other), "{other}");
        }
    }

    #[test]
    fn the_rule_for_timestamps_hides_nothing_else() {
        let same = |left, right| NamedRule::Timestamps.apply(left) == NamedRule::Timestamps.apply(right);
        for other in ["2031-12-31 23:59:60.123456+05:30", "2031-01-02T03:04", "2031-01-02T03%3A04%3A05%2B00%3A00"] {
            assert!(same("2030-01-02T03:04:05Z", other), "{other}");
        }
        for (left, right) in [
            ("2030-01-02", "2030-01-03"),
            ("2030-01-02 10:00-11:30", "2030-01-02 10:00-12:30"),
            ("2030-01-02 10:00:00-11:30:00", "2030-01-02 10:00:00-12:30:00"),
            ("2030-01-02 10:00:00,17", "2030-01-02 10:00:00,18"),
            ("2030-01-02T10:00:00Z", ""),
            ("2030-13-02T10:00", "2030-14-02T10:00"),
        ] {
            assert!(!same(left, right), "{left}");
        }
    }
}
