//! Makes a spec ready to run: compiles its components, reads its secrets and checks that its grants are safe.

use std::borrow::Cow;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use verbatim_egress::Secret;
use verbatim_egress::scrub::{Credential, Scrubber};
use verbatim_format::{Grants, Home, MAX_EMBEDDED, SecretSource, UserError};
use verbatim_providers::Tool;

use crate::component::engine::{Engine, Program, read_component};
use crate::component::live::environment::placeholder;
use crate::component::live::stores::Stores;
use crate::component::tools::Descriptions;
use crate::registry;
use crate::secrets::{self, read_secret};
use crate::spec::protected::ProtectedPaths;
use crate::spec::{self, ComponentSource, ComponentSpec, Spec};

/// Stands for the model's key until a request is sent, and wherever a server echoes it.
const MODEL_KEY: &str = "[the model's key]";

/// The components of a spec, ready to run in any number of sessions.
pub struct Workload {
    /// The spec's name.
    pub name: String,
    /// The component that drives the session. `call` and `serve` have none.
    pub harness: Option<LoadedComponent>,
    /// The components that are offered as tools.
    pub tools: Vec<LoadedComponent>,
    pub(crate) settings: String,
    pub(crate) model: Option<(spec::ModelSpec, Option<Secret>)>,
    pub(crate) scrubber: Scrubber,
    /// What its components keep between sessions.
    pub stores: Stores,
    protected: ProtectedPaths,
}

/// A compiled component with its grants and secrets.
pub struct LoadedComponent {
    /// Its name in the spec.
    pub name: String,
    /// Its compiled code.
    pub program: Arc<Program>,
    /// What the journal declares.
    pub declared: Grants,
    /// What the host enforces. Only a test of the audit makes this differ from what is declared.
    pub enforced: Grants,
    /// Empty if it is too large to travel in a journal.
    pub(crate) code: Cow<'static, [u8]>,
    pub(crate) secrets: Vec<Secret>,
    descriptions: Descriptions,
}

impl Workload {
    /// Compiles a spec's components, and reads its secrets from this process's environment and from files.
    pub fn load(spec: Spec, engine: &Engine) -> Result<Self> {
        Self::load_with(spec, engine, &|name| std::env::var(name).ok())
    }

    /// Takes the variables that hold secrets from `variable`.
    pub(crate) fn load_with(spec: Spec, engine: &Engine, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let protected = ProtectedPaths::check(&spec, engine.home())?;
        let stores = Stores::of(&spec, engine.home());
        let key_source = spec.model.as_ref().and_then(|model| model.key.as_ref());
        let key =
            key_source.map(|key| read_secret(key, variable)).transpose().context("cannot read the `key` of [model]")?;
        let loaded = |part: ComponentSpec| {
            let name = part.name.clone();
            LoadedComponent::load(part, engine, variable).with_context(|| format!("cannot load `{name}`"))
        };
        let harness = spec.harness.map(loaded).transpose()?;
        ensure!(
            harness.iter().all(|harness| harness.program.functions.harness_entry().is_some()),
            UserError::new(
                "the [harness] component does not export `run: func(settings: string) -> result<_, string>`",
                "if it is a tool, put it under [tools.NAME]"
            )
        );
        let tools = spec.tools.into_iter().map(loaded).collect::<Result<Vec<_>>>()?;

        let secrets = harness.iter().chain(&tools).flat_map(|loaded| &loaded.secrets);
        let swaps = secrets.map(|secret| (secret.value.as_str(), secret.placeholder.as_str()));
        // A component that this session leaves out need not have its secret set. If it is set, a granted file may hold it.
        let granted = harness.iter().chain(&tools).flat_map(|loaded| &loaded.declared.secrets);
        let read: Vec<_> = granted.map(|grant| &grant.source).chain(key_source).collect();
        let unread = spec.secrets.iter().filter(|source| !read.contains(source));
        let others: Vec<_> = unread.filter_map(|source| read_secret(source, variable).ok()).collect();
        let model_key =
            key.clone().map(|value| Credential { name: key_name(key_source), value, replacement: MODEL_KEY.into() });
        let scrubber = Scrubber::of_both(
            swaps.chain(others.iter().map(|value| (value.as_str(), "[a secret]"))),
            model_key.as_slice(),
        );
        let model_url = spec.model.as_ref().map(|model| &model.grant.url);
        let written = harness.iter().chain(&tools).flat_map(|loaded| loaded.declared.env.values());
        ensure!(
            written.chain([&spec.settings]).chain(model_url).all(|text| !scrubber.finds_any(text.as_bytes())),
            UserError::new(
                "the spec holds the value of a secret in `env`, [harness] or the model's `url`",
                "remove it, and name it under `secrets` or `key`"
            )
        );
        let key = key.map(|value| Secret { name: "key".into(), placeholder: MODEL_KEY.into(), value });
        let model = spec.model.map(|model| (model, key));
        Ok(Self { name: spec.name, harness, tools, settings: spec.settings, model, scrubber, stores, protected })
    }

    /// Fails if a component could reach a journal at this path.
    pub fn check_journal_path(&self, path: &Path) -> Result<()> {
        self.protected.check_journal(path)
    }

    pub(crate) fn grants_folder_within(&self, path: &Path) -> bool {
        self.protected.has_folder_within(path)
    }

    /// What the user should know about the tools before they run.
    pub fn warnings(&self) -> Vec<String> {
        let warning = |loaded: &LoadedComponent| match &loaded.program.functions {
            functions if !functions.skipped.is_empty() => Some(format!(
                "`{}` exports functions that take or give resources, which cannot be tools: {}",
                loaded.name,
                functions.skipped.join(", ")
            )),
            functions if functions.callable.is_empty() => Some(format!("`{}` exports no function", loaded.name)),
            _ => None,
        };
        self.tools.iter().filter_map(warning).chain(self.stores.warning()).collect()
    }

    /// Knows every secret of the spec.
    pub fn scrubber(&self) -> &Scrubber {
        &self.scrubber
    }
}

impl LoadedComponent {
    fn load(part: ComponentSpec, engine: &Engine, variable: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let ComponentSpec { name, source, wit, mut grants } = part;
        let secrets = secrets::load(&grants, |secret| placeholder(&name, secret), variable)?;
        let descriptions = match (wit, &source) {
            (Some(path), _) => Descriptions::read(&path)?,
            (None, ComponentSource::Builtin(builtin)) if let Some(wit) = builtin.wit => {
                Descriptions::parse(builtin.name, wit)?
            }
            (None, _) => Descriptions::default(),
        };
        let code = match &source {
            ComponentSource::Builtin(builtin) => Cow::Borrowed(builtin.code),
            ComponentSource::File(path) => Cow::Owned(read_component(path)?),
            ComponentSource::Registry(reference) => {
                grants.reference = Some(reference.to_string());
                Cow::Owned(registry::pull(engine.home(), reference, &|_, _| {})?.code)
            }
        };
        let program = engine.load(&name, &code)?;
        let code = keep(engine.home(), &program, code)?;
        Ok(Self { name, program, enforced: grants.clone(), declared: grants, code, secrets, descriptions })
    }

    pub(crate) fn tools(&self) -> impl Iterator<Item = Tool> {
        self.program.functions.callable.iter().map(|function| function.as_tool(&self.name, &self.descriptions))
    }
}

fn keep(home: &Home, program: &Program, code: Cow<'static, [u8]>) -> Result<Cow<'static, [u8]>> {
    if code.len() <= MAX_EMBEDDED {
        return Ok(code);
    }
    home.keep_component(&program.digest, &code)?;
    Ok(Cow::default())
}

fn key_name(source: Option<&SecretSource>) -> String {
    if let Some(SecretSource::Env(name)) = source { name.clone() } else { String::new() }
}
