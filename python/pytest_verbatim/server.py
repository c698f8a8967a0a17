"""Starts `verbatim test-server` and talks to it. The protocol is at the top of src/commands/test_server.rs."""

import importlib.metadata
import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import suppress
from typing import Any

PROTOCOL = 1
HOST = "127.0.0.1"


class ServerError(Exception):
    """The server could not start, has ended, or turned a request down."""


class _Process(subprocess.Popen[str]):
    # This is bound before `children` wraps it, so that the server is not given a test's proxy.
    __init__ = subprocess.Popen.__init__


def find_binary() -> str:
    """The binary from this plugin's own wheel, or else the one on PATH."""
    with suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("verbatim") or []:
            if file.name == "verbatim" and os.path.isfile(file.locate()):
                return str(file.locate())
    if found := shutil.which("verbatim"):
        return found
    raise ServerError("The verbatim binary is neither installed with this plugin nor on PATH.")


class Server:
    """One process, which serves one journal at a time."""

    def __init__(self, environment: dict[str, str]) -> None:
        binary = find_binary()
        self._lock = threading.Lock()
        self._errors = tempfile.TemporaryFile("w+", errors="replace")  # noqa: SIM115 (`close` closes it)
        self._process = _Process(
            [binary, "test-server"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,
        )
        try:
            greeting = self._receive()
            if greeting["protocol"] != PROTOCOL:
                raise ServerError(f"{binary} is from another release than this plugin. Install the wheel again.")
        except BaseException:
            self.close()
            raise
        self.port = int(greeting["address"].rpartition(":")[2])

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def ask(self, operation: str, **arguments: object) -> dict[str, Any]:
        assert self._process.stdin
        with self._lock:
            try:
                with suppress(BrokenPipeError):
                    self._process.stdin.write(json.dumps({operation: arguments}) + "\n")
                    self._process.stdin.flush()
                reply = self._receive()
            except BaseException:
                # After an interruption, the next request would get this one's reply.
                self._process.kill()
                self._process.wait()
                raise
        if "error" in reply:
            raise ServerError(reply["error"])
        return reply

    def _receive(self) -> dict[str, Any]:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            status = self._process.wait()
            self._errors.seek(0)
            raise ServerError(f"verbatim test-server ended with status {status}.\n{self._errors.read()}".strip())
        reply: dict[str, Any] = json.loads(line)
        return reply

    def close(self) -> None:
        try:
            self._process.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            # A forked child of some test still holds the server's input open.
            self._process.kill()
            self._process.communicate()
        self._errors.close()


class Servers:
    """Starts servers as they are needed. A second one serves a fixture that is set up or torn down during a test."""

    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment
        self._started: list[Server] = []
        self._idle: list[Server] = []

    def take(self) -> Server:
        while self._idle:
            server = self._idle.pop()
            if server.is_running:
                return server
        self._started.append(Server(self._environment))
        return self._started[-1]

    def give_back(self, server: Server) -> None:
        self._idle.append(server)

    def close(self) -> None:
        while self._started:
            self._started.pop().close()
