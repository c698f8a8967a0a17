//! Makes each kind of mount that a plan can name.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::symlinkat;
use rustix::mount::{MountAttrFlags, MountPropagationFlags, mount_change};

use super::tree::{HARMLESS, READ_ONLY, Tree, file_type, new_bind, new_file_system, open_host};
use crate::plan::{Mount, UPPER, WORK};
use crate::protocol::{During, Failure, Order, Stage};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
];
const NO_PROGRAMS: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NOEXEC);

/// Builds the plan's tree. The host's `/proc` is then reachable only through `host_proc`.
pub(super) fn build(order: &Order, host_proc: BorrowedFd) -> Result<Tree, Failure> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during(Stage::Walls, "part the sandbox's mounts from the host's")?;
    let proc = new_proc(order, host_proc).during(Stage::Walls, "mount /proc")?;
    let mut tree = Tree::new().during(Stage::Walls, "mount the sandbox's root")?;
    for mount in &order.plan.mounts {
        match mount {
            Mount::Bind { source, at, writable } => bind(&tree, source, at, *writable)
                .during(Stage::Plan, format_args!("mount {} at {}", source.display(), at.display())),
            Mount::Overlay { source, at, scratch, is_optional } => match new_overlay(source, scratch, host_proc) {
                Err(_) if *is_optional => Ok(()),
                overlay => overlay
                    .and_then(|overlay| tree.mount(&overlay, at))
                    .during(Stage::Plan, format_args!("mount an overlay at {}", at.display())),
            },
            Mount::Memory { at } => tree.mount_memory(at).during(Stage::Plan, format_args!("create {}", at.display())),
            Mount::File { at, contents } => {
                tree.add_file(at, contents).during(Stage::Plan, format_args!("create {}", at.display()))
            }
            Mount::Link { at, target } => {
                link(&tree, at, target).during(Stage::Plan, format_args!("create {}", at.display()))
            }
            Mount::Hidden { at } => hide(&mut tree, at).during(Stage::Plan, format_args!("hide {}", at.display())),
            Mount::Proc => tree.mount(&proc, "/proc".as_ref()).during(Stage::Plan, "mount /proc"),
            Mount::Dev => dev(&mut tree).during(Stage::Walls, "set up /dev"),
        }?;
    }
    Ok(tree)
}

fn bind(tree: &Tree, source: &Path, at: &Path, writable: bool) -> io::Result<()> {
    let attributes = if writable { HARMLESS } else { HARMLESS | READ_ONLY };
    tree.mount(&new_bind(open_host(source)?, attributes)?, at)
}

fn new_overlay(source: &Path, scratch: &Path, host_proc: BorrowedFd) -> io::Result<OwnedFd> {
    let layers = [open_host(source)?, open_host(&scratch.join(UPPER))?, open_host(&scratch.join(WORK))?];
    // The layers are named by descriptor, since an option's value is short and has characters of its own to escape.
    rustix::process::fchdir(host_proc)?;
    let [lower, upper, work] = layers.each_ref().map(|layer| format!("self/fd/{}", layer.as_raw_fd()));
    // Without `volatile`, each unmount would sync the whole file system that holds `scratch`.
    let options =
        [("lowerdir", &*lower), ("upperdir", &upper), ("workdir", &work), ("userxattr", ""), ("volatile", "")];
    new_file_system("overlay", &options, HARMLESS)
}

fn link(tree: &Tree, at: &Path, target: &Path) -> io::Result<()> {
    let place = tree.place(at)?;
    tree.check_own(&place.folder)?;
    Ok(symlinkat(target, &place.folder, place.name)?)
}

fn hide(tree: &mut Tree, at: &Path) -> io::Result<()> {
    let Some(target) = tree.find(at)? else { return Ok(()) };
    tree.cover(&target, (!file_type(&target)?.is_dir()).then_some(&[]))
}

/// Makes the mount for `/proc`.
fn new_proc(order: &Order, host_proc: BorrowedFd) -> io::Result<OwnedFd> {
    // The machine's root needs no capability to write the kernel's settings, or to change the modes of its files.
    // Nothing is covered, because the kernel would then refuse a nested sandbox a `/proc` of its own.
    let mut attributes = HARMLESS | NO_PROGRAMS;
    attributes.set(READ_ONLY, order.is_machine_root);
    if order.plan.weakened().processes {
        new_bind(host_proc, attributes)
    } else {
        new_file_system("proc", &[], attributes)
    }
}

fn dev(tree: &mut Tree) -> io::Result<()> {
    for device in DEVICES.map(Path::new) {
        // A device on a read-only mount can be written to, but its owner cannot change the host's node.
        tree.mount(&new_bind(open_host(device)?, NO_PROGRAMS | READ_ONLY)?, device)?;
    }
    for (at, target) in DEVICE_LINKS {
        link(tree, at.as_ref(), target.as_ref())?;
    }
    let terminals = new_file_system("devpts", &[("ptmxmode", "666"), ("mode", "620")], NO_PROGRAMS)?;
    tree.mount(&terminals, "/dev/pts".as_ref())?;
    tree.mount_memory("/dev/shm".as_ref())
}
