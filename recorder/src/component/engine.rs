//! Compiles components, each once, with settings under which execution repeats exactly.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use verbatim_format::{Digest, Home, UserError, os};
use wasmtime::component::{Component, InstancePre, Linker};

use crate::component::sandbox::{self, Guest};
use crate::component::tools::Functions;

/// The size of the largest component, in bytes.
const MAX_COMPONENT: u64 = 256 << 20;

/// Names the engine in a journal. Replay compares fuel only if the name is the same, so raise the revision whenever the
/// same code may use a different amount.
pub fn identity() -> String {
    format!("wasmtime {}, revision 1", wasmtime_environ::VERSION)
}

/// Returns the wasmtime settings under which execution is deterministic and metered.
pub fn config() -> wasmtime::Config {
    let mut config = wasmtime::Config::new();
    config
        .consume_fuel(true)
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true)
        .wasm_memory64(false)
        .wasm_backtrace_max_frames(None)
        .native_unwind_info(false);
    config
}

/// A component that is ready to run.
pub struct Program {
    /// The digest of the component's code.
    pub digest: Digest,
    /// The functions that it exports.
    pub functions: Functions,
    pub(crate) linked: InstancePre<Guest>,
}

/// A callback that is given a component's name when compiling begins. Its result is dropped when compiling ends.
pub type OnCompile = Box<dyn Fn(&str) -> Box<dyn Send> + Send + Sync>;

type Slot = Arc<Mutex<Option<Arc<Program>>>>;

/// Compiles components, and caches them in memory and in the home.
pub struct Engine {
    linker: Linker<Guest>,
    home: Home,
    programs: Mutex<HashMap<Digest, Slot>>,
    on_compile: OnCompile,
}

impl Engine {
    /// Creates an engine that keeps compiled code in `home`.
    pub fn new(home: &Home) -> Result<Self> {
        let engine = wasmtime::Engine::new(&config()).map_err(to_anyhow)?;
        let linker = sandbox::linker(&engine).map_err(to_anyhow)?;
        Ok(Self { linker, home: home.clone(), programs: Mutex::default(), on_compile: Box::new(|_| Box::new(())) })
    }

    /// Sets the callback that shows progress while a component compiles.
    pub fn on_compile(self, on_compile: OnCompile) -> Self {
        Self { on_compile, ..self }
    }

    /// Returns the home that the engine was created with.
    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Compiles and links a component, or takes it from the cache. `name` is only for showing progress.
    pub fn load(&self, name: &str, code: &[u8]) -> Result<Arc<Program>> {
        let digest = Digest::of(code);
        let slot = self.programs.lock().unwrap().entry(digest).or_default().clone();
        let mut slot = slot.lock().unwrap();
        if let Some(program) = &*slot {
            return Ok(program.clone());
        }
        let component = self.compile(name, digest, code)?;
        let linked = self.linker.instantiate_pre(&component).map_err(to_anyhow).context(
            "it needs an import that Verbatim does not offer; there are WASI 0.2, wasi:keyvalue and verbatim:agent",
        )?;
        Ok(slot.insert(Arc::new(Program { digest, functions: Functions::of(&component), linked })).clone())
    }

    fn compile(&self, name: &str, digest: Digest, code: &[u8]) -> Result<Component> {
        ensure!(code.len() as u64 <= MAX_COMPONENT, "it is larger than 256 MiB");
        ensure!(code.starts_with(b"\0asm"), "it is not WebAssembly");
        ensure!(
            !code.starts_with(b"\0asm\x01\0\0\0"),
            UserError::new(
                "it is a core module, not a component",
                "build it for wasm32-wasip2 or use `wasm-tools component new`"
            )
        );
        let engine = self.linker.engine();
        // If the cache cannot be written, the component is just compiled again next time.
        let cached = self.cache_path(digest);
        if let Some(component) = cached.as_deref().and_then(|path| load_compiled(engine, path)) {
            return Ok(component);
        }
        let _progress = (self.on_compile)(name);
        let component = Component::from_binary(engine, code)
            .map_err(to_anyhow)
            .context("it is not a valid component, or it uses a feature that Verbatim does not support")?;
        if let (Some(path), Ok(compiled)) = (cached, component.serialize()) {
            let _ = os::replace(&path, &compiled);
        }
        Ok(component)
    }

    fn cache_path(&self, digest: Digest) -> Option<PathBuf> {
        let mut settings = DefaultHasher::new();
        (identity(), self.linker.engine().precompile_compatibility_hash()).hash(&mut settings);
        Some(self.home.folder("compiled").ok()?.join(format!("{digest}-{:016x}", settings.finish())))
    }
}

#[expect(unsafe_code)]
fn load_compiled(engine: &wasmtime::Engine, path: &Path) -> Option<Component> {
    // SAFETY: only `compile` writes these files, and never in place, in an owner-only folder that no grant may reach.
    unsafe { Component::deserialize_file(engine, path) }.ok()
}

fn to_anyhow(error: wasmtime::Error) -> anyhow::Error {
    anyhow!("{error:#}")
}

/// Reads a component's code from a file, unless the file is too large.
pub fn read_component(path: &Path) -> Result<Vec<u8>> {
    let cannot_read = || format!("cannot read the component {}", path.display());
    ensure!(path.metadata().with_context(cannot_read)?.len() <= MAX_COMPONENT, "{} is over 256 MiB", path.display());
    std::fs::read(path).with_context(cannot_read)
}
