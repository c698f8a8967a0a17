//! Leads a command that sees the machine's own configuration to the sandbox's network.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use verbatim_format::Grants;
use verbatim_isolation::Mount;
use verbatim_providers::Provider;

use super::Recording;
use crate::process::PROXY_VARIABLES;
use crate::process::contained::network::Network;

/// The machine may keep its certificates elsewhere than the network would, so the variables name a copy here.
const CERTIFICATES: &str = "/run/verbatim/certificates.pem";
const HOSTS: &str = "/etc/hosts";

/// Sets the variables for the network, and gives its mounts.
pub(super) fn join(
    network: &Network,
    recording: Recording<'_>,
    environment: &mut BTreeMap<OsString, OsString>,
) -> Vec<Mount> {
    let variables = network.variables();
    if let Recording::Contained(grants) = recording {
        use_recorded_urls(grants, environment);
    }
    if !matches!(recording, Recording::Observed) {
        // Requests must come straight to their real URLs, and trust the answers there.
        environment.retain(|name, _| !PROXY_VARIABLES.iter().any(|proxy| name.eq_ignore_ascii_case(proxy)));
        environment.retain(|name, _| !variables.iter().any(|(variable, _)| name == variable.as_str()));
    }
    for (name, _) in &variables {
        // The user's own certificates may be those of a server that the command starts.
        environment.entry(name.into()).or_insert(CERTIFICATES.into());
    }

    let mut mounts = Vec::new();
    for mount in network.mounts() {
        let Mount::File { at, mut contents } = mount else { continue };
        if variables.iter().any(|(_, path)| at == Path::new(path)) {
            mounts.push(Mount::File { at: CERTIFICATES.into(), contents: contents.clone() });
        }
        if at == Path::new(HOSTS) && !matches!(recording, Recording::Contained(_)) {
            contents.extend(std::fs::read(HOSTS).unwrap_or_default());
        }
        mounts.extend(place_to_cover(&at).map(|at| Mount::File { at, contents }));
    }
    mounts
}

/// No other variable is taken from a journal, since a stranger's could load code with one.
fn use_recorded_urls(grants: &Grants, environment: &mut BTreeMap<OsString, OsString>) {
    for name in Provider::all().flat_map(|provider| provider.url_variables) {
        match grants.env.get(name) {
            Some(url) => environment.insert(name.into(), url.into()),
            None => environment.remove(&OsString::from(name)),
        };
    }
}

/// Only what exists can be covered, and only by a path whose folder is real.
fn place_to_cover(path: &Path) -> Option<PathBuf> {
    path.symlink_metadata().ok()?;
    Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?))
}
