//! Finds the component in a manifest, or the manifest of the component in an index.

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::reference::Sha256;

/// The first is the CNCF layout's. Earlier releases of wasm-to-oci, wash, wkg and Wassette pushed the others.
const LAYER_TYPES: [&str; 5] = [
    "application/wasm",
    "application/vnd.wasm.content.layer.v1+wasm",
    "application/vnd.module.wasm.content.layer.v1+wasm",
    "application/vnd.bytecodealliance.wasm.component.layer.v0+wasm",
    "application/vnd.wasm.component.v1",
];

/// What a manifest or index leads to.
pub(super) enum Target {
    Manifest(Sha256),
    Layer { digest: Sha256, size: u64 },
}

#[derive(Deserialize)]
struct Document {
    manifests: Option<Vec<Descriptor>>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    #[serde(default)]
    media_type: String,
    digest: String,
    size: u64,
    platform: Option<Platform>,
}

#[derive(Deserialize)]
struct Platform {
    architecture: String,
    os: String,
}

impl Descriptor {
    fn digest(&self) -> Result<Sha256> {
        self.digest.parse().map_err(|problem| anyhow!("its manifest is not valid: {problem}"))
    }
}

pub(super) fn target(manifest: &[u8]) -> Result<Target> {
    match serde_json::from_slice(manifest).context("its manifest is not valid")? {
        Document { manifests: Some(entries), layers: None } => in_index(&entries),
        Document { manifests: None, layers: Some(layers) } => in_layers(&layers),
        _ => bail!("its manifest is neither an OCI manifest nor an index"),
    }
}

/// Other layers, such as a Wassette policy, are not pulled. Only the spec grants anything.
fn in_layers(layers: &[Descriptor]) -> Result<Target> {
    let found: Vec<_> = layers.iter().filter(|layer| LAYER_TYPES.contains(&layer.media_type.as_str())).collect();
    ensure!(!found.is_empty(), "it has no layer of the type application/wasm, so it is not a component");
    ensure!(found.len() == 1, "it has {} layers of WebAssembly, and a component has one", found.len());
    Ok(Target::Layer { digest: found[0].digest()?, size: found[0].size })
}

fn in_index(entries: &[Descriptor]) -> Result<Target> {
    let rank = |entry: &Descriptor| match &entry.platform {
        Some(Platform { architecture, os }) if architecture == "wasm" => Some(if os == "wasip2" { 0 } else { 1 }),
        Some(_) => None,
        None => Some(2),
    };
    let best = entries.iter().filter_map(rank).min().context("its index has no entry for WebAssembly")?;
    let found: Vec<_> = entries.iter().filter(|entry| rank(entry) == Some(best)).collect();
    ensure!(found.len() == 1, "its index has {} entries that could be the component; pin one of them", found.len());
    found[0].digest().map(Target::Manifest)
}
