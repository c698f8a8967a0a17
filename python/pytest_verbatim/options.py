"""The settings of a test, from the command line, the configuration file and its marks."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import pytest

from .allowed import Allowed

Mode = Literal["missing", "none", "all", "changed"]
MARK = (
    "verbatim(ignore=[], allow=[], keep_errors=False): record this test's HTTP in a journal of its own, and replay it"
)


def declare(parser: pytest.Parser, keys: list[str]) -> None:
    parser.getgroup("verbatim").addoption(
        "--verbatim",
        choices=get_args(Mode),
        help="what to record: tests whose journal is missing (the default), none (the default if CI is set), all,"
        " or only the calls that have changed",
    )
    parser.addini("verbatim_ignore", "ignore rules for every marked test, one a line", "linelist")
    parser.addini("verbatim_allow", "hosts that every marked test may reach, unrecorded", "args")
    parser.addini("verbatim_keys", "variables that get a placeholder in a replay if they are not set", "args", keys)


def mode_of(config: pytest.Config) -> Mode:
    # The command line has been parsed only this far while the first conftest.py files are imported.
    given: Mode | None = config.known_args_namespace.verbatim
    return given or ("none" if os.environ.get("CI") else "missing")


@dataclass(frozen=True)
class Options:
    mode: Mode
    ignore: tuple[str, ...]
    allowed: Allowed
    keep_errors: bool


def options_of(node: pytest.Item | pytest.Collector, mode: Mode) -> Options:
    """Rules and hosts add up from the suite to the test, and the closest `keep_errors` counts."""
    ignore = list(node.config.getini("verbatim_ignore"))
    allow = list(node.config.getini("verbatim_allow"))
    keep_errors = False
    for mark in [mark for level in node.listchain() for mark in level.own_markers if mark.name == "verbatim"]:
        if mark.args or mark.kwargs.keys() - {"ignore", "allow", "keep_errors"}:
            pytest.fail("@pytest.mark.verbatim takes only the keywords ignore, allow and keep_errors.", pytrace=False)
        ignore += _texts(mark, "ignore")
        allow += _texts(mark, "allow")
        keep_errors = bool(mark.kwargs.get("keep_errors", keep_errors))
    return Options(mode, tuple(ignore), Allowed(tuple(allow)), keep_errors)


def _texts(mark: pytest.Mark, keyword: str) -> list[str]:
    given = mark.kwargs.get(keyword, [])
    texts = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(text, str) for text in texts):
        pytest.fail(f"In @pytest.mark.verbatim, {keyword} must be a string or a list of strings.", pytrace=False)
    return texts
