//! Headers and trailers.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use verbatim_format::http::Headers;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::component::sandbox::bindings::wasi::http::types::{HeaderError, HostFields};
use crate::component::sandbox::{Guest, check_name_size};

/// Headers that control the connection, which only the host may do.
const FORBIDDEN: [&str; 9] = [
    "connection",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "transfer-encoding",
    "upgrade",
];

fn is_forbidden(name: &str, is_first_release: bool) -> bool {
    FORBIDDEN.contains(&name) || is_first_release && name == "te"
}

/// Changes entries as wasmtime does, which keeps the values of one name together and allows one length in digits.
/// Returns None if that makes them invalid.
fn change_grouped(entries: &Headers, replaced: Option<&str>, added: Headers) -> Option<Headers> {
    let mut map = HeaderMap::<Vec<u8>>::default();
    for (name, value) in entries {
        map.try_append(HeaderName::try_from(name).ok()?, value.clone()).ok()?;
    }
    if let Some(name) = replaced {
        map.remove(name);
    }
    for (name, mut value) in added {
        let name = HeaderName::try_from(name).ok()?;
        if name == header::CONTENT_LENGTH {
            let is_valid = value.iter().all(u8::is_ascii_digit) && !map.contains_key(&name);
            let length: u64 = str::from_utf8(&value).ok().filter(|_| is_valid)?.parse().ok()?;
            value = length.to_string().into_bytes();
        }
        map.try_append(name, value).ok()?;
    }
    Some(map.iter().map(|(name, value)| (name.to_string(), value.clone())).collect())
}

#[derive(Clone, Default)]
pub struct Fields {
    /// Names are lower case.
    pub(super) entries: Headers,
    is_immutable: bool,
}

type This = Resource<Fields>;
type HeaderResult<T = ()> = Result<Result<T, HeaderError>>;

impl Fields {
    /// Adds entries, after taking out those named `replaced`.
    fn change(&mut self, replaced: Option<&str>, mut added: Headers, is_first_release: bool) -> HeaderResult {
        let size = |entries: &Headers| entries.iter().map(|(name, value)| name.len() + value.len() + 32).sum::<usize>();
        check_name_size(size(&self.entries) + size(&added) + replaced.map_or(0, str::len))?;
        if self.is_immutable {
            return Ok(Err(HeaderError::Immutable));
        }
        for name in added.iter().map(|(name, _)| name.as_str()).chain(replaced) {
            match HeaderName::try_from(name) {
                Ok(name) if is_forbidden(name.as_str(), is_first_release) => return Ok(Err(HeaderError::Forbidden)),
                Ok(_) => {}
                Err(_) => return Ok(Err(HeaderError::InvalidSyntax)),
            }
        }
        if added.iter().any(|(_, value)| HeaderValue::from_bytes(value).is_err()) {
            return Ok(Err(HeaderError::InvalidSyntax));
        }
        if !is_first_release {
            let changed = change_grouped(&self.entries, replaced, added);
            return Ok(changed.map(|entries| self.entries = entries).ok_or(HeaderError::InvalidSyntax));
        }
        added.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
        self.entries.retain(|(name, _)| !replaced.is_some_and(|replaced| name.eq_ignore_ascii_case(replaced)));
        self.entries.extend(added);
        Ok(Ok(()))
    }
}

impl Guest {
    pub(super) fn immutable_fields(&mut self, mut entries: Headers) -> Result<This> {
        entries.retain(|(name, _)| !is_forbidden(name, self.is_first_release));
        self.push(Fields { entries, is_immutable: true })
    }
}

impl HostFields for Guest {
    fn new(&mut self) -> Result<This> {
        self.push(Fields::default())
    }

    fn from_list(&mut self, entries: Headers) -> HeaderResult<This> {
        let mut fields = Fields::default();
        match fields.change(None, entries, self.is_first_release)? {
            Ok(()) => self.push(fields).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    fn get(&mut self, this: This, name: String) -> Result<Vec<Vec<u8>>> {
        check_name_size(name.len())?;
        let entries = self.table.get(&this)?.entries.iter();
        Ok(entries.filter(|(own, _)| own.eq_ignore_ascii_case(&name)).map(|(_, value)| value.clone()).collect())
    }

    fn has(&mut self, this: This, name: String) -> Result<bool> {
        Ok(!self.get(this, name)?.is_empty())
    }

    fn set(&mut self, this: This, name: String, values: Vec<Vec<u8>>) -> HeaderResult {
        check_name_size(values.len().saturating_mul(name.len()))?;
        let added = values.into_iter().map(|value| (name.clone(), value)).collect();
        self.table.get_mut(&this)?.change(Some(&name), added, self.is_first_release)
    }

    fn delete(&mut self, this: This, name: String) -> HeaderResult {
        self.set(this, name, Vec::new())
    }

    fn append(&mut self, this: This, name: String, value: Vec<u8>) -> HeaderResult {
        self.table.get_mut(&this)?.change(None, vec![(name, value)], self.is_first_release)
    }

    fn entries(&mut self, this: This) -> Result<Headers> {
        Ok(self.table.get(&this)?.entries.clone())
    }

    fn clone(&mut self, this: This) -> Result<This> {
        let entries = self.entries(this)?;
        self.push(Fields { entries, is_immutable: false })
    }

    fn drop(&mut self, this: This) -> Result<()> {
        self.discard(this)
    }
}
