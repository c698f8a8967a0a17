//! What varies between runs in the Messages API.

use crate::{StreamShape, Variation, Varying};

pub(super) const VARYING: Varying = Varying {
    request: &[
        (Variation::Any, &["$.messages[*].content[type=thinking].signature"]),
        (Variation::CallId, &["$.messages[*].content[*].id", "$.messages[*].content[*].tool_use_id"]),
        (
            Variation::KnownId,
            &[
                "$.container",
                "$.messages[*].content[type=redacted_thinking].data",
                "$.messages[*].content[*].content[*].encrypted_content",
                "$.messages[*].content[*].citations[*].encrypted_index",
            ],
        ),
    ],
    reply: &[
        (
            Variation::Any,
            &[
                "$.id",
                "$.request_id",
                "$.usage",
                "$.container.expires_at",
                "$.content[type=thinking].signature",
                "$.message.id",
                "$.message.usage",
                "$.content_block.signature",
                "$.delta.signature",
                "$.delta.container.expires_at",
            ],
        ),
        (
            Variation::NewId,
            &[
                "$.container.id",
                "$.content[*].id",
                "$.content[*].tool_use_id",
                "$.content[type=redacted_thinking].data",
                "$.content[*].content[*].encrypted_content",
                "$.content[*].citations[*].encrypted_index",
                "$.content_block.id",
                "$.content_block.tool_use_id",
                "$.content_block.data",
                "$.content_block.content[*].encrypted_content",
                "$.delta.citation.encrypted_index",
                "$.delta.container.id",
            ],
        ),
        (Variation::Json, &["$.delta.partial_json"]),
    ],
    stream: StreamShape::Typed {
        fragments: &["/delta/text", "/delta/thinking", "/delta/partial_json", "/delta/content"],
        keep_alive: "ping",
    },
};
