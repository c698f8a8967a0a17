//! Asks a C2SP witness to cosign a checkpoint. Recording never does this, so a witness cannot delay it.

use std::time::Duration;

use http::HeaderMap;
use url::Url;
use verbatim_format::WitnessKey;
use verbatim_format::ledger::{Checkpoint, History, LedgerError};
use verbatim_format::text::{inert_line, shorten};

use crate::http_client::{HttpClient, RequestError};

const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_ANSWER: usize = 1 << 20;
/// One attempt learns the size that the witness has seen, and one asks. The third is for when another process asked in
/// between.
const ATTEMPTS: usize = 3;

/// Why a witness did not cosign.
#[derive(Debug, thiserror::Error)]
pub enum WitnessError {
    /// The witness's URL cannot be used.
    #[error("the witness's URL is not an http or https one; give the part before /add-checkpoint")]
    Url,
    /// No complete response arrived.
    #[error("the witness cannot be reached: {0}; try again later")]
    Unreachable(#[from] RequestError),
    /// The witness does not know this ledger's origin or key.
    #[error(
        "the witness does not know this ledger (status {status}); give its operator the origin {origin} and the key that `verbatim key show` prints"
    )]
    UnknownLedger {
        /// The HTTP status of its answer.
        status: u16,
        /// The ledger's origin.
        origin: String,
    },
    /// The witness gave an unexpected status, with this text.
    #[error("the witness answered with status {0}: {1}")]
    Refused(u16, String),
    /// The answer holds no valid cosignature by the witness's key.
    #[error("the witness's answer is unusable: {0}; check its key")]
    Answer(LedgerError),
    /// The ledger cannot give the proof, or it conflicts with what the witness has seen.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

/// Gets the witness's cosignature, checks it and adds it to the checkpoint. `prefix` is the witness's URL without
/// `/add-checkpoint`.
pub async fn cosign(
    prefix: &str,
    key: &WitnessKey,
    history: &History,
    checkpoint: &mut Checkpoint,
) -> Result<(), WitnessError> {
    let mut url =
        Url::parse(prefix).ok().filter(|url| matches!(url.scheme(), "http" | "https")).ok_or(WitnessError::Url)?;
    url.path_segments_mut().map_err(|()| WitnessError::Url)?.pop_if_empty().push("add-checkpoint");
    let client = HttpClient::new(url)?;
    let mut seen_size = 0;
    for _ in 0..ATTEMPTS {
        let (status, answer) = post(&client, history.witness_request(seen_size, checkpoint)?).await?;
        seen_size = match (status, answer.trim().parse()) {
            (200, _) => return checkpoint.add_cosignature(key, &answer).map_err(WitnessError::Answer),
            (409, Ok(seen)) if seen != seen_size => seen,
            (403 | 404, _) => return Err(WitnessError::UnknownLedger { status, origin: checkpoint.origin.clone() }),
            // A witness answers 409 to a second root for one size, and 422 to a proof that does not fit.
            (409, Ok(_)) | (422, _) if seen_size > 0 => {
                let cause =
                    format!("the witness has cosigned another history for the ledger's first {seen_size} entries");
                return Err(LedgerError::Conflict(cause).into());
            }
            _ => return Err(WitnessError::Refused(status, inert_line(&shorten(answer.trim(), 200)).into())),
        };
    }
    Err(WitnessError::Refused(409, "the size that it has seen keeps changing".into()))
}

async fn post(client: &HttpClient, body: String) -> Result<(u16, String), RequestError> {
    let response = tokio::time::timeout(TIMEOUT, client.post(HeaderMap::new(), body, MAX_ANSWER)).await;
    let response = response.map_err(|_| RequestError("it gave no answer in 30 seconds".into()))??;
    if response.is_truncated {
        return Err(RequestError("its answer is longer than 1 MiB".into()));
    }
    Ok((response.status, String::from_utf8_lossy(&response.body).into()))
}
