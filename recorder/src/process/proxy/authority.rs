//! The certificate authority of one session. Its key is only ever in the host's memory.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PublicKeyData, SignatureAlgorithm, SigningKey,
};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, KeyPair as _};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use verbatim_format::os;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// With this many names, all their certificates are forgotten, and made again when they are needed.
const MAX_REMEMBERED: usize = 256;

pub(crate) struct Authority {
    issuer: Issuer<'static, AuthorityKey>,
    pem: String,
    servers: Mutex<HashMap<String, Arc<ServerConfig>>>,
}

/// Every session needs this key at its start. The library behind rustls takes tens of milliseconds to seed its random
/// numbers, so the key comes from one that asks the kernel.
struct AuthorityKey(EcdsaKeyPair);

impl AuthorityKey {
    fn generate() -> Result<Self> {
        let algorithm = &ECDSA_P256_SHA256_ASN1_SIGNING;
        let random = SystemRandom::new();
        let document = EcdsaKeyPair::generate_pkcs8(algorithm, &random).map_err(|_| anyhow!("no random bytes"))?;
        Ok(Self(EcdsaKeyPair::from_pkcs8(algorithm, document.as_ref(), &random).map_err(anyhow::Error::msg)?))
    }
}

impl PublicKeyData for AuthorityKey {
    fn der_bytes(&self) -> &[u8] {
        self.0.public_key().as_ref()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &rcgen::PKCS_ECDSA_P256_SHA256
    }
}

impl SigningKey for AuthorityKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let signature = self.0.sign(&SystemRandom::new(), message).map_err(|_| rcgen::Error::RemoteKeyError)?;
        Ok(signature.as_ref().into())
    }
}

/// Some clients refuse a certificate that lasts much longer than a year.
fn parameters(subject: &str, names: Vec<String>) -> Result<CertificateParams> {
    let mut parameters = CertificateParams::new(names)?;
    let now = rcgen::date_time_ymd(1970, 1, 1) + SystemTime::UNIX_EPOCH.elapsed()?;
    parameters.not_before = now - DAY;
    parameters.not_after = now + 365 * DAY;
    parameters.serial_number = Some(os::random::<16>().to_vec().into());
    parameters.distinguished_name.push(DnType::CommonName, subject);
    Ok(parameters)
}

impl Authority {
    pub fn new() -> Result<Self> {
        let mut parameters = parameters("Verbatim session authority", Vec::new())?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let key = AuthorityKey::generate().context("cannot make the session's certificate authority")?;
        let pem = parameters.self_signed(&key)?.pem();
        Ok(Self { issuer: Issuer::new(parameters, key), pem, servers: Mutex::default() })
    }

    /// The certificate that the process is to trust.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// The settings with which to answer for a name or an IP address.
    pub fn server_for(&self, name: &str) -> Result<Arc<ServerConfig>> {
        let mut servers = self.servers.lock().unwrap();
        if let Some(server) = servers.get(name) {
            return Ok(server.clone());
        }
        if servers.len() == MAX_REMEMBERED {
            servers.clear();
        }
        let server = Arc::new(self.issue(name)?);
        servers.insert(name.into(), server.clone());
        Ok(server)
    }

    fn issue(&self, name: &str) -> Result<ServerConfig> {
        // Strict clients ask for the usages and for both key identifiers.
        let mut parameters = parameters("Verbatim", vec![name.into()])?;
        parameters.is_ca = IsCa::ExplicitNoCa;
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        parameters.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let chain = vec![parameters.signed_by(&key, &self.issuer)?.der().clone()];

        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let builder = ServerConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions()?;
        let key = PrivatePkcs8KeyDer::from(key.serialize_der());
        let mut server = builder.with_no_client_auth().with_single_cert(chain, key.into())?;
        server.alpn_protocols = vec![b"http/1.1".into()];
        server.session_storage = Arc::new(rustls::server::NoServerSessionStorage {});
        Ok(server)
    }
}
