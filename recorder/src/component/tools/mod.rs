//! A component's exported functions as tools that take and give JSON. `docs/reference/components.md` has the mapping.

mod descriptions;
mod earlier_schema;
mod from_json;
mod schema;
mod to_json;

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use verbatim_format::{Call, Digest, Op};
use verbatim_providers::{Tool, ToolCall, parse_json};
use wasmtime::component::types::{ComponentFunc, ComponentItem};
use wasmtime::component::{Component, ComponentExportIndex, Type, Val};

pub use self::descriptions::Descriptions;
pub(crate) use self::to_json::result_answer;

const MAX_TOOL_NAME: usize = 64;

/// An exported function that can be called with JSON.
pub struct Function {
    /// The name that journals store: the function's own, or `interface.name` if the component has two of that name.
    pub label: String,
    /// The interface that exports it, under which its description is looked up.
    pub interface: Option<String>,
    name: String,
    pub(crate) index: ComponentExportIndex,
    parameters: Vec<(String, Type)>,
    pub(crate) result: Option<Type>,
}

/// The functions that a component exports.
#[derive(Default)]
pub struct Functions {
    /// The functions that can be called with JSON.
    pub callable: Vec<Function>,
    /// The names of functions whose parameters or result JSON cannot hold.
    pub skipped: Vec<String>,
}

impl Functions {
    pub(crate) fn of(component: &Component) -> Self {
        let engine = component.engine();
        let mut functions = Self::default();
        for (name, export) in component.component_type().exports(engine) {
            match export.ty {
                ComponentItem::ComponentFunc(signature) => functions.add(component, None, name, &signature),
                // componentize-py exports this to start its own interpreter.
                ComponentItem::ComponentInstance(_) if name == "exports" => {}
                ComponentItem::ComponentInstance(instance) => {
                    for (inner, export) in instance.exports(engine) {
                        if let ComponentItem::ComponentFunc(signature) = export.ty {
                            functions.add(component, Some(name), inner, &signature);
                        }
                    }
                }
                _ => {}
            }
        }
        let mut uses = HashMap::<_, usize>::new();
        for function in &functions.callable {
            *uses.entry(function.name.clone()).or_default() += 1;
        }
        for function in functions.callable.iter_mut().filter(|function| uses[&function.name] > 1) {
            if let Some(interface) = &function.interface {
                function.label = format!("{interface}.{}", function.name);
            }
        }
        functions
    }

    fn add(&mut self, component: &Component, interface: Option<&str>, name: &str, signature: &ComponentFunc) {
        let parameters: Vec<_> = signature.params().map(|(name, kind)| (name.to_owned(), kind)).collect();
        let result = signature.results().next();
        let fits_json = parameters.iter().map(|(_, kind)| kind).chain(&result).all(|kind| schema::of(kind).is_some());
        let instance = interface.and_then(|interface| component.get_export_index(None, interface));
        match component.get_export_index(instance.as_ref(), name).filter(|_| fits_json && !name.starts_with('[')) {
            Some(index) => {
                let interface = interface.map(|interface| short_name(interface).to_owned());
                self.callable.push(Function {
                    label: name.into(),
                    interface,
                    name: name.into(),
                    index,
                    parameters,
                    result,
                });
            }
            None => self.skipped.push(name.into()),
        }
    }

    /// Finds a callable function by its label.
    pub fn find(&self, label: &str) -> Option<&Function> {
        self.callable.iter().find(|function| function.label == label)
    }

    /// Finds the `run` function of the `harness` world.
    pub fn harness_entry(&self) -> Option<&Function> {
        self.callable.iter().find(|function| {
            let gives_error_text = matches!(&function.result, Some(Type::Result(result))
                if result.ok().is_none() && result.err() == Some(Type::String));
            function.label == "run" && matches!(function.parameters[..], [(_, Type::String)]) && gives_error_text
        })
    }
}

/// Drops an interface's package and version, so that `wasi:http/types@0.2.0` becomes `types`.
fn short_name(interface: &str) -> &str {
    let unversioned = interface.split('@').next().unwrap_or(interface);
    unversioned.rsplit('/').next().unwrap_or(unversioned)
}

/// A function with the values to call it with.
pub struct Invocation<'a> {
    pub(crate) function: &'a Function,
    pub(crate) arguments: Vec<Val>,
}

impl Function {
    /// Returns the name that a model sees. Providers accept at most 64 letters, digits, `_` and `-`.
    pub fn tool_name(&self, component: &str) -> String {
        let name = format!("{component}__{}", self.label.replace('.', "__"));
        if name.len() <= MAX_TOOL_NAME {
            return name;
        }
        format!("{name:.55}_{:.8}", Digest::of(name.as_bytes()))
    }

    /// Describes the function to a model. Its signature stands in for a missing description.
    pub fn as_tool(&self, component: &str, descriptions: &Descriptions) -> Tool {
        let described = descriptions.of(self.interface.as_deref(), &self.name);
        let fields = self.parameters.iter().map(|(name, kind)| (name.as_str(), kind.clone()));
        Tool {
            name: self.tool_name(component),
            description: described.map_or_else(|| self.signature(), str::to_owned),
            parameters: schema::of_fields(fields).expect("a callable function is plain").to_string(),
        }
    }

    /// Returns the schema of the parameters as version 0.1.0 wrote it in its journals.
    pub fn earlier_parameters(&self) -> String {
        let fields = self.parameters.iter().map(|(name, kind)| (name.as_str(), kind.clone()));
        earlier_schema::of_fields(fields).expect("a callable function is plain").to_string()
    }

    /// Returns the function's signature in WIT notation.
    pub fn signature(&self) -> String {
        let parameters: Vec<_> =
            self.parameters.iter().map(|(name, kind)| format!("{name}: {}", schema::wit_name(kind))).collect();
        let result = self.result.as_ref().map(|kind| format!(" -> {}", schema::wit_name(kind)));
        format!("{}({}){}", self.label, parameters.join(", "), result.unwrap_or_default())
    }

    /// Prepares a call with JSON arguments. The error is written for the model to read.
    pub fn with_json(&self, arguments: &[u8]) -> Result<Invocation<'_>, String> {
        let value = match arguments.trim_ascii() {
            [] => Value::Object(Map::new()),
            arguments => parse_json(arguments).map_err(|error| format!("the arguments are not JSON: {error}"))?,
        };
        let fields = self.parameters.iter().map(|(name, kind)| (name.as_str(), kind.clone()));
        let fields = from_json::fields(fields.collect(), value)
            .map_err(|error| format!("{error}; the function is {}", self.signature()))?;
        Ok(Invocation { function: self, arguments: fields.into_iter().map(|(_, value)| value).collect() })
    }

    /// Prepares a call of a harness's `run`, whose one argument is its settings.
    pub fn with_settings(&self, settings: &[u8]) -> Invocation<'_> {
        Invocation { function: self, arguments: vec![Val::String(String::from_utf8_lossy(settings).into_owned())] }
    }
}

/// Builds the effect for a tool call. The host fills in the target later.
pub fn tool_call(call: ToolCall) -> Call {
    Call::new(Op::Tool).detail(json!({"id": call.id, "name": call.name}).to_string()).data(call.arguments)
}

/// Returns the tool name that the caller asked for.
pub fn requested_name(call: &Call) -> String {
    let detail: Value = serde_json::from_slice(&call.detail).unwrap_or_default();
    detail["name"].as_str().unwrap_or_default().to_owned()
}
