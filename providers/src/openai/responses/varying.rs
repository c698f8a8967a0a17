//! What varies between runs in the Responses API.

use crate::{StreamShape, Variation, Varying};

pub(super) const VARYING: Varying = Varying {
    request: &[
        (Variation::CallId, &["$.input[*].call_id"]),
        (
            Variation::KnownId,
            &[
                "$.previous_response_id",
                "$.input[*].id",
                "$.input[*].approval_request_id",
                "$.input[*].encrypted_content",
            ],
        ),
        (Variation::Json, &["$.input[*].arguments"]),
    ],
    reply: &[
        (
            Variation::Any,
            &[
                "$.created_at",
                "$.completed_at",
                "$.usage",
                "$.tool_usage",
                "$.sequence_number",
                "$.obfuscation",
                "$.response.created_at",
                "$.response.completed_at",
                "$.response.usage",
                "$.response.tool_usage",
            ],
        ),
        (Variation::KnownId, &["$.previous_response_id", "$.response.previous_response_id"]),
        (
            Variation::NewId,
            &[
                "$.id",
                "$.output[*].id",
                "$.output[*].call_id",
                "$.output[*].encrypted_content",
                "$.response.id",
                "$.response.output[*].id",
                "$.response.output[*].call_id",
                "$.response.output[*].encrypted_content",
                "$.item_id",
                "$.item.id",
                "$.item.call_id",
                "$.item.encrypted_content",
            ],
        ),
        (Variation::Json, &["$.output[*].arguments"]),
    ],
    stream: StreamShape::Typed { fragments: &["/delta", "/logprobs"], keep_alive: "keepalive" },
};
