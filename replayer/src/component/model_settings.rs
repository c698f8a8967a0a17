//! The settings of a model request: its options, its tools and the system messages at its start.
//!
//! A fork may inherit a model call for which its harness asked with other settings. The step's `data` is then the request
//! that was really made, and its `detail` holds the settings that the harness gave.

use anyhow::Result;
use verbatim_providers::{Message, Request, Role};

/// Splits a request into one that has only its settings, and the rest of its messages.
fn split(request: &[u8]) -> Result<(Request, Vec<Message>)> {
    let mut settings: Request = serde_json::from_slice(request)?;
    let system = settings.messages.iter().take_while(|message| message.role == Role::System).count();
    let conversation = settings.messages.split_off(system);
    Ok((settings, conversation))
}

/// The request without its conversation.
pub(crate) fn settings_of(request: &[u8]) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&split(request)?.0)?)
}

/// The conversation of `request`, with the settings of `other`.
pub(crate) fn with_settings(request: &[u8], other: &[u8]) -> Result<Vec<u8>> {
    let (mut joined, _) = split(other)?;
    joined.messages.extend(split(request)?.1);
    Ok(serde_json::to_vec(&joined)?)
}
