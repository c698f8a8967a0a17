//! The name of a component in a registry.

use std::fmt;
use std::str::FromStr;

use url::{Host, Url};

const FORM: &str = "write oci://HOST/NAME@sha256:DIGEST";
const DOCKER_HUB: &str = "docker.io";

/// `oci://HOST/NAME[:TAG][@sha256:DIGEST]`. The host is never implied.
#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub(super) host: String,
    name: String,
    tag: Option<String>,
    pub(super) digest: Option<Sha256>,
}

impl Reference {
    /// What every reference begins with.
    pub const SCHEME: &str = "oci://";

    pub(super) fn is_on_docker_hub(&self) -> bool {
        self.host == DOCKER_HUB || self.host == "index.docker.io"
    }

    pub(super) fn is_on_loopback(&self) -> bool {
        Url::parse(&format!("http://{}", self.host)).is_ok_and(|url| is_loopback(&url))
    }

    pub(super) fn tag_or_latest(&self) -> &str {
        self.tag.as_deref().unwrap_or("latest")
    }

    /// Its repository, as `oci-client` names it.
    pub(super) fn repository(&self) -> oci_client::Reference {
        let is_official = self.is_on_docker_hub() && !self.name.contains('/');
        let name = if is_official { format!("library/{}", self.name) } else { self.name.clone() };
        oci_client::Reference::with_tag(self.host.clone(), name, self.tag_or_latest().to_owned())
    }

    /// The URL of a path in its repository, such as `manifests/TAG`.
    pub(super) fn url(&self, path: &str) -> Result<Url, url::ParseError> {
        let scheme = if self.is_on_loopback() { "http" } else { "https" };
        let named = self.repository();
        Url::parse(&format!("{scheme}://{}/v2/{}/{path}", named.resolve_registry(), named.repository()))
    }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

impl FromStr for Reference {
    type Err = String;

    /// No error quotes the text, since a password may have been pasted into it.
    fn from_str(text: &str) -> Result<Self, String> {
        let (host, rest) = text.strip_prefix(Self::SCHEME).and_then(|rest| rest.split_once('/')).ok_or(FORM)?;
        if host.contains('@') {
            return Err("keep credentials out of the reference; `docker login` stores them".into());
        }
        let has_only = |text: &str, signs: &str| {
            !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || signs.contains(letter))
        };
        let names_a_host = host.contains(['.', ':']) || host == "localhost";
        if !names_a_host || !has_only(host, ".-:[]") || Url::parse(&format!("https://{host}")).is_err() {
            return Err(format!("the reference does not begin with a registry's host; {FORM}"));
        }
        let (rest, digest) = rest.split_once('@').map_or((rest, None), |(rest, digest)| (rest, Some(digest)));
        let (name, tag) = rest.split_once(':').map_or((rest, None), |(name, tag)| (name, Some(tag)));
        let is_segment = |segment: &str| has_only(segment, "._-") && !segment.starts_with(['.', '_', '-']);
        if name.len() > 255 || name.contains(char::is_uppercase) || !name.split('/').all(is_segment) {
            return Err("a name in a registry has up to 255 small letters, digits and the signs . _ - /".into());
        }
        if tag.is_some_and(|tag| tag.len() > 128 || !has_only(tag, "._-") || tag.starts_with(['.', '-'])) {
            return Err("a tag has up to 128 letters, digits and the signs . _ -".into());
        }
        let digest = digest.map(str::parse).transpose()?;
        Ok(Self { host: host.to_ascii_lowercase(), name: name.into(), tag: tag.map(Into::into), digest })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}{}/{}", Self::SCHEME, self.host, self.name)?;
        self.tag.iter().try_for_each(|tag| write!(formatter, ":{tag}"))?;
        self.digest.iter().try_for_each(|digest| write!(formatter, "@{digest}"))
    }
}

/// The digest of a manifest or layer. It holds only hex digits, so it is safe in a URL and as a file's name.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sha256(String);

impl Sha256 {
    pub fn of(bytes: &[u8]) -> Self {
        let digest = ring::digest::digest(&ring::digest::SHA256, bytes);
        Self(digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }

    pub fn hex(&self) -> &str {
        &self.0
    }
}

impl FromStr for Sha256 {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_hex = |hex: &&str| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit());
        let hex = text.strip_prefix("sha256:").filter(is_hex).ok_or("a digest is `sha256:` and 64 hex digits")?;
        Ok(Self(hex.to_ascii_lowercase()))
    }
}

impl fmt::Display for Sha256 {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "sha256:{}", self.0)
    }
}
