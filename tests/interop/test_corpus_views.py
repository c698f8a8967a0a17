"""Verbatim reads recorded model traffic as the providers' own Python SDKs do.

VERBATIM_CORPUS names a folder whose wire/*.json files are lists of exchanges. Each response goes to the real SDK
through a mock transport, and to the `traffic_view` example.
"""

import json
import os
import subprocess
from pathlib import Path

import anthropic
import httpx2
import openai
import pytest
from conftest import BINARY
from openai.lib.streaming.chat import ChatCompletionStreamState

CORPUS = os.environ.get("VERBATIM_CORPUS")
pytestmark = pytest.mark.skipif(not CORPUS, reason="VERBATIM_CORPUS is not set, so no recorded traffic was checked")

EXCHANGES = {
    f"{path.stem}-{number}": exchange
    for path in (sorted(Path(CORPUS, "wire").glob("*.json")) if CORPUS else [])
    for number, exchange in enumerate(json.loads(path.read_bytes()))
}
assert EXCHANGES or not CORPUS, "VERBATIM_CORPUS holds no wire/*.json"
MODEL_EXCHANGES = [name for name, exchange in EXCHANGES.items() if exchange["path"] != "/mcp"]

STOPS = {
    **dict.fromkeys(["stop", "end_turn", "stop_sequence", "completed"], "end"),
    **dict.fromkeys(["tool_calls", "tool_use"], "tool_calls"),
    **dict.fromkeys(["length", "max_tokens", "max_output_tokens"], "length"),
    **dict.fromkeys(["content_filter", "refusal"], "refusal"),
    **dict.fromkeys(["queued", "in_progress", "pause_turn"], "other"),
}


@pytest.fixture(scope="module")
def view():
    program = BINARY.parent / "examples/traffic_view"
    assert program.exists(), f"{program} is missing: `cargo test --workspace --no-run` builds it"
    return lambda exchange: json.loads(subprocess.check_output([program], input=json.dumps(exchange).encode()))


def client(kind, exchange):
    def answer(_request):
        headers = {"content-type": exchange["content_type"]}
        return httpx2.Response(exchange["status"], headers=headers, content=exchange["response"].encode())

    transport = httpx2.Client(transport=httpx2.MockTransport(answer))
    return kind(api_key="unused", base_url="http://sdk.invalid", max_retries=0, http_client=transport)


def is_streamed(exchange):
    return exchange["content_type"].startswith("text/event-stream")


def plain(model):
    return model.to_dict(warnings=False)


def usage(inputs, outputs, cached, reasoning):
    return {
        "input_tokens": inputs,
        "output_tokens": outputs,
        "cached_tokens": cached or 0,
        "reasoning_tokens": reasoning or 0,
    }


def openai_usage(counts, inputs, outputs):
    return counts and usage(
        counts[inputs],
        counts[outputs],
        (counts.get(f"{inputs}_details") or {}).get("cached_tokens"),
        (counts.get(f"{outputs}_details") or {}).get("reasoning_tokens"),
    )


def read_chat(exchange):
    completions = client(openai.OpenAI, exchange).chat.completions
    if is_streamed(exchange):
        state = ChatCompletionStreamState()
        groq_usage, notes = None, []
        for chunk in completions.create(model="m", messages=[], stream=True):
            # Differs on purpose: the SDK's accumulator raises on OpenRouter's citations, which have no index.
            for choice in chunk.choices:
                notes += choice.delta.model_extra.pop("annotations", None) or []
            state.handle_chunk(chunk)
            groq_usage = plain(chunk).get("x_groq", {}).get("usage", groq_usage)
        completion = plain(state.current_completion_snapshot)
        # Differs on purpose: the SDK does not look in the place where Groq reports usage.
        completion["usage"] = completion.get("usage") or groq_usage
        completion["choices"][0]["message"]["annotations"] = notes
    else:
        completion = plain(completions.create(model="m", messages=[]))
    choice = completion["choices"][0]
    message = choice["message"]
    calls = message.get("tool_calls") or []
    cited = any(note["type"] == "url_citation" for note in message.get("annotations") or [])
    return {
        "model": completion["model"],
        "text": (message.get("content") or "") + (message.get("refusal") or ""),
        "reasoning": message.get("reasoning_content") or message.get("reasoning") or "",
        "tool_calls": [(call["id"], call["function"]["name"], call["function"]["arguments"]) for call in calls],
        "provider_tools": ["web_search"] if cited else [],
        "stop": "refusal" if message.get("refusal") else STOPS[choice.get("finish_reason") or "stop"],
        "usage": openai_usage(completion.get("usage"), "prompt_tokens", "completion_tokens"),
        "carried": carried_by_chat(message),
    }


def carried_by_chat(message):
    details = [(it.get("text"), it.get("signature"), it.get("data")) for it in message.get("reasoning_details") or []]
    return [message[name] for name in ("reasoning_content", "reasoning") if message.get(name)] + details


def read_responses(exchange):
    responses = client(openai.OpenAI, exchange).responses
    if is_streamed(exchange):
        with responses.stream(model="m", input="") as stream:
            response = stream.get_final_response()
    else:
        response = responses.create(model="m", input="")
    items = plain(response)["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
    thoughts = [item for item in items if item["type"] == "reasoning"]
    calls = [item for item in items if item["type"] == "function_call" or item.get("execution") == "client"]
    hosted = [item for item in items if item["type"].endswith("_call") and item not in calls]
    reason = response.incomplete_details.reason if response.incomplete_details else response.status
    return {
        "model": response.model,
        "text": response.output_text + refusal,
        "reasoning": "\n\n".join(part["text"] for it in thoughts for part in it["summary"] + (it.get("content") or [])),
        "tool_calls": [
            (call["call_id"], call.get("name", call["type"].removesuffix("_call")), call["arguments"]) for call in calls
        ],
        "provider_tools": [item["type"].removesuffix("_call") for item in hosted],
        "stop": "refusal" if refusal else STOPS[reason],
        "usage": openai_usage(plain(response).get("usage"), "input_tokens", "output_tokens"),
        "carried": carried_by_responses(items),
    }


def carried_by_responses(items):
    return [item for item in items if item["type"] not in ("message", "function_call", "tool_search_call")]


def read_anthropic(exchange):
    # The beta client is the one that knows compaction and remote MCP.
    messages = client(anthropic.Anthropic, exchange).beta.messages
    if is_streamed(exchange):
        with messages.stream(model="m", max_tokens=1, messages=[]) as stream:
            message = plain(stream.get_final_message())
    else:
        message = plain(messages.create(model="m", max_tokens=1, messages=[]))

    def blocks(*kinds):
        return [block for block in message["content"] if block["type"] in kinds]

    # Differs on purpose: the SDK's top-level counts leave out cached input and compaction.
    def total(*names):
        passes = message["usage"].get("iterations") or [message["usage"]]
        return sum(counts.get(name) or 0 for counts in passes for name in names)

    return {
        "model": message["model"],
        "text": "".join(block["text"] for block in blocks("text")),
        "reasoning": "\n\n".join(block["thinking"] for block in blocks("thinking")),
        "tool_calls": [(block["id"], block["name"], block["input"]) for block in blocks("tool_use")],
        "provider_tools": [
            ".".join(filter(None, [block.get("server_name"), block["name"]]))
            for block in blocks("server_tool_use", "mcp_tool_use")
        ],
        "stop": STOPS[message["stop_reason"]],
        "usage": usage(
            total("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"),
            total("output_tokens"),
            total("cache_read_input_tokens"),
            (message["usage"].get("output_tokens_details") or {}).get("thinking_tokens"),
        ),
        "carried": carried_by_anthropic(message["content"]),
    }


def carried_by_anthropic(blocks):
    kept = [(place, block) for place, block in enumerate(blocks) if block["type"] not in ("text", "tool_use")]
    return [(place, {key: value for key, value in block.items() if value is not None}) for place, block in kept]


def read_with_sdk(exchange):
    """The API's name, and the SDK's reading or its error message."""
    if "/chat/completions" in exchange["path"]:
        api, read = "openai-chat", read_chat
    elif "/responses" in exchange["path"]:
        api, read = "openai-responses", read_responses
    else:
        api, read = "anthropic", read_anthropic
    try:
        return api, read(exchange)
    except (openai.APIError, anthropic.APIError) as failure:
        error = failure.body.get("error", failure.body)
        # Differs on purpose: OpenRouter's cause is added to its "Provider returned error".
        return api, ": ".join(filter(None, [error["message"], error.get("metadata", {}).get("raw")]))


@pytest.mark.parametrize("name", MODEL_EXCHANGES)
def test_a_reply_reads_as_in_the_sdk(view, name):
    ours = view(EXCHANGES[name])
    api, theirs = read_with_sdk(EXCHANGES[name])
    assert ours["api"] == api
    if isinstance(theirs, str):
        assert (ours["error"], ours["tool_calls"]) == (theirs, [])
        return
    assert ours["error"] is None
    # Differs on purpose: a reply with calls stops for them, whatever the provider calls its end.
    if theirs["stop"] == "end" and theirs["tool_calls"]:
        theirs["stop"] = "tool_calls"
    # Differs on purpose: the SDK hands on a call in whose arguments the tokens ran out.
    if theirs["stop"] == "length" and theirs["tool_calls"]:
        with pytest.raises(json.JSONDecodeError):
            json.loads(theirs["tool_calls"].pop()[2])
    for field in ("model", "text", "reasoning", "provider_tools", "stop", "usage"):
        assert ours[field] == theirs[field], field
    for call, (call_id, tool, arguments) in zip(ours["tool_calls"], theirs["tool_calls"], strict=True):
        assert (call["id"], call["name"]) == (call_id, tool)
        assert (call["arguments"] if isinstance(arguments, str) else json.loads(call["arguments"])) == arguments


def test_the_next_request_carries_signatures_and_encrypted_reasoning_unchanged(view):
    checked = set()
    for name in MODEL_EXCHANGES:
        api, theirs = read_with_sdk(EXCHANGES[name])
        if isinstance(theirs, str) or not theirs["carried"]:
            continue
        sent = json.loads(view({**EXCHANGES[name], "request": None})["next_request"])
        if api == "openai-chat":
            carried = carried_by_chat(sent["messages"][0])
        elif api == "openai-responses":
            carried = carried_by_responses(sent["input"])
        else:
            carried = carried_by_anthropic(sent["messages"][0]["content"])
        assert carried == theirs["carried"], name
        checked.add(api)
    assert checked == {"openai-chat", "openai-responses", "anthropic"}


def strings(value, keys=None):
    """The strings in a JSON value, or only those directly under the given keys."""
    if isinstance(value, list):
        for item in value:
            yield from strings(item, keys)
    elif isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(item, str):
                yield from strings(item, keys)
            elif keys is None or key in keys:
                yield item


@pytest.mark.parametrize("name", [name for name in MODEL_EXCHANGES if EXCHANGES[name]["method"] == "POST"])
def test_a_request_loses_no_text_call_or_signature_on_its_way_through_the_view(view, name):
    sent = json.loads(EXCHANGES[name]["request"])
    resent = list(strings(json.loads(view(EXCHANGES[name])["next_request"])))
    keys = {"system", "instructions", "input", "content", "text", "output", "arguments", "reasoning_content"}
    keys |= {"call_id", "tool_call_id", "tool_use_id", "thinking", "signature", "data", "encrypted_content"}
    conversation = {key: sent.get(key) for key in ("system", "instructions", "messages", "input")}
    expected = list(filter(None, strings(conversation, keys)))
    assert expected
    assert [text for text in expected if text not in resent] == []


def test_mcp_is_not_taken_for_model_traffic(view):
    assert {view(EXCHANGES[name])["api"] for name in EXCHANGES if name not in MODEL_EXCHANGES} == {None}
