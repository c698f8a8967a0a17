//! Builds the journal of a contained session, around a report in the kernel's own forms.

use super::*;

pub const HOST_MOUNTS: &str = "\
32 2 254:0 / / rw,relatime shared:1 - ext4 /dev/vda rw
28 32 0:9 / /dev rw,relatime shared:2 - devtmpfs devtmpfs rw,mode=755
";

pub const MOUNTS: &str = "\
100 99 0:50 / / ro,nosuid,nodev - tmpfs tmpfs rw
101 100 254:0 /usr /usr ro,nosuid,nodev - ext4 /dev/vda rw
102 100 0:51 / /proc rw,nosuid,nodev,noexec - proc proc rw
103 100 0:9 /null /dev/null rw,nosuid - devtmpfs devtmpfs rw
104 100 0:52 / /tmp rw,nosuid,nodev - tmpfs tmpfs rw
105 100 254:0 /opt/verbatim /run/verbatim/bin/verbatim ro,nosuid,nodev - ext4 /dev/vda rw
106 100 254:0 /srv/project /work rw,nosuid,nodev - ext4 /dev/vda rw
";

const STATUS: &str = "\
Uid:\t1000\t1000\t1000\t1000\nGid:\t1000\t1000\t1000\t1000\nNSpid:\t4711\t2\nNSsid:\t4711\t2
CapInh:\t0000000000000000\nCapPrm:\t0000000000000000\nCapEff:\t0000000000000000\nCapBnd:\t0000000000000000
CapAmb:\t0000000000000000\nNoNewPrivs:\t1\nSeccomp:\t2\nSeccomp_filters:\t1
";

const INTERFACES: &str = "\
Inter-|   Receive                                                |  Transmit
 face |bytes    packets errs drop fifo frame compressed multicast|bytes    packets errs drop fifo colls carrier compressed
    lo:       0       0    0    0    0     0          0         0        0       0    0    0    0     0       0          0
";

pub fn sandbox_report() -> SandboxReport {
    let names = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
    let namespaces = names.map(|name| format!("{name} {name}:[2] {name}:[1]\n")).concat();
    let kernel = json!({
        "mounts": MOUNTS,
        "host_mounts": HOST_MOUNTS,
        "status": STATUS,
        "interfaces": INTERFACES,
        "namespaces": namespaces,
        "descriptors": "0 /dev/null\n1 pipe:[7]\n2 /dev/pts/3\n",
        "uid_map": "      1000       1000          1\n",
        "recorder": "/opt/verbatim",
    });
    serde_json::from_value(json!({"kernel": kernel, "environment": {"PATH": "/usr/bin", "LC_ALL": "C"}})).unwrap()
}

#[track_caller]
pub fn replace(report: &mut SandboxReport, topic: &str, old: &str, new: &str) {
    let text = report.kernel.get_mut(topic).unwrap();
    assert!(text.contains(old), "{topic} has no {old:?}");
    *text = text.replace(old, new);
}

pub fn append(report: &mut SandboxReport, topic: &str, line: &str) {
    *report.kernel.get_mut(topic).unwrap() += &format!("{line}\n");
}

/// The grants of a process that may write `/srv/project` at `/work`, with the keys of `more` put over them.
pub fn process_grants(more: Value) -> Grants {
    let mut value = json!({"folders": [project(&[])], "process": {"cwd": "/work", "watch": ["commands"]}});
    value.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    Grants { limits: Limits::of_process(), ..grants(value) }
}

pub fn project(hide: &[&str]) -> Value {
    json!({"at": "/work", "root": "/srv/project", "writable": true, "hide": hide})
}

impl TestJournal {
    /// Inside a contained process whose sandbox is reported.
    pub fn contained(more: Value, report: &SandboxReport) -> Self {
        let mut recording = Self::new(Origin::Contained);
        recording.start_process(recording.declare_process("process", Role::Process, more));
        recording.report_sandbox(report);
        recording
    }

    pub fn declare_process(&self, name: &str, role: Role, more: Value) -> u32 {
        let grants = process_grants(more);
        let declaration = Declaration { grants: Some(&grants), ..Declaration::outside(name, role, Origin::Contained) };
        self.writer.declare(declaration).unwrap()
    }

    pub fn start_process(&mut self, component: u32) {
        let parent = self.instances.last().map(|(step, _)| *step);
        let call = Call::new(Op::Process).target("agent").data(r#"["--print"]"#);
        self.instances.push((self.writer.begin(parent, component, &call).unwrap(), component));
    }

    pub fn report_sandbox(&self, report: &SandboxReport) -> u64 {
        self.effect(Call::new(Op::Sandbox).data(serde_json::to_vec(report).unwrap()), &[], Answer::default())
    }
}

/// The verdict on the usual sandbox after an edit of its report, then the reasons for it.
pub fn sandbox_outcome(more: Value, edit: impl FnOnce(&mut SandboxReport)) -> String {
    let mut report = sandbox_report();
    edit(&mut report);
    summary(&TestJournal::contained(more, &report).audit())
}

/// The verdict on a process in the usual sandbox, then the reasons for it.
pub fn process_outcome(more: Value, act: impl FnOnce(&mut TestJournal)) -> String {
    let mut recording = TestJournal::contained(more, &sandbox_report());
    act(&mut recording);
    summary(&recording.audit())
}

pub fn audit_against(journal: &Journal, more: Value) -> Report {
    audit(journal, &trust(), Some(&[("process".into(), process_grants(more))]))
}
