//! A prefix of a bucket, with blocking calls that many threads may make at once.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use http::{HeaderMap, HeaderValue, header};
use object_store::aws::AmazonS3;
use object_store::client::HttpError;
use object_store::multipart::{MultipartStore, PartId};
use object_store::path::Path as Key;
use object_store::{ClientOptions, Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use verbatim_format::{UserError, os};
use verbatim_inspect::view::one_line;

use super::{odd_keys, settings};

const SCHEME: &str = "s3://";
/// Data is transferred in parts of this size, so an interruption loses at most one part.
pub(super) const PART_SIZE: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;

/// A client for one prefix of one bucket.
pub struct Bucket {
    name: String,
    prefix: Key,
    store: AmazonS3,
    /// object_store cannot make the end of a multipart upload conditional, so this client adds the condition to every
    /// request.
    conditional_store: AmazonS3,
    runtime: tokio::runtime::Runtime,
    /// After one request has run out of retries, the rest fail at once.
    is_down: AtomicBool,
}

/// An object in a bucket.
#[derive(Clone)]
pub struct Object {
    /// Its `s3://` URL.
    pub url: String,
    pub(super) meta: ObjectMeta,
}

impl Object {
    pub(super) fn name(&self) -> &str {
        self.meta.location.filename().unwrap_or_default()
    }

    /// The folder with this name beside the one that holds the object.
    pub(super) fn folder_beside(&self, name: &str) -> Key {
        self.meta.location.parent().and_then(|folder| folder.parent()).unwrap_or_default().join(name)
    }

    /// Identifies this version of the object. The tag's quotes are removed, since listings and responses quote it
    /// differently.
    pub(super) fn version(&self) -> Option<String> {
        Some(format!("{} {} {}", self.url, self.meta.size, self.meta.e_tag.as_ref()?.trim_matches('"')))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    Missing,
    Taken,
    Forbidden,
    Down,
    Other,
}

/// object_store's errors repeat their causes, so only the innermost is kept.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Failure {
    cause: Cause,
    message: String,
}

impl Failure {
    fn new(what: &str, error: &Error) -> Self {
        let chain: Vec<_> =
            std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source()).collect();
        let root = one_line(&chain[chain.len() - 1].to_string(), 400);
        let cause = match error {
            Error::NotFound { .. } => Cause::Missing,
            Error::AlreadyExists { .. } | Error::Precondition { .. } => Cause::Taken,
            _ if chain.iter().any(|cause| cause.is::<HttpError>()) => Cause::Down,
            // A listing's errors have no kind of their own.
            _ if root.contains("403 Forbidden") || root.contains("401 Unauthorized") => Cause::Forbidden,
            _ => Cause::Other,
        };
        let advice = match cause {
            Cause::Down => "; the storage does not answer, so check AWS_ENDPOINT_URL and run this again",
            Cause::Forbidden => "; check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and what they are allowed",
            _ if root.contains("NoSuchBucket") => "; create the bucket, or correct its name",
            _ if root.contains("region") || root.contains("PermanentRedirect") => "; set AWS_REGION to the bucket's",
            Cause::Missing | Cause::Taken | Cause::Other => "",
        };
        Self { cause, message: format!("{what}: {}{advice}", root.trim_end_matches(':')) }
    }
}

fn has_cause(cause: Cause, error: &anyhow::Error) -> bool {
    error.downcast_ref::<Failure>().is_some_and(|failure| failure.cause == cause)
}

impl Bucket {
    /// Whether a name that the user gave is a bucket's URL, and not a path.
    pub fn is_url(name: &Path) -> bool {
        name.to_str().is_some_and(|name| name.starts_with(SCHEME))
    }

    /// Makes a client for `s3://BUCKET/PREFIX`, with the settings in the `AWS_` variables.
    pub fn open(url: &str) -> Result<Self> {
        let location = url.strip_prefix(SCHEME).map(|rest| rest.split_once('/').unwrap_or((rest, "")));
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter))
        };
        let (name, prefix) = location
            .filter(|(name, _)| is_name(name))
            .with_context(|| format!("`{url}` is not of the form s3://BUCKET/PREFIX"))?;
        let prefix = Key::parse(prefix).with_context(|| format!("the prefix of {url} cannot be used"))?;
        let variables: Vec<_> = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        let client = |options| {
            anyhow::Ok(
                settings::builder(&variables, options)?
                    .with_bucket_name(name)
                    .with_http_connector(odd_keys::Connector)
                    .build()?,
            )
        };
        let if_new = HeaderMap::from_iter([(header::IF_NONE_MATCH, HeaderValue::from_static("*"))]);
        Ok(Self {
            name: name.into(),
            prefix,
            store: client(ClientOptions::new())?,
            conditional_store: client(ClientOptions::new().with_default_headers(if_new))?,
            runtime: tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?,
            is_down: AtomicBool::new(false),
        })
    }

    pub(super) fn key(&self, relative: &str) -> Key {
        relative.split('/').fold(self.prefix.clone(), Key::join)
    }

    pub(super) fn url(&self, key: &Key) -> String {
        format!("{SCHEME}{}/{}", self.name, odd_keys::original(key).unwrap_or_else(|| key.to_string()))
    }

    fn object(&self, meta: ObjectMeta) -> Object {
        Object { url: self.url(&meta.location), meta }
    }

    fn request<T>(&self, action: &str, key: &Key, request: impl Future<Output = Result<T, Error>>) -> Result<T> {
        let failed = format!("cannot {action} {}", self.url(key));
        ensure!(!self.is_down.load(Ordering::Relaxed), "{failed}: the storage does not answer");
        self.runtime.block_on(request).map_err(|error| {
            let failure = Failure::new(&failed, &error);
            self.is_down.fetch_or(failure.cause == Cause::Down, Ordering::Relaxed);
            failure.into()
        })
    }

    /// Lists every object beneath the prefix, or the one journal that the prefix names.
    pub(super) fn list(&self) -> Result<Vec<Object>> {
        if self.prefix.extension() == Some("vbj") {
            return Ok(self.find(&self.prefix)?.into_iter().collect());
        }
        self.list_beneath(&self.prefix)
    }

    pub(super) fn list_beneath(&self, folder: &Key) -> Result<Vec<Object>> {
        let found: Vec<_> = self.request("list", folder, self.store.list(Some(folder)).try_collect())?;
        Ok(found.into_iter().map(|meta| self.object(meta)).collect())
    }

    /// Lists the journals beneath the prefix, and fails if there is none.
    pub fn journals(&self) -> Result<Vec<Object>> {
        let mut objects = self.list()?;
        objects.retain(|object| object.name().ends_with(".vbj"));
        ensure!(!objects.is_empty(), "{} holds no .vbj journal", self.url(&self.prefix));
        Ok(objects)
    }

    pub(super) fn find(&self, key: &Key) -> Result<Option<Object>> {
        match self.request("look for", key, self.store.head(key)) {
            Err(error) if has_cause(Cause::Missing, &error) => Ok(None),
            found => Ok(Some(self.object(found?))),
        }
    }

    /// Hands over the bytes from `offset` on, and fails if the object changes meanwhile.
    pub(super) fn read(
        &self,
        object: &Object,
        offset: u64,
        mut take: impl FnMut(&[u8]) -> std::io::Result<()>,
    ) -> Result<()> {
        let ObjectMeta { location, size, e_tag, .. } = &object.meta;
        ensure!(
            odd_keys::original(location).is_none(),
            UserError::new(
                format!("cannot read {}: its key has an empty, `.` or `..` part, or a control character", object.url),
                "copy it to a key that has none"
            )
        );
        for start in (offset..*size).step_by(PART_SIZE as usize) {
            let range = start..start.saturating_add(PART_SIZE).min(*size);
            let options = GetOptions::new().with_range(Some(range.clone())).with_if_match(e_tag.clone());
            let bytes =
                self.request("read", location, async { self.store.get_opts(location, options).await?.bytes().await })?;
            ensure!(bytes.len() as u64 == range.end - start, "the storage cut {} short", object.url);
            take(&bytes).with_context(|| format!("cannot keep a copy of {}", object.url))?;
        }
        Ok(())
    }

    /// Reads a whole object, or returns None if it is larger than the limit.
    pub(super) fn read_whole(&self, object: &Object, limit: u64) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        (object.meta.size <= limit)
            .then(|| self.read(object, 0, |part| bytes.write_all(part)).map(|()| bytes))
            .transpose()
    }

    /// Downloads an object to a temporary file, which is removed when the result is dropped.
    pub fn fetch(&self, object: &Object) -> Result<tempfile::TempPath> {
        let mut file = tempfile::Builder::new().suffix(".vbj").tempfile().context("cannot create a temporary file")?;
        self.read(object, 0, |part| file.write_all(part))?;
        Ok(file.into_temp_path())
    }

    /// Creates an object. Returns false if the name is taken.
    pub(super) fn create(&self, key: &Key, bytes: Vec<u8>) -> Result<bool> {
        match self.request("write", key, self.store.put_opts(key, bytes.into(), PutMode::Create.into())) {
            Err(error) if has_cause(Cause::Taken, &error) => Ok(false),
            created => created.map(|_| true),
        }
    }

    /// Creates an object from a file of any size, as `create` does. A multipart upload saves its state in `state_file`,
    /// so that it can be resumed.
    pub(super) fn upload(&self, key: &Key, source: &Path, state_file: &Path) -> Result<bool> {
        if source.metadata()?.len() <= PART_SIZE {
            return self.create(key, std::fs::read(source)?);
        }
        let saved: Option<(String, Vec<String>)> =
            std::fs::read(state_file).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let is_resumed = saved.is_some();
        let (id, tags) = match saved {
            Some(saved) => saved,
            None => (self.request("write", key, self.store.create_multipart(key))?, Vec::new()),
        };
        let uploaded = self.upload_parts(key, &id, tags, source, state_file);
        if uploaded.is_err() && self.is_down.load(Ordering::Relaxed) {
            return uploaded.map(|()| true);
        }
        std::fs::remove_file(state_file)?;
        let Err(error) = uploaded else { return Ok(true) };
        // If this fails too, the bucket's own rules clear the parts away.
        let _ = self.request("abandon", key, self.store.abort_multipart(key, &id));
        match (has_cause(Cause::Taken, &error), is_resumed) {
            (true, _) => Ok(false),
            // The storage may have forgotten the parts.
            (false, true) => self.upload(key, source, state_file),
            (false, false) => Err(error),
        }
    }

    fn upload_parts(
        &self,
        key: &Key,
        id: &String,
        mut tags: Vec<String>,
        source: &Path,
        state_file: &Path,
    ) -> Result<()> {
        let file = File::open(source)?;
        let size = file.metadata()?.len();
        let part = size.div_ceil(MAX_PARTS).max(PART_SIZE);
        loop {
            std::fs::write(state_file, serde_json::to_vec(&(id, &tags))?)?;
            let start = tags.len() as u64 * part;
            if start >= size {
                break;
            }
            let mut bytes = vec![0; part.min(size - start) as usize];
            os::read_exact_at(&file, &mut bytes, start)?;
            tags.push(self.request("write", key, self.store.put_part(key, id, tags.len(), bytes.into()))?.content_id);
        }
        let parts = tags.into_iter().map(|content_id| PartId { content_id }).collect();
        self.request("write", key, self.conditional_store.complete_multipart(key, id, parts)).map(drop)
    }
}
