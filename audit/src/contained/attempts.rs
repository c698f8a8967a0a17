//! Lists a process's refused lookups and connections, except those that only led to a refused request.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use url::Url;
use verbatim_format::Op;

use crate::case::{StepAudit, display_text};
use crate::hosts::{literal_address, without_root_dot};
use crate::report_builder::{FindingKind, ReportBuilder};

/// Attempts beyond this many are listed at once.
const MAX_WAITING: usize = 1000;

/// A sandbox answers every lookup with this address, so granting it would allow nothing.
pub(super) const SANDBOX_ADDRESS: &str = "198.18.0.1";
/// Stands in a suggestion for a name that the journal does not hold, since the lookup of a granted name is not recorded.
const UNKNOWN_HOST: &str = "<host>";

struct Attempt {
    step: u64,
    target: String,
    reason: String,
}

/// The attempts that no refused request has followed yet, by component and by name or address.
#[derive(Default)]
pub(super) struct WaitingAttempts {
    attempts: BTreeMap<(u32, String), Vec<Attempt>>,
    count: usize,
    /// Each component's latest refused lookup, unless a refused request has followed it.
    last_lookups: BTreeMap<u32, String>,
    /// The names that are suggested with a port, and so not alone.
    with_port: BTreeSet<(u32, String)>,
}

impl WaitingAttempts {
    /// Takes a refused `dns` or `socket` step.
    pub fn add(&mut self, case: &mut StepAudit) {
        let Some(host) = host_of(case).filter(|_| self.count < MAX_WAITING) else { return case.list_refusal() };
        let attempt = Attempt { step: case.number(), target: case.target(), reason: case.rule_refused() };
        let component = case.step.intent.component;
        if case.step.intent.call.op == Op::Dns {
            self.last_lookups.insert(component, host.clone());
        }
        let host = self.with_name(component, host);
        self.attempts.entry((component, host)).or_default().push(attempt);
        self.count += 1;
    }

    /// Puts the name that was looked up last in the place of the sandbox's own address.
    fn with_name(&mut self, component: u32, host: String) -> String {
        let Some((SANDBOX_ADDRESS, port)) = host.split_once(':') else { return host };
        let Some(name) = self.last_lookups.get(&component) else { return format!("{UNKNOWN_HOST}:{port}") };
        self.with_port.insert((component, name.clone()));
        format!("{name}:{port}")
    }

    /// Forgets the attempts that led to a refused request.
    pub fn forget(&mut self, component: u32, url: &Url) {
        let host = match literal_address(url).zip(url.port_or_known_default()) {
            Some(address) => SocketAddr::from(address).to_string(),
            None => without_root_dot(url.host_str().unwrap_or_default()).into(),
        };
        if self.last_lookups.get(&component) == Some(&host) {
            self.last_lookups.remove(&component);
        }
        self.count -= self.attempts.remove(&(component, host)).map_or(0, |attempts| attempts.len());
    }

    pub fn list(self, builders: &mut [ReportBuilder]) {
        for ((component, host), attempts) in self.attempts {
            let builder = &mut builders[component as usize - 1];
            for Attempt { step, target, reason } in attempts {
                builder.add_finding(FindingKind::Refusal, Some(step), &target, &reason);
            }
            if !self.with_port.contains(&(component, host.clone())) {
                builder.report.needs.refuse(host);
            }
        }
    }
}

/// The name that was looked up, or the address in a target such as `tcp connect 192.0.2.1:22`.
fn host_of(case: &StepAudit) -> Option<String> {
    let call = &case.step.intent.call;
    let target = display_text(case.journal, call.target);
    if call.op == Op::Dns {
        return Some(without_root_dot(&target).to_ascii_lowercase());
    }
    Some(target.strip_prefix("tcp connect ")?.parse::<SocketAddr>().ok()?.to_string())
}
