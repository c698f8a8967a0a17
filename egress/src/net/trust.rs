//! The certificates that a server's must lead to.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use rustls_native_certs::{load_certs_from_paths, load_native_certs};

/// The variables in which common programs look for a file of trusted certificates.
pub const CERTIFICATE_VARIABLES: [&str; 9] = [
    "SSL_CERT_FILE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
];

/// The platform's roots, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`, with those of [`CERTIFICATE_VARIABLES`].
pub fn certificates_of_user() -> Vec<CertificateDer<'static>> {
    let mut files: Vec<_> = CERTIFICATE_VARIABLES.into_iter().filter_map(std::env::var_os).collect();
    files.sort();
    files.dedup();
    let named = files.iter().flat_map(|file| load_certs_from_paths(Some(Path::new(file)), None).certs);
    let mut certificates: Vec<_> = named.chain(load_native_certs().certs).collect();
    certificates.sort_by(|a, b| a[..].cmp(&b[..]));
    certificates.dedup();
    certificates
}

/// For an observed command, it trusts what the command's own client would.
pub(super) fn client_config(is_observed: bool) -> ClientConfig {
    let certificates = if is_observed { certificates_of_user() } else { load_native_certs().certs };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates.iter().cloned());
    let roots = Arc::new(roots);
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let builder = ClientConfig::builder_with_provider(provider.clone());
    let builder = builder.with_safe_default_protocol_versions().expect("the provider supports them");
    match WebPkiServerVerifier::builder_with_provider(roots.clone(), provider).build() {
        Ok(chains) if is_observed => {
            let verifier = Arc::new(SelfSignedToo { chains, certificates });
            builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()
        }
        _ => builder.with_root_certificates(roots).with_no_client_auth(),
    }
}

/// Like OpenSSL, it lets a server present a trusted authority's own certificate, which `openssl req -x509` makes.
#[derive(Debug)]
struct SelfSignedToo {
    chains: Arc<WebPkiServerVerifier>,
    certificates: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for SelfSignedToo {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_trusted = || self.certificates.iter().any(|trusted| trusted[..] == certificate[..]);
        match self.chains.verify_server_cert(certificate, intermediates, name, ocsp, now) {
            // The dates are checked first, and have errors of their own.
            Err(Error::InvalidCertificate(CertificateError::Other(_))) if is_trusted() => {
                verify_server_name(&ParsedCertificate::try_from(certificate)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}
