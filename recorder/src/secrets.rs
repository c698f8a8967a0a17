//! Reads the values of the secrets that a spec names.

use anyhow::{Context, Result, ensure};
use verbatim_egress::Secret;
use verbatim_egress::scrub::MIN_SECRET_LEN;
use verbatim_format::{Grants, SecretGrant, SecretSource, UserError};

use crate::spec;

/// Reads every secret of these grants. `placeholder` makes a secret's placeholder from its name.
pub(crate) fn load(
    grants: &Grants,
    placeholder: impl Fn(&str) -> String,
    variable: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<Secret>> {
    let load = |SecretGrant { name, source, .. }: &SecretGrant| {
        let value = read_secret(source, variable).with_context(|| format!("cannot read the secret {name}"))?;
        ensure!(
            value.len() >= MIN_SECRET_LEN,
            "the secret {name} is under 8 bytes, too short to be kept out of the record"
        );
        Ok(Secret { name: name.clone(), placeholder: placeholder(name), value })
    };
    grants.secrets.iter().map(load).collect()
}

/// The values of those secrets of these grants that can be read here and now.
pub fn readable_secrets(grants: &Grants) -> Vec<String> {
    let read = |secret: &SecretGrant| read_secret(&secret.source, &|name| std::env::var(name).ok()).ok();
    grants.secrets.iter().filter_map(read).filter(|value| value.len() >= MIN_SECRET_LEN).collect()
}

/// Reads one value, from a file or through `variable`.
pub(crate) fn read_secret(source: &SecretSource, variable: &dyn Fn(&str) -> Option<String>) -> Result<String> {
    let (value, place) = match source {
        // It may be the value itself, pasted in the wrong place.
        SecretSource::Env(name) if name.contains(char::is_lowercase) => {
            (variable(name).unwrap_or_default(), "the variable that `env` names".into())
        }
        SecretSource::Env(name) => (variable(name).unwrap_or_default(), format!("the variable {name}")),
        SecretSource::File(path) => (crate::read_text(path.as_ref())?, format!("the file {path}")),
        SecretSource::Field { file, field } => {
            (spec::read_field(file.as_ref(), field)?.unwrap_or_default(), format!("the field {field} of {file}"))
        }
    };
    let value = value.trim();
    ensure!(!value.is_empty(), UserError::new(format!("{place} is not set or is empty"), "put the value there"));
    ensure!(
        !value.contains(char::is_control),
        UserError::new(format!("{place} holds more than one line"), "it must hold the value alone")
    );
    Ok(value.into())
}
