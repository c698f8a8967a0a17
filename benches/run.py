"""Runs the benchmarks and prints a Markdown table. Exits with 1 if a target is missed, and with 2 if a topic fails."""

import argparse
import importlib
import sys
import tempfile
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from common import ROOT, Bench, Row, progress

TOPICS = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if path.stem not in {"run", "common"})
HEADER = "| Topic | Work | Verbatim | Compared with | Its figure | Ratio | Target | Result |\n" + "|---" * 8 + "|"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figure(samples: Sequence[float], unit: str) -> str:
    """The median, then the lowest and the highest sample."""
    if not samples:
        return ""
    factor = 1.0
    if unit == "s" and abs(median(samples)) < 1:
        unit, factor = ("ms", 1e3) if abs(median(samples)) >= 1e-3 else ("µs", 1e6)
    low, middle, high = (number(factor * pick(samples)) for pick in (min, median, max))
    return f"{middle} {unit}" + (f" ({low} to {high})" if low != high else "")


def line(topic: str, row: Row) -> str:
    bounds = (("≤", row.at_most), ("≥", row.at_least))
    target = " ".join(f"{sign} {bound:g}×" for sign, bound in bounds if bound is not None)
    ratio = "" if row.ratio is None else f"{number(row.ratio)}×"
    result = "**missed**" if row.is_missed else "met" if target else ""
    cells = [topic, row.what, figure(row.ours, row.unit), row.peer, figure(row.theirs, row.unit), ratio, target, result]
    return f"| {' | '.join(cells)} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of the work; 1 by default")
    parser.add_argument("--build", type=Path, default=ROOT / "target/release", help="holds verbatim and examples/")
    arguments = parser.parse_args()
    topics = arguments.topics or TOPICS
    if unknown := set(topics) - set(TOPICS):
        parser.error(f"no such topic: {', '.join(sorted(unknown))}")
    scratch = ROOT / "target"
    scratch.mkdir(exist_ok=True)
    lines = [HEADER]
    status = 0
    began = time.monotonic()
    for position, topic in enumerate(topics, 1):
        progress(f"{topic} ({position} of {len(topics)}, after {time.monotonic() - began:.0f} s)")
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            bench = Bench(arguments.build.resolve(), arguments.scale, Path(folder))
            try:
                for row in importlib.import_module(topic).run(bench):
                    lines.append(line(topic, row))
                    progress(f"  {lines[-1]}")
                    status = max(status, int(row.is_missed))
            except Exception:  # noqa: BLE001 - The other topics take minutes, so their rows are kept.
                traceback.print_exc()
                lines.append(f"| {topic} | The rest of this topic | | | | | | **failed** |")
                status = 2
    progress(f"Done after {time.monotonic() - began:.0f} s.")
    print("\n".join(lines))
    return status


if __name__ == "__main__":
    sys.exit(main())
