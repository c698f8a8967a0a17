//! The variables and files that lead a command's HTTP clients to the proxy.

use std::path::Path;

use base64::prelude::*;
use verbatim_egress::net::{CERTIFICATE_VARIABLES, certificates_of_user};
use verbatim_egress::placeholders::variable;

use super::Authority;

const CERTIFICATES: &str = "trusted.pem";
const NODE_PRELOAD: &str = "proxy.cjs";

/// The files that [`variables`] name, each with its contents.
pub(crate) fn files(authority: &Authority) -> [(&'static str, String); 3] {
    // The user's certificates are still needed for whatever the proxy only passes on.
    let mut certificates = authority.pem().to_owned();
    for certificate in certificates_of_user() {
        let lines: Vec<_> = certificate.chunks(48).map(|line| BASE64_STANDARD.encode(line)).collect();
        certificates += &format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"));
    }
    [
        (CERTIFICATES, certificates),
        (NODE_PRELOAD, include_str!("proxy.cjs").into()),
        ("sitecustomize.py", include_str!("sitecustomize.py").into()),
    ]
}

/// `url` is the proxy's, with its credentials. `folder` is where the command finds [`files`].
pub(crate) fn variables(url: &str, folder: &Path) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for (name, value) in [("http_proxy", url), ("https_proxy", url), ("all_proxy", url), ("no_proxy", "")] {
        variables.extend([name.to_owned(), name.to_ascii_uppercase()].map(|name| (name, value.to_owned())));
    }
    let path = |name| folder.join(name).to_string_lossy().into_owned();
    variables.extend(CERTIFICATE_VARIABLES.map(|name| (name.into(), path(CERTIFICATES))));

    // Node and aiohttp read no proxy variable by themselves.
    let preload = format!("--require {}", serde_json::Value::from(path(NODE_PRELOAD)));
    for (name, first, separator) in [("NODE_OPTIONS", preload, " "), ("PYTHONPATH", folder.display().to_string(), ":")]
    {
        let parts: Vec<_> = [first].into_iter().chain(variable(name)).collect();
        variables.push((name.into(), parts.join(separator)));
    }
    variables
}
