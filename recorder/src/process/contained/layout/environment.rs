//! The variables of a contained process, apart from those for its secrets and its network.

use std::collections::BTreeMap;
use std::path::Path;

use verbatim_format::{Grants, os};

use super::{OWN_PROGRAM, TOOLS_SOCKET, system};
use crate::mcp::SESSION_VARIABLE;

/// These describe the terminal and the locale, and are passed on with all that begin with `LC_` and name a category.
const PASSED_ON: [&str; 5] = ["TERM", "COLORTERM", "LANG", "LANGUAGE", "TZ"];
const LOCALE_CATEGORIES: [&str; 13] = [
    "ALL",
    "ADDRESS",
    "COLLATE",
    "CTYPE",
    "IDENTIFICATION",
    "MEASUREMENT",
    "MESSAGES",
    "MONETARY",
    "NAME",
    "NUMERIC",
    "PAPER",
    "TELEPHONE",
    "TIME",
];
const SYSTEM_PATH: [&str; 3] = ["/usr/local/bin", "/usr/bin", "/bin"];

pub(super) fn of(grants: &Grants, home: &Path) -> BTreeMap<String, String> {
    let locale = LOCALE_CATEGORIES.iter().map(|category| format!("LC_{category}"));
    let names = PASSED_ON.into_iter().map(String::from).chain(locale);
    let mut variables: BTreeMap<_, _> =
        names.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect();
    variables.extend([
        ("PATH".into(), search_path(&std::env::var("PATH").unwrap_or_default())),
        ("HOME".into(), home.to_string_lossy().into()),
        ("USER".into(), user_name()),
        ("LOGNAME".into(), user_name()),
        ("SHELL".into(), shell()),
        (SESSION_VARIABLE.into(), TOOLS_SOCKET.into()),
    ]);
    variables.extend(grants.env.clone());
    variables
}

/// The host's `PATH`, between Verbatim's own folder and the system's. Folders that are not granted are simply missing.
fn search_path(outside: &str) -> String {
    let own = os::folder_of(Path::new(OWN_PROGRAM)).to_string_lossy();
    let mut folders = vec![&*own];
    for folder in outside.split(':').chain(SYSTEM_PATH) {
        if !folder.is_empty() && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders.join(":")
}

pub(super) fn user_name() -> String {
    let is_plain =
        |name: &String| !name.is_empty() && !name.contains(|letter: char| letter == ':' || letter.is_control());
    std::env::var("USER").ok().filter(is_plain).unwrap_or("user".into())
}

/// The user's shell if it is inside.
fn shell() -> String {
    let is_inside = |path: &String| {
        system::holds(Path::new(path)) && Path::new(path).canonicalize().is_ok_and(|real| system::holds(&real))
    };
    std::env::var("SHELL").into_iter().chain(["/bin/bash".into()]).find(is_inside).unwrap_or("/bin/sh".into())
}
