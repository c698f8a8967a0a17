//! Writes what a preset found as a spec with comments.

use std::path::Path;

use anyhow::{Context, Result};
use verbatim_format::SecretSource;

use super::install::Installation;
use super::project::Project;
use super::provider::{Access, Sent};
use super::{Agent, Machine};

/// The last pattern that matches decides, so the examples stay readable.
const HIDDEN: [&str; 7] =
    [".env.*", "!.env.example", "!.env.*.example", "!.env.sample", "!.env.template", "!.env.dist", ".env"];

pub(super) struct Writer<'a> {
    pub machine: &'a Machine,
    pub spec_folder: &'a Path,
}

impl Writer<'_> {
    pub fn spec(
        &self,
        agent: &Agent,
        project: &Project,
        installation: &Installation,
        access: &Access,
    ) -> Result<String> {
        let mut lines = vec![
            format!("# A Verbatim spec for {}, which can reach only what is granted here.", agent.title),
            "# Paths are relative to this file.".into(),
            format!("name = {}", quote(agent.preset)),
            "\n[process]".into(),
            format!("command = {}", list([agent.program])),
            format!("cwd = {}", self.path(&project.cwd)?),
            "home = \"kept\" # It lasts between sessions, so that a conversation can be continued.".into(),
        ];
        lines.extend(hosts(access));
        lines.push("# approve = [\"http\"] # Ask before each request.".into());
        lines.extend(self.folders(project, installation, access)?);

        lines.push("\n# The process holds a placeholder for each of these, and the host puts in the value.".into());
        lines.push("[process.secrets]".into());
        for provider in &access.providers {
            for secret in &provider.secrets {
                let source = self.source(&secret.source)?;
                let hosts = list([provider.server.pattern()]);
                let place = match secret.sent {
                    Sent::Header(name) => format!("header = {}", quote(name)),
                    Sent::Query(name) => format!("query = {}", quote(name)),
                };
                lines.push(format!("{} = {{ {source}, hosts = {hosts}, {place} }}", secret.name));
            }
        }

        lines.push("\n[process.env]".into());
        let search_path = installation.search_path.iter().map(|path| ("PATH", path.clone()));
        let variables = access.env.iter().cloned().chain(project.git_identity(self.machine)).chain(search_path);
        lines.extend(variables.map(|(name, value)| format!("{name} = {}", quote(&value))));

        lines.push("\n# These are written into the home. ${NAME} stands for the placeholder of that secret.".into());
        lines.push("# A file with `once` is written only if the home lacks it.".into());
        lines.push("[process.home_files]".into());
        for file in &access.home_files {
            let text = quote(&file.text);
            let value = if file.once { format!("{{ text = {text}, once = true }}") } else { text };
            lines.push(format!("{} = {value}", quote(file.path)));
        }
        if access.needs_git_user {
            lines.push(format!("\".config/git/config\" = {}", quote(&project.git_user(self.machine))));
        }
        lines.push("# Hidden files look empty, so git must not add or stash them.".into());
        lines.push(format!("\".config/git/ignore\" = {}", quote(&(HIDDEN.join("\n") + "\n"))));
        Ok(lines.join("\n") + "\n")
    }

    fn folders(&self, project: &Project, installation: &Installation, access: &Access) -> Result<Vec<String>> {
        let mut lines = vec![
            "\n# The project. `hide` takes paths from the process, and `skip` leaves them out of snapshots.".into(),
            "[[process.folders]]".into(),
            format!("path = {}", self.path(&project.top)?),
            "writable = true".into(),
            format!("hide = {}", list(HIDDEN)),
            format!("skip = {}", list(project.skip().iter().map(String::as_str).chain(access.skip.iter().copied()))),
        ];
        if let Some(folder) = &project.git_folder {
            lines.push("\n# The project's git folder. Its hooks and settings stay read-only.".into());
            lines.push(format!("[[process.folders]]\npath = {}\nwritable = true", self.path(folder)?));
        }
        lines.push(
            "\n# Programs that are installed outside /usr. Add your compilers and other tools in the same way.".into(),
        );
        for folder in &installation.folders {
            lines.push(format!("[[process.folders]]\npath = {}\nsnapshot = false", self.path(folder)?));
        }
        for (folder, at) in &installation.linked {
            let at = quote(&at.to_string_lossy());
            lines.push(format!("[[process.folders]]\npath = {}\nat = {at}\nsnapshot = false", self.path(folder)?));
        }
        lines.push("# [[process.folders]]\n# path = \"~/.rustup\"\n# snapshot = false".into());
        Ok(lines)
    }

    fn source(&self, source: &SecretSource) -> Result<String> {
        Ok(match source {
            SecretSource::Env(name) => format!("env = {}", quote(name)),
            SecretSource::File(file) => format!("file = {}", self.path(file.as_ref())?),
            SecretSource::Field { file, field } => {
                format!("file = {}, field = {}", self.path(file.as_ref())?, quote(field))
            }
        })
    }

    /// Writes a path from the spec or from the home where it can, so that the spec suits other checkouts too.
    fn path(&self, path: &Path) -> Result<String> {
        let levels_up = self.spec_folder.strip_prefix(path).map(|rest| rest.iter().count());
        let short = match (levels_up, path.strip_prefix(&self.machine.home)) {
            (Ok(0), _) => ".".into(),
            (Ok(levels), _) => vec![".."; levels].join("/").into(),
            (_, Ok(rest)) => Path::new("~").join(rest),
            _ => path.to_owned(),
        };
        Ok(quote(short.to_str().with_context(|| format!("the path {} is not UTF-8", path.display()))?))
    }
}

fn hosts(access: &Access) -> Vec<String> {
    let others = "# { host = \"https://docs.example.com\", methods = [\"GET\"] },";
    let mut lines =
        vec!["# Every other request is refused, on the record. `verbatim audit --suggest` lists those hosts.".into()];
    let mut local = Vec::new();
    let mut public = Vec::new();
    for provider in &access.providers {
        for (methods, path) in &provider.requests {
            let grant = provider.server.grant(methods, path);
            let paths =
                if grant.paths.is_empty() { String::new() } else { format!(", paths = {}", list(&grant.paths)) };
            let entries = if provider.server.is_custom { &mut local } else { &mut public };
            entries.push(format!(
                "    {{ host = {}, methods = {}{paths} }},",
                quote(&grant.host),
                list(&grant.methods)
            ));
        }
    }
    lines.extend((!local.is_empty()).then(|| format!("local = [\n{}\n]", local.join("\n"))));
    lines.push("hosts = [".into());
    lines.extend(public);
    lines.push(format!("    {others}\n]"));
    lines
}

fn quote(text: &str) -> String {
    toml::Value::from(text).to_string()
}

fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", items.into_iter().map(|item| quote(item.as_ref())).collect::<Vec<_>>().join(", "))
}
