//! Links a component's imports. One that the host does not offer links too, and is refused when it is called.

use std::collections::BTreeMap;

use wasmtime::component::types::ComponentItem;
use wasmtime::component::{Component, HasSelf, InstancePre, Linker, LinkerInstance, ResourceType};
use wasmtime::{Engine, Result, ensure};
use wasmtime_environ::component::alternate_lookup_key;

use super::Guest;
use super::bindings::Host_;
use super::bindings::wasi::{config, logging};

/// The most functions and resources that a component may import. wasmtime's resource types can only be compared in pairs.
const MAX_IMPORTS: usize = 10_000;
/// The most bytes in an import's name, with those of the instances around it. Each import keeps a copy of them all.
const MAX_NAME_SIZE: usize = 1024;
/// The most imports among which those with another type than the host's are looked for. The host offers about 200.
const MAX_CANDIDATES: usize = 1_000;

/// The type of every resource that the host does not offer. Nothing makes a value of it.
enum UnknownResource {}

/// Where the linker looks for a function or resource: the instances around it, and its own name.
type ImportPath = (Vec<String>, String);

/// What a component imports.
#[derive(Default)]
struct Imports {
    /// Each function, with the name under which a call of it is recorded.
    functions: BTreeMap<ImportPath, String>,
    /// Each resource, at the path that introduces it. Other interfaces that use it need no definition of their own.
    resources: Vec<(ImportPath, ResourceType)>,
    /// How many functions and resources there are, with repeats.
    count: usize,
}

/// Returns a linker with everything that the bindings offer.
pub(crate) fn linker(engine: &Engine) -> Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    Host_::add_to_linker::<_, HasSelf<Guest>>(&mut linker, &Default::default(), |guest| guest)?;
    Ok(linker)
}

/// Links a component to what `offered` has, and every other import to a refusal.
pub(crate) fn link(offered: &Linker<Guest>, component: &Component) -> Result<InstancePre<Guest>> {
    let mut linker = offered.clone();
    let mut imports = Imports::default();
    linker.allow_shadowing(true);
    for (name, import) in component.component_type().imports(offered.engine()) {
        if matches!(import.ty, ComponentItem::ComponentInstance(_)) {
            add_draft(&mut linker, name)?;
        }
        imports.add(offered.engine(), (Vec::new(), linker_name(name)), name.into(), import.ty)?;
    }

    // A definition now fails if its name is taken, so what the host offers stays.
    linker.allow_shadowing(false);
    for ((instances, name), _) in &imports.resources {
        let _ = open(&mut linker, instances)?.resource(name, ResourceType::host::<UnknownResource>(), |_, _| Ok(()));
    }
    let known: Vec<_> = imports.functions.iter().filter(|function| refuse(&mut linker, *function).is_err()).collect();
    let linked = linker.instantiate_pre(component);
    if linked.is_ok() || known.len() > MAX_CANDIDATES {
        return linked;
    }

    // Drafts have changed their types without changing their names. A function with another type is not the host's.
    linker.allow_shadowing(true);
    let mut without_mismatched = linker.clone();
    refuse_mismatched(&linker, component, &known, &mut without_mismatched)?;
    without_mismatched.instantiate_pre(component)
}

/// A function's path, and the name under which a call of it is recorded.
type Function<'a> = (&'a ImportPath, &'a String);

/// Refuses in `result` each of the `candidates` whose type is not the one in `linker`, where everything else fits.
/// wasmtime only says whether a whole component links, so each half is tried with the other half refused.
fn refuse_mismatched(
    linker: &Linker<Guest>,
    component: &Component,
    candidates: &[Function],
    result: &mut Linker<Guest>,
) -> Result<()> {
    if candidates.len() <= 1 {
        return candidates.iter().try_for_each(|function| refuse(result, *function));
    }
    let (first, second) = candidates.split_at(candidates.len() / 2);
    for (tried, others) in [(first, second), (second, first)] {
        let mut trial = linker.clone();
        others.iter().try_for_each(|other| refuse(&mut trial, *other))?;
        if trial.instantiate_pre(component).is_err() {
            refuse_mismatched(&trial, component, tried, result)?;
        }
    }
    Ok(())
}

fn refuse(linker: &mut Linker<Guest>, ((instances, name), import): Function) -> Result<()> {
    let import = import.clone();
    open(linker, instances)?.func_new(name, move |mut store, signature, arguments, results| {
        results.fill(store.data_mut().refuse_import(&import, &signature, arguments)?);
        Ok(())
    })
}

fn open<'a>(linker: &'a mut Linker<Guest>, instances: &[String]) -> Result<LinkerInstance<'a, Guest>> {
    instances.iter().try_fold(linker.root(), |outer, name| outer.into_instance(name))
}

/// Offers logging or configuration under the name that is asked for. Their drafts differ only in their names.
fn add_draft(linker: &mut Linker<Guest>, import: &str) -> Result<()> {
    let name = linker_name(import);
    match import.split('@').next() {
        Some("wasi:logging/logging") => {
            logging::logging::add_to_linker_instance::<_, HasSelf<Guest>>(&mut linker.instance(&name)?, |guest| guest)
        }
        Some("wasi:config/store" | "wasi:config/runtime") => {
            config::store::add_to_linker_instance::<_, HasSelf<Guest>>(&mut linker.instance(&name)?, |guest| guest)
        }
        _ => Ok(()),
    }
}

/// Returns an import's name with the version of the bindings, if that is compatible. The linker prefers an exact
/// version, so a definition under the import's own would hide all that the host offers in that interface.
fn linker_name(import: &str) -> String {
    match alternate_lookup_key(import) {
        Some((series, _)) if series.starts_with("wasi:") && series.ends_with("@0.2") => format!("{series}.12"),
        Some((series, _)) if series.starts_with("verbatim:agent/") && series.ends_with("@1") => format!("{series}.0.0"),
        _ => import.into(),
    }
}

impl Imports {
    fn add(&mut self, engine: &Engine, path: ImportPath, import: String, item: ComponentItem) -> Result<()> {
        self.count += usize::from(matches!(item, ComponentItem::ComponentFunc(_) | ComponentItem::Resource(_)));
        ensure!(self.count <= MAX_IMPORTS, "it imports more than {MAX_IMPORTS} functions and resources");
        ensure!(import.len() <= MAX_NAME_SIZE, "the name of an import has more than {MAX_NAME_SIZE} bytes");
        match item {
            ComponentItem::ComponentFunc(_) => {
                self.functions.entry(path).or_insert(import);
            }
            ComponentItem::Resource(resource) if self.resources.iter().all(|(_, other)| *other != resource) => {
                self.resources.push((path, resource));
            }
            ComponentItem::ComponentInstance(instance) => {
                let instances = [path.0, vec![path.1]].concat();
                for (name, export) in instance.exports(engine) {
                    self.add(engine, (instances.clone(), name.into()), format!("{import}#{name}"), export.ty)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
