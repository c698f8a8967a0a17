//! Finds the list of messages in the bytes of a model request, without parsing the messages' content.

use std::fmt;

use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use verbatim_providers::{Api, row};

/// Clients move cache marks among their last few messages, so reading must be able to resume before the latest answer.
const RESUME_POINTS: usize = 3;

/// Byte offsets in a request.
pub(super) struct MessageOffsets {
    /// Where the first message begins.
    pub first: usize,
    /// Where each of the model's last few answers begins, in order. An answer that ends the request is left out.
    pub answers: Vec<usize>,
}

impl MessageOffsets {
    /// With no `api`, the request is in the neutral form that a `model` step stores.
    pub fn locate(api: Option<Api>, request: &[u8]) -> Option<Self> {
        let key = api.map_or("messages", |api| row(api).message_list_key);
        let mut deserializer = serde_json::Deserializer::from_slice(request);
        let items = deserializer.deserialize_map(ListUnderKey(key)).ok()?;
        deserializer.end().ok()?;

        let offset = |item: &RawValue| item.get().as_ptr().addr() - request.as_ptr().addr();
        let backwards = items.iter().rev().map(|item| (offset(item), is_from_model(api, item)));
        let mut backwards = backwards.skip_while(|(_, is_answer)| *is_answer).peekable();
        let mut answers = Vec::new();
        while let Some((start, is_answer)) = backwards.next().filter(|_| answers.len() < RESUME_POINTS) {
            if is_answer && backwards.peek().is_none_or(|(_, follows_answer)| !follows_answer) {
                answers.insert(0, start);
            }
        }
        Some(Self { first: offset(items.first()?), answers })
    }
}

/// The request without the messages that come before the model's last answer.
pub(super) fn without_history(request: Vec<u8>, offsets: Option<&MessageOffsets>) -> Vec<u8> {
    match offsets.and_then(|offsets| Some((offsets.first, *offsets.answers.last()?))) {
        Some((first, last)) => [&request[..first], &request[last..]].concat(),
        None => request,
    }
}

fn is_from_model(api: Option<Api>, item: &RawValue) -> bool {
    #[derive(Deserialize)]
    struct Labels {
        role: Option<String>,
        #[serde(default, rename = "type")]
        item_type: String,
    }
    serde_json::from_str(item.get()).is_ok_and(|Labels { role, item_type }| match api {
        Some(api) => (row(api).is_from_model)(role.as_deref(), &item_type),
        None => role.as_deref() == Some("assistant"),
    })
}

/// Takes the items of the list under one key of an object, in a single pass.
struct ListUnderKey(&'static str);

impl<'de> Visitor<'de> for ListUnderKey {
    type Value = Vec<&'de RawValue>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "an object with a list under `{}`", self.0)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<Self::Value, A::Error> {
        let mut list = None;
        while let Some(key) = fields.next_key::<String>()? {
            if key != self.0 {
                fields.next_value::<IgnoredAny>()?;
            } else if list.replace(fields.next_value()?).is_some() {
                return Err(A::Error::duplicate_field(self.0));
            }
        }
        list.ok_or_else(|| A::Error::missing_field(self.0))
    }
}
