//! The one table of model APIs, and of the providers whose SDKs speak them.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use verbatim_format::Api;

/// A maker of models, whose SDKs find its servers and its key through environment variables.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Provider {
    /// Orders providers as journals list them.
    position: u8,
    /// Its name in a journal and in the gateway's URLs.
    pub name: &'static str,
    /// The SDK's own variable for the base URL, then one that frameworks such as LiteLLM put before it.
    pub url_variables: [&'static str; 2],
    /// The variables that hold its keys, the usual one first.
    pub key_variables: &'static [&'static str],
    /// The base URL that its SDK uses when no variable is set.
    pub default_url: &'static str,
    /// The header that carries the key.
    pub key_header: &'static str,
    /// What stands before the key in that header.
    pub key_prefix: &'static str,
    /// Headers that every request must have.
    pub required_headers: &'static [(&'static str, &'static str)],
}

static OPENAI: Provider = Provider {
    position: 0,
    name: "openai",
    url_variables: ["OPENAI_BASE_URL", "OPENAI_API_BASE"],
    key_variables: &["OPENAI_API_KEY"],
    default_url: "https://api.openai.com/v1",
    key_header: "authorization",
    key_prefix: "Bearer ",
    required_headers: &[],
};

static ANTHROPIC: Provider = Provider {
    position: 1,
    name: "anthropic",
    url_variables: ["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"],
    key_variables: &["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"],
    default_url: "https://api.anthropic.com",
    key_header: "x-api-key",
    key_prefix: "",
    // The readers are tested against the traffic of this version.
    required_headers: &[("anthropic-version", "2023-06-01")],
};

impl Provider {
    /// Every provider, in order.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        [&OPENAI, &ANTHROPIC].into_iter()
    }

    /// The provider that has this name.
    pub fn named(name: &str) -> Option<&'static Self> {
        Self::all().find(|provider| provider.name == name)
    }
}

impl Serialize for Provider {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name)
    }
}

impl<'de> Deserialize<'de> for &'static Provider {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let name = String::deserialize(deserializer)?;
        Provider::named(&name).ok_or_else(|| serde::de::Error::custom(format!("the provider `{name}` is unknown")))
    }
}

/// All that Verbatim knows of one model API.
pub struct ApiRow {
    /// Who defined it.
    pub provider: &'static Provider,
    /// What the API's own SDK appends to its base URL.
    pub endpoint: &'static str,
}

/// The table's row for an API.
pub fn row(api: Api) -> &'static ApiRow {
    match api {
        Api::OpenAiChat => const { &ApiRow { provider: &OPENAI, endpoint: "/chat/completions" } },
        Api::OpenAiResponses => const { &ApiRow { provider: &OPENAI, endpoint: "/responses" } },
        Api::Anthropic => const { &ApiRow { provider: &ANTHROPIC, endpoint: "/v1/messages" } },
    }
}
