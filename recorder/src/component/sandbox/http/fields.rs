//! Headers and trailers.

use http::{HeaderName, HeaderValue};
use verbatim_format::http::Headers;
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::component::sandbox::bindings::wasi::http::types::{HeaderError, HostFields};
use crate::component::sandbox::{Guest, check_name_size};

/// Headers that control the connection, which only the host may do.
const FORBIDDEN: [&str; 10] = [
    "connection",
    "host",
    "http2-settings",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];

#[derive(Clone, Default)]
pub struct Fields {
    /// Names are lower case.
    pub(super) entries: Headers,
    is_immutable: bool,
}

type This = Resource<Fields>;
type HeaderResult<T = ()> = Result<Result<T, HeaderError>>;

impl Fields {
    pub(super) fn immutable(mut entries: Headers) -> Self {
        entries.retain(|(name, _)| !FORBIDDEN.contains(&name.as_str()));
        Self { entries, is_immutable: true }
    }

    /// Adds entries, after taking out those named `replaced`.
    fn change(&mut self, replaced: Option<&str>, mut added: Headers) -> HeaderResult {
        let size = |entries: &Headers| entries.iter().map(|(name, value)| name.len() + value.len() + 32).sum::<usize>();
        check_name_size(size(&self.entries) + size(&added) + replaced.map_or(0, str::len))?;
        if self.is_immutable {
            return Ok(Err(HeaderError::Immutable));
        }
        for name in added.iter().map(|(name, _)| name.as_str()).chain(replaced) {
            match HeaderName::try_from(name) {
                Ok(name) if FORBIDDEN.contains(&name.as_str()) => return Ok(Err(HeaderError::Forbidden)),
                Ok(_) => {}
                Err(_) => return Ok(Err(HeaderError::InvalidSyntax)),
            }
        }
        if added.iter().any(|(_, value)| HeaderValue::from_bytes(value).is_err()) {
            return Ok(Err(HeaderError::InvalidSyntax));
        }
        added.iter_mut().for_each(|(name, _)| name.make_ascii_lowercase());
        self.entries.retain(|(name, _)| !replaced.is_some_and(|replaced| name.eq_ignore_ascii_case(replaced)));
        self.entries.extend(added);
        Ok(Ok(()))
    }
}

impl HostFields for Guest {
    fn new(&mut self) -> Result<This> {
        self.push(Fields::default())
    }

    fn from_list(&mut self, entries: Headers) -> HeaderResult<This> {
        let mut fields = Fields::default();
        match fields.change(None, entries)? {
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
        self.table.get_mut(&this)?.change(Some(&name), added)
    }

    fn delete(&mut self, this: This, name: String) -> HeaderResult {
        self.set(this, name, Vec::new())
    }

    fn append(&mut self, this: This, name: String, value: Vec<u8>) -> HeaderResult {
        self.table.get_mut(&this)?.change(None, vec![(name, value)])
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
