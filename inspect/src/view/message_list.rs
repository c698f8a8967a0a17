//! Takes a model request apart into its settings and the items of its message list, and reads some of those items.

use std::collections::BTreeMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};
use verbatim_format::text::bytes_without_bom;
use verbatim_providers::{Api, Block, Message, Request, RequestView, Role, parse_json, read_request, row};

use super::agents;
use super::mend::{ERASED, Fragment, Mended, mend};

/// The keys under which the APIs hold what a message or one of its parts says.
const LIST_KEYS: [&str; 3] = ["content", "parts", "blocks"];
const TEXT_KEYS: [&str; 3] = ["text", "content", "output"];

/// One element of a request's message list.
pub(super) struct Item {
    /// Its JSON, in which numbers keep every digit.
    json: String,
    pub value: Value,
    /// Its offset in the body, unless its start is erased.
    pub start: Option<u64>,
    pub is_intact: bool,
    pub is_from_model: bool,
}

impl Item {
    fn new(api: Option<Api>, json: &str, place: Option<(u64, bool)>) -> Option<Self> {
        let value = parse_json(json.as_bytes()).ok().filter(Value::is_object)?;
        let start = place.map(|(start, _)| start);
        let is_intact = place.is_some_and(|(_, is_intact)| is_intact);
        let mut item = Self { json: json.into(), value, start, is_intact, is_from_model: false };
        let value = agents::as_plain_item(&item.value);
        item.update(api, value);
        Some(item)
    }

    fn update(&mut self, api: Option<Api>, value: Option<Value>) {
        if let Some(value) = value {
            self.json = value.to_string();
            self.value = value;
        }
        let role = self.value["role"].as_str();
        self.is_from_model = match api {
            Some(api) => (row(api).is_from_model)(role, self.value["type"].as_str().unwrap_or_default()),
            None => role == Some("assistant"),
        };
    }

    pub fn is_system(&self) -> bool {
        matches!(self.value["role"].as_str(), Some("system" | "developer"))
    }

    /// Gives back the keys and the role that an erasure took. The user's and the model's messages take turns.
    fn restore(&mut self, api: Option<Api>, is_before_user: bool) {
        let mut value = self.value.clone();
        restore_keys(&mut value);
        if value["role"].is_null() && value["type"].is_null() {
            value["role"] = if is_before_user { "assistant" } else { "user" }.into();
        }
        self.update(api, Some(value));
    }
}

fn restore_keys(message: &mut Value) {
    let Some(fields) = message.as_object_mut() else { return };
    let lost = fields.iter().find(|(key, _)| key.starts_with(ERASED)).map(|(_, value)| value.clone());
    let Some(mut lost) = lost.filter(|lost| lost.is_array() || lost.is_string()) else { return };
    // A text whose key is erased may be an id or a setting, so it must not pass for someone's words.
    if let Value::String(text) = &mut lost
        && !text.starts_with(ERASED)
    {
        text.insert_str(0, ERASED);
    }
    if let Some(part) = lost.get_mut(0).filter(|part| part.is_object()) {
        restore_keys(part);
        if part["type"].is_null() && part["text"].is_string() {
            part["type"] = "text".into();
        }
    }
    for key in if lost.is_array() { LIST_KEYS } else { TEXT_KEYS } {
        fields.entry(key).or_insert_with(|| lost.clone());
    }
}

/// A request whose messages are not yet read. With no API, it is in the neutral form that a `model` step stores.
pub(super) struct SplitRequest {
    api: Option<Api>,
    /// Everything but the message list, as JSON.
    fields: BTreeMap<String, String>,
    pub items: Vec<Item>,
    /// The offset in the body at which the first item begins, if that is not erased.
    pub list_start: Option<u64>,
}

type Fields<'a> = BTreeMap<String, &'a RawValue>;

fn list_key(api: Option<Api>) -> &'static str {
    api.map_or("messages", |api| row(api).message_list_key)
}

fn wrapper_key(api: Option<Api>) -> Option<&'static str> {
    row(api?).wrapper_key
}

/// How a request that has nothing but its messages begins.
pub(super) fn bare_head(api: Option<Api>) -> String {
    format!("{{\"{}\":[", list_key(api))
}

/// The items of a list that has messages among them, for a request in which the list's own key may be erased.
fn stray_items(list: &RawValue) -> Vec<&RawValue> {
    let mut items: Vec<&RawValue> = serde_json::from_str(list.get()).unwrap_or_default();
    let is_message = |item: &&RawValue| {
        let fields = serde_json::from_str::<Fields>(item.get()).unwrap_or_default();
        let has_parts = fields.iter().any(|(key, value)| key.starts_with(ERASED) && value.get().starts_with("[{"));
        has_parts || fields.contains_key("role") || fields.contains_key("call_id")
    };
    items.split_off(items.iter().position(is_message).unwrap_or(items.len()))
}

impl SplitRequest {
    /// Returns `None` if the bytes are not a request.
    pub fn new(api: Option<Api>, fragments: Vec<Fragment>) -> Option<Self> {
        let is_damaged = fragments.len() > 1;
        let has_key = |key: &str| memchr::memmem::find(&fragments[0].bytes, format!("\"{key}\":").as_bytes()).is_some();
        let is_wrapped = is_damaged && wrapper_key(api).is_some_and(has_key);
        let mended = mend(fragments, 3 + usize::from(is_wrapped));
        let mut fields: Fields = serde_json::from_slice(bytes_without_bom(&mended.json)).ok()?;
        if let Some(wrapped) = wrapper_key(api).and_then(|key| fields.remove(key)) {
            fields.extend(serde_json::from_str::<Fields>(wrapped.get()).ok()?);
        }
        let mut request = Self { api, fields: BTreeMap::new(), items: Vec::new(), list_start: None };
        match fields.remove(list_key(api)) {
            Some(text) if text.get().starts_with('"') => {
                let message = format!(r#"{{"role":"user","content":{text}}}"#);
                request.items.extend(Item::new(api, &message, None).map(|item| Item { is_intact: true, ..item }));
            }
            Some(list) => {
                request.add_items(&mended, serde_json::from_str(list.get()).ok()?);
                request.list_start = request.items.first().and_then(|first| first.start);
            }
            None if is_damaged => {
                let mut items: Vec<_> = fields.values().flat_map(|list| stray_items(list)).collect();
                items.sort_by_key(|item| item.get().as_ptr());
                request.add_items(&mended, items);
            }
            None => {}
        }
        let mut is_before_user = false;
        for item in request.items.iter_mut().rev() {
            if !item.is_intact {
                item.restore(api, is_before_user);
            }
            is_before_user = !item.is_from_model && !item.is_system();
        }
        fields.retain(|key, _| !key.starts_with(ERASED));
        request.fields = fields.into_iter().map(|(key, value)| (key, value.get().into())).collect();
        Some(request)
    }

    fn add_items(&mut self, mended: &Mended, items: Vec<&RawValue>) {
        for json in items.into_iter().map(RawValue::get) {
            let place = mended.locate(json.as_ptr().addr() - mended.json.as_ptr().addr(), json.len());
            self.items.extend(Item::new(self.api, json, place));
        }
    }

    /// The JSON of a setting, unless it is missing or empty.
    pub fn field(&self, key: &str) -> Option<&str> {
        self.fields.get(key).map(String::as_str).filter(|json| !matches!(*json, "null" | "[]"))
    }

    /// The model and the system prompt. The tools are left unread, since they are long and come with every request.
    pub fn read_head(&self) -> Result<RequestView, String> {
        self.read(|key| key != "tools", &[])
    }

    pub fn read_all(&self) -> Result<RequestView, String> {
        self.read(|_| true, &self.items)
    }

    pub fn read_items(&self, items: &[Item]) -> Vec<Message> {
        if items.is_empty() {
            return Vec::new();
        }
        self.read(|_| false, items).map(|view| view.request.messages).unwrap_or_default()
    }

    fn read(&self, is_wanted: fn(&str) -> bool, items: &[Item]) -> Result<RequestView, String> {
        let Some(api) = self.api else {
            let field = |key| self.field(key).filter(|_| is_wanted(key)).unwrap_or_default();
            let options = serde_json::from_str(field("options")).unwrap_or_default();
            let tools = serde_json::from_str(field("tools")).unwrap_or_default();
            let messages = items.iter().filter_map(|item| neutral_message(&item.value)).collect();
            return Ok(RequestView { model: None, request: Request { options, tools, messages } });
        };
        let wanted = self.fields.iter().filter(|(key, _)| is_wanted(key));
        let fields: String = wanted.map(|(key, value)| format!("{}:{value},", json!(key))).collect();
        let items: Vec<_> = items.iter().map(|item| item.json.as_str()).collect();
        read_request(api, format!("{{{fields}\"{}\":[{}]}}", list_key(self.api), items.join(",")).as_bytes())
    }
}

/// A tool's result or call that an erasure has cut keeps the fields that are left.
fn neutral_message(item: &Value) -> Option<Message> {
    let read_block = |block: &Value| {
        let (kind, fields) = block.as_object()?.iter().next()?;
        let mut whole = json!({"id": "", "name": ERASED, "arguments": ERASED, "content": ERASED, "is_error": false});
        match fields.as_object() {
            Some(fields) => whole.as_object_mut()?.extend(fields.clone()),
            None => whole = fields.clone(),
        }
        serde_json::from_value::<Block>(json!({kind: whole})).ok()
    };
    let role: Role = serde_json::from_value(item["role"].clone()).ok()?;
    Some(Message { role, blocks: item["blocks"].as_array()?.iter().filter_map(read_block).collect() })
}
