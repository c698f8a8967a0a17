//! What varies between runs in the Gemini API. Each position comes a second time inside Code Assist's wrapping.

use crate::{StreamShape, Variation, Varying};

pub(super) const VARYING: Varying = Varying {
    request: &[
        (
            Variation::Any,
            &[
                "$.contents[*].parts[*].thoughtSignature",
                "$.request.contents[*].parts[*].thoughtSignature",
                "$.request.session_id",
                "$.user_prompt_id",
            ],
        ),
        (
            Variation::CallId,
            &[
                "$.contents[*].parts[*].functionCall.id",
                "$.contents[*].parts[*].functionResponse.id",
                "$.request.contents[*].parts[*].functionCall.id",
                "$.request.contents[*].parts[*].functionResponse.id",
            ],
        ),
    ],
    reply: &[
        (
            Variation::Any,
            &[
                "$.responseId",
                "$.createTime",
                "$.usageMetadata",
                "$.candidates[*].avgLogprobs",
                "$.candidates[*].content.parts[*].thoughtSignature",
                "$.response.responseId",
                "$.response.createTime",
                "$.response.usageMetadata",
                "$.response.candidates[*].avgLogprobs",
                "$.response.candidates[*].content.parts[*].thoughtSignature",
                "$.traceId",
            ],
        ),
        (
            Variation::NewId,
            &[
                "$.candidates[*].content.parts[*].functionCall.id",
                "$.response.candidates[*].content.parts[*].functionCall.id",
            ],
        ),
    ],
    stream: StreamShape::Slices {
        texts: &[],
        lists: &[],
        indexed: &["$.candidates", "$.response.candidates"],
        parts: &["$.candidates[*].content.parts", "$.response.candidates[*].content.parts"],
    },
};
