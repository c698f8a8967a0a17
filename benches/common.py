"""What every benchmark shares: a scratch home, alternating runs, and rows that are judged by a ratio."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
TOOLS = Path(os.environ.get("VERBATIM_TOOLS", Path.home() / ".cache/verbatim-tools"))
"""Where `benches/run` installs the peers."""

Command = Sequence[str | Path]
Sample = TypeVar("Sample")


class Failed(Exception):
    """A measured program did not do its work, so its time means nothing."""


@dataclass(frozen=True)
class Row:
    """Verbatim's samples beside those of a peer or baseline. A target bounds the ratio of their medians."""

    what: str
    unit: str
    """Give times in `s`; the table picks the prefix."""
    ours: Sequence[float]
    peer: str = ""
    theirs: Sequence[float] = ()
    at_most: float | None = None
    at_least: float | None = None

    @property
    def ratio(self) -> float | None:
        """Ours over theirs. Noise can leave a difference of two times at or below zero, which gives no ratio."""
        if not self.theirs or median(self.theirs) <= 0 or median(self.ours) < 0:
            return None
        return median(self.ours) / median(self.theirs)

    @property
    def is_missed(self) -> bool:
        """A target with no ratio is not met."""
        ratio = self.ratio
        is_over = self.at_most is not None and (ratio is None or ratio > self.at_most)
        is_under = self.at_least is not None and (ratio is None or ratio < self.at_least)
        return is_over or is_under


def worst(rows: Iterable[Row]) -> list[Row]:
    """Of rows that have the same upper bound, those that miss it, or else the one that comes nearest."""
    rows = list(rows)
    return [row for row in rows if row.is_missed] or [max(rows, key=lambda row: row.ratio or 0)]


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    stdout: str


def seconds(runs: Sequence[Usage]) -> list[float]:
    return [run.seconds for run in runs]


def megabytes(runs: Sequence[Usage]) -> list[float]:
    return [run.peak_megabytes for run in runs]


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def alternate(what: str, rounds: int, *measures: Callable[[], Sample]) -> list[list[Sample]]:
    """The samples of each measure. They take turns, since a machine's speed drifts."""
    print(f"  {what}, {rounds} rounds ", end="", file=sys.stderr, flush=True)
    samples: list[list[Sample]] = [[] for _ in measures]
    for _ in range(rounds):
        for column, measure in zip(samples, measures, strict=True):
            column.append(measure())
        print(".", end="", file=sys.stderr, flush=True)
    progress("")
    return samples


@dataclass(frozen=True)
class Bench:
    build: Path
    """The folder that holds `verbatim` and `examples/`."""
    scale: float
    """1 is the usual size."""
    folder: Path
    """Empty at first, and on a real disk."""

    @property
    def verbatim(self) -> Path:
        return self.build / "verbatim"

    def example(self, name: str) -> Path:
        return self.build / "examples" / name

    def scaled(self, usual: int) -> int:
        return max(1, round(usual * self.scale))

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder), "VERBATIM_HOME": str(self.folder / "home")}

    def measure(self, command: Command, variables: Mapping[str, str] | None = None, status: int = 0) -> Usage:
        """Runs a command in the scratch folder.

        Memory comes from GNU time, since a child of Python inherits its peak. The output goes to a file, so that the
        time to read it is not counted.
        """
        with tempfile.NamedTemporaryFile("r") as usage, tempfile.TemporaryFile(dir=self.folder) as output:
            began = time.perf_counter()
            done = subprocess.run(
                ["time", "--quiet", "--format=%U %S %M", f"--output={usage.name}", *command],
                cwd=self.folder,
                env=self.environment | dict(variables or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
                check=False,
            )
            elapsed = time.perf_counter() - began
            output.seek(0)
            stdout = output.read().decode(errors="replace")
            if done.returncode != status:
                stderr = done.stderr.decode(errors="replace")
                raise Failed(f"{command} exited with {done.returncode}:\n{stdout[-2000:]}\n{stderr[-2000:]}")
            user, system, kilobytes = map(float, usage.read().split())
        return Usage(elapsed, user + system, kilobytes * 1024 / 1e6, stdout)

    def compare(self, what: str, rounds: int, *commands: Command) -> list[list[Usage]]:
        """Alternating runs of commands that need nothing done between them."""
        return alternate(what, rounds, *(partial(self.measure, command) for command in commands))
