"""The recording or replay of one journal, and which one is under way."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import threads
from .options import Options
from .server import Server, ServerError, Servers


@dataclass(frozen=True)
class Proxy:
    """Where the session's HTTP goes. `variables` lead a child process there."""

    port: int
    authorization: str
    variables: dict[str, str]


@dataclass(frozen=True)
class Result:
    outcome: str
    failure: str | None


class Session:
    """A test's session begins at once. A fixture's waits for a request unless it has a journal, since most make none."""

    def __init__(self, servers: Servers, journal: Path, name: str, options: Options, *, is_test: bool) -> None:
        self.journal = journal
        self.name = name
        self.options = options
        self.is_test = is_test
        self.is_live = False
        self.has_passed = False
        self.has_failed = False
        self.other_connections: list[str] = []
        self._servers = servers
        self._server: Server | None = None
        self._proxy: Proxy | None = None
        self._error: str | None = None
        self._variables: dict[bytes, bytes] = {}
        self._process = os.getpid()
        self._lock = threading.Lock()

    @property
    def has_begun(self) -> bool:
        return self._proxy is not None

    def proxy(self) -> Proxy:
        with self._lock:
            if self._proxy is None:
                try:
                    self._proxy = self._begin()
                except ServerError as error:
                    self._error = str(error)
                    raise
            # A forked child must keep off the server's pipes, which its parent uses.
            elif self._server and os.getpid() == self._process and (keys := self._new_variables()):
                self._server.ask("mask", keys=keys)
            return self._proxy

    def _new_variables(self) -> dict[str, str]:
        """Those that the server has not seen. A test may load a secret into one at any time."""
        earlier = self._variables
        self._variables = os.environb.copy()
        self._variables.pop(b"PYTEST_CURRENT_TEST", None)
        return {_text(name): _text(value) for name, value in self._variables.items() - earlier.items()}

    def _begin(self) -> Proxy:
        server = self._servers.take()
        self._variables = {}
        try:
            reply = server.ask(
                "begin",
                journal=str(self.journal),
                name=self.name,
                mode=self.options.mode,
                ignore=self.options.ignore,
                keep_errors=self.options.keep_errors,
                keys=self._new_variables(),
            )
        except ServerError:
            self._servers.give_back(server)
            raise
        self._server = server
        self.is_live = reply["live"]
        return Proxy(server.port, reply["authorization"], reply["variables"])

    def calls(self) -> list[dict[str, Any]]:
        if self._server is None:
            raise RuntimeError("The verbatim fixture was used after its test had ended.")
        calls: list[dict[str, Any]] = self._server.ask("calls")["calls"]
        return calls

    def failure_so_far(self) -> str | None:
        """The misses and refusals so far. Recorded calls that are still to be made do not count."""
        return self._failure(self._ask("check"))

    def end(self) -> Result:
        """Keeps a recording only if the test or fixture passed."""
        reply = self._ask("end", passed=self.has_passed and not self.has_failed)
        if self._server:
            self._servers.give_back(self._server)
            self._server = None
        failure = self._failure(reply)
        if not self.is_live and (failure or self.has_failed) and self.has_begun:
            return Result("failed in replay", failure)
        return Result(reply.get("outcome", "empty"), failure)

    def _ask(self, operation: str, **arguments: object) -> dict[str, Any]:
        try:
            return self._server.ask(operation, **arguments) if self._server else {"ok": True}
        except ServerError as error:
            return {"ok": False, "outcome": "discarded", "message": str(error)}

    def _failure(self, reply: dict[str, Any]) -> str | None:
        lines = [self._error] if self._error else []
        if not reply["ok"]:
            lines.append(reply["message"].rstrip())
        if not self.is_live:
            lines += [refusal(target) for target in dict.fromkeys(self.other_connections)]
        return "\n".join(lines) or None


def _text(value: bytes) -> str:
    return value.decode(errors="replace")


def refusal(target: str) -> str:
    return (
        f"A replay refused a connection to {target}, which no journal can hold.\n"
        f"  to let it through: @pytest.mark.verbatim(allow=[{target!r}])"
    )


# This is not a context variable, because the threads that a test starts must see it.
_active: list[Session] = []


def current() -> Session | None:
    return next(iter(_active[-1:]), None)


def proxy_for(host: str, port: int) -> Proxy | None:
    """Where an HTTP request must go instead of to this host, if anywhere."""
    session = current()
    if session is None:
        threads.check_request(host, port)
        return None
    return None if session.options.allowed.has_host(host, port) else session.proxy()


@contextmanager
def active(session: Session) -> Iterator[None]:
    _active.append(session)
    try:
        yield
    finally:
        _active.remove(session)
