//! Talks to one repository of a registry. This is the user's own traffic and not an agent's, so it is not recorded.
//!
//! `oci-client` only signs in. Its downloads would buffer a manifest of any size, and would give the registry's
//! credentials to a storage server that redirects to itself.

use anyhow::{Context, Result, bail, ensure};
use http::header::{ACCEPT, LOCATION};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use reqwest::redirect::Policy;
use reqwest::{Client, Proxy, RequestBuilder, Response};
use tokio::runtime::Runtime;
use verbatim_format::UserError;

use super::credentials::{self, Credentials};
use super::reference::{Reference, Sha256, is_loopback};
use super::transport::{ANSWER_TIMEOUT, CONNECT_TIMEOUT, NO_HTTPS, PLAIN_HTTP, USER_AGENT, cannot_reach, https_proxy};
use super::{MAX_MANIFEST, token};

const MAX_REDIRECTS: usize = 10;
const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE];

/// Its methods block, so it must not be used on a thread of another runtime.
pub(super) struct Connection<'a> {
    reference: &'a Reference,
    credentials: Credentials,
    /// It is None if the registry uses no tokens.
    token: Option<String>,
    client: Client,
    runtime: Runtime,
}

impl<'a> Connection<'a> {
    pub fn open(reference: &'a Reference) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let client = client_for(reference).context(NO_HTTPS)?;
        let credentials = credentials::find(reference);
        let token = runtime.block_on(token::ask(reference, &credentials))?;
        Ok(Self { reference, credentials, token, client, runtime })
    }

    /// Gets the manifest that has a digest, or else the one that has the reference's tag.
    pub fn manifest(&self, digest: Option<&Sha256>) -> Result<Vec<u8>> {
        let name = digest.map_or_else(|| self.reference.tag_or_latest().to_owned(), Sha256::to_string);
        let path = format!("manifests/{name}");
        let manifest = self.runtime.block_on(self.download(&path, MAX_MANIFEST, &|_, _| {}))?;
        manifest.with_context(|| format!("its manifest is over {} MiB", MAX_MANIFEST >> 20))
    }

    /// Gets a layer from the registry itself, whatever other URLs its manifest gives.
    pub fn layer(&self, digest: &Sha256, size: u64, progress: &dyn Fn(u64, u64)) -> Result<Vec<u8>> {
        let path = format!("blobs/{digest}");
        let layer = self.runtime.block_on(self.download(&path, size, progress))?;
        layer.context("its layer is larger than its manifest says")
    }

    /// Gives None as soon as more than `limit` bytes have come.
    async fn download(&self, path: &str, limit: u64, progress: &dyn Fn(u64, u64)) -> Result<Option<Vec<u8>>> {
        let mut response = self.get(path).await?;
        let mut bytes: Vec<u8> = Vec::new();
        let cut_short = "the registry's answer was cut short";
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url).context(cut_short)? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() as u64 > limit {
                return Ok(None);
            }
            progress(bytes.len() as u64, limit);
        }
        Ok(Some(bytes))
    }

    /// Follows redirects, and gives credentials only to the registry's own scheme, host and port.
    async fn get(&self, path: &str) -> Result<Response> {
        let mut url = self.reference.url(path)?;
        let registry = url.origin();
        for _ in 0..=MAX_REDIRECTS {
            ensure!(url.scheme() == "https" || (self.reference.is_on_loopback() && is_loopback(&url)), PLAIN_HTTP);
            let request = self.client.get(url.clone()).header(ACCEPT, MANIFEST_TYPES.join(", "));
            let request = if url.origin() == registry { self.authorize(request) } else { request };
            let response = request.send().await.map_err(|error| cannot_reach(self.reference, &error))?;
            match response.status().as_u16() {
                200 => return Ok(response),
                301 | 302 | 303 | 307 | 308 => {
                    let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok());
                    let next = location.and_then(|location| url.join(location).ok());
                    url = next.context("the registry redirected to no valid URL")?;
                }
                401 | 403 => return Err(self.credentials.refusal(self.reference)),
                404 => bail!(UserError::new("the registry does not have it", "check the name, tag and digest")),
                status => bail!("the registry answered with status {status}"),
            }
        }
        bail!("the registry redirected more than {MAX_REDIRECTS} times")
    }

    fn authorize(&self, request: RequestBuilder) -> RequestBuilder {
        match (&self.token, &self.credentials.auth) {
            (Some(token), _) => request.bearer_auth(token),
            (None, RegistryAuth::Basic(user, password)) => request.basic_auth(user, Some(password)),
            (None, _) => request,
        }
    }
}

fn client_for(reference: &Reference) -> reqwest::Result<Client> {
    let mut builder = Client::builder()
        .redirect(Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .read_timeout(ANSWER_TIMEOUT)
        .user_agent(USER_AGENT)
        .no_proxy();
    if let Some(proxy) = https_proxy(reference) {
        builder = builder.proxy(Proxy::https(proxy)?);
    }
    builder.build()
}
