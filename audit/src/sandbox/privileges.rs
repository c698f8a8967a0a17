//! Judges what the kernel reported of a sandbox's first process, apart from its mounts.

use crate::case::StepAudit;

const NAMESPACES: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];
const CAPABILITY_SETS: [&str; 5] = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"];
/// Once a tunnel's module is loaded, the kernel puts such a device in every network namespace. It sends only through
/// the other interfaces of that namespace, so beside loopback alone it leads nowhere.
const FALLBACK_TUNNELS: [&str; 9] =
    ["tunl0", "sit0", "gre0", "gretap0", "erspan0", "ip_vti0", "ip6_vti0", "ip6tnl0", "ip6gre0"];

pub(super) fn judge_namespaces(case: &mut StepAudit, text: &str) {
    for name in NAMESPACES {
        let number = |link: &str| link.strip_prefix(name)?.strip_prefix(":[")?.strip_suffix(']')?.parse::<u64>().ok();
        let lines: Vec<_> = text.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).collect();
        let numbers = lines.iter().flat_map(|line| line.split(' ')).map(number).collect::<Option<Vec<_>>>();
        match numbers.as_deref() {
            Some([inside, outside]) if inside == outside => {
                case.violate(&format!("it shares the host's {name} namespace"))
            }
            Some([_, _]) => {}
            _ => case.doubt(&format!("its {name} namespace is not reported")),
        }
    }
}

/// `text` is `/proc/PID/net/dev`: two lines of headings, and then each interface with its counters.
pub(super) fn judge_interfaces(case: &mut StepAudit, text: &str) {
    let mut lines = text.lines();
    let headings = lines.by_ref().take(2).filter(|line| line.contains('|')).count();
    let interfaces =
        lines.map(|line| line.trim_start().split_once(':')).collect::<Option<Vec<_>>>().unwrap_or_default();
    if headings != 2 || !interfaces.iter().any(|(name, _)| *name == "lo") {
        case.doubt("its network interfaces are not understood");
    }
    for (name, counters) in interfaces {
        let is_unused = counters.split_whitespace().all(|counter| counter == "0");
        if name != "lo" && !(FALLBACK_TUNNELS.contains(&name) && is_unused) {
            case.violate(&format!("it has the network interface {name}"));
        }
    }
}

/// The numbers on the one line of `/proc/PID/status` that has this name.
fn numbers(status: &str, name: &str, radix: u32) -> Option<Vec<u64>> {
    let lines: Vec<_> = status.lines().filter_map(|line| line.strip_prefix(name)?.strip_prefix(':')).collect();
    let [line] = lines[..] else { return None };
    line.split_whitespace().map(|number| u64::from_str_radix(number, radix).ok()).collect()
}

pub(super) fn judge_status(case: &mut StepAudit, status: &str) {
    let mut require = |name: &str, expected: u64, fault: &str| match numbers(status, name, 16).as_deref() {
        Some([value]) if *value == expected => {}
        Some([_]) => case.violate(&format!("{fault} ({name})")),
        _ => case.doubt(&format!("its {name} is not reported")),
    };
    CAPABILITY_SETS.into_iter().for_each(|name| require(name, 0, "it has capabilities"));
    require("NoNewPrivs", 1, "it can gain privileges");
    require("Seccomp", 2, "it has no filter of system calls");

    // These have a number for each pid namespace, the host's first. A session that began outside has 0 inside.
    match (numbers(status, "NSpid", 10).as_deref(), numbers(status, "NSsid", 10).as_deref()) {
        (Some([_]), _) => case.violate("its process id is the host's (NSpid)"),
        (Some([_, _, ..]), Some([_, .., 0])) => case.violate("it is in a session that began outside (NSsid)"),
        (Some(processes @ [_, _, ..]), Some(sessions)) if processes.len() == sessions.len() => {}
        _ => case.doubt("its NSpid or NSsid is not reported"),
    }
    if !matches!(numbers(status, "Uid", 10).as_deref(), Some([_, _, _, _])) {
        case.doubt("its Uid is not reported");
    }
}

pub(super) fn is_user_zero(status: &str) -> bool {
    numbers(status, "Uid", 10).is_some_and(|users| users.contains(&0))
}

/// Each line maps a range of user ids: the first inside, the first outside, and how many.
pub(super) fn judge_user_map(case: &mut StepAudit, text: &str) {
    match text.split_whitespace().map(str::parse).collect::<Result<Vec<u32>, _>>().as_deref() {
        Ok([_, _, 1]) => {}
        Ok([_, _, _, ..]) => case.violate("more than one of the host's users is mapped into it"),
        _ => case.doubt("its map of users is not understood"),
    }
}

pub(super) fn judge_descriptors(case: &mut StepAudit, text: &str) {
    if text.is_empty() {
        case.doubt("its descriptors are not reported");
    }
    for line in text.lines() {
        match line.split_once(' ').and_then(|(number, target)| Some((number.parse::<u32>().ok()?, target))) {
            Some((0..=2, target)) if is_relayed(target) => {}
            Some((number, target)) => case.violate(&format!("it holds the host's {target} as descriptor {number}")),
            None => case.doubt("its descriptors are not understood"),
        }
    }
}

/// Whether a descriptor is of a kind that the host makes to pass on input and output.
fn is_relayed(target: &str) -> bool {
    let pipe = target.strip_prefix("pipe:[").and_then(|rest| rest.strip_suffix(']'));
    target == "/dev/null" || is_pseudo_terminal(target) || pipe.is_some_and(|inode| inode.parse::<u64>().is_ok())
}

pub(super) fn is_pseudo_terminal(path: &str) -> bool {
    path.strip_prefix("/dev/pts/").is_some_and(|number| number.parse::<u32>().is_ok())
}
