//! A view of the whole machine, whose writes are listed and thrown away.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, Mode, mkfifoat};
use verbatim_isolation::{MachineView, Mount, Plan};

use crate::support::*;

/// Runs a script in `folder`, and gives its output and then a line for each change.
fn run_over(folder: &Path, script: &str) -> String {
    let view = MachineView::new(&[folder.into()]).unwrap();
    let mut text = output(&Plan { mounts: view.mounts(), cwd: folder.into(), ..plan(&format!("set -e; {script}")) });
    for change in view.changes().unwrap() {
        text += &format!("{:?} {}\n", change.kind, change.path.strip_prefix(folder).unwrap_or(&change.path).display());
    }
    let scratch = view.scratch().to_owned();
    drop(view);
    assert!(!scratch.exists());
    text
}

#[test]
fn changes_are_listed_and_never_reach_the_host() {
    needs_sandbox!();
    let files = ["edited", "gone/deep/file", "mode", "opened", "redone/deep/lost", "redone/same", "swapped/file"];
    let (_folder, path) = folder(&files);
    symlink("gone", path.join("link")).unwrap();
    let script = "printf EDITED >edited; chmod +x mode; : >>opened; rm -r gone redone swapped link; touch swapped brief
        mkdir -p redone/deep link/deep; printf redone/same >redone/same; rm brief; cat edited; echo";
    let expected = "EDITED\nModified edited\nDeleted gone\nDeleted gone/deep\nDeleted gone/deep/file\nModified link\n\
        Created link/deep\nModified mode\nDeleted redone/deep/lost\nModified swapped\nDeleted swapped/file\n";
    assert_eq!(run_over(&path, script), expected);
    assert!(files.iter().all(|name| fs::read_to_string(path.join(name)).unwrap() == *name));
}

#[test]
fn a_foreign_folder_that_the_host_removes_meanwhile_is_no_change() {
    needs_sandbox!();
    let (_folder, path) = folder(&["foreign/own/file"]);
    // Only root can give a folder away.
    let Ok(()) = std::os::unix::fs::chown(path.join("foreign"), Some(1), Some(1)) else { return };
    let view = MachineView::new(&[path.join("foreign/own")]).unwrap();
    fs::remove_dir_all(path.join("foreign")).unwrap();
    assert_eq!(view.changes().unwrap(), []);
}

#[test]
fn a_file_that_goes_before_it_is_mounted_does_not_stop_the_sandbox() {
    needs_sandbox!();
    let (_folder, path) = folder(&["stays"]);
    let mounts = ["gone", "stays"].map(|name| Mount::OptionalFile { at: path.join(name) });
    let script = format!(
        "cd {}; test -e gone || cat stays; (echo more >>stays) 2>/dev/null || echo ' as it was'",
        path.display()
    );
    assert_eq!(output(&plan_with(mounts, &script)), "stays as it was\n");
}

#[test]
fn the_system_is_readable_and_temporary_folders_are_writable() {
    needs_sandbox!();
    let (_folder, path) = folder(&[]);
    let name = format!("{}-new", path.file_name().unwrap().display());
    let output =
        run_over(&path, &format!("cat /etc/passwd; ls -A /run; test ! -w /sys; touch /tmp/{name} /var/tmp/{name}"));
    let passwd = fs::read_to_string("/etc/passwd").unwrap();
    assert_eq!(output, format!("{passwd}Created /tmp/{name}\nCreated /var/tmp/{name}\n"));
    assert!(!Path::new("/tmp").join(name).exists());
}

#[test]
fn a_users_folder_is_writable_inside_those_of_others() {
    needs_sandbox!();
    let Some(own) = std::env::var_os(OWN_IN_FOREIGN).map(PathBuf::from) else { return };
    assert_eq!(run_over(&own, "touch new; test ! -w .."), "Created new\n");
    let new = own.join("new").display().to_string();
    assert_eq!(run_over(&folder(&[]).1, &format!("touch {new}")), format!("Created {new}\n"));
}

#[test]
fn the_hosts_sockets_and_fifos_lead_nowhere() {
    needs_sandbox!();
    let (_folder, path) = folder(&[]);
    let _listener = UnixListener::bind(path.join("socket")).unwrap();
    mkfifoat(CWD, path.join("fifo"), Mode::RWXU).unwrap();
    let mut fifo = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path.join("fifo")).unwrap();
    let script =
        r#"echo leak 1<>fifo; perl -MIO::Socket::UNIX -e 'print IO::Socket::UNIX->new("socket") ? "open" : "closed"'"#;
    assert_eq!(run_over(&path, script), "closed");
    assert_eq!(fifo.read(&mut [0; 9]).unwrap(), 0);
    // Through a plain bind, the same script reaches both.
    assert_eq!(output(&Plan { cwd: "/work".into(), ..plan_with([bind(&path, "/work", false)], script) }), "open");
    assert_eq!(fifo.read(&mut [0; 9]).unwrap(), "leak\n".len());
}

#[test]
fn the_scratch_folder_is_hidden_and_removed_whatever_it_holds() {
    needs_sandbox!();
    let (_folder, path) = folder(&["kept/file"]);
    let script = "mkdir -p shut/in; touch shut/in/file; ln -s $PWD/kept shut/link; chmod 0 shut/in/file shut/in shut";
    assert_eq!(run_over(&path, script), "Created shut\nCreated shut/in\nCreated shut/in/file\nCreated shut/link\n");
    assert!(path.join("kept/file").exists());

    let view = MachineView::new(&[]).unwrap();
    let scratch = view.scratch().to_owned();
    let deep = "perl -e 'mkdir q(d) x 200 and chdir q(d) x 200 or die for 1..50'";
    let script = format!("ls -A {} 2>/dev/null; {deep}", scratch.display());
    assert_eq!(output(&Plan { mounts: view.mounts(), cwd: path, ..plan(&script) }), "");
    drop(view);
    assert!(!scratch.exists());
}

#[test]
fn a_folder_with_a_mount_beneath_it_is_writable_too() {
    needs_sandbox!();
    if let Some(copy) = again(&["unshare", "-Urm"]) {
        return assert_passes(copy);
    }
    let (_folder, path) = folder(&["a mount/covered", "file", "plain/file"]);
    let volume = path.join("a mount");
    symlink("file", path.join("link")).unwrap();
    let _listener = UnixListener::bind(path.join("socket")).unwrap();
    assert!(Command::new("mount").args(["-t", "tmpfs", "none"]).arg(&volume).status().unwrap().success());
    fs::write(volume.join("inner"), "inner\n").unwrap();
    let output = run_over(&path, "echo * */*; cat a*/inner; echo >>link; rm plain/file a*/inner; touch new");
    let listing = "a mount file link plain a mount/inner plain/file\ninner\n";
    assert_eq!(output, format!("{listing}Deleted a mount/inner\nModified file\nCreated new\nDeleted plain/file\n"));
    assert!(volume.join("inner").exists());
    assert!(Command::new("umount").arg(&volume).status().unwrap().success());
}

#[test]
fn what_the_host_changes_meanwhile_is_left_alone() {
    needs_sandbox!();
    let (_folder, path) = folder(&["gone/old", "notes", "opened", "out/old", "own", "precious/file"]);
    let view = MachineView::new(std::slice::from_ref(&path)).unwrap();
    let script = "set -e; : >>opened; echo agent >>notes; printf agent >own; rm -r gone out; mkdir out; touch out/new";
    assert_eq!(output(&Plan { mounts: view.mounts(), cwd: path.clone(), ..plan(script) }), "");
    let users = ["gone/mine", "notes", "opened", "out/mine"];
    for name in users {
        fs::write(path.join(name), "user").unwrap();
    }
    fs::rename(path.join("precious"), path.join("out/moved")).unwrap();

    let changes = view.changes().unwrap();
    let wanted: Vec<_> = changes.iter().filter(|change| change.path.starts_with(&path)).collect();
    let kept: Vec<_> = view.keep(&wanted).unwrap().iter().map(|change| change.path.clone()).collect();
    assert_eq!(kept, ["out/new", "out/old", "own"].map(|name| path.join(name)));
    assert!(users.iter().all(|name| fs::read_to_string(path.join(name)).unwrap() == "user"));
    assert!(path.join("out/moved/file").exists() && !path.join("out/old").exists());
    assert_eq!(fs::read_to_string(path.join("own")).unwrap(), "agent");
}
