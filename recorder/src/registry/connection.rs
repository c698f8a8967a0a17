//! Talks to one repository of a registry. This is the user's own traffic and not an agent's, so it is not recorded.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, ensure};
use futures_util::StreamExt;
use hyper_util::client::proxy::matcher::Matcher;
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Failure, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::{Client, RegistryOperation};
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use verbatim_format::UserError;
use verbatim_format::text::{inert_line, shorten};

use super::MAX_MANIFEST;
use super::credentials::{self, Credentials};
use super::reference::{Reference, Sha256};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The longest wait for a token, for a whole manifest, or for the next bytes of a layer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const MANIFEST_TYPES: [&str; 4] =
    [OCI_IMAGE_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, IMAGE_MANIFEST_LIST_MEDIA_TYPE];

/// Its methods block, so it must not be used on a thread of another runtime.
pub(super) struct Connection<'a> {
    reference: &'a Reference,
    credentials: Credentials,
    client: Client,
    /// The client follows any redirect and asks any token server, and has no setting against plain HTTP. So this is
    /// its proxy for plain HTTP, which reads nothing and ends the pull.
    plain_http: TcpListener,
    runtime: Runtime,
}

impl<'a> Connection<'a> {
    pub fn open(reference: &'a Reference) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let plain_http = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let is_on_loopback = reference.is_on_loopback();
        let client = Client::try_from(ClientConfig {
            protocol: if is_on_loopback { ClientProtocol::Http } else { ClientProtocol::Https },
            connect_timeout: Some(CONNECT_TIMEOUT),
            user_agent: concat!("verbatim/", env!("CARGO_PKG_VERSION")),
            https_proxy: https_proxy(&reference.host),
            http_proxy: Some(format!("http://{}", plain_http.local_addr()?)),
            no_proxy: is_on_loopback.then(|| "localhost,127.0.0.0/8,::1".into()),
            ..ClientConfig::default()
        });
        let client = client.context("cannot set up HTTPS; check the system's root certificates and HTTPS_PROXY")?;
        let connection = Self { reference, credentials: credentials::find(reference), client, plain_http, runtime };
        // Later calls would sign in by themselves, but would not say why that failed.
        let manifest = reference.manifest(None);
        connection.wait(connection.client.auth(&manifest, &connection.credentials.auth, RegistryOperation::Pull))?;
        Ok(connection)
    }

    /// Gets the manifest that has a digest, or else the one that has the reference's tag.
    pub fn manifest(&self, digest: Option<&Sha256>) -> Result<Vec<u8>> {
        let name = self.reference.manifest(digest);
        let (bytes, _) = self.wait(self.client.pull_manifest_raw(&name, &self.credentials.auth, &MANIFEST_TYPES))?;
        ensure!(bytes.len() as u64 <= MAX_MANIFEST, "its manifest is over {} MiB", MAX_MANIFEST >> 20);
        Ok(bytes.into())
    }

    /// Gets a layer from the registry itself, whatever other URLs its manifest gives.
    pub fn layer(&self, digest: &Sha256, size: u64, progress: &dyn Fn(u64, u64)) -> Result<Vec<u8>> {
        let name = self.reference.manifest(None);
        let digest = digest.to_string();
        let mut stream = self.wait(self.client.pull_blob_stream(&name, digest.as_str()))?.stream;
        let mut code = Vec::new();
        while let Some(chunk) = self.wait(async { Ok(stream.next().await) })? {
            code.extend_from_slice(&chunk.context("its layer was cut short or does not match its digest")?);
            ensure!(code.len() as u64 <= size, "its layer is larger than its manifest says");
            progress(code.len() as u64, size);
        }
        Ok(code)
    }

    fn wait<T>(&self, request: impl Future<Output = Result<T, Failure>>) -> Result<T> {
        self.runtime.block_on(async {
            tokio::select! {
                answer = request => answer.map_err(|failure| self.explain(failure)),
                _ = self.plain_http.accept() => Err(anyhow!(
                    "the registry sent Verbatim to another server over plain HTTP, which is used only on loopback"
                )),
                () = tokio::time::sleep(ANSWER_TIMEOUT) => Err(anyhow!(
                    "the registry did not answer within {} seconds", ANSWER_TIMEOUT.as_secs()
                )),
            }
        })
    }

    fn explain(&self, failure: Failure) -> Error {
        let host = &self.reference.host;
        let refused = || {
            let cause = format!("the registry refused access ({})", self.credentials.origin);
            UserError::new(cause, format!("check the name, or run `docker login {host}`")).into()
        };
        let missing = || UserError::new("the registry does not have it", "check the name, tag and digest").into();
        match &failure {
            Failure::UnauthorizedError { .. }
            | Failure::AuthenticationFailure(_)
            | Failure::ServerError { code: 403, .. } => refused(),
            Failure::ServerError { code: 404, .. } => missing(),
            Failure::ServerError { code, .. } => anyhow!("the registry answered with status {code}"),
            Failure::RegistryError { envelope, .. } => match envelope.errors.first().map(|error| &error.code) {
                Some(OciErrorCode::Denied | OciErrorCode::Unauthorized) => refused(),
                Some(OciErrorCode::ManifestUnknown | OciErrorCode::NameUnknown | OciErrorCode::BlobUnknown) => {
                    missing()
                }
                _ => anyhow!("the registry answered: {}", quoted(envelope)),
            },
            Failure::DigestError(_) => anyhow!("what the registry sent does not match its digest"),
            // The parser's message could quote a token.
            Failure::RegistryTokenDecodeError(_) => anyhow!("the registry's token server gave no token"),
            Failure::RequestError(error) => {
                let cause = anyhow::Chain::new(error).last().map(quoted).unwrap_or_default();
                anyhow!("the registry {host} cannot be reached: {cause}")
            }
            other => anyhow!("{}", quoted(other)),
        }
    }
}

/// Shortens a message that may hold a server's text, and makes it inert.
fn quoted(message: impl ToString) -> String {
    inert_line(&shorten(&message.to_string(), 300)).into()
}

/// The user's proxy, unless `NO_PROXY` exempts the registry. The client ignores these variables once it has any proxy.
fn https_proxy(host: &str) -> Option<String> {
    Matcher::from_env().intercept(&format!("https://{host}").parse::<http::Uri>().ok()?)?;
    let names = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
    names.into_iter().find_map(|name| std::env::var(name).ok().filter(|proxy| !proxy.is_empty()))
}
