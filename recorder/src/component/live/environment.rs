//! A component's environment, in which placeholders stand for secrets.

use verbatim_format::{Answer, Digest, Grants};

/// A placeholder reveals nothing of the value. It is the same in every session, so that sessions can be compared and forked.
pub(crate) fn placeholder(component: &str, secret: &str) -> String {
    format!("verbatim-secret-{:.16}", Digest::of(format!("{component}\0{secret}").as_bytes()))
}

/// The answer to [`Op::Environment`](verbatim_format::Op::Environment).
pub fn environment(component: &str, grants: &Grants) -> Answer {
    let secrets = grants.secrets.iter().map(|secret| (secret.name.clone(), placeholder(component, &secret.name)));
    super::as_json(&grants.env.clone().into_iter().chain(secrets).collect::<Vec<_>>())
}
