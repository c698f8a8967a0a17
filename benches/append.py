"""Appending records with 1 KB bodies, beside `mcap` and two audit logs; and what a durable call costs beyond its sync."""

import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

from common import ROOT, TOOLS, Bench, Failed, Row, alternate

BODY = 1024
MCAP_PEER = ROOT / "target/mcap/release/mcap-peer"
MCAP = "the `mcap` crate"
SINK = "agent-governance-toolkit's FileAuditSink"
DURABLE_ALLOWANCE = 100e-6


def write_bodies(bench: Bench) -> bytes:
    """Cuts of this project's prose and code, which compress as an agent's files do.

    No two overlap, and they come round again only past the end of a chunk of `mcap`, which would otherwise find repeats.
    """
    paths = sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("*/src/**/*.rs")])
    text = "".join(path.read_text() for path in paths).encode("ascii", "ignore")
    starts = random.Random(0).sample(range(0, len(text) - BODY, BODY), 2000)
    bodies = b"".join(text[start : start + BODY] for start in starts)
    (bench.folder / "bodies").write_bytes(bodies)
    return bodies


def write_records(bench: Bench, program: Path, job: str, name: str, count: int) -> dict[str, Any]:
    """Writes the bodies to a new file, and gives what the program says of it."""
    (bench.folder / name).unlink(missing_ok=True)
    result: dict[str, Any] = json.loads(bench.measure([program, job, name, str(count), "bodies"]).stdout)
    return result


def sink_rate(bench: Bench, job: str, count: int) -> float:
    return float(
        bench.measure([TOOLS / "sinks/bin/python", ROOT / "benches/programs/sinks.py", job, str(count)]).stdout
    )


def appending(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(20_000)

    def rate(program: Path, name: str) -> float:
        return count / float(write_records(bench, program, "append", name, count)["seconds"])

    def our_rate() -> float:
        return rate(bench.example("speed"), "append.vbj")

    def size(name: str) -> Sequence[float]:
        return [(bench.folder / name).stat().st_size / 1e6]

    what = f"Append {count:,} records of 1 KB, 1,000 to a sync"
    ours, mcap = alternate("append beside mcap", 15, our_rate, lambda: rate(MCAP_PEER, "append.mcap"))
    yield Row(what, "records/s", ours, f"{MCAP}, zstd level 1 on one thread", mcap, at_least=1.2)
    yield Row("The size of those records", "MB", size("append.vbj"), MCAP, size("append.mcap"))

    ours, sink, witness = alternate(
        "append beside audit logs",
        3,
        our_rate,
        lambda: sink_rate(bench, "toolkit-append", count),
        lambda: sink_rate(bench, "witness-append", count),
    )
    yield Row(what, "records/s", ours, SINK, sink, at_least=10)
    yield Row(what, "records/s", ours, "witness-log, storing bodies", witness, at_least=3)


def durable_calls(bench: Bench) -> Iterator[Row]:
    """Within a run, each call takes turns with a bare write and sync."""
    calls = bench.scaled(500)
    (runs,) = alternate(
        "durable calls", 5, lambda: write_records(bench, bench.example("speed"), "durable", "durable.vbj", calls)
    )
    if any(run["syncs"] > calls for run in runs):
        raise Failed("a durable call took more than one sync")
    ours = [median(run["calls"]) for run in runs]
    bare = [median(run["bare"]) + DURABLE_ALLOWANCE for run in runs]
    yield Row("A durable call, 1 KB each way", "s", ours, "a bare write and sync, plus 100 µs", bare, at_most=1)


def run(bench: Bench) -> Iterator[Row]:
    write_bodies(bench)
    yield from appending(bench)
    yield from durable_calls(bench)
