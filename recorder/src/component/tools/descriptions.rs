//! The doc comments of functions. Stock toolchains leave them out of components, so they come from WIT files.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use wit_parser::{Function, SourceMap, WorldItem};

/// The description of each function, by its interface and name.
#[derive(Default)]
pub struct Descriptions(HashMap<(Option<String>, String), String>);

impl Descriptions {
    /// Reads a WIT file, or a folder of them. The packages that they use need not be present.
    pub fn read(path: &Path) -> Result<Self> {
        let mut paths = vec![path.to_owned()];
        if path.is_dir() {
            paths = path.read_dir()?.map(|entry| Ok(entry?.path())).collect::<Result<_>>()?;
            paths.retain(|path| path.extension().is_some_and(|extension| extension == "wit"));
        }
        let mut sources = SourceMap::new();
        for path in paths {
            sources.push(&path, crate::read_text(&path)?);
        }
        Self::of_sources(sources).with_context(|| format!("cannot read the WIT in {}", path.display()))
    }

    /// Reads WIT text. `name` identifies it in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let mut sources = SourceMap::new();
        sources.push_str(name, text);
        Self::of_sources(sources)
    }

    fn of_sources(sources: SourceMap) -> Result<Self> {
        let group = sources.parse().map_err(|(sources, error)| anyhow!(error.render(&sources)))?;
        let mut found = HashMap::new();
        let mut add = |interface: Option<String>, function: &Function| {
            if let Some(text) = &function.docs.contents {
                found.insert((interface, function.name.clone()), text.trim().replace("\r\n", "\n"));
            }
        };
        for package in group.nested.iter().chain([&group.main]) {
            for (_, interface) in package.interfaces.iter().filter(|(_, interface)| interface.name.is_some()) {
                interface.functions.values().for_each(|function| add(interface.name.clone(), function));
            }
            for (key, export) in package.worlds.iter().flat_map(|(_, world)| &world.exports) {
                match export {
                    WorldItem::Function(function) => add(None, function),
                    WorldItem::Interface { id, .. } => {
                        let functions = package.interfaces[*id].functions.values();
                        functions.for_each(|function| add(Some(key.clone().into()), function));
                    }
                    WorldItem::Type { .. } => {}
                }
            }
        }
        Ok(Self(found))
    }

    pub(super) fn of(&self, interface: Option<&str>, function: &str) -> Option<&str> {
        self.0.get(&(interface.map(Into::into), function.into())).map(String::as_str)
    }
}
