//! Specs for well-known agents. A preset is the text of a spec, made for one project on this machine.

mod aider;
mod api_keys;
mod claude_code;
mod codex;
mod gemini_cli;
mod install;
mod opencode;
mod project;
mod provider;
mod text;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use verbatim_format::UserError;

use self::install::Installation;
use self::project::Project;
use self::provider::Access;
use super::Spec;

/// What a preset knows of one agent.
struct Agent {
    preset: &'static str,
    title: &'static str,
    program: &'static str,
    /// A file that marks the top folder of an installation that npm did not make.
    package_file: Option<&'static str>,
    /// Finds the user's sign-in, and says what the agent needs in order to use it.
    access: fn(&Machine) -> Result<Access>,
}

const AGENTS: [Agent; 5] = [claude_code::AGENT, codex::AGENT, gemini_cli::AGENT, opencode::AGENT, aider::AGENT];

/// The name of every preset.
pub const NAMES: [&str; AGENTS.len()] = {
    let mut names = [""; AGENTS.len()];
    let mut index = 0;
    while index < names.len() {
        names[index] = AGENTS[index].preset;
        index += 1;
    }
    names
};

/// The user's home and variables.
struct Machine {
    home: PathBuf,
}

impl Machine {
    fn variable(&self, name: &str) -> Option<String> {
        verbatim_egress::placeholders::variable(name)
    }

    /// The folder that a variable names, or else this one in the home.
    fn folder(&self, variable: &str, in_home: &str) -> Result<PathBuf> {
        Ok(std::path::absolute(self.variable(variable).map_or_else(|| self.home.join(in_home), PathBuf::from))?)
    }
}

/// A preset's text, and what it lacks.
pub struct Written {
    /// A spec with comments.
    pub text: String,
    /// Says how to sign in, if no sign-in was found. The text then expects an API key.
    pub no_sign_in: Option<UserError>,
    /// Tells kept homes apart whose contents would not suit each other.
    home_variant: Option<String>,
}

/// Gives the spec for running `command`, or else the agent's usual program, in `folder`.
pub fn load(name: &str, folder: &Path, command: &[OsString]) -> Result<Spec> {
    let folder = folder.canonicalize().with_context(|| format!("cannot find {}", folder.display()))?;
    let written = write(name, &folder, &folder, command)?;
    if let Some(error) = written.no_sign_in {
        bail!(error);
    }
    let identity = written.home_variant.map_or(folder.clone(), |variant| folder.join(variant));
    let spec = Spec::parse(&identity, &folder, &written.text)
        .with_context(|| format!("the preset {name} cannot be used here"))?;
    Ok(Spec { path: folder, ..spec })
}

/// Writes the spec for working in `folder`, to be saved in `spec_folder`. Both are real paths.
pub fn write(name: &str, folder: &Path, spec_folder: &Path, command: &[OsString]) -> Result<Written> {
    let unknown = || UserError::new(format!("there is no preset `{name}`"), format!("there are: {}", NAMES.join(", ")));
    let agent = AGENTS.iter().find(|agent| agent.preset == name).with_context(unknown)?;
    let home = std::env::home_dir().context("cannot find your home folder; set HOME")?;
    let machine = Machine { home: home.canonicalize().unwrap_or(home) };
    let project = Project::find(folder, &machine)?;
    let installation = Installation::find(agent, command.first(), &project, &machine)?;
    let access = (agent.access)(&machine)?;
    let text = text::Writer { machine: &machine, spec_folder }.spec(agent, &project, &installation, &access)?;
    Ok(Written { text, no_sign_in: access.no_sign_in, home_variant: access.home_variant })
}
