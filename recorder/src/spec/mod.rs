//! The spec: which components a workload has, and what each is granted. `docs/reference/spec.md` describes the file.

mod document;
mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde_json::json;
use toml::Spanned;
use verbatim_format::{FolderGrant, Grants, Limits, ModelGrant, SecretGrant, SecretSource};

use self::document::{ComponentTable, SpecFile};
use crate::component::builtin::{BUILTINS, Builtin};

pub use self::values::LimitChanges;

/// The name of the harness component, which no tool may take.
pub const HARNESS: &str = "harness";

/// A parsed and validated spec file.
pub struct Spec {
    /// The real path of the spec file.
    pub path: PathBuf,
    /// The workload's name, which defaults to the file's stem.
    pub name: String,
    /// The model that the harness may call.
    pub model: Option<ModelSpec>,
    /// The component that runs the agent's loop. A session that only calls tools has none.
    pub harness: Option<ComponentSpec>,
    /// The tool components, in order of name.
    pub tools: Vec<ComponentSpec>,
    /// The JSON that the harness is run with.
    pub settings: String,
    /// Every path that the spec names, unresolved. It includes those of a harness that was removed.
    pub(crate) named_paths: Vec<(PathRole, PathBuf)>,
    /// The source of every secret and key. It includes those of a harness that was removed.
    pub(crate) secrets: Vec<SecretSource>,
}

/// What a path in the spec is used for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum PathRole {
    Spec,
    Code,
    Secret,
    Folder,
}

/// The `[model]` table: which model to call, and how.
pub struct ModelSpec {
    /// The model's API, URL and name.
    pub grant: ModelGrant,
    /// Where the API key is read from.
    pub key: Option<SecretSource>,
    /// How many times a failed call is tried again.
    pub retries: u32,
    /// How long the server may send nothing before the call fails.
    pub timeout: Duration,
}

/// The harness or one tool, as the spec declares it.
pub struct ComponentSpec {
    /// The name of its table in the spec.
    pub name: String,
    /// Where its code comes from.
    pub source: ComponentSource,
    /// The WIT file or folder that describes its functions.
    pub wit: Option<PathBuf>,
    /// What it may access.
    pub grants: Grants,
}

/// Where a component's code comes from.
pub enum ComponentSource {
    /// It ships inside the binary.
    Builtin(&'static Builtin),
    /// It is in this file.
    File(PathBuf),
}

impl Spec {
    /// Reads and validates a spec. The files that it names need not exist.
    pub fn load(path: &Path) -> Result<Self> {
        let missing = || format!("cannot read the spec {} (`verbatim init` writes one)", path.display());
        path.metadata().with_context(missing)?;
        let text = crate::read_text(path)?;
        Self::parse(path, &text).with_context(|| format!("the spec {} is not valid", path.display()))
    }

    /// Reads the grants in the text of a spec whose paths are absolute.
    pub fn grants_in(text: &str) -> Result<Vec<(String, Grants)>> {
        Ok(Self::parse(Path::new("/"), text)?.grants())
    }

    fn parse(given: &Path, text: &str) -> Result<Self> {
        // The line itself is not quoted: it might hold a key that was pasted there.
        let document: SpecFile = toml::from_str(text)
            .map_err(|error| error_at(text, error.span().unwrap_or_default().start, error.message()))?;
        let named = std::path::absolute(given)?;
        let path = given.canonicalize()?;
        let folder = verbatim_format::os::folder_of(&path).to_owned();
        let mut reader = SpecReader { text, folder, named_paths: vec![(PathRole::Spec, named)], secrets: Vec::new() };
        let model = document.model.map(|model| ModelSpec {
            grant: ModelGrant { api: model.api, url: model.url.0, name: model.name },
            key: model.key.map(|key| reader.secret_source(key.0)),
            retries: model.retries.unwrap_or(2),
            timeout: model.timeout.map_or(Duration::from_secs(600), |timeout| timeout.0),
        });

        let harness = document.harness.unwrap_or_default();
        let mut settings =
            json!({"system": harness.system, "max_steps": harness.max_steps, "options": harness.options});
        settings.as_object_mut().into_iter().for_each(|settings| settings.retain(|_, value| !value.is_null()));
        let mut harness = reader.component(HARNESS, harness, Some(&BUILTINS[0]))?;
        harness.grants.model = model.as_ref().map(|model| model.grant.clone());

        let mut tools = Vec::new();
        for (name, entry) in document.tools {
            if let Some(offset) = entry.harness_key() {
                return Err(error_at(text, offset, "this key belongs under [harness]"));
            }
            tools.push(reader.component(&name.0, entry, None)?);
        }
        let name = document.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        let settings = settings.to_string();
        let SpecReader { named_paths, secrets, .. } = reader;
        Ok(Self { path, name, model, harness: Some(harness), tools, settings, named_paths, secrets })
    }

    /// Returns each component's name and grants.
    pub fn grants(&self) -> Vec<(String, Grants)> {
        self.harness
            .iter()
            .chain(&self.tools)
            .map(|component| (component.name.clone(), component.grants.clone()))
            .collect()
    }

    /// Removes the harness and the model, for a session that only calls tools and so needs no key.
    pub fn without_harness(self) -> Self {
        Self { model: None, harness: None, ..self }
    }
}

fn error_at(text: &str, offset: usize, problem: &str) -> anyhow::Error {
    let before = text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
    let is_pasted = text.lines().nth(before).is_some_and(|line| line.contains(['\u{a0}', '“', '”', '‘', '’']));
    let hint =
        if is_pasted { "; the line has a no-break space or a curly quote, as pasted text often does" } else { "" };
    anyhow!("line {}: {problem}{hint}", before + 1)
}

struct SpecReader<'a> {
    text: &'a str,
    folder: PathBuf,
    named_paths: Vec<(PathRole, PathBuf)>,
    secrets: Vec<SecretSource>,
}

impl SpecReader<'_> {
    fn path(&mut self, role: PathRole, given: &str) -> PathBuf {
        let path = match (given.strip_prefix("~/"), std::env::home_dir()) {
            (Some(rest), Some(home)) => home.join(rest),
            _ => self.folder.join(given),
        };
        self.named_paths.push((role, path.clone()));
        path.canonicalize().unwrap_or_else(|_| path.components().collect())
    }

    fn secret_source(&mut self, source: SecretSource) -> SecretSource {
        let source = match source {
            SecretSource::File(path) => SecretSource::File(self.path(PathRole::Secret, &path).to_string_lossy().into()),
            variable => variable,
        };
        self.secrets.push(source.clone());
        source
    }

    fn source(&mut self, component: &Spanned<String>) -> Result<ComponentSource> {
        let name = component.get_ref();
        if !name.starts_with("builtin:") {
            return Ok(ComponentSource::File(self.path(PathRole::Code, name)));
        }
        let names = BUILTINS.each_ref().map(|builtin| builtin.name).join(", ");
        let unknown = || error_at(self.text, component.span().start, &format!("there is no {name}; there are {names}"));
        BUILTINS.iter().find(|builtin| builtin.name == name).map(ComponentSource::Builtin).ok_or_else(unknown)
    }

    fn component(
        &mut self,
        name: &str,
        entry: ComponentTable,
        default: Option<&'static Builtin>,
    ) -> Result<ComponentSpec> {
        let source = match &entry.component {
            Some(component) => self.source(component)?,
            None => ComponentSource::Builtin(default.with_context(|| format!("[tools.{name}] needs a `component`"))?),
        };
        let mut folders: Vec<FolderGrant> = Vec::new();
        for folder in entry.folders {
            let offset = folder.span().start;
            let folder = folder.into_inner();
            if folders.iter().any(|earlier| earlier.at == folder.at.0) {
                return Err(error_at(self.text, offset, &format!("two folders are at {}", folder.at.0)));
            }
            let root = self.path(PathRole::Folder, &folder.path).into_os_string().into_string();
            let root = root.map_err(|_| error_at(self.text, offset, "the folder's real path is not UTF-8"))?;
            folders.push(FolderGrant { at: folder.at.0, root, writable: folder.writable, ..FolderGrant::default() });
        }
        let mut secrets = Vec::new();
        for (name, secret) in entry.secrets {
            let offset = secret.span().start;
            let secret = secret.into_inner();
            if entry.env.contains_key(&name) {
                return Err(error_at(self.text, offset, &format!("{name} is both a secret and in `env`")));
            }
            if name.is_empty() || name.contains(|letter: char| letter.is_whitespace() || letter == '=') {
                return Err(error_at(self.text, offset, "a secret is named as a variable is, with no space or `=`"));
            }
            let (source, hosts, place) = secret.0;
            secrets.push(SecretGrant { name, source: self.secret_source(source), hosts, place });
        }
        let grants = Grants {
            folders,
            hosts: entry.hosts.into_iter().map(|host| host.0).collect(),
            local: entry.local.into_iter().map(|host| host.0).collect(),
            env: entry.env,
            secrets,
            stores: entry.stores.into_iter().map(|store| store.0).collect(),
            approve: entry.approve,
            limits: entry.limits.apply(Limits::default()),
            model: None,
            process: None,
        };
        Ok(ComponentSpec {
            name: name.into(),
            source,
            wit: entry.wit.map(|wit| self.path(PathRole::Code, &wit)),
            grants,
        })
    }
}
