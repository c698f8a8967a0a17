//! The baseline of `benches/host.py`: wasmtime with Verbatim's engine settings, and nothing else.
//!
//! `bare_call PROBE.wasm SCRIPT` prints the seconds that the call took, without compiling.

use wasmtime::component::{Component, Linker};
use wasmtime::{Engine, Result, Store, bail};

fn main() -> Result<()> {
    let [_, path, script] = &std::env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: bare_call PROBE.wasm SCRIPT")
    };
    let engine = Engine::new(&verbatim_recorder::component::engine::config())?;
    let component = Component::from_file(&engine, path)?;
    let mut linker = Linker::new(&engine);
    linker.define_unknown_imports_as_traps(&component)?;

    let began = std::time::Instant::now();
    let mut store = Store::new(&engine, ());
    store.set_fuel(u64::MAX)?;
    let instance = linker.instantiate(&mut store, &component)?;
    let run = instance.get_typed_func::<(&str,), (Result<String, String>,)>(&mut store, "run")?;
    if let (Err(error),) = run.call(&mut store, (script,))? {
        bail!("{error}");
    }
    println!("{}", began.elapsed().as_secs_f64());
    Ok(())
}
