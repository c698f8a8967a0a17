//! Admission. A policy is a spec whose grants are the most that another spec may ask for.

mod folders;
mod requests;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use verbatim_format::text::inert_line;
use verbatim_format::{Grants, Limits, UserError};

use super::{HARNESS, PathRole, Spec};
use crate::approvals::Consent;

pub(super) use self::requests::allows_all;

/// The files of the policies that apply. A spec must fit each of them.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Policies(Vec<PathBuf>);

impl Policies {
    /// The policies in these files, which are not read yet.
    pub fn at<'a>(paths: impl Iterator<Item = &'a PathBuf>) -> Result<Self> {
        Ok(Self(paths.map(std::path::absolute).collect::<Result<_, _>>()?))
    }

    /// Whether no policy applies.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Fails, naming each excess, unless the spec and the consents fit. The spec then protects each policy's file.
    pub fn admit(&self, spec: &mut Spec, consents: &[Consent]) -> Result<()> {
        for path in &self.0 {
            path.metadata().with_context(|| format!("cannot read the policy {}", path.display()))?;
            let policy = Spec::load(path).context("cannot apply the policy")?;
            let found = excesses(spec, consents, &policy);
            if !found.is_empty() {
                let lines: String = found.iter().map(|excess| format!("\n  {}", inert_line(excess))).collect();
                bail!(UserError::plain(format!("the policy {} does not allow this:{lines}", path.display())));
            }
            spec.named_paths.push((PathRole::Policy, path.clone()));
        }
        Ok(())
    }
}

/// Compares each party with the policy's party of the same name. Code is not compared, since any code may be hostile.
pub(super) fn excesses(spec: &Spec, consents: &[Consent], policy: &Spec) -> Vec<String> {
    let nothing = Grants::default();
    let mut found = Vec::new();
    for (name, asked) in spec.parties() {
        let named = policy.parties().find(|(own, _)| *own == name).map(|(_, grants)| grants);
        // A spec has a harness even if it names none, so a policy that has none allows one with no grants.
        let Some(ceiling) = named.or((name == HARNESS).then_some(&nothing)) else {
            found.push(format!("`{name}` is not in the policy"));
            continue;
        };
        let own = party_excesses(asked, ceiling);
        found.extend(own.into_iter().map(|excess| format!("`{name}` {excess}")));
        let gates = ceiling.approve.iter().filter(|gate| consents.iter().any(|consent| consent.covers(name, **gate)));
        found.extend(
            gates.map(|gate| format!("`{name}` needs a person's approval at `{gate}`, which --approve would skip")),
        );
    }
    if let Some(key) = spec.model.as_ref().and_then(|model| model.key.as_ref())
        && policy.model.as_ref().is_none_or(|model| model.key.as_ref() != Some(key))
    {
        found.push(format!("[model] asks for the key in {}", requests::describe_source(key)));
    }
    found
}

fn party_excesses(asked: &Grants, ceiling: &Grants) -> Vec<String> {
    let mut found = Vec::new();
    match (&asked.process, &ceiling.process) {
        (Some(_), None) => return vec!["is a process, but a component in the policy".into()],
        (None, Some(_)) => return vec!["is a component, but a process in the policy".into()],
        (Some(process), Some(allowed)) => {
            if process.kept_home.is_some() && allowed.kept_home.is_none() {
                found.push("asks for a kept home".into());
            }
            let unwatched = allowed.watch.iter().filter(|watch| !process.watch.contains(watch));
            found.extend(unwatched.map(|watch| format!("drops `{watch}` from `watch`")));
        }
        (None, None) => {}
    }
    found.extend(folders::excesses(&asked.folders, &ceiling.folders));
    found.extend(requests::excesses(asked, ceiling));
    let stores = asked.stores.iter().filter(|store| !ceiling.stores.contains(store));
    found.extend(stores.map(|store| format!("asks for the store {store}")));
    if let Some(model) = asked.model.as_ref().filter(|_| asked.model != ceiling.model) {
        found.push(format!("asks for the model {} at {} ({})", model.name, model.url, model.api));
    }
    let dropped = ceiling.approve.iter().filter(|gate| !asked.approve.contains(gate));
    found.extend(dropped.map(|gate| format!("drops the approval `{gate}`")));
    found.extend(limit_excesses(asked.limits, ceiling.limits));
    found
}

fn limit_excesses(asked: Limits, ceiling: Limits) -> impl Iterator<Item = String> {
    let size: fn(u64) -> String = |bytes| ByteSize(bytes).to_string();
    let count: fn(u64) -> String = |number| number.to_string();
    let duration: fn(u64) -> String = |time| humantime::format_duration(Duration::from_millis(time)).to_string();
    let Limits { memory, time, fuel, handles, body, journal } = asked;
    let limits = [
        ("memory", memory, ceiling.memory, size),
        ("time", time, ceiling.time, duration),
        ("fuel", fuel, ceiling.fuel, count),
        ("handles", handles, ceiling.handles, count),
        ("body", body, ceiling.body, size),
        ("journal", journal, ceiling.journal, size),
    ];
    let higher = limits.into_iter().filter(|(_, own, most, _)| own > most);
    higher.map(|(name, own, most, show)| format!("has a `{name}` limit of {}, which is over {}", show(own), show(most)))
}
