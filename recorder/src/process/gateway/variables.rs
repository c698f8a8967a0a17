//! The base URL variables that lead a command to the gateway.

use url::Url;
use verbatim_providers::Provider;

use super::routes::Routes;
use super::upstreams::{AZURE_ENDPOINT, OPENAI};
use crate::process::PROXY_VARIABLES;

pub(super) fn base_url_variables(routes: &Routes) -> Vec<(String, String)> {
    let settings = routes.settings.as_ref();
    let mut variables = Vec::new();
    for provider in Provider::all().filter(|it| settings.is_none_or(|settings| settings.upstreams.contains_key(it))) {
        let [usual, other] = provider.url_variables;
        variables.push((usual.into(), routes.url_of(provider.name)));
        // LlamaIndex reads only the second of OpenAI's variables.
        if provider.name == OPENAI || std::env::var_os(other).is_some() {
            variables.push((other.into(), routes.url_of(provider.name)));
        }
    }
    if let Some(Ok(endpoint)) = settings.and_then(|it| it.variables.get(AZURE_ENDPOINT)).map(|url| Url::parse(url)) {
        variables.push((AZURE_ENDPOINT.into(), routes.url_of_server(&endpoint)));
    }
    // A proxy would learn the token, and could not reach loopback.
    let get = |name: &str| std::env::var(name).or_else(|_| std::env::var(name.to_ascii_uppercase())).ok();
    if PROXY_VARIABLES.into_iter().any(|name| get(name).is_some()) {
        let direct = match get("no_proxy").as_deref() {
            None | Some("") => "127.0.0.1".into(),
            Some("*") => "*".into(),
            Some(others) => format!("{others},127.0.0.1"),
        };
        variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), direct.clone())));
    }
    variables
}
