"""Runs the benchmarks, each with its peer or baseline, and prints a Markdown table. Exits with 1 if a target is missed."""

import argparse
import importlib
import sys
import tempfile
from pathlib import Path

from common import ROOT, Bench, Row

TOPICS = sorted(path.stem for path in Path(__file__).parent.glob("*.py") if path.stem not in {"run", "common"})


def figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def line(row: Row, scale: float) -> str:
    bounds = (("≤", row.at_most), ("≥", row.at_least))
    target = " ".join(f"{sign} {figure(bound, row.unit)}" for sign, bound in bounds if bound is not None)
    result = ("met" if row.is_met else "**missed**") if target else ""
    return f"| {row.what} | {scale:g}× | {figure(row.value, row.unit)} | {target} | {row.basis} | {result} |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("topics", nargs="*", metavar="TOPIC", help=f"any of {', '.join(TOPICS)}; all by default")
    parser.add_argument("--scale", type=float, action="append", help="1 is the usual size; 1 and 10 by default")
    parser.add_argument("--build", type=Path, default=ROOT / "target/release", help="holds verbatim and examples/")
    arguments = parser.parse_args()
    scratch = ROOT / "target"
    scratch.mkdir(exist_ok=True)
    missed = 0
    for topic in arguments.topics or TOPICS:
        print(f"\n### {topic}\n\n| What | Size | Measured | Target | Basis | |\n|---|---|---|---|---|---|")
        for scale in arguments.scale or [1, 10]:
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                for row in importlib.import_module(topic).run(Bench(arguments.build.resolve(), scale, Path(folder))):
                    print(line(row, scale), flush=True)
                    missed += not row.is_met
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
