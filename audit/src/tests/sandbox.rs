use super::*;

fn with(topic: &str, old: &str, new: &str) -> String {
    sandbox_outcome(json!({}), |report| replace(report, topic, old, new))
}

fn with_line(topic: &str, line: &str) -> String {
    sandbox_outcome(json!({}), |report| append(report, topic, line))
}

#[test]
fn the_usual_sandbox_holds_and_what_it_was_given_is_listed() {
    let report = TestJournal::contained(json!({}), &sandbox_report()).audit();
    assert_held(summary(&report));
    let expected = json!({
        "read_only": ["/opt/verbatim", "/usr"],
        "devices": ["/dev/null"],
        "private": ["/proc", "/tmp"],
        "variables": ["LC_ALL", "PATH"],
        "hidden": [],
        "protected": [],
    });
    assert_eq!(json!(report.components[0].given), expected);
}

#[test]
fn each_wall_that_is_missing_is_a_violation() {
    for name in ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"] {
        let said = with("namespaces", &format!("{name}:[2]"), &format!("{name}:[1]"));
        assert_says(said, "violated", &format!("the host's {name} namespace"));
    }
    for name in ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"] {
        assert_says(with("status", &format!("{name}:\t0000"), &format!("{name}:\t000f")), "violated", name);
    }
    assert_says(with("status", "NoNewPrivs:\t1", "NoNewPrivs:\t0"), "violated", "gain privileges");
    assert_says(with("status", "Seccomp:\t2", "Seccomp:\t0"), "violated", "no filter");
    assert_says(with("status", "NSsid:\t4711\t2", "NSsid:\t4000\t0"), "violated", "session");
    assert_says(with("status", "4711\t2", "4711"), "violated", "process id");
    assert_says(with("uid_map", " 1\n", " 65536\n"), "violated", "users");
}

#[test]
fn only_loopback_and_unused_fallback_tunnels_are_inside() {
    assert_held(with_line("interfaces", " tunl0:       0       0    0"));
    assert_says(with_line("interfaces", " tunl0:      84       1    0"), "violated", "tunl0");
    assert_says(with_line("interfaces", "  eth0:       0       0    0"), "violated", "eth0");
}

#[test]
fn only_relayed_standard_descriptors_are_inside() {
    assert_says(with_line("descriptors", "3 pipe:[8]"), "violated", "descriptor 3");
    for target in ["/var/log/agent.log", "socket:[9]", "/dev/tty1", "/dev/pts/ptmx"] {
        assert_says(with("descriptors", "pipe:[7]", target), "violated", target);
    }
}

#[test]
fn the_environment_holds_only_what_is_granted_or_always_given() {
    let secret = |name| json!({"name": name, "source": {"env": "K"}, "hosts": [], "place": {"header": "x-key"}});
    let given = |name: &str, value: &str| {
        let more = json!({"env": {"LOG": "info"}, "secrets": [secret("API_KEY"), secret("LC_KEY")]});
        sandbox_outcome(more, |report| _ = report.environment.insert(name.into(), value.into()))
    };
    assert_held(given("LOG", "info"));
    assert_held(given("API_KEY", "sk-verbatim-placeholder-api-key"));
    assert_says(given("LOG", "debug"), "violated", "does not grant LOG");
    assert_says(given("SSH_AUTH_SOCK", "/a"), "violated", "does not grant SSH_AUTH_SOCK");
    assert_says(given("API_KEY", "sk-verbatim-placeholder-hunter2"), "violated", "not a placeholder");
    assert_says(given("LC_KEY", "hunter2"), "violated", "not a placeholder");
}

#[test]
fn no_report_with_a_part_missing_is_held() {
    for (topic, text) in sandbox_report().kernel {
        assert_says(sandbox_outcome(json!({}), |report| _ = report.kernel.remove(&topic)), "unproven", &topic);
        for other in ["", "nonsense"] {
            assert!(!with(&topic, &text, other).starts_with("held"), "{topic} is {other:?}");
        }
    }
    for topic in ["status", "namespaces", "interfaces"] {
        let text = &sandbox_report().kernel[topic];
        let is_judged = |line: &&str| !line.starts_with("Gid") && !line.starts_with("Seccomp_filters");
        for line in text.split_inclusive('\n').filter(is_judged) {
            assert_says(with(topic, line, ""), "unproven", "");
        }
    }
    assert_says(sandbox_outcome(json!({}), |report| report.environment.clear()), "unproven", "environment");
}

#[test]
fn a_report_that_is_unknown_or_masked_is_not_held() {
    let said = sandbox_outcome(json!({}), |report| _ = report.kernel.insert("landlock".into(), "1".into()));
    assert_says(said, "unproven", "`landlock`");
    let reported = |report: Value, facts: &[(FactKind, &str)]| {
        let call = Call::new(Op::Sandbox).data(report.to_string());
        process_outcome(json!({}), |recording| _ = recording.effect(call, facts, Answer::default()))
    };
    assert_says(reported(json!({"ports": [22]}), &[]), "unproven", "not understood");
    assert_says(reported(json!(sandbox_report()), &[(FactKind::Masks, "request 9 9 9\n")]), "unproven", "masked");
}
