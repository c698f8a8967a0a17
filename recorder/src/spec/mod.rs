//! The spec: which components and processes a workload has, and what each is granted. `docs/reference/spec.md` describes the file.

pub mod convert;
mod document;
mod keys;
pub mod narrow;
mod patterns;
pub mod policy;
pub mod preset;
mod process;
pub mod protected;
mod reader;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::{Value, json};
use verbatim_format::{Grants, ModelGrant, SecretSource, UserError, os};

use self::document::SpecFile;
use self::reader::{SpecReader, error_at};
use crate::component::builtin::{BUILTINS, Builtin};
use crate::registry::Reference;

pub use self::process::process_home;
pub use self::values::LimitChanges;

/// The name of the party that `[process]` describes.
pub const PROCESS: &str = "process";
/// The name of the harness component, which no tool may take.
pub const HARNESS: &str = "harness";

/// A parsed and validated spec file.
pub struct Spec {
    /// The real path of the spec file, or of the folder that a preset is used in.
    pub path: PathBuf,
    /// The workload's name, which defaults to the file's stem.
    pub name: String,
    /// The model that the harness may call.
    pub model: Option<ModelSpec>,
    /// The component that runs the agent's loop. A session that only calls tools has none.
    pub harness: Option<ComponentSpec>,
    /// The tool components, in order of name.
    pub tools: Vec<ComponentSpec>,
    /// The ordinary process that `record` contains.
    pub process: Option<ProcessSpec>,
    /// The tools that are stdio MCP servers, in order of name.
    pub servers: Vec<ProcessSpec>,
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
    Policy,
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

/// The agent's process or one tool's server, as the spec declares it.
#[derive(Clone, Debug)]
pub struct ProcessSpec {
    /// The name of its table in the spec.
    pub name: String,
    /// The program and its arguments. `[process]` may leave them to the command line.
    pub command: Vec<String>,
    /// What it may access.
    pub grants: Grants,
    /// The files to write into its home when it starts, by relative path. Placeholders are filled in, and a file that
    /// is written only once is left out if the kept home has it.
    pub home_files: BTreeMap<String, String>,
}

/// Where a component's code comes from.
pub enum ComponentSource {
    /// It ships inside the binary.
    Builtin(&'static Builtin),
    /// It is in this file.
    File(PathBuf),
    /// It is in a registry.
    Registry(Reference),
}

impl Spec {
    /// Reads and validates a spec. The files that it names need not exist.
    pub fn load(path: &Path) -> Result<Self> {
        let missing = || format!("cannot read the spec {} (`verbatim init` writes one)", path.display());
        path.metadata().with_context(missing)?;
        let text = crate::read_text(path)?;
        let real = path.canonicalize()?;
        let mut spec = Self::parse(&real, os::folder_of(&real), &text)
            .with_context(|| format!("the spec {} is not valid", path.display()))?;
        spec.named_paths.insert(0, (PathRole::Spec, std::path::absolute(path)?));
        Ok(spec)
    }

    /// Reads the grants in the text of a spec whose paths are absolute.
    pub fn grants_in(text: &str) -> Result<Vec<(String, Grants)>> {
        Ok(Self::parse(Path::new("/"), Path::new("/"), text)?.grants())
    }

    /// `path` identifies the workload, and relative paths start from `folder`.
    fn parse(path: &Path, folder: &Path, text: &str) -> Result<Self> {
        // The line itself is not quoted: it might hold a key that was pasted there.
        let document: SpecFile = toml::from_str(text)
            .map_err(|error| error_at(text, error.span().unwrap_or_default().start, error.message()))?;
        keys::check(text)?;
        let name = document.name.unwrap_or_else(|| path.file_stem().unwrap_or_default().to_string_lossy().into());
        let mut reader = SpecReader { text, path, name: &name, folder, named_paths: Vec::new(), secrets: Vec::new() };
        let model = document.model.map(|model| ModelSpec {
            grant: ModelGrant { api: model.api, url: model.url.0, name: model.name },
            key: model.key.map(|key| reader.secret_source(key.0)),
            retries: model.retries.unwrap_or(2),
            timeout: model.timeout.map_or(Duration::from_secs(600), |timeout| timeout.0),
        });

        let has_harness = document.harness.is_some() || model.is_some() || document.process.is_none();
        let table = document.harness.unwrap_or_default();
        let mut settings = json!({"system": table.system, "max_steps": table.max_steps, "options": table.options});
        settings.as_object_mut().into_iter().for_each(|settings| settings.retain(|_, value| !value.is_null()));
        let mut harness = reader.component(HARNESS, table, Some(&BUILTINS[0]))?;
        harness.grants.model = model.as_ref().map(|model| model.grant.clone());
        let harness = has_harness.then_some(harness);

        let process = document.process.map(|table| reader.process(PROCESS, table)).transpose()?;
        let mut tools = Vec::new();
        let mut servers = Vec::new();
        for (name, table) in document.tools {
            match table.command {
                Some(_) => servers.push(reader.process(&name.0, table)?),
                None => tools.push(reader.component(&name.0, table, None)?),
            }
        }
        let settings = settings.to_string();
        let SpecReader { named_paths, secrets, .. } = reader;
        Ok(Self { path: path.into(), name, model, harness, tools, process, servers, settings, named_paths, secrets })
    }

    /// Returns each party's name and grants.
    pub fn grants(&self) -> Vec<(String, Grants)> {
        self.parties().map(|(name, grants)| (name.into(), grants.clone())).collect()
    }

    fn parties(&self) -> impl Iterator<Item = (&str, &Grants)> {
        let components = self.harness.iter().chain(&self.tools).map(|party| (party.name.as_str(), &party.grants));
        let processes = self.process.iter().chain(&self.servers).map(|party| (party.name.as_str(), &party.grants));
        components.chain(processes)
    }

    /// The references of the components that come from a registry.
    pub fn references(&self) -> impl Iterator<Item = &Reference> {
        self.harness.iter().chain(&self.tools).filter_map(|component| match &component.source {
            ComponentSource::Registry(reference) => Some(reference),
            ComponentSource::Builtin(_) | ComponentSource::File(_) => None,
        })
    }

    /// Removes the harness and the model, for a session that only calls tools and so needs no key.
    pub fn without_harness(self) -> Self {
        Self { model: None, harness: None, ..self }
    }

    /// Fails if the spec describes only an ordinary process, for a session that runs a harness.
    pub fn ensure_harness(&self) -> Result<()> {
        let cause = "the spec has [process], and no [harness] or [model]";
        ensure!(self.harness.is_some(), UserError::new(cause, "run it with `verbatim record --spec`"));
        Ok(())
    }

    /// Fails if a tool is a stdio server, for a session that can run only components.
    pub fn refuse_servers(&self) -> Result<()> {
        let Some(server) = self.servers.first() else { return Ok(()) };
        bail!(UserError::new(
            format!("the tool `{}` has a `command`, and only a contained session starts such a server", server.name),
            "run the agent with `verbatim record --spec`, or use a spec without that tool"
        ))
    }
}

/// Reads the string in a JSON file that these keys, joined by dots, lead to.
pub(crate) fn read_field(file: &Path, field: &str) -> Result<Option<String>> {
    // The parser's own message could quote a part of the file.
    let json: Value = serde_json::from_str(&crate::read_text(file)?)
        .map_err(|error| anyhow!("{} is not JSON, from line {}", file.display(), error.line()))?;
    Ok(field.split('.').try_fold(&json, Value::get).and_then(Value::as_str).map(Into::into))
}
