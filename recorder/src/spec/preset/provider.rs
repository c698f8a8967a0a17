//! How an agent reaches its provider: the requests that it may make, and the sign-in that the host holds for it.

use std::path::Path;

use anyhow::{Context, Result};
use url::Url;
use verbatim_format::{HostGrant, SecretSource, UserError};

use super::Machine;
use crate::spec::read_field;

/// All that an agent's row adds to a preset.
#[derive(Default)]
pub(super) struct Access {
    pub providers: Vec<ProviderAccess>,
    pub env: Vec<(&'static str, String)>,
    pub home_files: Vec<HomeFile>,
    /// The agent's own records in the project, which snapshots leave out.
    pub skip: &'static [&'static str],
    /// Whether the agent writes to the repository's settings, which are read-only, unless git knows a user.
    pub needs_git_user: bool,
    pub no_sign_in: Option<UserError>,
    pub home_variant: Option<String>,
}

pub(super) struct ProviderAccess {
    pub server: Server,
    /// The methods and paths that may be asked of the server. The paths continue its base URL.
    pub requests: Vec<(&'static [&'static str], &'static str)>,
    pub secrets: Vec<Secret>,
}

/// Where in a request the host puts a secret.
#[derive(Clone, Copy)]
pub(super) enum Sent {
    Header(&'static str),
    Query(&'static str),
}

pub(super) struct Secret {
    pub name: &'static str,
    pub source: SecretSource,
    pub sent: Sent,
}

pub(super) struct HomeFile {
    pub path: &'static str,
    pub text: String,
    /// Whether the agent keeps settings of its own there, which a later start must not undo.
    pub once: bool,
}

pub(super) struct Server {
    url: Url,
    /// Whether the user named it. Such a server may be at any address, as the `url` of `[model]` may.
    pub is_custom: bool,
}

impl Server {
    pub fn at(url: &str) -> Result<Self> {
        Ok(Self { url: Url::parse(url)?, is_custom: false })
    }

    /// The server at the base URL in `variable`, or else the provider's own.
    pub fn find(machine: &Machine, variable: &str, default: &str) -> Result<Self> {
        let Some(text) = machine.variable(variable) else { return Self::at(default) };
        let default = Url::parse(default)?;
        let is_plain = |url: &Url| {
            let has_more = !url.username().is_empty() || url.password().is_some() || url.query().is_some();
            matches!(url.scheme(), "http" | "https") && !has_more
        };
        let url = Url::parse(&text).ok().filter(is_plain).with_context(|| {
            UserError::new(format!("{variable} is not a plain http or https URL"), "leave out any user name and query")
        })?;
        Ok(Self { is_custom: url.origin() != default.origin(), url })
    }

    pub fn base_url(&self) -> &str {
        self.url.as_str().trim_end_matches('/')
    }

    pub fn pattern(&self) -> String {
        let port = self.url.port_or_known_default().filter(|_| self.is_custom);
        let port = port.map(|port| format!(":{port}")).unwrap_or_default();
        format!("{}://{}{port}", self.url.scheme(), self.url.host_str().unwrap_or_default())
    }

    pub fn grant(&self, methods: &[&str], path: &str) -> HostGrant {
        let path = format!("{}{path}", self.url.path().trim_end_matches('/'));
        HostGrant {
            host: self.pattern(),
            methods: methods.iter().map(|method| (*method).into()).collect(),
            paths: Some(path).filter(|path| !path.is_empty()).into_iter().collect(),
        }
    }
}

/// The variable as a source, if it is set.
pub(super) fn in_variable(machine: &Machine, name: &str) -> Option<SecretSource> {
    machine.variable(name).map(|_| SecretSource::Env(name.into()))
}

/// The field as a source, if the file has it.
pub(super) fn in_file(file: &Path, field: &str) -> Option<SecretSource> {
    read_field(file, field).ok().flatten().filter(|value| !value.is_empty())?;
    Some(SecretSource::Field { file: file.to_str()?.into(), field: field.into() })
}
