"""Puts the process's HTTP, other connections and child processes under a session."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from . import children, clients, sockets, threads
from .clients import http_client
from .session import Session, active


@functools.cache
def install() -> None:
    """The wrappers stay for the whole run, since removing them could undo a mock that a fixture has put on top."""
    clients.install()
    sockets.install()
    children.install()


@contextmanager
def intercepted(session: Session) -> Iterator[None]:
    install()
    try:
        is_replayed_test = session.is_test and not session.is_live
        with active(session), threads.watched(session.options.allowed) if is_replayed_test else nullcontext():
            yield
    finally:
        if session.has_begun:
            http_client.disconnect()
