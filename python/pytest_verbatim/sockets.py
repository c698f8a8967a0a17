"""Refuses a replayed test's other connections and lookups, and notes the connections of a test that is recorded."""

import _socket
import errno
import functools
import os
import socket
import sys
from collections.abc import Callable
from typing import Any

from .allowed import authority, is_address, is_loopback
from .server import HOST
from .session import Session, current, refusal

# The names under which tests have found each address.
_names: dict[str, set[str]] = {}


def install() -> None:
    # The audit events of these methods come only after the host's name has been looked up, which is too late.
    for method, position in [("connect", 0), ("connect_ex", 0), ("sendto", -1), ("sendmsg", 3)]:
        setattr(socket.socket, method, _checked(getattr(socket.socket, method), position))
    _socket.getaddrinfo = _remembering(_socket.getaddrinfo)
    sys.addaudithook(_audit)


def _guarded() -> Session | None:
    session = current()
    return session if session and session.is_test else None


def _checked(original: Callable[..., Any], position: int) -> Callable[..., Any]:
    @functools.wraps(original)
    def method(self: socket.socket, *arguments: Any) -> Any:
        session = _guarded()
        address = arguments[position] if arguments and position < len(arguments) else None
        if session and self.family == socket.AF_UNIX and isinstance(address, str | bytes):
            _check_path(session, os.fsdecode(address))
        elif session and self.family in (socket.AF_INET, socket.AF_INET6) and isinstance(address, tuple):
            check_connection(os.fsdecode(address[0]), address[1])
        return original(self, *arguments)

    return method


def check_connection(host: str, port: int) -> None:
    session = _guarded()
    if session is None or (host, port) == (HOST, session.proxy().port):
        return
    names = [*sorted(_names.get(host, [])), host]
    if not any(session.options.allowed.has_host(name, port) for name in names):
        # A test's own server usually has another port in each run.
        _note(session, "localhost" if is_loopback(host) else authority(names[0], port))


def _check_path(session: Session, path: str) -> None:
    # The module multiprocessing talks to its own workers through sockets in such a folder.
    if "/pymp-" not in path and not session.options.allowed.has_path(path):
        _note(session, path)


def _note(session: Session, target: str) -> None:
    session.other_connections.append(target)
    if not session.is_live:
        raise ConnectionRefusedError(errno.ECONNREFUSED, refusal(target))


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in {"socket.getaddrinfo", "socket.gethostbyname"}:
        _check_lookup(arguments[0], is_reverse=False)
    elif event == "socket.gethostbyaddr":
        _check_lookup(arguments[0], is_reverse=True)
    elif event == "socket.getnameinfo":
        _check_lookup(arguments[0][0], is_reverse=True)


def _check_lookup(name: str | bytes | None, *, is_reverse: bool) -> None:
    session = _guarded()
    if session is None or session.is_live or not name:
        return
    host = os.fsdecode(name)
    is_local = is_loopback(host) or host == socket.gethostname() or (is_address(host) and not is_reverse)
    if not is_local and not any(session.options.allowed.has_host(name, None) for name in {host, *_names.get(host, [])}):
        session.other_connections.append(host)
        raise socket.gaierror(socket.EAI_NONAME, refusal(host))


def _remembering(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def getaddrinfo(host: str | bytes | None, *arguments: Any, **keywords: Any) -> Any:
        found = original(host, *arguments, **keywords)
        if host and current() and not is_address(os.fsdecode(host)):
            for *_, address in found:
                _names.setdefault(address[0], set()).add(os.fsdecode(host))
        return found

    return getaddrinfo
