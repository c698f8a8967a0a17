//! Gives a fork folders of its own, so that following its parent changes none of the user's a second time.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use verbatim_format::{FolderGrant, Hex, Home, UserError, os};
use verbatim_recorder::Spec;
use verbatim_snapshot::Contents;

use crate::contained::folders::{Copies, outermost};
use crate::contained::hosts::{HostFolders, counterparts, process_of};
use crate::contained::session::RecordedSession;

fn text(path: &Path) -> Result<String> {
    path.to_str().map(String::from).with_context(|| format!("the path {} is not UTF-8", path.display()))
}

/// Writes the first folder to `folder`, and any other that the spec lets the command write in beside it.
pub(super) fn write(
    session: &RecordedSession,
    folder: &Path,
    spec: &mut Spec,
    home: &Home,
    contents: &dyn Contents,
) -> Result<Copies> {
    let hosts = HostFolders::of_spec(&session.grants, spec, home)?;
    let granted = process_of(spec)?.grants.folders.clone();
    let recorded = &session.grants.folders;
    let pairs = recorded.iter().zip(counterparts(recorded, &granted));
    let pairs: Vec<_> = pairs.filter_map(|(old, position)| Some((old, position?))).collect();
    for (old, position) in &pairs {
        ensure!(
            !old.no_snapshot || !granted[*position].writable,
            UserError::new(
                format!("{} is writable and has no snapshot, so a change in it would be made twice", old.root),
                "make it read-only in the spec of the fork"
            )
        );
    }

    let mut copied = Vec::new();
    for (number, root) in outermost(session).into_iter().enumerate() {
        let mut held = pairs.iter().filter(|(old, _)| Path::new(&old.root).starts_with(root));
        if number == 0 {
            ensure!(held.next().is_some(), "the spec grants no folder in place of {}", root.display());
        }
        if number == 0 || held.any(|(_, position)| granted[*position].writable) {
            copied.push((number, root));
        }
    }
    let has_copy =
        |old: &FolderGrant| !old.no_snapshot && copied.iter().any(|(_, root)| Path::new(&old.root).starts_with(root));
    for grant in granted.iter().filter(|grant| grant.writable) {
        let root = Path::new(&grant.root);
        if !pairs.iter().any(|&(old, position)| has_copy(old) && root.starts_with(&granted[position].root)) {
            refuse_overlap(grant, recorded, &hosts)?;
        }
    }

    let mut copies = Copies::default();
    for (number, root) in copied {
        let destination = if number == 0 { folder.to_owned() } else { place_beside(&copies.roots[0].1, number, root)? };
        copies.add(session, root, &destination, &hosts, contents, false)?;
    }
    let moved = pairs.iter().filter(|(old, _)| !old.no_snapshot);
    let moved = moved.filter_map(|(old, position)| Some((&granted[*position].root, copies.locate(old.root.as_ref())?)));
    let moved: Vec<_> = moved.collect();
    let kept_in_place: Vec<_> = granted.iter().filter(|folder| folder.no_snapshot && !folder.writable).collect();
    let processes = spec.process.iter_mut().chain(&mut spec.servers).map(|process| &mut process.grants);
    for grants in processes.chain(spec.tools.iter_mut().map(|tool| &mut tool.grants)) {
        for folder in grants.folders.iter_mut().filter(|folder| !kept_in_place.contains(&&**folder)) {
            move_into_copy(folder, &moved)?;
        }
    }

    let process = spec.process.as_mut().expect("it was there above");
    for grant in process.grants.folders.iter_mut().filter(|grant| kept_in_place.contains(&&**grant)) {
        if moved.iter().any(|(root, _)| Path::new(&grant.root).starts_with(root)) {
            keep_hidden(grant, &hosts)?;
        }
    }
    for (old, position) in pairs {
        process.grants.folders[position].at = old.at.clone();
    }
    let own = process.grants.process.as_mut().context("these are the grants of a component")?;
    own.cwd = session.grants.process.as_ref().map(|process| process.cwd.clone()).unwrap_or_default();
    if own.kept_home.is_some() {
        let kept = home.folder("homes")?.canonicalize()?.join(Hex::<16>(os::random()).to_string());
        if let Some(recorded) = session.kept_home() {
            copies.add(session, recorded, &kept, &hosts, contents, false)?;
        }
        process.home_files.retain(|name, _| kept.join(name).symlink_metadata().is_err());
        own.kept_home = Some(text(&kept)?);
    }
    Ok(copies)
}

/// Fails if a writable grant that stays in place would take writes that the parent has already made.
fn refuse_overlap(grant: &FolderGrant, recorded: &[FolderGrant], hosts: &HostFolders) -> Result<()> {
    let overlap = |one: &Path, other: &Path| one.starts_with(other) || other.starts_with(one);
    let root = Path::new(&grant.root);
    for old in recorded.iter().filter(|old| old.writable) {
        let old_root = Path::new(&old.root);
        let shares_files = overlap(root, old_root) || hosts.locate(old_root).is_some_and(|now| overlap(root, &now));
        ensure!(
            !shares_files && !overlap(Path::new(&grant.at), Path::new(&old.at)),
            UserError::new(
                format!("{} is writable and overlaps {}, so a change in it would be made twice", grant.root, old.root),
                "make it read-only in the spec of the fork, or grant the recorded folders themselves"
            )
        );
    }
    Ok(())
}

/// Where a further folder is copied. A `.git` keeps its name, by which git and the snapshots know it.
fn place_beside(first: &Path, number: usize, root: &Path) -> Result<PathBuf> {
    let mut name = first.as_os_str().to_owned();
    name.push(format!("-{}", number + 1));
    let beside = PathBuf::from(name);
    ensure!(
        !beside.read_dir().is_ok_and(|mut entries| entries.next().is_some()),
        UserError::new(format!("{} is not empty", beside.display()), "name a new folder")
    );
    Ok(if root.ends_with(".git") { beside.join(".git") } else { beside })
}

/// The patterns of an outer folder move to its copy, so a folder that stays in place needs its own.
fn keep_hidden(grant: &mut FolderGrant, hosts: &HostFolders) -> Result<()> {
    if hosts.is_hidden(Path::new(&grant.root)) {
        grant.hide.push("*".into());
    }
    for path in &hosts.hidden {
        let Ok(rest) = path.strip_prefix(&grant.root) else { continue };
        let mut pattern = String::from("/");
        for character in text(rest)?.chars() {
            pattern.extend("\\*?[]{} ".contains(character).then_some('\\'));
            pattern.push(character);
        }
        grant.hide.extend((pattern != "/").then_some(pattern));
    }
    Ok(())
}

/// A tool that shares a folder with the command shares its copy.
fn move_into_copy(folder: &mut FolderGrant, moved: &[(&String, PathBuf)]) -> Result<()> {
    let holders =
        moved.iter().filter_map(|(root, copy)| Some((Path::new(&folder.root).strip_prefix(root).ok()?, copy)));
    if let Some((rest, copy)) = holders.min_by_key(|(rest, _)| rest.as_os_str().len()) {
        folder.root = text(&copy.components().chain(rest.components()).collect::<PathBuf>())?;
    }
    Ok(())
}
