//! Takes the ids and times out of the HTTP calls of a session, so that two recordings of the same calls are equal.
//!
//! Unlike `diff`, it keeps every id that no reply gave, since a replay would compare that.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use verbatim_providers::{Positions, Variation, row};

use super::ignored::{Normaliser, RESPONSE_HEADERS, for_each_field, respell_json};
use super::stream;
use crate::compare::body;
use crate::exact_json;
use crate::exchange::Exchange;

/// The ids, times and token counts among a response's headers that `diff` does compare. A value that the client sends
/// back in `If-None-Match` or the like is compared as part of that request.
const ID_HEADERS: &[&str] = &["etag", "last-modified", "mcp-session-id", "x-amzn-bedrock-*"];

/// Names each id after the request whose reply gave it, so that the order of parallel calls makes no difference.
#[derive(Default)]
pub struct IdRenamer {
    names: HashMap<String, String>,
}

impl IdRenamer {
    /// The method and URL, in which a reply may be fetched by its id.
    pub fn target(&self, exchange: &Exchange) -> String {
        let segments =
            exchange.target.split('/').map(|segment| self.names.get(segment).map_or(segment, String::as_str));
        segments.collect::<Vec<_>>().join("/")
    }

    /// Renames the ids in the parsed body of the request.
    pub fn rename_in_request(&self, exchange: &Exchange, request: &mut Value) {
        if let Some(api) = exchange.api() {
            rename(row(api).varying.request, request, &mut |_, id| self.names.get(id).cloned());
        }
    }

    /// The response as a value. `request` identifies what was asked, and goes into the names of new ids.
    pub fn response(&mut self, exchange: &Exchange, request: &str) -> Value {
        let Some(head) = &exchange.head else { return Value::Null };
        let Some(api) = exchange.api() else {
            let ignored = [RESPONSE_HEADERS, ID_HEADERS].concat();
            let headers = Normaliser::default().headers("", &ignored, &head.encoded_headers());
            return json!([head.status, headers, body(&exchange.response, true)]);
        };
        let varying = &row(api).varying;
        let mut new_names = HashMap::new();
        let mut name = |variation: Variation, id: &str| {
            if variation != Variation::NewId {
                return self.names.get(id).cloned();
            }
            let next = exact_json::marked(format!("id {} of {request}", new_names.len()));
            Some(new_names.entry(id.to_owned()).or_insert(next).clone())
        };
        let events = stream::events(&exchange.response);
        let is_stream = events.is_some();
        let mut values = events.unwrap_or_else(|| vec![body(&exchange.response, true)]);
        values.iter_mut().for_each(|value| rename(varying.reply, value, &mut name));
        if is_stream {
            values = stream::join(&varying.stream, values);
        }
        values.iter_mut().for_each(|value| respell_json(varying.reply, value));
        self.names.extend(new_names);
        json!([head.status, is_stream, values])
    }
}

/// Removes the values that vary freely, and replaces each id that has a name.
fn rename(positions: Positions, value: &mut Value, name: &mut dyn FnMut(Variation, &str) -> Option<String>) {
    for (variation, paths) in positions.iter().filter(|(variation, _)| *variation != Variation::Json) {
        let mut visit = |fields: &mut Map<String, Value>, key: &str| {
            if *variation == Variation::Any {
                fields.shift_remove(key);
            } else if let Some(new) =
                fields[key].as_str().filter(|id| !id.is_empty()).and_then(|id| name(*variation, id))
            {
                fields[key] = new.into();
            }
        };
        paths.iter().for_each(|path| for_each_field(value, path, &mut visit));
    }
}
