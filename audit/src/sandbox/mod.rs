//! Judges a `sandbox` step: what the kernel reported of a contained process before its first program ran.

mod environment;
mod mountinfo;
mod mounts;
mod privileges;

use verbatim_format::{FactKind, SandboxReport};

use self::mountinfo::MountTable;
use self::mounts::Mounts;
use crate::case::StepAudit;
use crate::report::Decision;

/// A report has a few lines for each hidden file, and a project can have thousands.
const MAX_REPORT: u64 = 8 << 20;

const TOPICS: [&str; 8] =
    ["mounts", "host_mounts", "recorder", "status", "uid_map", "namespaces", "interfaces", "descriptors"];

pub(super) fn judge(case: &mut StepAudit) {
    let Some(text) = case.text_within(case.step.intent.call.data, "the report", MAX_REPORT) else { return };
    let Ok(report) = serde_json::from_str::<SandboxReport>(&text) else {
        return case.doubt("the report is not understood");
    };
    for topic in report.kernel.keys().filter(|topic| !TOPICS.contains(&topic.as_str())) {
        case.doubt(&format!("the report's topic `{topic}` is not understood"));
    }
    for topic in TOPICS.into_iter().filter(|topic| !report.kernel.contains_key(*topic)) {
        case.doubt(&format!("the report lacks the topic `{topic}`"));
    }
    let mut judge_topic = |topic: &str, rule: fn(&mut StepAudit, &str)| {
        if let Some(text) = report.kernel.get(topic) {
            rule(case, text);
        }
    };
    judge_topic("namespaces", privileges::judge_namespaces);
    judge_topic("interfaces", privileges::judge_interfaces);
    judge_topic("status", privileges::judge_status);
    judge_topic("uid_map", privileges::judge_user_map);
    judge_topic("descriptors", privileges::judge_descriptors);
    // Masking could have turned a secret into its placeholder, or changed a path.
    if case.step.facts(FactKind::Masks).next().is_some() {
        return case.doubt("a part of the report is masked");
    }
    judge_mounts(case, &report);
    environment::judge(case, &report.environment);
    case.rule(Decision::Allowed, "what every sandbox has");
}

fn judge_mounts(case: &mut StepAudit, report: &SandboxReport) {
    let topics = ["mounts", "host_mounts", "recorder", "status"].map(|topic| report.kernel.get(topic));
    let [Some(inside), Some(host), Some(recorder), Some(status)] = topics else { return };
    let Some((inside, host)) = MountTable::parse(inside).zip(MountTable::parse(host)) else {
        return case.doubt("its mounts are not understood");
    };
    let recorder = recorder.trim_end_matches('\n');
    Mounts { inside, host, report, recorder, is_user_zero: privileges::is_user_zero(status) }.judge(case);
}
