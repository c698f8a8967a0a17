//! Reads the kernel's table of mounts, in the form of `/proc/PID/mountinfo`, and says which mount a path leads to.

use std::collections::{HashMap, HashSet};

use crate::hosts::beneath;

/// A table in which more mounts than this lie one within another is not understood. That also rules out a cycle.
const MAX_DEPTH: usize = 256;

pub(super) struct Mount {
    id: u64,
    parent: u64,
    /// The file system, as `major:minor`. All the subvolumes of one btrfs have the same.
    pub device: String,
    /// The file or folder that is mounted, as a path within its file system.
    pub root: String,
    /// Where it is mounted.
    pub at: String,
    pub is_writable: bool,
    /// What is later mounted elsewhere can appear beneath it.
    pub receives_mounts: bool,
    pub file_system: String,
    /// A tmpfs names its owner unless that is the machine's root.
    pub has_other_owner: bool,
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (own, of_file_system) = line.split_once(" - ")?;
        let fields: Vec<_> = own.split(' ').collect();
        let [id, parent, device, root, at, options, ref propagation @ ..] = fields[..] else { return None };
        let [file_system, _source, its_options] = of_file_system.splitn(3, ' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let (major, minor) = device.split_once(':')?;
        let is_writable = match options.split(',').next()? {
            "rw" => true,
            "ro" => false,
            _ => return None,
        };
        Some(Self {
            id: id.parse().ok()?,
            parent: parent.parse().ok()?,
            device: format!("{}:{}", major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?),
            root: unescape(root)?,
            at: unescape(at).filter(|at| is_resolved(at))?,
            is_writable,
            receives_mounts: propagation.iter().any(|field| *field != "unbindable"),
            file_system: file_system.into(),
            has_other_owner: its_options.split(',').any(|option| option.starts_with("uid=") && option != "uid=0"),
        })
    }
}

/// The kernel writes a space, tab, newline or backslash as a backslash and three octal digits.
fn unescape(field: &str) -> Option<String> {
    let mut parts = field.split('\\');
    let mut text = parts.next()?.to_owned();
    for part in parts {
        let (digits, rest) = part.split_at_checked(3)?;
        text.push(u8::from_str_radix(digits, 8).ok().filter(u8::is_ascii)?.into());
        text.push_str(rest);
    }
    Some(text)
}

/// Whether a path is absolute and has only real names in it, so that its spelling says what it is beneath.
pub(super) fn is_resolved(path: &str) -> bool {
    let is_name = |part: &str| !matches!(part, "" | "." | "..");
    path == "/" || path.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_name))
}

/// The path itself, and then each folder above it but `/`.
pub(super) fn with_folders_above(path: &str) -> impl Iterator<Item = &str> {
    let paths = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
    paths.filter(|path| path.len() > 1)
}

pub(super) fn join(folder: &str, rest: &str) -> String {
    if rest.is_empty() { folder.into() } else { format!("{}/{rest}", folder.trim_end_matches('/')) }
}

/// The mounts of one namespace. Some may be left out.
pub(super) struct MountTable {
    pub mounts: Vec<Mount>,
    positions: HashMap<u64, usize>,
    /// The places at which something is mounted on each mount, by its id.
    covered: HashMap<u64, HashSet<String>>,
}

impl MountTable {
    pub fn parse(text: &str) -> Option<Self> {
        // A name may end in a carriage return, which `lines` would take off.
        let mounts: Vec<_> = text.split_terminator('\n').map(Mount::parse).collect::<Option<_>>()?;
        let positions: HashMap<_, _> =
            mounts.iter().enumerate().map(|(position, mount)| (mount.id, position)).collect();
        let mut covered = HashMap::<_, HashSet<_>>::new();
        for mount in mounts.iter().filter(|mount| mount.parent != mount.id) {
            covered.entry(mount.parent).or_default().insert(mount.at.clone());
        }
        let table = Self { mounts, positions, covered };
        let is_placed = |mount| {
            table.with_parents(mount).nth(MAX_DEPTH).is_none()
                && table.parent(mount).is_none_or(|parent| beneath(&parent.at, &mount.at).is_some())
        };
        (table.positions.len() == table.mounts.len() && table.mounts.iter().all(is_placed)).then_some(table)
    }

    pub fn parent(&self, mount: &Mount) -> Option<&Mount> {
        self.positions.get(&mount.parent).filter(|_| mount.parent != mount.id).map(|position| &self.mounts[*position])
    }

    fn with_parents<'a>(&'a self, mount: &'a Mount) -> impl Iterator<Item = &'a Mount> {
        std::iter::successors(Some(mount), |mount| self.parent(mount))
    }

    /// Whether a path at or beneath a mount leads into that mount, and not into one that covers it.
    ///
    /// A mount on `/` covers nothing, since a lookup starts at the lower one. `/..` leads to the upper one.
    pub fn leads_to(&self, path: &str, mount: &Mount) -> bool {
        let has_mount_at = |id, at: &str| self.covered.get(&id).is_some_and(|places| places.contains(at));
        let is_passed_by =
            |mount: &Mount| with_folders_above(&mount.at).skip(1).any(|above| has_mount_at(mount.parent, above));
        !with_folders_above(path).any(|at| has_mount_at(mount.id, at)) && !self.with_parents(mount).any(is_passed_by)
    }

    /// The mounts that some path leads to.
    pub fn reachable(&self) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(|mount| self.leads_to(&mount.at, mount))
    }

    pub fn has_device(&self, device: &str) -> bool {
        self.mounts.iter().any(|mount| mount.device == device)
    }

    /// Every path in this table that leads to what a mount of another table shows.
    pub fn paths_of(&self, other: &Mount) -> Vec<String> {
        let path_through = |mount: &Mount| {
            let path = join(&mount.at, beneath(&mount.root, &other.root)?);
            self.leads_to(&path, mount).then_some(path)
        };
        self.mounts.iter().filter(|mount| mount.device == other.device).filter_map(path_through).collect()
    }
}
