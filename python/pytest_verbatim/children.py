"""Gives a test's child processes the variables that lead them to the server.

They stay out of `os.environ`, since a client that read them there would keep the proxy after the test.
"""

import functools
import multiprocessing.util
import os
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from .session import current


def install() -> None:
    setattr(subprocess.Popen, "__init__", _passing(subprocess.Popen.__init__))  # noqa: B010
    os.system = _exporting(os.system)
    multiprocessing.util.spawnv_passfds = _exporting(multiprocessing.util.spawnv_passfds)


def _variables() -> dict[str, str]:
    session = current()
    if session is None or not session.is_test:
        return {}
    direct = session.options.allowed.as_no_proxy()
    return session.proxy().variables | {"NO_PROXY": direct, "no_proxy": direct}


def _passing(original: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(original)
    def initialise(*arguments: Any, **keywords: Any) -> None:
        if variables := _variables():
            given = keywords.get("env")
            inherited = os.environ if given is None else given
            keywords["env"] = {os.fsdecode(name): value for name, value in inherited.items()} | variables
        original(*arguments, **keywords)

    return initialise


def _exporting(original: Callable[..., int]) -> Callable[..., int]:
    @functools.wraps(original)
    def spawn(*arguments: Any, **keywords: Any) -> int:
        with _exported(_variables()):
            return original(*arguments, **keywords)

    return spawn


@contextmanager
def _exported(variables: Mapping[str, str]) -> Iterator[None]:
    for name, value in variables.items():
        os.putenv(name, value)
    try:
        yield
    finally:
        for name in variables:
            if name in os.environ:
                os.putenv(name, os.environ[name])
            else:
                os.unsetenv(name)
