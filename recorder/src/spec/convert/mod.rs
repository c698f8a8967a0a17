//! Writes a spec from another runtime's description of what a component may reach.
//!
//! A source is converted whole or not at all. Whatever a spec cannot enforce as the source means it is refused by name,
//! and so is every unknown key, since it might be a restriction.

mod draft;
mod fields;
mod wasmcloud;
mod wassette;

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use verbatim_format::text::inert_line;
use verbatim_format::{UserError, os};

use self::fields::{Field, Findings};
use super::Spec;
use super::protected::real_path;

/// Kubernetes objects that often share a file with a Workload, and that put no bound on what it may reach.
const UNRELATED_KINDS: [&str; 6] = ["Service", "Namespace", "ConfigMap", "Secret", "Ingress", "HTTPRoute"];
/// The most refusals that an error lists.
const MAX_LISTED: usize = 40;

/// A spec that grants no more than its source.
pub struct Converted {
    /// The spec.
    pub text: String,
    /// What the user must still do, or should know. Each is one inert line.
    pub notes: Vec<String>,
}

/// Converts a Wassette policy or a wasmCloud Workload into a spec that is to be saved at `spec`.
pub fn convert(source: &Path, spec: &Path) -> Result<Converted> {
    let text = crate::read_text(source)?;
    // The parser's snippet of the file could hold a secret.
    let documents = serde_saphyr::from_multiple::<Value>(&text)
        .map_err(|error| anyhow!("{} is not valid YAML: {}", source.display(), error.without_snippet()))?;
    let findings = Findings::default();
    let document = choose(&documents, &findings).with_context(|| format!("cannot convert {}", source.display()))?;
    let root = Field::root(document, &findings);
    let real_source = real_path(&std::path::absolute(source)?);
    let tools = match document.get("kind") {
        Some(_) => wasmcloud::tools(&root),
        None => vec![wassette::tool(&root, &real_source)],
    };

    let (refusals, notes) = findings.into_lists();
    if !refusals.is_empty() {
        let mut lines: String = refusals.iter().take(MAX_LISTED).map(|refusal| format!("\n  {refusal}")).collect();
        lines.extend((refusals.len() > MAX_LISTED).then(|| format!("\n  and {} more", refusals.len() - MAX_LISTED)));
        let cause = format!("no spec was written, since a spec cannot enforce these parts of {}:", source.display());
        bail!(UserError::plain(format!("{cause}{lines}\nRemove or narrow them in a copy, and convert that.")));
    }
    let spec = real_path(&std::path::absolute(spec)?);
    let folder = os::folder_of(&spec);
    let name = real_source.file_name().unwrap_or_default().to_string_lossy();
    let mut text = format!("# A Verbatim spec, from {}. Paths are relative to this file.\n", inert_line(&name));
    let limit = crate::MAX_TEXT as usize;
    let too_large = || format!("{} gives a spec of over {} MiB, which cannot be loaded", source.display(), limit >> 20);
    for tool in &tools {
        text.push_str(&tool.to_toml(folder, limit).with_context(too_large)?);
        ensure!(text.len() <= limit, too_large());
    }
    Spec::parse(&spec, folder, &text).with_context(|| format!("{} gives no valid spec", source.display()))?;
    Ok(Converted { text, notes })
}

/// Finds the one policy or Workload among a file's documents.
fn choose<'a>(documents: &'a [Value], findings: &Findings) -> Result<&'a Value> {
    let items = |document: &'a Value| match document["items"].as_array() {
        Some(items) if document["kind"] == "List" => items.as_slice(),
        _ => std::slice::from_ref(document),
    };
    let mut found = Vec::new();
    for document in documents.iter().flat_map(items).filter(|document| !document.is_null()) {
        match document["kind"].as_str() {
            Some(kind) if wasmcloud::KINDS.contains(&kind) => found.push(document),
            Some(kind) if UNRELATED_KINDS.contains(&kind) => findings.note(&format!("The {kind} is not used.")),
            Some(kind) => bail!("it holds a `{}`, which is no Wassette policy or wasmCloud Workload", inert_line(kind)),
            None if document.get("permissions").is_some() => found.push(document),
            None => {
                bail!("it has neither the `permissions` of a Wassette policy nor the `kind` of a wasmCloud Workload")
            }
        }
    }
    ensure!(
        found.len() < 2,
        UserError::new(format!("it holds {} policies or Workloads", found.len()), "put each in a file of its own")
    );
    found.pop().context("it holds no Wassette policy or wasmCloud Workload")
}
