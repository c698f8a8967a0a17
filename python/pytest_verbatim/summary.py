"""The lines at the end of a run. Entries travel on test reports, which xdist carries from its workers."""

import os
from collections import Counter
from typing import TYPE_CHECKING, TypedDict

import pytest

if TYPE_CHECKING:
    from pytest import TerminalReporter

ATTRIBUTE = "verbatim_entries"
LISTED = {"recorded", "removed", "discarded"}
LONGEST_LIST = 10


class Entry(TypedDict):
    journal: str
    outcome: str
    unrecorded: list[str]


class Summary:
    def __init__(self) -> None:
        self._entries: list[Entry] = []

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._entries += getattr(report, ATTRIBUTE, [])

    def pytest_terminal_summary(self, terminalreporter: "TerminalReporter") -> None:
        counts = Counter(entry["outcome"] for entry in self._entries if entry["outcome"] != "empty")
        lines = [f"  {entry['outcome']} {_short(entry)}" for entry in self._entries if entry["outcome"] in LISTED]
        if len(lines) > LONGEST_LIST and terminalreporter.verbosity <= 0:
            lines[LONGEST_LIST:] = [f"  and {len(lines) - LONGEST_LIST} more, which -v lists"]
        if counts:
            totals = ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))
            terminalreporter.write_line("\n".join([f"verbatim: {totals}", *lines]))
        for target in sorted({target for entry in self._entries for target in entry["unrecorded"]}):
            terminalreporter.write_line(
                f"verbatim: a connection to {target} was not recorded. A replay refuses it without allow=[{target!r}].",
                yellow=True,
            )


def _short(entry: Entry) -> str:
    return os.path.relpath(entry["journal"])
