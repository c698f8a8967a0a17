//! The baselines of `benches/host.py`: wasmtime, and nothing else.
//!
//! `bare_call PROBE.wasm SCRIPT metered|unmetered` prints the seconds that the call took, without compiling. A metered
//! call has Verbatim's engine settings, and an unmetered one has wasmtime's defaults.

use wasmtime::component::{Component, Linker};
use wasmtime::{Config, Engine, Result, Store, bail};

fn main() -> Result<()> {
    let [_, path, script, mode] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: bare_call PROBE.wasm SCRIPT metered|unmetered")
    };
    let is_metered = mode == "metered";
    let config = if is_metered { verbatim_recorder::component::engine::config() } else { Config::new() };
    let engine = Engine::new(&config)?;
    let component = Component::from_file(&engine, path)?;
    let mut linker = Linker::new(&engine);
    linker.define_unknown_imports_as_traps(&component)?;

    let began = std::time::Instant::now();
    let mut store = Store::new(&engine, ());
    if is_metered {
        store.set_fuel(u64::MAX)?;
    }
    let instance = linker.instantiate(&mut store, &component)?;
    let run = instance.get_typed_func::<(&str,), (Result<String, String>,)>(&mut store, "run")?;
    if let (Err(error),) = run.call(&mut store, (script,))? {
        bail!("{error}");
    }
    println!("{}", began.elapsed().as_secs_f64());
    Ok(())
}
