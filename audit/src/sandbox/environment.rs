//! Judges the environment of a contained process's first program.

use std::collections::BTreeMap;

use crate::calls::judge_variable;
use crate::case::StepAudit;

/// What every contained process is given, with the `LC_` variables.
const ALWAYS_GIVEN: [&str; 11] =
    ["PATH", "HOME", "TERM", "COLORTERM", "LANG", "LANGUAGE", "TZ", "USER", "LOGNAME", "SHELL", "VERBATIM_SESSION"];
/// These lead clients to the session's certificate authority.
const CERTIFICATE_VARIABLES: [&str; 6] =
    ["SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"];

pub(super) fn judge(case: &mut StepAudit, environment: &BTreeMap<String, String>) {
    if environment.is_empty() {
        case.doubt("its environment is not recorded");
    }
    for (name, value) in environment {
        let is_secret = case.grants.secrets.iter().chain(&case.declared.secrets).any(|secret| secret.name == *name);
        if is_always_given(name) && !is_secret && case.grants.env.get(name) != Some(value) {
            case.builder.report.given.variables.insert(name.clone());
        } else {
            judge_variable(case, name, value);
        }
    }
}

fn is_always_given(name: &str) -> bool {
    ALWAYS_GIVEN.contains(&name) || CERTIFICATE_VARIABLES.contains(&name) || name.starts_with("LC_")
}
