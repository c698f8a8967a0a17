"""Keeps the threads that a replayed test leaves behind, such as exporters of traces, from making live requests."""

import errno
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

from .allowed import Allowed

_left_behind: weakref.WeakKeyDictionary[threading.Thread, Allowed] = weakref.WeakKeyDictionary()
_is_exempt = False


@contextmanager
def watched(allowed: Allowed) -> Iterator[None]:
    before = set(threading.enumerate())
    try:
        yield
    finally:
        _left_behind.update(dict.fromkeys(set(threading.enumerate()) - before, allowed))


@contextmanager
def exempt() -> Iterator[None]:
    """For an unmarked test, which may give its own work to a pool that a replayed test started."""
    global _is_exempt
    _is_exempt = True
    try:
        yield
    finally:
        _is_exempt = False


def is_left_behind() -> bool:
    return not _is_exempt and threading.current_thread() in _left_behind


def check_request(host: str, port: int) -> None:
    if is_left_behind() and not _left_behind[threading.current_thread()].has_host(host, port):
        message = f"Verbatim refused a request to {host} from a thread that a replayed test left running."
        raise ConnectionRefusedError(errno.ECONNREFUSED, message)
