//! Sandboxes that a program builds inside its own: they must work, and must lead no further.

use std::fs;
use std::io::Write;
use std::path::Path;

use verbatim_isolation::{Change, Mount, Plan, Watched, Weakened};

use crate::support::*;

/// Starts a nested sandbox that has only the system's programs.
const BARE: &str = "bwrap --unshare-all --ro-bind /usr /usr --ro-bind /lib /lib --ro-bind-try /lib64 /lib64 --dev /dev";

macro_rules! needs_bubblewrap {
    () => {
        needs_sandbox!();
        if !Path::new("/usr/bin/bwrap").exists() {
            return skip("it needs bubblewrap");
        }
    };
}

fn nesting(mounts: impl IntoIterator<Item = Mount>, script: &str) -> Plan {
    Plan { uid_for_root: Some(1000), ..plan_with(mounts, script) }
}

/// Runs a Perl program in a nested sandbox that holds the folder `/work` only as descriptor 7, and starts in it.
fn with_descriptor(mounts: Vec<Mount>, program: &str) -> Plan {
    let program = format!("open FOLDER, '<&=7' and chdir FOLDER or die; {program}");
    let mut plan = nesting(mounts, &format!("{BARE} perl -e \"$0\" 7</work"));
    plan.command.push(program.into());
    plan
}

fn guarded(path: &Path) -> Vec<Mount> {
    vec![
        bind(path, "/work", true),
        bind(path.join(".git"), "/work/.git", true),
        bind(path.join(".git/config"), "/work/.git/config", false),
        Mount::Hidden { at: "/work/.env".into() },
        Mount::Hidden { at: "/work/empty".into() },
    ]
}

#[test]
fn bubblewrap_nests() {
    needs_bubblewrap!();
    // The machine's root gets no `/proc` of its own, which would hold the kernel's settings.
    let proc = if is_root() { "" } else { "--proc /proc" };
    for flags in ["--unshare-all", "--unshare-user --unshare-pid --unshare-net"] {
        let script = format!("bwrap {flags} --ro-bind / / --dev /dev {proc} sh -c 'echo $$'");
        let plan = Plan { watched: Watched { programs: true, paths: true }, ..nesting([], &script) };
        assert_eq!(output(&plan), "2\n");
    }
}

#[test]
fn a_mount_point_cannot_be_deleted_or_renamed_from_a_namespace_that_lacks_it() {
    needs_bubblewrap!();
    let program = format!(
        r#"sub try {{ print $_[0] ? "done " : $! + 0, " " }}
        ($new, $env) = ("new", ".env");
        try(unlink ".env"); try(rename ".git/new", ".git/config"); try(rename ".git", "old"); try(rmdir "empty/");
        try(syscall({}, -100, $new, -100, $env, 2) == 0);"#,
        libc::SYS_renameat2
    );
    let (_folder, path) = folder(&[".git/config", ".git/new", ".env", "new"]);
    fs::create_dir(path.join("empty")).unwrap();
    let (mut running, pipes) = started(&with_descriptor(guarded(&path), &program));
    assert_eq!(pipes.rest(), "16 ".repeat(5));
    assert_eq!(running.wait().unwrap(), Change::Exited(0));
    assert!(running.displaced_mounts().is_empty());
}

#[test]
fn a_hidden_file_cannot_be_moved_to_where_its_cover_is_missing() {
    needs_sandbox!();
    let (_folder, path) = folder(&["app/deep/.env", "app/plain", "free/file"]);
    let mounts = [bind(&path, "/work", true), Mount::Hidden { at: "/work/app/deep/.env".into() }];
    let script = "cd /work; unshare -Urm sh -c 'mount --bind free /tmp
        perl -e \"rename q(app/deep), q(free/deep); rename q(app), q(free/app); rename q(app/plain), q(free/plain)\"
        find /tmp -type f | sort | xargs cat'";
    assert_eq!(output(&nesting(mounts, script)), "free/fileapp/plain");
}

#[test]
fn the_pins_can_be_neither_reached_nor_left_behind() {
    needs_bubblewrap!();
    let (_folder, path) = folder(&[".git/config", ".env"]);
    let program = format!(
        r#"sub try {{ my ($number, @arguments) = @_; print syscall($number, @arguments) < 0 ? $! + 0 : "done", " " }}
        try({umount}, "/", 2); try({unshare}, 0x100000); try({open_tree}, -100, "/", 2); try({fsmount}, 0, 2, 0);
        chroot "/usr" or die; chdir ".." for 1..9; print -d "usr" && !-e "root" ? "top " : "beyond ";
        open FOLDER, '<&=7' and chdir FOLDER or die; unlink ".env"; print $! + 0"#,
        umount = libc::SYS_umount2,
        unshare = libc::SYS_unshare,
        open_tree = libc::SYS_open_tree,
        fsmount = libc::SYS_fsmount,
    );
    for wrapper in ["unshare -Urm", &format!("{BARE} --uid 0 --cap-add ALL unshare -m --propagation unchanged")] {
        let mut plan = nesting(guarded(&path), &format!("{wrapper} perl -e \"$0\" 7</work"));
        plan.command.push(program.clone().into());
        assert_eq!(output(&plan), "22 22 22 22 top 16");
    }
}

#[test]
fn a_mount_that_has_come_back_is_pinned_too() {
    needs_bubblewrap!();
    let (_folder, path) = folder(&[".git/config", ".env", "newer"]);
    let mut plan = with_descriptor(guarded(&path), r#"unlink ".env"; print $! + 0"#);
    // Mounts come back one at a time, so a later cover shows that the first has its pin.
    plan.mounts.push(Mount::Hidden { at: "/work/newer".into() });
    let wait = "for file in .env newer; do
        read
        while [ -s /work/$file ] && ((SECONDS < 60)); do sleep 0.01; done
        echo covered
    done; ";
    plan.command[2] = format!("{wait}{}", plan.command[2].display()).into();
    let (_running, mut pipes) = started(&plan);
    for name in [".env", "newer"] {
        fs::write(path.join("new"), "new").unwrap();
        fs::rename(path.join("new"), path.join(name)).unwrap();
        writeln!(pipes.input).unwrap();
        assert_eq!(pipes.line(), "covered");
    }
    assert_eq!(pipes.rest(), "16");
}

#[test]
fn git_commits_in_a_nested_sandbox() {
    needs_bubblewrap!();
    let (_folder, path) = folder(&[".env", "tree/deep/file"]);
    output(&plan_with([bind(&path, "/work", true)], "git init -q /work"));
    let work = "cd /work; git add tree; git mv tree moved; git -c user.name=a -c user.email=a@b commit -qm one; \
        git gc -q; rm -r moved; git status -s moved";
    let script = format!("bwrap --unshare-all --dev-bind / / sh -ec '{work}'");
    assert!(output(&nesting(guarded(&path), &script)).ends_with(" D moved/deep/file\n"));
}

/// Nothing is written here, even if a wall is missing.
#[test]
fn the_hosts_cgroups_and_sysfs_cannot_be_mounted() {
    needs_bubblewrap!();
    let mounts = |wrapper: &str, kind: &str, weakened| {
        let script = format!("{wrapper} sh -c 'mount -t {kind} none /tmp 2>/dev/null && echo yes || echo no'");
        output(&Plan { weakened, ..nesting([], &script) }) == "yes\n"
    };
    for wrapper in ["unshare -UrmnC", "bwrap --unshare-all --uid 0 --cap-add ALL --dev-bind / /"] {
        assert!(mounts(wrapper, "tmpfs", Weakened::default()));
        assert!(!mounts(wrapper, "sysfs", Weakened::default()));
        assert!(!mounts(wrapper, "cgroup2", Weakened::default()));
        assert!(mounts(wrapper, "cgroup2", Weakened { filter: true, ..Weakened::default() }));
    }
    let clone3 = format!("perl -e 'syscall {}, 0, 0; print $! + 0'", libc::SYS_clone3);
    assert_eq!(output(&plan(&clone3)), libc::ENOSYS.to_string());
}

/// `test -w` only asks, and the mode is kept.
#[test]
fn nesting_gives_root_none_of_the_kernels_settings() {
    needs_sandbox!();
    let script = "find /proc -path '/proc/[0-9]*' -prune -o -path /proc/sys -prune -o -path /proc/pressure -prune \
            -o -type f -writable -print 2>/dev/null
        test -w /proc/self/uid_map || echo closed
        for wrapper in '' 'unshare -Urm' 'unshare -Urmpf --mount-proc'; do
            $wrapper sh -c 'umount -l /proc/sys; mount -o remount,bind,rw /proc/sys
                test -w /proc/sys/kernel/core_pattern && echo settings
                chmod --reference /proc/version /proc/version && echo mode' 2>/dev/null
        done; true";
    assert_eq!(output(&nesting([], script)), "");
}

#[test]
fn no_thread_of_init_gives_its_descriptors_away() {
    needs_sandbox!();
    let (_folder, path) = folder(&[".git/config", ".env"]);
    let script = "cd /proc/1/task; echo *; for wrapper in '' 'unshare -Ur'; do
        for link in */root */cwd */fd/{0..9}; do $wrapper readlink $link; done; done; true";
    assert_eq!(output(&nesting(guarded(&path), script)), "1 3\n");
}

#[test]
fn a_pinned_folder_is_otherwise_an_ordinary_one() {
    needs_bubblewrap!();
    let (_folder, path) = folder(&["app/deep/.env", "file"]);
    let mounts = [bind(&path, "/work", true), Mount::Hidden { at: "/work/app/deep/.env".into() }];
    let work = "ln /in/file /in/app/deep/link && cat /in/app/deep/link /in/app/deep/.env && rm /in/app/deep/link";
    assert_eq!(output(&nesting(mounts, &format!("{BARE} --bind /work /in bash -c '{work}'"))), "file");
}
