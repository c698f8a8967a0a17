//! OpenAI Chat Completions, with the fields that compatible providers add.

pub mod reply;
pub mod request;

const API: super::Api = super::Api::OpenAiChat;
