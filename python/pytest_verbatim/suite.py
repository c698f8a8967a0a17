"""Gives each marked test, and each wider fixture that it sets up, a session."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from . import fixtures, journals, summary
from .interception import intercepted
from .keys import Keys
from .options import mode_of, options_of
from .server import ServerError, Servers
from .session import Session


class Failure(pytest.fail.Exception):  # type: ignore[misc, name-defined]
    """A failure of a journal, which `xfail` does not excuse."""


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
                raise Failure(str(error), pytrace=False) from None
            self.session = session
            with intercepted(session):
                yield

    def judge(self, report: pytest.TestReport, error: BaseException | None) -> None:
        """Fails the report for a miss, whatever the test made of it."""
        if hasattr(report, "wasxfail") and _is_own(error):
            _fail(report, str(error), None)
        session = self.session
        if session:
            is_expected = hasattr(report, "wasxfail")
            session.has_failed |= report.failed
            if report.when == "call":
                session.has_passed = report.passed or (is_expected and _may_keep_expected_failure(session))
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
        source = fixtures.source_of(definition, request)
        if source is None:
            yield
            return
        name = fixtures.name_of(definition, request, source)
        options = options_of(request.node, self._mode)

        def session_of(part: str) -> Session:
            journal = journals.of_fixture(part, source, request.node)
            return Session(self.servers, journal, f"fixture {part}", options, is_test=False)

        def begin_teardown() -> None:
            # The teardown of half a setup is no good recording, and need not make every recorded call.
            teardown.has_failed = not setup.has_passed
            # A live teardown must never act on what a replayed setup was told.
            if setup.has_begun and not is_inherited:
                teardown.options = replace(options, mode="all" if setup.is_live else "none")
            during_teardown.enter_context(self._fixture_part(teardown, source))

        setup = session_of(name)
        teardown = session_of(f"{name}-teardown")
        is_inherited = False
        # Finalizers run in reverse order, so these two enclose the fixture's own.
        during_teardown = ExitStack()
        add_finalizer = request.addfinalizer
        add_finalizer(during_teardown.close)
        # pytest keeps a finalizer's error from the finalizers that follow.
        vars(request)["addfinalizer"] = lambda finalizer: add_finalizer(partial(_finalize, finalizer, teardown))
        try:
            with self._fixture_part(setup, source):
                yield
                if self._mode == "changed" and setup.has_begun:
                    is_inherited = all(call["replayed"] for call in setup.calls())
        finally:
            add_finalizer(begin_teardown)

    @contextmanager
    def _fixture_part(self, session: Session, source: Path) -> Iterator[None]:
        try:
            with self._keys.for_files([source]), intercepted(session):
                # Otherwise a fixture that no longer makes any of its recorded calls would pass.
                if session.journal.exists() and not session.has_failed:
                    with suppress(ServerError):
                        session.proxy()
                yield
            session.has_passed = not session.has_failed
        finally:
            # The calls that a failed fixture did not get to would only hide its own error.
            miss = session.failure_so_far()
            failure = self._end(session)
            if reported := failure if session.has_passed else miss:
                raise Failure(reported, pytrace=False) from None

    def _end(self, session: Session) -> str | None:
        result = session.end()
        is_skipped_replay = not (session.is_live or session.has_passed or session.has_failed)
        if session.has_begun and not is_skipped_replay:
            unrecorded = sorted(set(session.other_connections)) if session.is_live else []
            self._entries.append({"journal": str(session.journal), "outcome": result.outcome, "unrecorded": unrecorded})
        return result.failure


def _finalize(finalizer: Callable[[], object], teardown: Session) -> None:
    try:
        finalizer()
    except BaseException:
        teardown.has_failed = True
        raise


def _may_keep_expected_failure(session: Session) -> bool:
    """The test may have failed early and for another reason, such as a missing key."""
    if not (session.is_live and session.journal.exists()):
        return True
    return session.options.mode == "changed" and bool(session.calls())


def _is_own(error: BaseException | None) -> bool:
    # The errors of several teardowns come as a group.
    inner = getattr(error, "exceptions", None)
    return isinstance(error, Failure) or (isinstance(inner, tuple) and any(map(_is_own, inner)))


def _fail(report: pytest.TestReport, failure: str, error: BaseException | None) -> None:
    # The traceback of a miss is mostly the SDK's, so it is left out unless the test failed in its own code.
    if report.failed and isinstance(error, AssertionError):
        failure += f"\n\nThe test then failed:\n{report.longreprtext}"
    elif error:
        failure += f"\n\nThe test then raised {type(error).__name__}."
    report.outcome = "failed"
    report.longrepr = failure
    vars(report).pop("wasxfail", None)
