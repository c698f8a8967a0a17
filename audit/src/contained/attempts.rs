//! Lists a process's refused lookups and connections, except those that only led to a refused request.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use url::Url;
use verbatim_format::Op;

use crate::case::{StepAudit, display_text};
use crate::hosts::{literal_address, without_root_dot};
use crate::report_builder::{FindingKind, ReportBuilder};

/// Attempts beyond this many are listed at once.
const MAX_WAITING: usize = 1000;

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
}

impl WaitingAttempts {
    /// Takes a refused `dns` or `socket` step.
    pub fn add(&mut self, case: &mut StepAudit) {
        let Some(host) = host_of(case).filter(|_| self.count < MAX_WAITING) else { return case.list_refusal() };
        let attempt = Attempt { step: case.number(), target: case.target(), reason: case.rule_refused() };
        self.attempts.entry((case.step.intent.component, host)).or_default().push(attempt);
        self.count += 1;
    }

    /// Forgets the attempts that led to a refused request.
    pub fn forget(&mut self, component: u32, url: &Url) {
        let host = match literal_address(url).zip(url.port_or_known_default()) {
            Some(address) => SocketAddr::from(address).to_string(),
            None => without_root_dot(url.host_str().unwrap_or_default()).into(),
        };
        self.count -= self.attempts.remove(&(component, host)).map_or(0, |attempts| attempts.len());
    }

    pub fn list(self, builders: &mut [ReportBuilder]) {
        for ((component, host), attempts) in self.attempts {
            let builder = &mut builders[component as usize - 1];
            for Attempt { step, target, reason } in attempts {
                builder.add_finding(FindingKind::Refusal, Some(step), &target, &reason);
            }
            builder.report.needs.refuse(host);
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
