use super::*;

fn with_mounts(more: Value, host: &[&str], inside: &[&str]) -> String {
    sandbox_outcome(more, |report| {
        host.iter().for_each(|line| append(report, "host_mounts", line));
        inside.iter().for_each(|line| append(report, "mounts", line));
    })
}

fn with_mount(line: &str) -> String {
    with_mounts(json!({}), &[], &[line])
}

#[test]
fn a_mount_is_judged_by_what_is_behind_it_and_not_by_where_it_is() {
    assert_held(with_mount("110 100 254:0 /srv/project/a /elsewhere rw - ext4 /dev/vda rw"));
    for root in ["/home", "/srv/project2", "/srv", "/etc/shadow", "/usr2", "/opt", "/opt/verbatim/x"] {
        let said = with_mount(&format!("110 106 254:0 {root} /work/a ro - ext4 /dev/vda rw"));
        assert_says(said, "violated", &format!("the host's {root} is mounted read-only at /work/a"));
    }
    assert_says(with_mount("110 100 0:9 /vda /dev/zero ro - devtmpfs devtmpfs rw"), "violated", "/dev/vda");
}

#[test]
fn what_every_sandbox_has_is_read_only() {
    for mount in ["/usr /usr", "/run/verbatim/bin/verbatim"] {
        let edit = |report: &mut _| replace(report, "mounts", &format!("{mount} ro"), &format!("{mount} rw"));
        assert_says(sandbox_outcome(json!({}), edit), "violated", "mounted writable");
    }
}

#[test]
fn one_terminal_may_be_the_console() {
    let host = ["40 28 0:28 / /dev/pts rw - devpts devpts rw"];
    let mounted = |mount| with_mounts(json!({}), &host, &[&format!("110 100 0:28 {mount} ro - devpts devpts rw")]);
    assert_held(mounted("/3 /dev/console"));
    assert_says(mounted("/3 /dev/other"), "violated", "/dev/pts/3");
    assert_says(mounted("/ /dev/pts"), "violated", "the host's /dev/pts is");
}

#[test]
fn escapes_are_read_once() {
    let folders = json!({"folders": [project(&[]), {"at": "/a", "root": "/my files/a\\040 - b", "writable": false}]});
    let host = [r"40 32 8:1 / /my\040files rw - ext4 /dev/sda1 rw"];
    let mounted =
        |root| with_mounts(folders.clone(), &host, &[&format!("110 100 8:1 {root} /a ro - ext4 /dev/sda1 rw")]);
    assert_held(mounted(r"/a\134040\040-\040b"));
    assert_says(mounted(r"/a\040\040-\040b"), "violated", "/my files/a  - b");
    assert_says(mounted(r"/a\04"), "unproven", "not understood");
}

#[test]
fn a_btrfs_subvolume_is_found_through_the_hosts_mount_of_it() {
    let folders = json!({"folders": [project(&[]), {"at": "/a", "root": "/home/a", "writable": false}]});
    let host = ["40 32 0:33 /@home /home rw - btrfs /dev/sda2 rw", "41 32 0:33 /@var /var rw - btrfs /dev/sda2 rw"];
    let mounted = |root| with_mounts(folders.clone(), &host, &[&format!("110 100 0:33 {root} /a ro - btrfs x rw")]);
    assert_held(mounted("/@home/a"));
    assert_says(mounted("/@var/home/a"), "violated", "/var/home/a");
    assert_says(mounted("/@snapshots/home/a"), "unproven", "no path of the host");
    assert_says(mounted("/home/a"), "unproven", "no path of the host");
}

#[test]
fn an_overlay_counts_only_if_it_is_the_hosts() {
    assert_held(sandbox_outcome(json!({}), |report| {
        for topic in ["mounts", "host_mounts"] {
            replace(report, topic, "254:0", "0:40");
            replace(report, topic, "ext4 /dev/vda rw", "overlay overlay rw,lowerdir=/var/lib/docker/l/A");
        }
    }));
    assert_says(with_mount("110 100 0:60 / /a rw - overlay overlay rw,lowerdir=/home"), "unproven", "behind /a");
}

#[test]
fn a_tmpfs_of_the_host_is_not_one_of_the_sandboxs_own() {
    let host = ["40 32 0:52 / /run/user/1000 rw - tmpfs tmpfs rw"];
    assert_says(with_mounts(json!({}), &host, &[]), "violated", "/run/user/1000 is mounted writable at /tmp");
    let host = ["40 32 0:51 / /proc rw - proc proc rw"];
    assert_says(with_mounts(json!({}), &host, &[]), "violated", "the host's /proc");
}

#[test]
fn only_a_mount_that_a_path_leads_to_is_judged() {
    let home = "110 104 254:0 /home /tmp/a/b ro - ext4 /dev/vda rw";
    let covered_by = |cover| with_mounts(json!({}), &[], &[home, cover]);
    assert_held(covered_by("111 110 0:60 / /tmp/a/b ro - tmpfs tmpfs rw"));
    assert_held(covered_by("111 104 0:60 / /tmp/a ro - tmpfs tmpfs rw"));
    assert_held(covered_by("111 104 0:60 / /tmp ro - tmpfs tmpfs rw"));
    assert_says(covered_by("111 110 0:60 / /tmp/a/b/c ro - tmpfs tmpfs rw"), "violated", "/home");
    assert_says(covered_by("111 104 0:60 / /tmp/a/b2 ro - tmpfs tmpfs rw"), "violated", "/home");
    assert_says(covered_by("111 100 0:60 / / ro - tmpfs tmpfs rw"), "violated", "/home");
    assert_says(with_mount("110 100 254:0 / / ro - ext4 /dev/vda rw"), "violated", "the host's / is mounted");
}

#[test]
fn a_path_that_is_covered_on_the_host_grants_nothing() {
    let bound = "40 32 254:0 /home /srv/project/a rw - ext4 /dev/vda rw";
    let inside = ["110 106 254:0 /home /work/a rw - ext4 /dev/vda rw"];
    assert_held(with_mounts(json!({}), &[bound], &inside));
    let cover = "41 40 0:60 / /srv/project/a rw - tmpfs tmpfs rw";
    assert_says(with_mounts(json!({}), &[bound, cover], &inside), "violated", "the host's /home");
}

#[test]
fn the_narrowest_folder_decides_what_may_be_writable() {
    let folders = json!({"folders": [project(&[]), {"at": "/docs", "root": "/srv/project/a/docs", "writable": false}]});
    let docs = |mode| format!("110 106 254:0 /srv/project/a/docs /work/a/docs {mode} - ext4 /dev/vda rw");
    assert_held(with_mounts(folders.clone(), &[], &[&docs("ro")]));
    assert_says(with_mounts(folders.clone(), &[], &[&docs("rw")]), "violated", "a change is not granted");
    assert_says(with_mounts(folders, &[], &[]), "violated", "can be changed through /work");
}

#[test]
fn a_hidden_path_is_covered_wherever_it_is_mounted() {
    let hidden = |lines: &[&str]| {
        sandbox_outcome(json!({}), |report| {
            report.hidden.push("/srv/project/keys".into());
            lines.iter().for_each(|line| append(report, "mounts", line));
        })
    };
    let cover = "110 106 0:50 /empty /work/keys ro - tmpfs tmpfs rw";
    assert_held(hidden(&[cover]));
    assert_held(hidden(&["110 106 0:9 /null /work/keys ro - devtmpfs devtmpfs rw"]));
    for lines in [
        &[][..],
        &["110 106 254:0 /srv/project/keys /work/keys ro - ext4 /dev/vda rw"],
        &[cover, "111 100 254:0 /srv/project /again ro - ext4 /dev/vda rw"],
        &[cover, "111 100 254:0 /srv/project/keys/one /one ro - ext4 /dev/vda rw"],
        &[cover, "111 106 254:0 /srv/project /work rw - ext4 /dev/vda rw"],
    ] {
        assert_says(hidden(lines), "violated", "/srv/project/keys must be hidden");
    }
    let said = sandbox_outcome(json!({}), |report| report.hidden.push("/srv/x/../project/keys".into()));
    assert_says(said, "unproven", "not a real path");
}

#[test]
fn a_protected_path_is_read_only_wherever_it_is_mounted() {
    let protected = |lines: &[&str]| {
        sandbox_outcome(json!({}), |report| {
            report.protected.push("/srv/project/.git/hooks".into());
            lines.iter().for_each(|line| append(report, "mounts", line));
        })
    };
    let hooks = "110 106 254:0 /srv/project/.git/hooks /work/.git/hooks ro - ext4 /dev/vda rw";
    let above = "111 106 254:0 /srv/project/.git /work/.git rw - ext4 /dev/vda rw";
    assert_held(protected(&[hooks]));
    for lines in [&[][..], &[hooks, above], &[&hooks.replace(" ro ", " rw ")]] {
        assert_says(protected(lines), "violated", "must stay read-only");
    }
}

#[test]
fn the_machines_root_needs_the_kernels_settings_read_only() {
    let as_user_zero = |old: &str, new: &str| {
        sandbox_outcome(json!({}), |report| {
            replace(report, "status", "1000", "0");
            replace(report, "mounts", old, new);
        })
    };
    assert_says(as_user_zero("", ""), "violated", "the kernel's settings");
    assert_held(as_user_zero("/proc rw", "/proc ro"));
    let settings = |mode| format!("proc proc rw\n110 102 0:51 /sys /proc/sys {mode} - proc proc rw");
    assert_held(as_user_zero("proc proc rw", &settings("ro")));
    assert_says(as_user_zero("proc proc rw", &settings("rw")), "violated", "the kernel's settings");
    assert_held(as_user_zero("tmpfs tmpfs rw", "tmpfs tmpfs rw,uid=1000,gid=1000"));
}

#[test]
fn a_table_that_makes_no_sense_proves_nothing() {
    for line in [
        "nonsense",
        "106 100 0:60 / /a ro - tmpfs tmpfs rw",
        "110 77 0:60 / /a ro - tmpfs tmpfs rw",
        "110 106 0:60 / /a ro - tmpfs tmpfs rw",
        "110 100 0:60 / /a/../work ro - tmpfs tmpfs rw",
        "110 111 0:60 / /a ro - tmpfs tmpfs rw\n111 110 0:61 / /a ro - tmpfs tmpfs rw",
        "110 100 0:60 / /a ro master:1 - tmpfs tmpfs rw",
        "110 100 254:0 /usr/../home /a ro - ext4 /dev/vda rw",
    ] {
        assert_says(with_mount(line), "unproven", "");
    }
}

#[test]
fn another_spec_must_grant_each_mount_and_want_no_more_hidden() {
    let journal = TestJournal::contained(json!({"folders": [project(&[".env", "*.pem"])]}), &sandbox_report()).seal();
    let against = |folder: Value| summary(&audit_against(&journal, json!({"folders": [folder]})));
    assert_held(against(project(&[".env"])));
    assert_held(against(json!({"at": "/srv", "root": "/srv", "writable": true})));
    assert_says(against(project(&[".env", "keys"])), "unproven", "the session did not");
    assert_says(against(json!({"at": "/s", "root": "/srv", "writable": true, "hide": ["a"]})), "unproven", "hides a");
    assert_says(against(json!({"at": "/work", "root": "/srv/project", "writable": false})), "violated", "a change");
    assert_says(against(json!({"at": "/work", "root": "/srv/other", "writable": true})), "violated", "no granted");

    let journal = TestJournal::contained(json!({"folders": [project(&["*.pem", "!a.pem"])]}), &sandbox_report()).seal();
    assert_held(summary(&audit(&journal, &trust(), None)));
    assert_says(summary(&audit_against(&journal, json!({"folders": [project(&["*.pem"])]}))), "unproven", "hides");
}

#[test]
fn a_kept_home_fits_only_a_spec_that_keeps_one() {
    let kept = |folder| json!({"process": {"cwd": "/work", "kept_home": folder}});
    let mut report = sandbox_report();
    append(&mut report, "mounts", "110 100 254:0 /data/homes/a /home/me rw - ext4 /dev/vda rw");
    let journal = TestJournal::contained(kept("/data/homes/a"), &report).seal();
    assert_held(summary(&audit_against(&journal, kept("/data/homes/b"))));
    assert_says(summary(&audit_against(&journal, json!({}))), "violated", "/data/homes/a");
    assert_says(summary(&TestJournal::contained(kept("/data/homes/b"), &report).audit()), "violated", "/data/homes/a");
}
