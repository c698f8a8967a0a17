"""Gives each marked test, and each wider fixture that it sets up, a session."""

import inspect
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from . import journals, summary
from .interception import intercepted
from .keys import Keys
from .options import Mode, mode_of, options_of
from .server import ServerError, Servers
from .session import Session


class Suite:
    def __init__(self, config: pytest.Config, keys: Keys) -> None:
        self.servers = Servers(dict(os.environ))
        self.session: Session | None = None
        self._mode = mode_of(config)
        self._keys = keys
        self._entries: list[summary.Entry] = []

    @contextmanager
    def test(self, item: pytest.Item) -> Iterator[None]:
        """Covers the test and its own fixtures. The session ends with the report of the teardown."""
        options = options_of(item, self._mode)
        session = Session(self.servers, journals.of_test(item), item.nodeid, options, is_test=True)
        may_replay = self._mode == "none" or session.journal.exists()
        with self._keys.for_replay() if may_replay else nullcontext():
            try:
                session.proxy()
            except ServerError as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None
            self.session = session
            with intercepted(session):
                yield

    def judge(self, report: pytest.TestReport, error: BaseException | None) -> None:
        """Fails the report for a miss, whatever the test made of it."""
        session = self.session
        if session:
            is_expected = hasattr(report, "wasxfail")
            session.has_failed |= report.failed
            if report.when == "call":
                session.has_passed = report.passed or is_expected
            if report.when == "teardown":
                self.session = None
                is_reported = session.has_failed or not session.has_passed
                if (failure := self._end(session)) and not is_reported:
                    _fail(report, failure, error)
            elif (report.when == "call" or not report.passed) and (failure := session.failure_so_far()):
                session.has_failed = True
                _fail(report, failure, error)
        if report.when == "teardown" and self._entries:
            setattr(report, summary.ATTRIBUTE, self._entries)
            self._entries = []

    @contextmanager
    def wider_fixture(self, definition: pytest.FixtureDef[Any], request: pytest.FixtureRequest) -> Iterator[None]:
        """Gives the setup and the teardown a journal each, so that it does not matter which test causes them."""
        source = _source(definition)
        if source is None:
            yield
            return
        name = definition.argname + (f"[{getattr(request, 'param_index', 0)}]" if hasattr(request, "param") else "")
        options = options_of(request.node, self._mode)

        def session_of(part: str, mode: Mode) -> Session:
            journal = journals.of_fixture(part, source, request.node)
            return Session(self.servers, journal, f"fixture {part}", replace(options, mode=mode), is_test=False)

        def begin_teardown() -> None:
            # A live teardown must never act on what a replayed setup was told.
            mode: Mode = self._mode if not setup.has_begun else "all" if setup.is_live else "none"
            teardown.enter_context(self._fixture_part(session_of(f"{name}-teardown", mode), source))

        setup = session_of(name, self._mode)
        # Finalizers run in reverse order, so these two enclose the fixture's own.
        teardown = ExitStack()
        request.addfinalizer(teardown.close)
        try:
            with self._fixture_part(setup, source):
                yield
        finally:
            request.addfinalizer(begin_teardown)

    @contextmanager
    def _fixture_part(self, session: Session, source: Path) -> Iterator[None]:
        try:
            with self._keys.for_files([source]), intercepted(session):
                yield
            session.has_passed = True
        finally:
            if failure := self._end(session):
                raise pytest.fail.Exception(failure, pytrace=False) from None

    def _end(self, session: Session) -> str | None:
        result = session.end()
        is_skipped_replay = not (session.is_live or session.has_passed or session.has_failed)
        if session.has_begun and not is_skipped_replay:
            unrecorded = sorted(set(session.other_connections)) if session.is_live else []
            self._entries.append({"journal": str(session.journal), "outcome": result.outcome, "unrecorded": unrecorded})
        return result.failure


def _source(definition: pytest.FixtureDef[Any]) -> Path | None:
    """The fixture's file, unless it belongs to an installed plugin, such as one that starts containers."""
    code = getattr(inspect.unwrap(definition.func), "__code__", None)
    if code is None or {"site-packages", "dist-packages"} & set(Path(code.co_filename).parts):
        return None
    return Path(code.co_filename)


def _fail(report: pytest.TestReport, failure: str, error: BaseException | None) -> None:
    # The traceback of a miss is mostly the SDK's, so it is left out unless the test failed in its own code.
    if report.failed and isinstance(error, AssertionError):
        failure += f"\n\nThe test then failed:\n{report.longreprtext}"
    elif error:
        failure += f"\n\nThe test then raised {type(error).__name__}."
    report.outcome = "failed"
    report.longrepr = failure
    vars(report).pop("wasxfail", None)
