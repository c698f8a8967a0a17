//! Reads `[process]`, and a `[tools.NAME]` that has a `command`.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use toml::Spanned;
use verbatim_egress::placeholders::placeholder;
use verbatim_format::{Digest, FolderGrant, Gate, Grants, Home, Limits, ProcessGrant, Watch};

use super::document::{HomeFile, HomeKind, PartyTable};
use super::protected::real_path;
use super::reader::SpecReader;
use super::{ProcessSpec, patterns};

/// The paths that a sandbox provides itself, which no folder may replace or add to.
const SANDBOX_PATHS: [&str; 4] = ["/proc", "/dev", "/etc", "/run/verbatim"];

/// Where the home is if the user's own path cannot be used.
const FALLBACK_HOME: &str = "/run/verbatim/home";

/// The path at which a process with these folders sees its private home. It is the path of the user's own, so that a
/// folder which is granted from there is where programs look for it.
pub fn process_home(folders: &[FolderGrant]) -> PathBuf {
    let is_free = |home: &PathBuf| {
        let is_plain = home.is_absolute() && home.components().all(|part| part != Component::ParentDir);
        let is_taken = overlapped_sandbox_path(home).is_some()
            || ["/tmp", "/var/tmp"].iter().any(|own| Path::new(own).starts_with(home))
            || is_system_path(home)
            || folders.iter().any(|folder| home.starts_with(&folder.at));
        is_plain && !is_taken && home.to_str().is_some_and(|text| !text.contains([':', '\n']))
    };
    let own = std::env::home_dir().map(|home| home.canonicalize().unwrap_or(home));
    own.filter(is_free).unwrap_or(FALLBACK_HOME.into())
}

/// Whether a path is among the system's programs and libraries, which every process has.
pub(super) fn is_system_path(path: &Path) -> bool {
    ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32"].iter().any(|folder| path.starts_with(folder))
}

fn overlapped_sandbox_path(at: &Path) -> Option<&'static str> {
    SANDBOX_PATHS.into_iter().find(|own| at.starts_with(own) || Path::new(own).starts_with(at))
}

fn place_folder(at: Option<&str>, root: &str) -> Result<String, String> {
    let at = at.unwrap_or(root);
    match overlapped_sandbox_path(at.as_ref()) {
        Some(own) => Err(format!("a folder at {at} would overlap the sandbox's own {own}; give it another `at`")),
        None => Ok(at.into()),
    }
}

impl SpecReader<'_> {
    pub fn process(&mut self, name: &str, table: PartyTable) -> Result<ProcessSpec> {
        let mut grants = self.grants(&table, Limits::of_process(), place_folder)?;
        let (gates, names): (&[Gate], _) = match name {
            super::PROCESS => (&[Gate::Http], "`http`"),
            _ => (&[Gate::Load, Gate::Call, Gate::Http], "`load`, `call` and `http`"),
        };
        if let Some(gate) = table.approve.iter().find(|gate| !gates.contains(gate.get_ref())) {
            let problem = format!("a process cannot be stopped at the gate `{}`, only at {names}", gate.get_ref());
            return Err(self.error(gate, &problem));
        }
        for (name, value) in &table.env {
            if name.is_empty() || name.contains(['=', '\0']) || value.get_ref().contains('\0') {
                return Err(self.error(value, "a variable needs a name with no `=`, and cannot hold a NUL"));
            }
        }
        for (written, folder) in table.folders.iter().zip(&grants.folders) {
            if let Some(outer) = grants.folders.iter().find(|outer| patterns::hides(outer, folder.root.as_ref(), true))
            {
                return Err(
                    self.error(written, &format!("this folder is granted, but `hide` of {} covers it", outer.root))
                );
            }
        }
        let cwd = match (&table.cwd, grants.folders.first()) {
            (Some(cwd), _) => self.cwd(cwd, &grants.folders)?,
            (None, Some(first)) => first.at.clone().into(),
            (None, None) => process_home(&[]),
        };
        let kept_home = (table.home == HomeKind::Kept).then(|| self.kept_home(name)).transpose()?;
        let home_files = self.home_files(&table, &grants, kept_home.as_deref())?;
        let watch = table.watch.unwrap_or(vec![Watch::Commands]);
        grants.process = Some(ProcessGrant { cwd: cwd.to_string_lossy().into(), kept_home, watch });
        let command = table.command.map(|command| command.0).unwrap_or_default();
        Ok(ProcessSpec { name: name.into(), command, grants, home_files })
    }

    /// Takes a path as the process sees it, or a path of the host, and gives the former.
    fn cwd(&self, written: &Spanned<String>, folders: &[FolderGrant]) -> Result<PathBuf> {
        let given = Path::new(written.get_ref());
        if given == Path::new("~") || given == process_home(folders) {
            return Ok(process_home(folders));
        }
        let is_plain = !given.components().any(|part| part == Component::ParentDir);
        if is_plain && folders.iter().any(|folder| given.starts_with(&folder.at)) {
            return Ok(given.components().collect());
        }
        let real = real_path(&self.absolute(written.get_ref()));
        let inside = folders.iter().filter_map(|folder| Some((real.strip_prefix(&folder.root).ok()?, &folder.at)));
        let narrowest = inside.min_by_key(|(rest, _)| rest.as_os_str().len());
        let outside =
            || self.error(written, &format!("`cwd` is {}, which is in none of the `folders`", real.display()));
        narrowest.map(|(rest, at)| Path::new(at).join(rest).components().collect()).ok_or_else(outside)
    }

    /// The folder is not created yet. Its name comes from the spec's real path, since any spec can claim a name.
    fn kept_home(&self, party: &str) -> Result<String> {
        let owner = [self.path.as_os_str().as_encoded_bytes(), self.name.as_bytes(), party.as_bytes()].join(&0);
        let homes = real_path(Home::from_environment()?.root()).join("homes");
        let folder = homes.join(format!("{:.32}", Digest::of(&owner)));
        folder.into_os_string().into_string().ok().context("the path of Verbatim's home is not UTF-8")
    }

    fn home_files(&self, table: &PartyTable, grants: &Grants, kept: Option<&str>) -> Result<BTreeMap<String, String>> {
        let mut files = BTreeMap::new();
        for (path, file) in &table.home_files {
            let path = &path.0;
            if table.home_files.keys().any(|other| other.0 != *path && Path::new(path).starts_with(&other.0)) {
                return Err(self.error(file, &format!("{path} lies beneath another of the `home_files`")));
            }
            let (text, once) = match file.get_ref() {
                HomeFile::Text(text) => (text, false),
                HomeFile::Table { text, once } => (text, *once),
            };
            if once && kept.is_some_and(|home| Path::new(home).join(path).symlink_metadata().is_ok()) {
                continue;
            }
            let names = grants.secrets.iter().map(|secret| &secret.name);
            let text = names.fold(text.clone(), |text, name| text.replace(&format!("${{{name}}}"), &placeholder(name)));
            files.insert(path.clone(), text);
        }
        Ok(files)
    }
}
