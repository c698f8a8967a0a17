"""The hooks and fixtures that pytest calls."""

from collections.abc import Generator, Iterator
from contextlib import nullcontext
from typing import Any

import pytest

from . import journals, keys, options, threads
from .calls import Calls
from .interception import install
from .suite import Suite
from .summary import Summary

KEYS = pytest.StashKey[keys.Keys]()
SUITE = pytest.StashKey[Suite]()
IS_TEST_MARKED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser, keys.DEFAULT_NAMES)


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None, object, object]:
    suite_keys = _keys(early_config)
    with suite_keys.for_files(suite_keys.first_conftests):
        return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", options.MARK)
    config.pluginmanager.register(Summary(), "verbatim-summary")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector: pytest.Collector) -> Generator[None, object, object]:
    if not isinstance(collector, pytest.Module | pytest.Directory):
        return (yield)
    imported = collector.path if isinstance(collector, pytest.Module) else collector.path / "conftest.py"
    with _keys(collector.config).for_files([imported]):
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem(collector: pytest.Collector) -> Generator[None, object, object]:
    made = yield
    if isinstance(made, list) and len(made) > 1:
        journals.note_siblings(collector, (node.name for node in made))
    return made


def pytest_collection_finish(session: pytest.Session) -> None:
    # This comes before any fixture, so that no fixture's variables or mocks end up beneath the plugin's.
    if any(map(_is_marked, session.items)):
        _suite(session.config)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    item.config.stash[IS_TEST_MARKED] = _is_marked(item)
    with nullcontext() if _is_marked(item) else threads.exempt():
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_fixture_setup(
    fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
) -> Generator[None, object, object]:
    is_wider = request.scope != "function" and request.config.stash.get(IS_TEST_MARKED, False)
    with _suite(request.config).wider_fixture(fixturedef, request) if is_wider else nullcontext():
        return (yield)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if SUITE in item.config.stash:
        item.config.stash[SUITE].judge(report, call.excinfo.value if call.excinfo else None)
    return report


@pytest.fixture(autouse=True)
def _verbatim_session(request: pytest.FixtureRequest) -> Iterator[None]:
    with _suite(request.config).test(request.node) if _is_marked(request.node) else nullcontext():
        yield


@pytest.fixture
def verbatim(request: pytest.FixtureRequest, _verbatim_session: None) -> Calls:
    """The model calls, tool calls and HTTP requests that this test has made so far."""
    if not _is_marked(request.node):
        pytest.fail("The verbatim fixture needs @pytest.mark.verbatim on its test.", pytrace=False)
    session = _suite(request.config).session
    assert session
    return Calls(session.journal, session.is_live, session.calls)


def _is_marked(item: pytest.Item) -> bool:
    return item.get_closest_marker("verbatim") is not None


def _keys(config: pytest.Config) -> keys.Keys:
    if KEYS not in config.stash:
        config.stash[KEYS] = keys.Keys(config)
    return config.stash[KEYS]


def _suite(config: pytest.Config) -> Suite:
    if SUITE not in config.stash:
        install()
        config.stash[SUITE] = Suite(config, _keys(config))
        config.add_cleanup(config.stash[SUITE].servers.close)
    return config.stash[SUITE]
