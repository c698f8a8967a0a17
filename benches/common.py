"""What every benchmark shares: a scratch home, measured commands, and rows that judge themselves."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Row:
    """One figure. With `at_most` or `at_least` it has a target, in the same unit; `basis` says where that comes from."""

    what: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    basis: str = ""

    @property
    def is_met(self) -> bool:
        return (self.at_most is None or self.value <= self.at_most) and (
            self.at_least is None or self.value >= self.at_least
        )


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float
    stdout: str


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

    def measure(
        self, command: Sequence[str | Path], variables: Mapping[str, str] | None = None, status: int = 0
    ) -> Usage:
        """Runs a command in the scratch folder. Memory comes from GNU time, since a child of Python inherits its peak."""
        with tempfile.NamedTemporaryFile("r") as usage:
            began = time.perf_counter()
            done = subprocess.run(
                ["time", "--quiet", "--format=%U %S %M", f"--output={usage.name}", *command],
                cwd=self.folder,
                env=self.environment | dict(variables or {}),
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                check=False,
            )
            seconds = time.perf_counter() - began
            if done.returncode != status:
                sys.exit(f"{command} exited with {done.returncode}:\n{done.stdout[-2000:]}\n{done.stderr[-2000:]}")
            user, system, kilobytes = map(float, usage.read().split())
        return Usage(seconds, user + system, kilobytes * 1024 / 1e6, done.stdout)


def median_of(runs: int, measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(runs))
