//! Signs in to a registry.

use std::net::Ipv4Addr;

use anyhow::{Context, Error, Result, anyhow};
use oci_client::client::{ClientConfig, ClientProtocol};
use oci_client::errors::OciDistributionError as Failure;
use oci_client::{Client, RegistryOperation};
use tokio::net::TcpListener;

use super::credentials::Credentials;
use super::reference::Reference;
use super::transport::{
    ANSWER_TIMEOUT, CONNECT_TIMEOUT, NO_HTTPS, PLAIN_HTTP, USER_AGENT, cannot_reach, https_proxy, quoted,
};

/// Gets a token for pulling from the reference's repository. Gives None if the registry uses no tokens.
pub(super) async fn ask(reference: &Reference, credentials: &Credentials) -> Result<Option<String>> {
    // The client asks any token server, and has no setting against plain HTTP. So this is its proxy for plain HTTP,
    // which reads nothing and ends the pull.
    let plain_http = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let is_on_loopback = reference.is_on_loopback();
    let client = Client::try_from(ClientConfig {
        protocol: if is_on_loopback { ClientProtocol::Http } else { ClientProtocol::Https },
        connect_timeout: Some(CONNECT_TIMEOUT),
        user_agent: USER_AGENT,
        https_proxy: https_proxy(reference),
        http_proxy: Some(format!("http://{}", plain_http.local_addr()?)),
        no_proxy: is_on_loopback.then(|| "localhost,127.0.0.0/8,::1".into()),
        ..ClientConfig::default()
    });
    let client = client.context(NO_HTTPS)?;
    let repository = reference.repository();
    tokio::select! {
        answer = client.auth(&repository, &credentials.auth, RegistryOperation::Pull) => {
            answer.map_err(|failure| explain(failure, reference, credentials))
        }
        _ = plain_http.accept() => Err(anyhow!(PLAIN_HTTP)),
        () = tokio::time::sleep(ANSWER_TIMEOUT) => Err(anyhow!(
            "the registry did not answer within {} seconds", ANSWER_TIMEOUT.as_secs()
        )),
    }
}

fn explain(failure: Failure, reference: &Reference, credentials: &Credentials) -> Error {
    match failure {
        Failure::AuthenticationFailure(_) => credentials.refusal(reference),
        // The parser's message could quote a token.
        Failure::RegistryTokenDecodeError(_) => anyhow!("the registry's token server gave no token"),
        Failure::RequestError(error) => cannot_reach(reference, &error),
        other => anyhow!("{}", quoted(other)),
    }
}
