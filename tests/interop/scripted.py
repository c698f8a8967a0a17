"""A model server on loopback that follows a script, in each of the three APIs.

As a program, `scripted.py SCRIPT COMMAND...` runs the command with both providers' base URLs pointing at it.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Turn = str | Json
"""Text, or a tool call with `name` and `arguments`."""
Response = tuple[int, str, list[bytes]]
"""The status, the content type and the chunks."""
Answer = Callable[[str, str, bytes], Response]


@contextmanager
def serving(answer: Answer) -> Iterator[dict[str, str]]:
    """Gives the variables that point the SDKs at the server."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def respond(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, content_type, chunks = answer(self.command, self.path, body)
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.send_header("transfer-encoding", "chunked")
            self.end_headers()
            for chunk in [*filter(None, chunks), b""]:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))

        do_GET = do_POST = respond

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield variables(f"http://127.0.0.1:{server.server_port}")
        finally:
            server.shutdown()


def variables(url: str) -> dict[str, str]:
    keys = {"OPENAI_API_KEY": "sk-test-openai-0123", "ANTHROPIC_API_KEY": "sk-test-anthropic-0123"}
    return {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url, **keys}


def chat(turn: Turn, call_id: str) -> tuple[Json, list[Json]]:
    message: Json = {"role": "assistant", "content": turn}
    if isinstance(turn, dict):
        function = {"name": turn["name"], "arguments": json.dumps(turn["arguments"])}
        call = {"index": 0, "id": call_id, "type": "function", "function": function}
        message = {"role": "assistant", "tool_calls": [call]}
    choice = {"index": 0, "finish_reason": "stop" if isinstance(turn, str) else "tool_calls"}
    common = {"id": "chat_1", "created": 1, "model": "scripted"}
    deltas: list[Json] = [{"index": 0, "delta": message}, {**choice, "delta": {}}]
    events = [{**common, "object": "chat.completion.chunk", "choices": [delta]} for delta in deltas]
    return {**common, "object": "chat.completion", "choices": [{**choice, "message": message}]}, events


def responses(turn: Turn, call_id: str) -> tuple[Json, list[Json]]:
    item: Json = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": turn}]}
    if isinstance(turn, dict):
        arguments = json.dumps(turn["arguments"])
        item = {"type": "function_call", "call_id": call_id, "name": turn["name"], "arguments": arguments}
    whole: Json = {"id": "resp_1", "object": "response", "model": "scripted", "status": "completed", "output": [item]}
    whole["usage"] = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    return whole, [
        {"type": "response.created", "response": {**whole, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def messages(turn: Turn, call_id: str) -> tuple[Json, list[Json]]:
    empty: Json
    if isinstance(turn, str):
        empty, delta, stop = {"type": "text", "text": ""}, {"type": "text_delta", "text": turn}, "end_turn"
        block = {**empty, "text": turn}
    else:
        empty, stop = {"type": "tool_use", "id": call_id, "name": turn["name"], "input": {}}, "tool_use"
        delta = {"type": "input_json_delta", "partial_json": json.dumps(turn["arguments"])}
        block = {**empty, "input": turn["arguments"]}
    usage = {"input_tokens": 1, "output_tokens": 1}
    start = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": "scripted", "usage": usage}
    return {**start, "content": [block], "stop_reason": stop}, [
        {"type": "message_start", "message": {**start, "content": []}},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def following(script: list[Turn]) -> Answer:
    """The turn is chosen by how many of the script's calls the request already holds."""

    def answer(_method: str, path: str, body: bytes) -> Response:
        endpoint = path.split("?")[0].rsplit("/", 1)[1]
        write = {"completions": chat, "responses": responses, "messages": messages}.get(endpoint)
        if write is None:
            return 404, "application/json", [b'{"error": {"message": "no such endpoint"}}']
        done = sum(b"scripted_call_%d" % number in body for number in range(len(script)))
        whole, events = write(script[done], f"scripted_call_{done}")
        if not json.loads(body).get("stream"):
            return 200, "application/json", [json.dumps(whole).encode()]
        lines = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
        chunks = [f"{line}data: {json.dumps(event)}\n\n".encode() for line, event in zip(lines, events, strict=True)]
        return 200, "text/event-stream", [*chunks, b"data: [DONE]\n\n" if write is chat else b""]

    return answer


if __name__ == "__main__":
    with serving(following(json.loads(sys.argv[1]))) as upstream:
        sys.exit(subprocess.call(sys.argv[2:], env=os.environ | upstream))
