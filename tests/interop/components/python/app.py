"""A tool as anyone would write it with componentize-py."""

import encodings.idna  # noqa: F401 (`socket` imports it late, and only what is imported here is built in)
import json
import os
import random
import socket
import sys
import time
import uuid
from pathlib import Path
from urllib.parse import urlsplit, urlunsplit

import wit_world
from componentize_py_types import Err, Ok
from wit_world.imports import logging, mail, monotonic_clock, outgoing_handler, poll, store, streams, types


class WitWorld(wit_world.WitWorld):
    def exercise(self, url: str, milliseconds: int) -> str:
        started = time.monotonic_ns()
        # The generator's state was fixed when the component was built.
        random.seed()
        seen: dict[str, object] = {
            "time": time.time_ns(),
            "random": [random.random(), os.urandom(8).hex(), str(uuid.uuid4())],
        }
        seen["files"] = use_files(f"{seen['random']}\n")
        print("fetching", url, flush=True)
        print("started at", started, file=sys.stderr, flush=True)
        seen["response"] = fetch(url, [], milliseconds)
        time.sleep(0.001)
        seen["elapsed"] = time.monotonic_ns() - started
        return json.dumps(seen)

    def token(self, url: str) -> str:
        token = os.environ.get("TOKEN", "")
        response = fetch(url, [("Authorization", f"Bearer {token}".encode())])
        return json.dumps({"token": token, "response": response})

    def configure(self, key: str) -> str:
        seen: dict[str, object] = {"value": store.get(key), "unset": store.get("unset"), "all": dict(store.get_all())}
        logging.log(logging.Level.INFO, "settings", f"{key} is {seen['value']}")
        try:
            seen["mail"] = mail.open_mailbox("inbox").count()
        except Err as error:
            logging.log(logging.Level.ERROR, "mail", error.value)
        return json.dumps(seen)

    def dial(self, host: str, port: int) -> str:
        try:
            # `create_connection` would look up even a numeric address, and so never get as far as connecting.
            with socket.socket() as connection:
                connection.connect((host, port))
                return json.dumps({"connected": True})
        except OSError as error:
            return json.dumps({"error": repr(error)})


def use_files(text: str) -> dict[str, object]:
    path = Path("/data/python.txt")
    try:
        path.write_text(text)
        with path.open("a") as file:
            file.write("appended\n")
        status = path.stat()
        return {
            "text": path.read_text(),
            "size": status.st_size,
            "modified": status.st_mtime_ns,
            "names": os.listdir(path.parent),
        }
    except OSError as error:
        return {"error": repr(error)}


def fetch(url: str, headers: list[tuple[str, bytes]], milliseconds: int = 20) -> dict[str, object]:
    parts = urlsplit(url)
    try:
        request = types.OutgoingRequest(types.Fields.from_list(headers))
        request.set_scheme(types.Scheme_Https() if parts.scheme == "https" else types.Scheme_Http())
        request.set_authority(parts.netloc)
        request.set_path_with_query(urlunsplit(("", "", parts.path or "/", parts.query, "")))
        body = request.body()
        pending = outgoing_handler.handle(request, None)
        types.OutgoingBody.finish(body, None)
        with pending.subscribe() as answered, monotonic_clock.subscribe_duration(milliseconds * 1_000_000) as timer:
            first = "response" if 0 in poll.poll([answered, timer]) else "timer"
            answered.block()
        match pending.get():
            case Ok(Ok(response)):
                return {"first": first, "status": response.status(), "body": read_body(response)}
            case Ok(Err(code)):
                return {"error": repr(code)}
            case other:
                raise RuntimeError(f"the response was ready, but is {other}")
    except Err as error:
        return {"error": repr(error.value)}


def read_body(response: types.IncomingResponse) -> str:
    content = bytearray()
    with response.consume() as body, body.stream() as stream:
        try:
            while True:
                content += stream.blocking_read(16384)
        except Err as error:
            if not isinstance(error.value, streams.StreamError_Closed):
                raise
    return content.decode(errors="replace")
