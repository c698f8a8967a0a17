//! What an outside process is given in place of its providers' keys.

use verbatim_providers::Provider;

/// How the placeholder of every provider's key begins.
pub const PLACEHOLDER_PREFIX: &str = "sk-verbatim-placeholder-";
/// How the token in a gateway's URLs begins.
pub const TOKEN_PREFIX: &str = "verbatim-run-";

/// It is the same in every run, so that a request which quotes it still matches.
pub fn placeholder(variable: &str) -> String {
    format!("{PLACEHOLDER_PREFIX}{}", variable.to_ascii_lowercase().replace('_', "-"))
}

/// The value of an environment variable, unless it is unset or blank.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

/// The keys for a provider that this process was given, by variable.
pub fn keys_of(provider: &Provider) -> impl Iterator<Item = (&'static str, String)> + use<> {
    provider.key_variables.iter().filter_map(|name| Some((*name, variable(name)?)))
}
