//! Makes each kind of mount that a plan can name.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{Dir, FileType, Mode, OFlags, fstat, openat, readlinkat, symlinkat};
use rustix::mount::{MountAttrFlags, MountPropagationFlags, mount_change};

use super::remount::{MountPoint, Remount, RemountKind};
use super::tree::{
    HARMLESS, READ_ONLY, Tree, attach, file_type, new_bind, new_file_system, open_host, open_without_links,
};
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

/// Builds the plan's tree, and lists the mounts to put back if they go. The host's `/proc` is then reachable only
/// through `host_proc`.
pub(super) fn build(
    order: &Order,
    host_proc: BorrowedFd,
    terminal: Option<&OwnedFd>,
) -> Result<(Tree, Vec<Remount>), Failure> {
    mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .during(Stage::Walls, "part the sandbox's mounts from the host's")?;
    let proc = new_proc(order, host_proc).during(Stage::Walls, "mount /proc")?;
    let mut tree = Tree::new().during(Stage::Walls, "mount the sandbox's root")?;
    let mut remounts = Vec::new();
    let binds = order.plan.mounts.iter().filter(|mount| matches!(mount, Mount::Bind { .. }));
    let binds: HashSet<_> = binds.map(Mount::place).collect();
    for mount in &order.plan.mounts {
        let at = mount.place();
        if let Some(outer) = at.ancestors().skip(1).filter(|folder| binds.contains(folder)).last() {
            let point = MountPoint { at: at.into(), outer: outer.into() };
            // A path that cannot be opened is left for the mount itself to report.
            if let Ok(Some(target)) = tree.find(at) {
                point.pin(&mut tree, &target).during(Stage::Plan, format_args!("pin {}", at.display()))?;
                remounts.extend(remount_kind(mount, &target).map(|kind| Remount { point, kind }));
            }
        }
        match mount {
            Mount::Bind { source, at, writable } => bind(&tree, source, at, *writable)
                .during(Stage::Plan, format_args!("mount {} at {}", source.display(), at.display())),
            Mount::OptionalFile { at } => match bind(&tree, at, at, false) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
                bound => bound.during(Stage::Plan, format_args!("mount {}", at.display())),
            },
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
            Mount::Proc => mount_proc(&tree, &proc, order).during(Stage::Plan, "mount /proc"),
            Mount::Dev => dev(&mut tree, terminal.and_then(|terminal| find_terminal(terminal, host_proc)))
                .during(Stage::Walls, "set up /dev"),
        }?;
    }
    Ok((tree, remounts))
}

/// Says how to make `mount` on `target` again. A bind from elsewhere cannot be, as its source is left behind.
fn remount_kind(mount: &Mount, target: &OwnedFd) -> Option<RemountKind> {
    match mount {
        Mount::Hidden { .. } => Some(RemountKind::Cover(Vec::new())),
        Mount::File { contents, .. } => Some(RemountKind::Cover(contents.clone())),
        Mount::Bind { source, writable, .. } if is_same_file(&open_host(source).ok()?, target) => {
            Some(RemountKind::Bind(bind_attributes(*writable)))
        }
        _ => None,
    }
}

fn is_same_file(one: &OwnedFd, other: &OwnedFd) -> bool {
    let identity = |file| fstat(file).map(|status| (status.st_dev, status.st_ino));
    identity(one).is_ok_and(|one| identity(other) == Ok(one))
}

fn bind_attributes(writable: bool) -> MountAttrFlags {
    if writable { HARMLESS } else { HARMLESS | READ_ONLY }
}

fn bind(tree: &Tree, source: &Path, at: &Path, writable: bool) -> io::Result<()> {
    let attributes = bind_attributes(writable);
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
    let mut attributes = HARMLESS | NO_PROGRAMS;
    attributes.set(READ_ONLY, order.is_machine_root && order.plan.uid_for_root.is_none());
    if order.plan.weakened().processes {
        new_bind(host_proc, attributes)
    } else {
        new_file_system("proc", &[], attributes)
    }
}

/// A nested sandbox must write its maps of users, so for the machine's root only the processes' folders stay writable.
/// With these binds the kernel refuses it a `/proc` of its own, which is why other users get none of them.
fn mount_proc(tree: &Tree, proc: &OwnedFd, order: &Order) -> io::Result<()> {
    tree.mount(proc, "/proc".as_ref())?;
    if !order.is_machine_root || order.plan.uid_for_root.is_none() {
        return Ok(());
    }
    for entry in Dir::new(openat(proc, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)? {
        let entry = entry?;
        let name = entry.file_name().to_bytes();
        let is_process = name.iter().all(u8::is_ascii_digit);
        if !is_process && !matches!(name, b"." | b"..") && entry.file_type() != FileType::Symlink {
            let target = open_without_links(proc, OsStr::from_bytes(name).as_ref(), OFlags::empty())?;
            attach(&new_bind(&target, READ_ONLY)?, target)?;
        }
    }
    Ok(())
}

/// Opens the terminal by its name, if it has one here. Its descriptor is on a mount of the host, which cannot be bound.
fn find_terminal(terminal: &OwnedFd, host_proc: BorrowedFd) -> Option<OwnedFd> {
    let name = readlinkat(host_proc, format!("self/fd/{}", terminal.as_raw_fd()), []).ok()?;
    open_host(OsStr::from_bytes(name.as_bytes()).as_ref()).ok().filter(|found| is_same_file(found, terminal))
}

fn dev(tree: &mut Tree, terminal: Option<OwnedFd>) -> io::Result<()> {
    if let Some(terminal) = terminal {
        tree.mount(&new_bind(terminal, NO_PROGRAMS | READ_ONLY)?, "/dev/console".as_ref())?;
    }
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
