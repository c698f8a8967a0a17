//! Finds a command's program as the sandbox will, so that one out of reach is refused before a journal is made.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use verbatim_format::{UserError, os};

use super::folders::{View, view_at};
use super::{OWN_PROGRAM, system};

pub(super) fn resolve(command: &[OsString], search_path: &str, cwd: &Path, views: &[View]) -> Result<Vec<OsString>> {
    let Some((program, arguments)) = command.split_first() else {
        bail!(UserError::new("there is no command to run", "give one after `--`, or as `command` in the spec"));
    };
    let candidates: Vec<PathBuf> = if program.as_encoded_bytes().contains(&b'/') {
        vec![cwd.join(program)]
    } else {
        search_path.split(':').map(|folder| cwd.join(folder).join(program)).collect()
    };
    let mut out_of_reach = None;
    for candidate in candidates {
        if candidate == Path::new(OWN_PROGRAM) {
            return Ok(command.into());
        }
        let granted = view_at(views, &candidate).and_then(|view| view.to_host(&candidate));
        let is_inside = granted.is_some() || system::holds(&candidate);
        let Ok(real) = granted.unwrap_or(candidate).canonicalize() else { continue };
        if which::which(&real).is_err() {
            continue;
        }
        match views.iter().rev().find_map(|view| view.to_inside(&real)) {
            Some(_) if is_inside => return Ok(command.into()),
            // Installers put a link on `PATH`, in a folder that need not be granted.
            Some(inside) => return Ok([inside.into()].into_iter().chain(arguments.iter().cloned()).collect()),
            None => drop(out_of_reach.get_or_insert(real)),
        }
    }
    let cannot_start = format!("cannot start `{}`", program.display());
    let Some(real) = out_of_reach else { bail!("{cannot_start}: there is no such program, or it is not executable") };
    bail!(UserError::new(
        format!("{cannot_start}: it is {}, which no granted folder holds", real.display()),
        format!("add {{ path = {:?}, snapshot = false }} to `folders`", os::folder_of(&real))
    ))
}
