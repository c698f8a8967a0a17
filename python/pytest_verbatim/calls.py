"""What a test has asked so far, as the `verbatim` fixture gives it."""

import base64
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

Json = dict[str, Any]


@dataclass(frozen=True)
class Request:
    """One HTTP request, with its credentials masked. `status` is None until a response has begun."""

    method: str
    url: str
    status: int | None
    is_replayed: bool
    headers: dict[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    response_headers: dict[str, str] = field(repr=False)
    response_body: bytes = field(repr=False)

    def json(self) -> Any:
        return json.loads(self.body)

    def response_json(self) -> Any:
        return json.loads(self.response_body)


@dataclass(frozen=True)
class ToolResult:
    """What the code under test told the model that a tool returned."""

    id: str
    content: str
    is_error: bool


@dataclass(frozen=True)
class ToolCall:
    """A model's request to run a tool. `result` is None until a later model call has carried it."""

    id: str
    name: str
    raw_arguments: str
    result: ToolResult | None = None

    @property
    def arguments(self) -> Any:
        """The parsed arguments. This raises ValueError if the model wrote invalid JSON."""
        return json.loads(self.raw_arguments or "{}")


@dataclass(frozen=True)
class Message:
    role: Literal["system", "user", "assistant"]
    text: str
    tool_calls: list[ToolCall]
    tool_results: list[ToolResult]


@dataclass(frozen=True)
class Usage:
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    reasoning_tokens: int


@dataclass(frozen=True)
class ModelCall:
    """A call to a model, in one form for every provider. `text` and `tool_calls` are its reply."""

    api: str
    model: str | None
    messages: list[Message]
    tools: list[str]
    options: Json
    text: str
    tool_calls: list[ToolCall]
    stop: Literal["end", "tool_calls", "length", "refusal", "other"]
    usage: Usage | None
    request: Request


class Calls:
    """The test's calls so far, in order. Each property looks again."""

    def __init__(self, journal: Path, is_live: bool, fetch: Callable[[], list[Json]]) -> None:
        self.journal = journal
        self.is_live = is_live
        self._fetch = fetch

    @property
    def requests(self) -> list[Request]:
        """Every HTTP request, model calls included."""
        return [_request(call) for call in self._fetch()]

    @property
    def model_calls(self) -> list[ModelCall]:
        calls = [_model_call(call) for call in self._fetch() if call.get("model")]
        return [
            replace(call, tool_calls=list(_with_results(call.tool_calls, calls[index + 1 :])))
            for index, call in enumerate(calls)
        ]

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [tool_call for call in self.model_calls for tool_call in call.tool_calls]


def _with_results(tool_calls: list[ToolCall], later: list[ModelCall]) -> Iterator[ToolCall]:
    # Some APIs repeat or omit identifiers, so calls that share one take its results in order.
    for position, call in enumerate(tool_calls):
        rank = sum(earlier.id == call.id for earlier in tool_calls[:position])
        candidates = (_latest_results(next_call.messages, call) for next_call in later)
        yield replace(call, result=next((results[rank] for results in candidates if len(results) > rank), None))


def _latest_results(messages: list[Message], call: ToolCall) -> list[ToolResult]:
    """The results under the call's identifier that the model has not yet replied to."""
    results: list[ToolResult] = []
    for message in reversed(messages):
        if message.role == "assistant":
            namesakes = [other.name for other in message.tool_calls if other.id == call.id]
            return results if not namesakes or call.name in namesakes else []
        results[:0] = [result for result in message.tool_results if result.id == call.id]
    return results


def _request(call: Json) -> Request:
    return Request(
        method=call["method"],
        url=call["url"],
        status=call["status"],
        is_replayed=call["replayed"],
        headers=dict(call["headers"]),
        body=base64.b64decode(call["body"]),
        response_headers=dict(call["response_headers"]),
        response_body=base64.b64decode(call["response_body"]),
    )


def _model_call(call: Json) -> ModelCall:
    asked = call["model"]["request"]
    reply = call["model"]["reply"]
    answer = _message("assistant", reply["blocks"])
    usage = reply["usage"]
    return ModelCall(
        api=call["model"]["api"],
        model=call["model"]["name"],
        messages=[_message(message["role"], message["blocks"]) for message in asked["messages"]],
        tools=[tool["name"] for tool in asked["tools"]],
        options=json.loads(asked["options"] or "{}"),
        text=answer.text,
        tool_calls=answer.tool_calls,
        stop=reply["stop"],
        usage=Usage(**usage) if usage else None,
        request=_request(call),
    )


def _message(role: Literal["system", "user", "assistant"], blocks: list[Json]) -> Message:
    def of_kind(kind: str) -> list[Any]:
        return [block[kind] for block in blocks if kind in block]

    tool_calls = [ToolCall(call["id"], call["name"], call["arguments"]) for call in of_kind("tool_call")]
    tool_results = [ToolResult(**result) for result in of_kind("tool_result")]
    return Message(role, "".join(of_kind("text")), tool_calls, tool_results)
