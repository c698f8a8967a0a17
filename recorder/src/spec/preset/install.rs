//! Finds where an agent's program and its interpreter are installed, if the sandbox would not have them anyway.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use verbatim_format::{UserError, os};

use super::project::Project;
use super::{Agent, Machine};
use crate::spec::process::is_system_path;
use crate::spec::protected::links;

#[derive(Default)]
pub(super) struct Installation {
    /// Real paths, none of which lies in another.
    pub folders: Vec<PathBuf>,
    /// Some of those again, each with the path through a link by which a virtual environment knows it.
    pub linked: Vec<(PathBuf, PathBuf)>,
    /// A `PATH` on which the interpreter is found inside, if the user's own leads to it through a link.
    pub search_path: Option<String>,
}

impl Installation {
    /// A program that is not found is left for the start of the session to report.
    pub fn find(agent: &Agent, named: Option<&OsString>, project: &Project, machine: &Machine) -> Result<Self> {
        let search_path = machine.variable("PATH").unwrap_or_default();
        let locate = |name: &OsStr| {
            let found = which::which_in(name, Some(&search_path), &project.cwd).ok()?;
            let real = found.canonicalize().ok()?;
            // An agent may write in the project, so a link there must not choose a folder outside it.
            let is_in_project = |path: &PathBuf| path.starts_with(&project.top);
            (is_in_project(&real) || !links(&found).iter().any(is_in_project)).then_some((real, found))
        };
        let mut installation = Self::default();
        let Some((program, _)) = locate(named.map_or(agent.program.as_ref(), |name| name)) else {
            return Ok(installation);
        };
        let mut folders = vec![package_of(&program, agent).to_owned()];
        // Nor may a script there choose one by naming its interpreter.
        let is_usable = |name: &String| !program.starts_with(&project.top) || name == "node";
        let interpreter = interpreter_of(&program).filter(is_usable);
        let is_on_search_path = interpreter.as_ref().is_some_and(|name| !name.contains('/'));
        let mut interpreter_links = Vec::new();
        if let Some((real, found)) = interpreter.and_then(|name| locate(name.as_ref())) {
            let programs = os::folder_of(&real);
            folders.push(programs.into());
            // Its shared libraries, and for Node also npm, are in `lib` beside `bin`.
            let libraries = programs.with_file_name("lib").canonicalize().ok();
            folders.extend(libraries.filter(|_| programs.ends_with("bin")));
            if !is_on_search_path {
                interpreter_links = links(&found);
            } else if os::folder_of(&found) != programs && !is_system_path(&found) {
                installation.search_path = Some(format!("/run/verbatim/bin:{}:{search_path}", programs.display()));
            }
        }
        folders.sort();
        for folder in folders {
            let is_granted = installation.folders.iter().chain([&project.top]).any(|outer| folder.starts_with(outer));
            if is_granted || is_system_path(&folder) {
                continue;
            }
            ensure!(
                !machine.home.starts_with(&folder),
                UserError::new(
                    format!("{} needs the folder {}, which holds your whole home", program.display(), folder.display()),
                    "install it in a folder of its own"
                )
            );
            // uv reaches a Python through a link that names only its minor version.
            let through = |link: &PathBuf| Some(link.join(folder.strip_prefix(link.canonicalize().ok()?).ok()?));
            installation.linked.extend(interpreter_links.iter().filter_map(through).map(|at| (folder.clone(), at)));
            installation.folders.push(folder);
        }
        Ok(installation)
    }
}

/// The folder that holds a program with all that it loads. Node looks for packages in each `node_modules` above it.
fn package_of<'a>(program: &'a Path, agent: &Agent) -> &'a Path {
    let packages = program.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let is_marked = |folder: &&Path| agent.package_file.is_some_and(|name| folder.join(name).is_file());
    packages.or_else(|| program.ancestors().skip(1).take(2).find(is_marked)).unwrap_or(os::folder_of(program))
}

/// The program that a script's first line names.
fn interpreter_of(script: &Path) -> Option<String> {
    let mut start = Vec::new();
    File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let start = String::from_utf8_lossy(start.strip_prefix(b"#!")?);
    let mut words = start.lines().next()?.split_whitespace();
    let first = words.next()?;
    let named =
        if first.ends_with("/env") { words.find(|word| !word.starts_with('-') && !word.contains('='))? } else { first };
    Some(named.into())
}
