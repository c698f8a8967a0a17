//! OpenAI Responses.

pub mod reply;
pub mod request;

const API: super::Api = super::Api::OpenAiResponses;
