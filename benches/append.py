"""Appending records with 1 KB bodies, beside two audit logs; and what a durable call costs beyond its sync."""

import json
import random
import statistics
import subprocess
import sys
from collections.abc import Iterator

from common import ROOT, Bench, Row, median_of

BODY = 1024
SINK = "agent-governance-toolkit's FileAuditSink"


def write_bodies(bench: Bench) -> bytes:
    """Cuts of this project's prose and code, which compress as an agent's files do."""
    paths = sorted([*ROOT.glob("docs/**/*.md"), *ROOT.glob("format/src/**/*.rs")])
    text = "".join(path.read_text() for path in paths).encode("ascii", "ignore")
    bodies = b"".join(text[start : start + BODY] for start in random.Random(0).sample(range(len(text) - BODY), 2000))
    (bench.folder / "bodies").write_bytes(bodies)
    return bodies


def peer_rate(bench: Bench, job: str, count: int) -> float:
    """Installs the peers on first use."""
    programs, python = ROOT / "benches/programs", ROOT / "target/sinks/bin/python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", python.parents[1]], check=True)
    install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement", "sinks.txt"]
    subprocess.run([python, *install], cwd=programs, check=True)
    return float(bench.measure([python, programs / "sinks.py", job, str(count)]).stdout)


def run(bench: Bench) -> Iterator[Row]:
    write_bodies(bench)
    count = bench.scaled(20_000)

    def speed(job: str, count: int) -> str:
        return bench.measure([bench.example("speed"), job, f"{job}.vbj", str(count), "bodies"]).stdout

    ours = median_of(5, lambda: count / json.loads(speed("append", count))["seconds"])
    sink, witness = peer_rate(bench, "toolkit-append", count), peer_rate(bench, "witness-append", count)
    what = f"append {count:,} records of 1 KB on one thread, 1,000 to a commit"
    yield Row(what, ours, "records/s", at_least=10 * sink, basis=f"10× {SINK} ({sink:,.0f}/s)")
    yield Row(what, ours, "records/s", at_least=3 * witness, basis=f"3× witness-log storing bodies ({witness:,.0f}/s)")

    calls = bench.scaled(1000)
    durable = json.loads(speed("durable", calls))
    call, bare = (statistics.median(durable[times]) * 1e6 for times in ("calls", "bare"))
    yield Row("a durable call, 1 KB each way", durable["syncs"] / calls, "syncs", at_most=1)
    basis = f"a bare write and sync of as many bytes ({bare:,.0f} µs), plus 100 µs"
    yield Row("a durable call, 1 KB each way: median", call, "µs", at_most=bare + 100, basis=basis)
