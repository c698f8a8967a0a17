//! What varies between runs in the Chat Completions API.

use crate::{StreamShape, Variation, Varying};

pub(super) const VARYING: Varying = Varying {
    request: &[
        (
            Variation::Any,
            &[
                "$.messages[*].reasoning_details[*].signature",
                "$.messages[*].tool_calls[*].extra_content.google.thought_signature",
            ],
        ),
        (Variation::CallId, &["$.messages[*].tool_calls[*].id", "$.messages[*].tool_call_id"]),
        (Variation::KnownId, &["$.messages[*].reasoning_details[*].id", "$.messages[*].reasoning_details[*].data"]),
        (Variation::Json, &["$.messages[*].tool_calls[*].function.arguments"]),
    ],
    reply: &[
        (
            Variation::Any,
            &[
                "$.id",
                "$.created",
                "$.usage",
                "$.system_fingerprint",
                "$.obfuscation",
                "$.timings",
                "$.x_groq.id",
                "$.x_groq.seed",
                "$.x_groq.usage",
                "$.choices[*].message.reasoning_details[*].signature",
                "$.choices[*].message.tool_calls[*].extra_content.google.thought_signature",
                "$.choices[*].delta.reasoning_details[*].signature",
                "$.choices[*].delta.tool_calls[*].extra_content.google.thought_signature",
            ],
        ),
        (
            Variation::NewId,
            &[
                "$.choices[*].message.tool_calls[*].id",
                "$.choices[*].message.reasoning_details[*].id",
                "$.choices[*].message.reasoning_details[*].data",
                "$.choices[*].delta.tool_calls[*].id",
                "$.choices[*].delta.reasoning_details[*].id",
                "$.choices[*].delta.reasoning_details[*].data",
            ],
        ),
        (
            Variation::Json,
            &[
                "$.choices[*].message.tool_calls[*].function.arguments",
                "$.choices[*].delta.tool_calls[*].function.arguments",
            ],
        ),
    ],
    stream: StreamShape::Slices {
        texts: &[
            "$.choices[*].delta.content",
            "$.choices[*].delta.refusal",
            "$.choices[*].delta.reasoning",
            "$.choices[*].delta.reasoning_content",
            "$.choices[*].delta.reasoning_details[*].text",
            "$.choices[*].delta.reasoning_details[*].summary",
            "$.choices[*].delta.function_call.arguments",
            "$.choices[*].delta.tool_calls[*].function.arguments",
            "$.choices[*].delta.tool_calls[*].custom.input",
        ],
        lists: &[
            "$.choices[*].delta.content",
            "$.choices[*].delta.annotations",
            "$.choices[*].delta.executed_tools",
            "$.choices[*].delta.images",
            "$.choices[*].logprobs.content",
            "$.choices[*].logprobs.refusal",
        ],
        indexed: &["$.choices", "$.choices[*].delta.tool_calls", "$.choices[*].delta.reasoning_details"],
        parts: &[],
    },
};
