"""Both ends of a long conversation that resends its history.

`turns.py serve` prints its URL and answers on loopback. `turns.py ask TURNS MODE [CASSETTE]` talks to OPENAI_BASE_URL,
through VCR.py if a cassette is named, and prints its figures as JSON. These are the modes:

whole       The replies are not streamed.
stream      The replies are streamed.
signed      Each request has a new signature in a header.
unanswered  The history has no messages of the assistant.
single      Each request has only its own question.
large       The history begins with 1 MB of text.
fresh       Each request has only its own question, which is 1 MB of new text.
"""

import http.client
import importlib
import json
import os
import random
import statistics
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pydoc_data.topics import topics
from urllib.parse import urlsplit

# English words at their natural frequency, so that the text compresses about as prose does.
WORDS = [word for topic in topics.values() for word in topic.split() if word.isalpha()]
LARGE_WORDS = 1_000_000 * len(WORDS) // len(" ".join(WORDS))


def text(seed: str, words: int = 50) -> str:
    return " ".join(random.Random(seed).choices(WORDS, k=words))


def reply(turn: int, is_streamed: bool) -> list[bytes]:
    common = {"id": f"chatcmpl-{random.Random(turn).getrandbits(116):x}", "created": 1700000000 + turn, "model": "m"}
    content = text(f"answer {turn}")
    if not is_streamed:
        choice = {"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"}
        usage = {"prompt_tokens": 130 * turn + 65, "completion_tokens": 65, "total_tokens": 130 * turn + 130}
        return [json.dumps({**common, "object": "chat.completion", "choices": [choice], "usage": usage}).encode()]
    deltas = [({"content": content[start : start + 48]}, None) for start in range(0, len(content), 48)]
    choices = [{"index": 0, "delta": delta, "finish_reason": stop} for delta, stop in [*deltas, ({}, "stop")]]
    events = [json.dumps({**common, "object": "chat.completion.chunk", "choices": [choice]}) for choice in choices]
    return [f"data: {event}\n\n".encode() for event in [*events, "[DONE]"]]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        is_streamed = b'"stream":true' in self.rfile.read(int(self.headers["content-length"]))[-32:]
        self.send_response_only(200)
        self.send_header("content-type", "text/event-stream" if is_streamed else "application/json")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for chunk in [*reply(int(self.headers["x-turn"]), is_streamed), b""]:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))


def message(role: str, content: str) -> bytes:
    return b'{"role":"%s","content":"%s"}' % (role.encode(), content.encode())


def ask(turns: int, mode: str) -> None:
    is_streamed = mode == "stream"
    base = urlsplit(os.environ["OPENAI_BASE_URL"])
    connection = http.client.HTTPConnection(base.netloc)
    headers = {"content-type": "application/json", "authorization": f"Bearer {os.environ['OPENAI_API_KEY']}"}
    history = [message("system", text("system", LARGE_WORDS))] if mode == "large" else []
    body = b""
    received = 0
    delays = []
    for turn in range(turns):
        if mode in {"single", "fresh"}:
            history.clear()
        history.append(message("user", text(f"question {turn}", LARGE_WORDS if mode == "fresh" else 50)))
        body = b'{"model":"m","messages":[%s],"stream":%s}' % (b",".join(history), json.dumps(is_streamed).encode())
        if mode == "signed":
            headers["x-signature"] = os.urandom(32).hex()
        began = time.perf_counter()
        connection.request("POST", f"{base.path}/chat/completions", body, headers | {"x-turn": str(turn)})
        answer = connection.getresponse().read()
        delays.append(time.perf_counter() - began)
        if answer != b"".join(reply(turn, is_streamed)):
            sys.exit(f"turn {turn} got {answer[:500]!r}")
        received += len(answer)
        if mode != "unanswered":
            history.append(message("assistant", text(f"answer {turn}")))
    print(json.dumps({"content": len(body) + received, "delay": statistics.median(delays)}))


if sys.argv[1] == "serve":
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
elif sys.argv[4:]:
    with importlib.import_module("vcr").use_cassette(sys.argv[4]):
        ask(int(sys.argv[2]), sys.argv[3])
else:
    ask(int(sys.argv[2]), sys.argv[3])
