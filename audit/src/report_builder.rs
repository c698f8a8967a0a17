//! Builds one component's report in bounded memory.

use std::collections::HashMap;

use verbatim_format::text::shorten;
use verbatim_format::{Component, FolderGrant, Grants, HostGrant};

use super::report::{Access, ComponentReport, Finding, Given, GrantKind, GrantUsage, Listing, Use, Verdict};

/// The most distinct items that one list holds.
pub(super) const MAX_LISTED: usize = 1000;
pub(super) const MAX_TARGET: usize = 300;
pub(super) const MAX_REASON: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum FindingKind {
    Violation,
    Doubt,
    Refusal,
    Stop,
    ProviderTool,
    Unseen,
}

pub(super) struct ReportBuilder {
    pub report: ComponentReport,
    uses: HashMap<(Access, String), usize>,
    findings: HashMap<(FindingKind, String, String), usize>,
}

impl ReportBuilder {
    pub fn new(component: &Component, grants: Option<Grants>) -> Self {
        let report = ComponentReport {
            id: component.id,
            name: component.name.clone(),
            role: component.role,
            origin: component.origin,
            digest: component.digest,
            inherited: false,
            verdict: Verdict::Held,
            reach: grants.as_ref().map(reach_of).unwrap_or_default(),
            grants,
            calls: 0,
            given: Given::default(),
            programs: Listing::default(),
            unseen: Listing::default(),
            through_tools: Vec::new(),
            used: Listing::default(),
            violations: Listing::default(),
            doubts: Listing::default(),
            refusals: Listing::default(),
            stops: Listing::default(),
            provider_tools: Listing::default(),
            needs: Default::default(),
        };
        Self { report, uses: HashMap::new(), findings: HashMap::new() }
    }

    /// Counts a use of the grant at `index` among those of its kind, and describes it.
    pub fn use_grant(&mut self, step: u64, kind: GrantKind, index: usize) -> &str {
        let reach = self.report.reach.iter_mut().filter(|reach| reach.kind == kind).nth(index);
        let reach = reach.expect("the reach lists every grant");
        reach.first_step.get_or_insert(step);
        reach.count += 1;
        &reach.grant
    }

    pub fn reached(&mut self, step: u64, access: Access, target: &str) {
        let target = shorten(target, MAX_TARGET);
        let new = || Use { access, target: target.as_ref().into(), first_step: step, count: 0 };
        let listing = if access == Access::Program { &mut self.report.programs } else { &mut self.report.used };
        if let Some(item) = entry(listing, &mut self.uses, (access, target.as_ref().into()), new) {
            item.count += 1;
        }
    }

    pub fn add_finding(&mut self, finding_kind: FindingKind, step: Option<u64>, target: &str, reason: &str) {
        let report = &mut self.report;
        let (listing, verdict) = match finding_kind {
            FindingKind::Violation => (&mut report.violations, Verdict::Violated),
            FindingKind::Doubt => (&mut report.doubts, Verdict::Unproven),
            FindingKind::Refusal => (&mut report.refusals, Verdict::Held),
            FindingKind::Stop => (&mut report.stops, Verdict::Held),
            FindingKind::ProviderTool => (&mut report.provider_tools, Verdict::Held),
            FindingKind::Unseen => (&mut report.unseen, Verdict::Held),
        };
        report.verdict = report.verdict.max(verdict);
        let target = shorten(target, MAX_TARGET).into_owned();
        let reason = shorten(reason, MAX_REASON).into_owned();
        let key = (finding_kind, target.clone(), reason.clone());
        let new = || Finding { first_step: step, count: 0, target, reason };
        if let Some(item) = entry(listing, &mut self.findings, key, new) {
            item.count += 1;
        }
    }

    pub fn finish(mut self) -> ComponentReport {
        // Calls that appear in model traffic are judged late, as are a process's lookups, so the lists may be out of order.
        self.report.refusals.items.sort_by_key(|item| item.first_step);
        self.report.used.items.sort_by_key(|item| item.first_step);
        self.report.violations.items.sort_by_key(|item| item.first_step);
        self.report.doubts.items.sort_by_key(|item| item.first_step);
        self.report
    }
}

fn entry<'a, K: Eq + std::hash::Hash, T>(
    listing: &'a mut Listing<T>,
    positions: &mut HashMap<K, usize>,
    key: K,
    new: impl FnOnce() -> T,
) -> Option<&'a mut T> {
    listing.count += 1;
    if let Some(position) = positions.get(&key) {
        return listing.items.get_mut(*position);
    }
    if listing.items.len() == MAX_LISTED {
        listing.unlisted += 1;
        return None;
    }
    positions.insert(key, listing.items.len());
    listing.items.push(new());
    listing.items.last_mut()
}

pub(super) fn describe_folder(folder: &FolderGrant) -> String {
    format!("folder {}, {} ({})", folder.at, if folder.writable { "writable" } else { "read-only" }, folder.root)
}

pub(super) fn describe_host(kind: GrantKind, grant: &HostGrant) -> String {
    let mut text = format!("{} {}", if kind == GrantKind::Local { "local" } else { "host" }, grant.host);
    if !grant.methods.is_empty() {
        text += &format!(", only {}", grant.methods.join(" "));
    }
    if !grant.paths.is_empty() {
        text += &format!(", under {}", grant.paths.join(" "));
    }
    text
}

fn reach_of(grants: &Grants) -> Vec<GrantUsage> {
    let mut reach = Vec::new();
    let mut add = |kind, grant| reach.push(GrantUsage { kind, grant, first_step: None, count: 0 });
    for folder in &grants.folders {
        add(GrantKind::Folder, describe_folder(folder));
    }
    if grants.process.as_ref().is_some_and(|process| process.kept_home.is_some()) {
        add(GrantKind::Home, "a home that is kept between sessions".into());
    }
    for (kind, entries) in [(GrantKind::Host, &grants.hosts), (GrantKind::Local, &grants.local)] {
        entries.iter().for_each(|entry| add(kind, describe_host(kind, entry)));
    }
    for secret in &grants.secrets {
        add(GrantKind::Secret, format!("secret {} in {}, for {}", secret.name, secret.place, secret.hosts.join(" ")));
    }
    for store in &grants.stores {
        add(GrantKind::Store, format!("store {store}"));
    }
    for name in grants.env.keys() {
        add(GrantKind::Env, format!("env {name}"));
    }
    if let Some(model) = &grants.model {
        add(GrantKind::Model, format!("model {} at {}", model.name, model.url));
    }
    reach
}
