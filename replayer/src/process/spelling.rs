//! How advice names a setting, which depends on where the user gives it.

use serde_json::Value;
use verbatim_format::text::{inert_json, inert_line};

/// Where the user gives settings.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Spelling {
    /// On the command line of `replay`.
    #[default]
    Flags,
    /// On a test's marker, and on pytest's command line.
    Pytest,
}

impl Spelling {
    /// The way to give these ignore rules.
    pub fn ignore(self, rules: &[String]) -> String {
        match self {
            Self::Flags => {
                let flag = |rule: &String| format!("--ignore '{}'", inert_line(rule).replace('\'', r"'\''"));
                rules.iter().map(flag).collect::<Vec<_>>().join(" ")
            }
            Self::Pytest => {
                let literals: Vec<_> = rules.iter().map(|rule| inert_json(&Value::from(rule.as_str()))).collect();
                format!("@pytest.mark.verbatim(ignore=[{}])", literals.join(", "))
            }
        }
    }

    /// The way to give the rule `credentials`.
    pub fn credentials(self) -> &'static str {
        match self {
            Self::Flags => "--ignore credentials",
            Self::Pytest => r#"@pytest.mark.verbatim(ignore=["credentials"])"#,
        }
    }

    /// The way to record in the mode that has this name.
    pub fn mode(self, mode: &str) -> String {
        match self {
            Self::Flags if mode == "missing" => "--record-if-missing".into(),
            Self::Flags => format!("--record-{mode}"),
            Self::Pytest => format!("--verbatim={mode}"),
        }
    }

    /// The way to keep a recording whose calls failed.
    pub fn keep_errors(self) -> &'static str {
        match self {
            Self::Flags => "--keep-errors",
            Self::Pytest => "@pytest.mark.verbatim(keep_errors=True)",
        }
    }
}
