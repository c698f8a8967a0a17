"""Ordinary work, whose results must not depend on the host that runs it."""

import importlib
import json
import os
import sys
import traceback
from collections.abc import Callable

import disk
import web
import wit_world


def crash(_: str) -> object:
    return json.loads("{")


def tracebacks(place: str) -> object:
    texts = []
    # `os.path` is frozen into the interpreter, so its frames name no file.
    failures: list[Callable[[str], object]] = [crash, lambda _: os.path.commonpath([])]
    for fail in failures:
        try:
            fail(place)
        except ValueError:
            texts.append(traceback.format_exc())
    return texts


def imports(_: str) -> object:
    """None of these is built in, since nothing imports them while the component is built."""
    failures = []
    for name in ["urllib.request", "json.tool", "encodings.cp1252", "no_such_module"] * 2:
        try:
            importlib.import_module(name)
        except ImportError as error:
            failures.append(str(error))
        sys.path_importer_cache.clear()
    return failures


JOBS: dict[str, Callable[[str], object]] = {
    job.__name__: job for job in [crash, tracebacks, imports, *disk.JOBS, *web.JOBS]
}


class WitWorld(wit_world.WitWorld):
    def work(self, job: str, place: str) -> str:
        return json.dumps(JOBS[job](place))
