//! Compiles components, each once, with settings under which execution repeats exactly.

mod cache;
mod compiler;

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};
use verbatim_format::{Digest, Home, Limits, UserError};
use wasmtime::component::{Component, InstancePre, Linker};

use crate::component::sandbox::{self, Guest};
use crate::component::tools::Functions;
use crate::os::{self, WorkerBudget, WorkerError};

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
    // A memory usually reserves 4 GiB of address space, to save checking each access. Fuel is the same either way.
    if os::address_space_limit().is_some() {
        config.memory_reservation(0).memory_reservation_for_growth(64 << 20).memory_guard_size(64 << 10);
    }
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

/// What is known of one component.
#[derive(Default)]
struct Slot {
    program: Option<Arc<Program>>,
    /// The last attempt to compile it, if that failed. A journal with many calls must not cost the budget for each.
    failure: Option<(WorkerBudget, WorkerError)>,
}

/// Compiles components, and caches them in memory and in the home.
pub struct Engine {
    linker: Linker<Guest>,
    home: Home,
    programs: Mutex<HashMap<Digest, Arc<Mutex<Slot>>>>,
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
        self.load_under(name, code, None)
    }

    /// The same for a component from a journal. The time and memory of compiling it follow the replay's limits.
    pub fn load_within(&self, name: &str, code: &[u8], limits: &Limits) -> Result<Arc<Program>> {
        self.load_under(name, code, Some(limits))
    }

    fn load_under(&self, name: &str, code: &[u8], limits: Option<&Limits>) -> Result<Arc<Program>> {
        let digest = Digest::of(code);
        let slot = self.programs.lock().unwrap().entry(digest).or_default().clone();
        let mut slot = slot.lock().unwrap();
        if let Some(program) = &slot.program {
            return Ok(program.clone());
        }
        let component = self.compile(name, digest, code, limits, &mut slot)?;
        let linked =
            sandbox::link(&self.linker, &component).map_err(to_anyhow).context("its imports cannot be linked")?;
        Ok(slot.program.insert(Arc::new(Program { digest, functions: Functions::of(&component), linked })).clone())
    }

    fn compile(
        &self,
        name: &str,
        digest: Digest,
        code: &[u8],
        limits: Option<&Limits>,
        slot: &mut Slot,
    ) -> Result<Component> {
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
        let cached = self.cache_path(digest);
        if let Some(Ok(component)) = cached.as_deref().and_then(cache::read).map(|kept| load_compiled(engine, &kept)) {
            return Ok(component);
        }
        let budget = compiler::budget(limits);
        if let Some((_, error)) = slot.failure.as_ref().filter(|(tried, _)| *tried == budget) {
            return Err(compiler::explain(error, limits));
        }
        let _progress = (self.on_compile)(name);
        let compiled = os::run_worker(code, budget)
            .map_err(|error| compiler::explain(&slot.failure.insert((budget, error)).1, limits))?;
        let component = load_compiled(engine, &compiled).context("the host cannot load its compiled code")?;
        if let Some(path) = cached {
            // If the cache cannot be written, the component is just compiled again next time.
            let _ = cache::write(&path, compiled);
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
fn load_compiled(engine: &wasmtime::Engine, compiled: &[u8]) -> Result<Component> {
    // SAFETY: these bytes are the compiler's. They come from the worker, or from an owner-only folder that no grant may
    // reach, and then this very copy of them has matched its checksum.
    unsafe { Component::deserialize(engine, compiled) }.map_err(to_anyhow)
}

/// Returns the error for a user, if what ended an instance was the machine and not the component.
pub(crate) fn host_failure(error: &wasmtime::Error) -> Option<anyhow::Error> {
    os::is_system_error(error).then(|| {
        let cause = format!("the system refused the host what it needs to run the component: {error:#}");
        UserError::new(cause, "free some memory, or raise the limits that `ulimit -a` shows").into()
    })
}

fn to_anyhow(error: wasmtime::Error) -> anyhow::Error {
    anyhow!("{error:#}")
}

/// Reads a component's code from a file, unless the file is too large.
pub fn read_component(path: &Path) -> Result<Vec<u8>> {
    crate::read_within(path, MAX_COMPONENT).with_context(|| format!("cannot read the component {}", path.display()))
}
