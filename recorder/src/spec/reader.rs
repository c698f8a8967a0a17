//! Turns a spec's tables into grants, and resolves the paths in them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use toml::Spanned;
use verbatim_format::{FolderGrant, Grants, Limits, SecretGrant, SecretSource};

use super::document::{Folder, PartyTable};
use super::{ComponentSource, ComponentSpec, PathRole};
use crate::component::builtin::{BUILTINS, Builtin};
use crate::registry::Reference;

pub(super) fn error_at(text: &str, offset: usize, problem: &str) -> anyhow::Error {
    let before = text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    let is_pasted = text.lines().nth(before).is_some_and(|line| line.contains(['\u{a0}', '“', '”', '‘', '’']));
    let hint =
        if is_pasted { "; the line has a no-break space or a curly quote, as pasted text often does" } else { "" };
    anyhow!("line {}: {problem}{hint}", before + 1)
}

pub(super) struct SpecReader<'a> {
    pub text: &'a str,
    /// With `name`, it identifies the workload.
    pub path: &'a Path,
    pub name: &'a str,
    /// Where relative paths start.
    pub folder: &'a Path,
    pub named_paths: Vec<(PathRole, PathBuf)>,
    pub secrets: Vec<SecretSource>,
}

/// Gives the place of a folder from its `at` and its real path, or says why it can have none.
type PlaceFolder = fn(Option<&str>, &str) -> Result<String, String>;

impl SpecReader<'_> {
    pub fn error<T>(&self, value: &Spanned<T>, problem: &str) -> anyhow::Error {
        error_at(self.text, value.span().start, problem)
    }

    /// Makes a path absolute, and leaves its links unresolved.
    pub fn absolute(&self, given: &str) -> PathBuf {
        match (given.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(given),
        }
    }

    fn path(&mut self, role: PathRole, given: &str) -> PathBuf {
        let path = self.absolute(given);
        self.named_paths.push((role, path.clone()));
        path.canonicalize().unwrap_or_else(|_| path.components().collect())
    }

    pub fn secret_source(&mut self, mut source: SecretSource) -> SecretSource {
        if let SecretSource::File(file) | SecretSource::Field { file, .. } = &mut source {
            *file = self.path(PathRole::Secret, file).to_string_lossy().into();
        }
        self.secrets.push(source.clone());
        source
    }

    fn source(&mut self, component: &Spanned<String>) -> Result<ComponentSource> {
        let name = component.get_ref();
        if name.starts_with(Reference::SCHEME) {
            let reference = name.parse().map_err(|problem: String| self.error(component, &problem))?;
            return Ok(ComponentSource::Registry(reference));
        }
        if !name.starts_with("builtin:") {
            return Ok(ComponentSource::File(self.path(PathRole::Code, name)));
        }
        let names = BUILTINS.each_ref().map(|builtin| builtin.name).join(", ");
        let unknown = || self.error(component, &format!("there is no {name}; there are {names}"));
        BUILTINS.iter().find(|builtin| builtin.name == name).map(ComponentSource::Builtin).ok_or_else(unknown)
    }

    pub fn component(
        &mut self,
        name: &str,
        table: PartyTable,
        default: Option<&'static Builtin>,
    ) -> Result<ComponentSpec> {
        let source = match &table.component {
            Some(component) => self.source(component)?,
            None => ComponentSource::Builtin(default.with_context(|| format!("[tools.{name}] needs a `component`"))?),
        };
        let place: PlaceFolder =
            |at, _| at.map(Into::into).ok_or("a component's folder needs `at`, such as at = \"/notes\"".into());
        let grants = self.grants(&table, Limits::default(), place)?;
        Ok(ComponentSpec {
            name: name.into(),
            source,
            wit: table.wit.map(|wit| self.path(PathRole::Code, &wit)),
            grants,
        })
    }

    /// Reads the grants that components and processes share.
    pub fn grants(&mut self, table: &PartyTable, limits: Limits, place: PlaceFolder) -> Result<Grants> {
        let mut folders: Vec<FolderGrant> = Vec::new();
        for written in &table.folders {
            let folder = self.folder(written, place)?;
            if folders.iter().any(|earlier| earlier.at == folder.at) {
                return Err(self.error(written, &format!("two folders are at {}", folder.at)));
            }
            folders.push(folder);
        }
        let mut secrets = Vec::new();
        for (name, secret) in &table.secrets {
            if table.env.contains_key(name) {
                return Err(self.error(secret, &format!("{name} is both a secret and in `env`")));
            }
            if name.is_empty() || name.contains(|letter: char| letter.is_whitespace() || "=\0".contains(letter)) {
                return Err(self.error(secret, "a secret is named as a variable is, with no space or `=`"));
            }
            let (source, hosts, place) = secret.get_ref().0.clone();
            secrets.push(SecretGrant { name: name.clone(), source: self.secret_source(source), hosts, place });
        }
        let env: BTreeMap<_, _> =
            table.env.iter().map(|(name, value)| (name.clone(), value.get_ref().clone())).collect();
        Ok(Grants {
            folders,
            hosts: table.hosts.iter().map(|host| host.0.clone()).collect(),
            local: table.local.iter().map(|host| host.0.clone()).collect(),
            env,
            secrets,
            stores: table.stores.iter().map(|store| store.0.clone()).collect(),
            approve: table.approve.iter().map(|gate| *gate.get_ref()).collect(),
            limits: table.limits.apply(limits),
            model: None,
            process: None,
            reference: None,
        })
    }

    fn folder(&mut self, written: &Spanned<Folder>, place: PlaceFolder) -> Result<FolderGrant> {
        let folder = written.get_ref();
        let root = self.path(PathRole::Folder, &folder.path).into_os_string().into_string();
        let root = root.map_err(|_| self.error(written, "the folder's real path is not UTF-8"))?;
        let at = place(folder.at.as_ref().map(|at| at.0.as_str()), &root);
        Ok(FolderGrant {
            at: at.map_err(|problem| self.error(written, &problem))?,
            root,
            writable: folder.writable,
            skip: folder.skip.iter().map(|pattern| pattern.0.clone()).collect(),
            hide: folder.hide.iter().map(|pattern| pattern.0.clone()).collect(),
            no_snapshot: folder.snapshot == Some(false),
        })
    }
}
