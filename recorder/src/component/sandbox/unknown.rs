//! What a component gets from an import that the host does not offer. Replay depends on these answers.

use verbatim_format::{Answer, Call, Code, Op};
use wasmtime::Result;
use wasmtime::component::types::ComponentFunc;
use wasmtime::component::{Type, Val};

use super::{Guest, InstanceEnded};

/// The names that interfaces give to the error case for a refusal.
const REFUSAL_CASES: [&str; 3] = ["access-denied", "not-permitted", "permission-denied"];

impl Guest {
    /// Records the attempt, and returns the function's error. If no error of its type is true, the instance ends.
    pub(super) fn refuse_import(&mut self, import: &str, signature: &ComponentFunc, arguments: &[Val]) -> Result<Val> {
        self.effect(Call::new(Op::Import).target(import))?;
        let message = format!("Verbatim does not offer `{import}`");
        let error = match signature.results().next() {
            // The host cannot know what the function would have done with a resource.
            _ if arguments.iter().any(holds_resource) => None,
            Some(Type::Result(result)) => match result.err() {
                Some(kind) => refusal(&kind, &message).map(|error| Some(Box::new(error))),
                None => Some(None),
            },
            _ => None,
        };
        match error {
            Some(error) => Ok(Val::Result(Err(error))),
            None => Err(InstanceEnded(Answer::error(Code::UnknownImport, message)).into()),
        }
    }
}

/// Returns a value of an error type that says only that the call was refused, if the type has one.
fn refusal(kind: &Type, message: &str) -> Option<Val> {
    match kind {
        Type::String => Some(Val::String(message.into())),
        Type::Enum(cases) => cases.names().find(|name| REFUSAL_CASES.contains(name)).map(|name| Val::Enum(name.into())),
        Type::Variant(variant) => REFUSAL_CASES.into_iter().chain(["other"]).find_map(|name| {
            let payload = match variant.cases().find(|case| case.name == name)?.ty {
                None => None,
                Some(Type::String) => Some(Box::new(Val::String(message.into()))),
                Some(_) => return None,
            };
            Some(Val::Variant(name.into(), payload))
        }),
        _ => None,
    }
}

fn holds_resource(value: &Val) -> bool {
    match value {
        Val::Resource(_) => true,
        Val::List(items) | Val::Tuple(items) => items.iter().any(holds_resource),
        Val::Record(fields) => fields.iter().any(|(_, field)| holds_resource(field)),
        Val::Variant(_, inner) | Val::Option(inner) | Val::Result(Ok(inner) | Err(inner)) => {
            inner.as_deref().is_some_and(holds_resource)
        }
        _ => false,
    }
}
