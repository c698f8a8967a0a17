//! Finds the credentials that Docker has stored for a registry.

use docker_credential::{CredentialRetrievalError as Failure, DockerCredential};
use oci_client::secrets::RegistryAuth;
use verbatim_format::UserError;

use super::reference::Reference;

/// The user name with which Azure's registries take an identity token as a password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

pub(super) struct Credentials {
    pub auth: RegistryAuth,
    /// What to tell the user if the registry refuses. It holds nothing that a helper printed.
    origin: String,
}

impl Credentials {
    /// The error for a registry that did not accept them.
    pub fn refusal(&self, reference: &Reference) -> anyhow::Error {
        let cause = format!("the registry refused access ({})", self.origin);
        UserError::new(cause, format!("check the name, or run `docker login {}`", reference.host)).into()
    }
}

/// A public component needs no credentials, so a failure to find them is reported only if the registry refuses.
pub(super) fn find(reference: &Reference) -> Credentials {
    let server = if reference.is_on_docker_hub() { "https://index.docker.io/v1/" } else { &reference.host };
    let stored = |user, password| Credentials {
        auth: RegistryAuth::Basic(user, password),
        origin: "Docker's stored credentials were used".into(),
    };
    let origin = match docker_credential::get_credential(server) {
        Ok(DockerCredential::UsernamePassword(user, password)) => return stored(user, password),
        Ok(DockerCredential::IdentityToken(token)) => return stored(TOKEN_USER.into(), token),
        Err(Failure::NoCredentialConfigured) => "Docker has no credentials for it".into(),
        Err(Failure::ConfigNotFound | Failure::ConfigReadError) => {
            "Docker's config.json is missing or not valid".into()
        }
        Err(Failure::HelperFailure { helper, .. }) => format!("{helper} gave no credentials"),
        Err(Failure::HelperCommunicationError | Failure::MalformedHelperResponse) => {
            "Docker's credential helper cannot be run, or its answer is not valid".into()
        }
        Err(Failure::CredentialDecodingError | Failure::CredentialMismatchError) => {
            "its entry in Docker's config.json is not valid".into()
        }
    };
    Credentials { auth: RegistryAuth::Anonymous, origin }
}
