//! The tools, hosts and paths that a step names: what `tool:`, `host:` and `path:` test, and what a catalogue keeps.

use std::path::{Path, PathBuf};

use serde_json::Value;
use verbatim_format::{FileAction, Kind, Op, ReadError};

use super::code_mode::script_calls;
use super::model::arguments_value;
use super::{Invocation, ReportedCall, View};

/// The tools, hosts and paths that one step names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Touched {
    /// The tool that this step calls or is an effect of, and those that its agent reports.
    pub tools: Vec<String>,
    /// The hosts in lower case, each as `host:port` or as a bare name.
    pub hosts: Vec<String>,
    /// The paths, both as the component saw them and as the host did.
    pub paths: Vec<String>,
}

impl Touched {
    pub(super) fn by_call(call: &ReportedCall) -> Self {
        let mut touched = Self::default();
        touched.add_call(&call.target, &call.arguments.value());
        touched
    }

    /// Arguments that are a string may be a script that calls other tools.
    fn add_call(&mut self, tool: &str, arguments: &Value) {
        self.tools.extend((!tool.is_empty()).then(|| tool.into()));
        self.add_arguments("", arguments);
        for (tool, arguments) in arguments.as_str().map(script_calls).unwrap_or_default() {
            self.tools.push(tool);
            self.add_arguments("", &arguments);
        }
    }

    fn add_url(&mut self, text: &str) {
        if let Ok(url) = url::Url::parse(text)
            && let Some(host) = url.host_str()
        {
            let port = url.port_or_known_default().map(|port| format!(":{port}")).unwrap_or_default();
            self.hosts.push(format!("{}{port}", host.trim_end_matches('.').to_lowercase()));
        }
    }

    /// Adds every word of a shell command that could be a URL or a path.
    fn add_command(&mut self, command: &str) {
        for word in command.split(|letter: char| letter.is_whitespace() || "'\"`;|&()<>".contains(letter)) {
            match word.find("://") {
                Some(scheme_end) => self.add_url(&word[word[..scheme_end].rfind('=').map_or(0, |at| at + 1)..]),
                None => {
                    self.paths.extend(word.split(['=', '@']).filter(|part| part.contains(['/', '.'])).map(String::from))
                }
            }
        }
    }

    /// Adds the program, and every word of its arguments that could be a URL or a path.
    fn add_invocation(&mut self, program: String, invocation: &Invocation) {
        let first = self.paths.len();
        self.paths.push(program);
        for word in invocation.words() {
            self.add_command(&word);
            self.paths.extend((word.starts_with('/') && word.contains(' ')).then_some(word));
        }
        for path in &mut self.paths[first..] {
            *path = Path::new(&invocation.cwd).join(&*path).components().collect::<PathBuf>().to_string_lossy().into();
        }
    }

    /// No schema is at hand, so arguments are recognised by the names that tools commonly give them.
    fn add_arguments(&mut self, name: &str, value: &Value) {
        let is_named = |endings: &[&str]| {
            let name = name.to_ascii_lowercase();
            endings.iter().any(|ending| name.trim_end_matches('s').ends_with(ending))
        };
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, value)| self.add_arguments(name, value)),
            Value::Array(items) => items.iter().for_each(|item| self.add_arguments(name, item)),
            Value::String(text) if text.starts_with("*** Begin Patch") => {
                let marks = text.lines().filter_map(|line| line.strip_prefix("*** ")?.split_once(": "));
                self.paths.extend(marks.map(|(_, path)| path.trim().to_owned()));
            }
            Value::String(text) if is_named(&["command", "cmd"]) => self.add_command(text),
            Value::String(text) if is_named(&["url", "uri"]) => self.add_url(text),
            Value::String(text) if is_named(&["path", "file", "filename", "dir", "directory", "folder", "cwd"]) => {
                self.paths.push(text.clone());
            }
            _ => {}
        }
    }
}

impl View<'_> {
    /// The tools, hosts and paths that a step names, together with those of the calls that it reports.
    pub fn touched(&mut self, number: u64) -> Result<Touched, ReadError> {
        let mut touched = self.touched_by_itself(number)?;
        for call in self.reported_calls(number)? {
            touched.add_call(&call.target, &call.arguments.value());
        }
        Ok(touched)
    }

    pub(super) fn touched_by_itself(&self, number: u64) -> Result<Touched, ReadError> {
        let outline = self.journal.outline(number).ok_or(ReadError::NoStep(number))?;
        let step = self.journal.step(number)?;
        let kind = self.kind(&outline)?;
        let call = &step.intent.call;
        let facts = self.facts(&step)?;
        let mut touched = Touched::default();
        touched.paths.extend(facts.real_path.into_iter().chain(facts.new_real_path));
        touched.hosts.extend(facts.addresses);
        let target = || Ok::<_, ReadError>(self.action_and_target(&step, kind)?.1);
        match &call.op {
            Op::File { action, .. } => {
                touched.paths.push(self.label(call.target)?);
                if matches!(action, FileAction::Rename { .. } | FileAction::Link { .. } | FileAction::Symlink) {
                    touched.paths.push(self.label(call.detail)?);
                }
            }
            Op::Snapshot { .. } => touched.paths.extend(self.changed_paths(&step)?),
            Op::Path => touched.paths.push(target()?),
            Op::Command => touched.add_invocation(target()?, &self.invocation(&step)?),
            Op::Http { .. } | Op::Exchange => touched.add_url(&target()?),
            Op::Socket | Op::Dns => {
                touched
                    .hosts
                    .extend(target()?.rsplit(' ').next().map(|name| name.trim_end_matches('.').to_lowercase()));
            }
            _ if kind == Kind::Tool => {
                touched.tools.push(target()?);
                touched.add_arguments("", &arguments_value(&self.tool_arguments(&step)?));
            }
            _ => {}
        }
        // An effect lies directly beneath its tool call, and an approval beneath the effect.
        let ancestors = std::iter::successors(Some(outline), |outline| self.journal.outline(outline.parent?));
        for ancestor in ancestors.skip(1).take(2) {
            if self.kind(&ancestor)? == Kind::Tool {
                touched.tools.push(self.action_and_target(&self.journal.step(ancestor.step)?, Kind::Tool)?.1);
            }
        }
        Ok(touched)
    }
}
