//! Compiles components, each once, with settings under which execution repeats exactly.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use verbatim_format::{Digest, Home, os};
use wasmtime::component::{Component, InstancePre, Linker};

use crate::component::sandbox::{self, Guest};
use crate::component::tools::Functions;

pub const MAX_COMPONENT: u64 = 256 << 20;

/// Fuel is compared only between equal identities. Raise the revision when the same code may use other fuel.
pub fn identity() -> String {
    format!("wasmtime {}, revision 1", wasmtime_environ::VERSION)
}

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
    pub digest: Digest,
    pub functions: Functions,
    pub(crate) linked: InstancePre<Guest>,
}

/// Is told the name of a component that must be compiled. What it returns is dropped when that is done.
pub type OnCompile = Box<dyn Fn(&str) -> Box<dyn Send> + Send + Sync>;

type Slot = Arc<Mutex<Option<Arc<Program>>>>;

pub struct Engine {
    linker: Linker<Guest>,
    home: Home,
    programs: Mutex<HashMap<Digest, Slot>>,
    on_compile: OnCompile,
}

impl Engine {
    pub fn new(home: &Home) -> Result<Self> {
        let engine = wasmtime::Engine::new(&config()).map_err(plain)?;
        let linker = sandbox::linker(&engine).map_err(plain)?;
        Ok(Self { linker, home: home.clone(), programs: Mutex::default(), on_compile: Box::new(|_| Box::new(())) })
    }

    pub fn on_compile(self, on_compile: OnCompile) -> Self {
        Self { on_compile, ..self }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    pub fn load(&self, name: &str, code: &[u8]) -> Result<Arc<Program>> {
        let digest = Digest::of(code);
        let slot = self.programs.lock().unwrap().entry(digest).or_default().clone();
        let mut slot = slot.lock().unwrap();
        if let Some(program) = &*slot {
            return Ok(program.clone());
        }
        let component = self.compile(name, digest, code)?;
        let linked = self.linker.instantiate_pre(&component).map_err(plain).context(
            "it needs an import that Verbatim does not offer; there are WASI 0.2, wasi:keyvalue and verbatim:agent",
        )?;
        Ok(slot.insert(Arc::new(Program { digest, functions: Functions::of(&component), linked })).clone())
    }

    fn compile(&self, name: &str, digest: Digest, code: &[u8]) -> Result<Component> {
        ensure!(code.len() as u64 <= MAX_COMPONENT, "it is larger than 256 MiB");
        ensure!(code.starts_with(b"\0asm"), "it is not WebAssembly");
        ensure!(
            !code.starts_with(b"\0asm\x01\0\0\0"),
            "it is a core module, not a component; build it for wasm32-wasip2 or use `wasm-tools component new`"
        );
        let engine = self.linker.engine();
        // A home that cannot be written only costs time.
        let cached = self.cache_path(digest);
        if let Some(component) = cached.as_deref().and_then(|path| load_compiled(engine, path)) {
            return Ok(component);
        }
        let _progress = (self.on_compile)(name);
        let component = Component::from_binary(engine, code)
            .map_err(plain)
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

pub(crate) fn plain(error: wasmtime::Error) -> anyhow::Error {
    anyhow!("{error:#}")
}

pub fn read_component(path: &Path) -> Result<Vec<u8>> {
    let cannot_read = || format!("cannot read the component {}", path.display());
    ensure!(path.metadata().with_context(cannot_read)?.len() <= MAX_COMPONENT, "{} is over 256 MiB", path.display());
    std::fs::read(path).with_context(cannot_read)
}
