//! How to reach the storage, from the `AWS_` variables that other tools read too.

use std::time::Duration;

use anyhow::{Result, ensure};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum};
use object_store::{BackoffConfig, ClientConfigKey, ClientOptions, RetryConfig};
use verbatim_format::UserError;

const HOW_TO_GIVE_CREDENTIALS: &str = "set AWS_ACCESS_KEY_ID and \
    AWS_SECRET_ACCESS_KEY (`aws configure export-credentials --format env` prints them), or set \
    AWS_EC2_METADATA_DISABLED=false to ask this machine's metadata service for its role";

/// Configures a client without contacting anything. Without credentials object_store would ask the metadata service, so
/// the user must opt in to that.
pub fn builder(variables: &[(String, String)], options: ClientOptions) -> Result<AmazonS3Builder> {
    let backoff = BackoffConfig { init_backoff: Duration::from_millis(250), ..BackoffConfig::default() };
    let mut builder = AmazonS3Builder::new()
        .with_client_options(options.with_timeout(Duration::from_secs(120)))
        .with_retry(RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(180) });
    // A bucket with Object Lock refuses an upload that has no checksum. AWS's own tools send one unless told as here.
    if !variables.iter().any(|(name, value)| {
        name == "AWS_REQUEST_CHECKSUM_CALCULATION" && value.trim().eq_ignore_ascii_case("when_required")
    }) {
        builder = builder.with_checksum_algorithm(Checksum::SHA256);
    }
    let mut may_ask_metadata = false;
    for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
        let value = value.trim();
        may_ask_metadata |= name == "AWS_EC2_METADATA_DISABLED" && value.eq_ignore_ascii_case("false");
        match name.to_ascii_lowercase().parse() {
            // Uploads stay conditional, whatever another tool is told.
            Ok(Key::ConditionalPut) | Err(_) => {}
            Ok(key) if !value.is_empty() => builder = builder.with_config(key, value),
            Ok(_) => {}
        }
    }
    let has = |key| builder.get_config_value(&key).is_some();
    let has_credentials = has(Key::AccessKeyId)
        || has(Key::SecretAccessKey)
        || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile));
    let is_public = builder.get_config_value(&Key::SkipSignature).is_some_and(|value| value == "true");
    ensure!(
        has_credentials || is_public || may_ask_metadata,
        UserError::new("there are no credentials for the storage", HOW_TO_GIVE_CREDENTIALS)
    );

    let Some(endpoint) = builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint)) else {
        return Ok(builder);
    };
    let url = url::Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    ensure!(url.is_some(), "the storage's endpoint must be a URL, such as https://s3.example.com");
    let is_plain = url.is_some_and(|url| url.scheme() == "http");
    Ok(builder.with_config(Key::Client(ClientConfigKey::AllowHttp), is_plain.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// No client is built, so nothing can be asked.
    fn configured(variables: &str) -> Result<AmazonS3Builder> {
        let pairs = variables.split(' ').filter_map(|pair| pair.split_once('='));
        let variables: Vec<_> = pairs.map(|(name, value)| (format!("AWS_{name}"), value.to_owned())).collect();
        builder(&variables, ClientOptions::new())
    }

    fn is_accepted(variables: &str) -> bool {
        configured(variables).is_ok()
    }

    #[test]
    fn uploads_have_a_checksum_unless_it_is_turned_off() {
        let checksum =
            |more| configured(&format!("SKIP_SIGNATURE=true {more}")).unwrap().get_config_value(&Key::Checksum);
        assert_eq!(checksum("").as_deref(), Some("sha256"));
        assert_eq!(checksum("CHECKSUM_ALGORITHM=crc64nvme").as_deref(), Some("crc64nvme"));
        assert_eq!(checksum("REQUEST_CHECKSUM_CALCULATION=WHEN_REQUIRED"), None);
    }

    #[test]
    fn settings_that_would_fall_back_on_the_metadata_service_are_refused_unless_it_is_chosen() {
        for variables in [
            "",
            "PROFILE=work REGION=eu-west-1",
            "ACCESS_KEY_ID= SECRET_ACCESS_KEY=",
            "SESSION_TOKEN=a",
            "ROLE_ARN=a",
            "WEB_IDENTITY_TOKEN_FILE=a",
            "CONTAINER_CREDENTIALS_FULL_URI=http://127.0.0.1:1",
            "SKIP_SIGNATURE=false",
            "EC2_METADATA_DISABLED=true",
        ] {
            assert!(!is_accepted(variables), "{variables}");
        }
        for variables in [
            "ACCESS_KEY_ID=a SECRET_ACCESS_KEY=b",
            "ROLE_ARN=a WEB_IDENTITY_TOKEN_FILE=b",
            "CONTAINER_CREDENTIALS_FULL_URI=http://127.0.0.1:1 CONTAINER_AUTHORIZATION_TOKEN_FILE=a",
            "SKIP_SIGNATURE=true",
            "EC2_METADATA_DISABLED=false",
        ] {
            assert!(is_accepted(variables), "{variables}");
        }
    }

    #[test]
    fn an_endpoint_must_be_a_url() {
        assert!(is_accepted("ACCESS_KEY_ID=a SECRET_ACCESS_KEY=b ENDPOINT_URL=http://127.0.0.1:9000"));
        assert!(!is_accepted("ACCESS_KEY_ID=a SECRET_ACCESS_KEY=b ENDPOINT_URL=localhost:9000"));
    }
}
