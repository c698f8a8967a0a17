//! Compares the hosts and secrets of a party with those that a policy grants it.

use verbatim_egress::hosts::Pattern;
use verbatim_format::{Grants, HostGrant, SecretGrant, SecretSource};

pub(super) fn excesses(asked: &Grants, ceiling: &Grants) -> Vec<String> {
    // A `local` entry allows its host at any address, and so allows all that the same entry in `hosts` would.
    let anywhere: Vec<_> = ceiling.hosts.iter().chain(&ceiling.local).cloned().collect();
    let hosts = asked.hosts.iter().filter_map(|grant| host_excess("host", grant, &anywhere));
    let local = asked.local.iter().filter_map(|grant| host_excess("`local` host", grant, &ceiling.local));
    let secrets = asked.secrets.iter().flat_map(|secret| secret_excesses(secret, &ceiling.secrets));
    hosts.chain(local).chain(secrets).collect()
}

/// Whether the `granted` patterns together match all that `asked` does.
fn are_enough<'a>(granted: impl Iterator<Item = &'a String>, asked: &str) -> bool {
    let granted: Vec<Pattern> = granted.filter_map(|pattern| pattern.parse().ok()).collect();
    let is_covered = |part: Pattern| granted.iter().any(|pattern| pattern.covers(&part));
    asked.parse::<Pattern>().is_ok_and(|asked| asked.by_scheme().all(is_covered))
}

/// Each item of a list, or None for the empty list, which stands for all items.
fn each(list: &[String]) -> Vec<Option<&str>> {
    if list.is_empty() { vec![None] } else { list.iter().map(|item| Some(item.as_str())).collect() }
}

fn allows(grant: &HostGrant, method: Option<&str>, path: Option<&str>) -> bool {
    let is_beneath = |prefix: &String| {
        let rest = path.and_then(|path| path.strip_prefix(prefix.trim_end_matches('/')));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    };
    (grant.methods.is_empty() || grant.methods.iter().any(|own| Some(own.as_str()) == method))
        && (grant.paths.is_empty() || grant.paths.iter().any(is_beneath))
}

/// Whether one entry allows every request that another does.
pub(in crate::spec) fn allows_all(ceiling: &HostGrant, asked: &HostGrant) -> bool {
    host_excess("host", asked, std::slice::from_ref(ceiling)).is_none()
}

fn host_excess(what: &str, asked: &HostGrant, ceiling: &[HostGrant]) -> Option<String> {
    if !are_enough(ceiling.iter().map(|grant| &grant.host), &asked.host) {
        return Some(format!("asks for the {what} {}", asked.host));
    }
    let mut refused = Vec::new();
    for method in each(&asked.methods) {
        for path in each(&asked.paths) {
            let fitting = ceiling.iter().filter(|grant| allows(grant, method, path));
            if !are_enough(fitting.map(|grant| &grant.host), &asked.host) {
                refused.push(format!("{} on {}", method.unwrap_or("any method"), path.unwrap_or("any path")));
            }
        }
    }
    (!refused.is_empty()).then(|| format!("asks the {what} {} for {}", asked.host, refused.join(", ")))
}

/// A secret is known by where its value comes from, since its name is only the party's own word for it.
fn secret_excesses(asked: &SecretGrant, ceiling: &[SecretGrant]) -> Vec<String> {
    let name = &asked.name;
    let mut same: Vec<_> = ceiling.iter().filter(|secret| secret.source == asked.source).collect();
    if same.is_empty() {
        return vec![format!("asks for the secret {name} from {}", describe_source(&asked.source))];
    }
    same.retain(|secret| secret.place == asked.place);
    if same.is_empty() {
        return vec![format!("asks to send the secret {name} in {}", asked.place)];
    }
    let hosts = asked.hosts.iter().filter(|host| !are_enough(same.iter().flat_map(|secret| &secret.hosts), host));
    hosts.map(|host| format!("asks to send the secret {name} to {host}")).collect()
}

pub(super) fn describe_source(source: &SecretSource) -> String {
    match source {
        // It may be the value itself, pasted in the wrong place.
        SecretSource::Env(name) if name.contains(char::is_lowercase) => "the variable that `env` names".into(),
        SecretSource::Env(name) => format!("the variable {name}"),
        SecretSource::File(file) => format!("the file {file}"),
        SecretSource::Field { file, field } => format!("the field {field} of {file}"),
    }
}
