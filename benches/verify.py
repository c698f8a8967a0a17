"""`verify` on a recorded session of small bodies, on large bodies, and on the journal that costs it the most memory."""

import json
from collections.abc import Iterator

from append import BODY, SINK, peer_rate, write_bodies
from common import ROOT, Bench, Row, Usage, median_of

MEMORY = 64
"""Megabytes, at any size."""

SPEC = f"""
name = "reader"
harness = {{ component = "{ROOT}/fixtures/components/built/puppet.wasm" }}
[tools.probe]
component = "{ROOT}/fixtures/components/built/probe.wasm"
folders = [{{ path = "in", at = "/in" }}]
"""


def verify(bench: Bench, journal: str, *options: str) -> Usage:
    """The median of five runs. Only an intact journal exits with 0."""
    runs = [bench.measure([bench.verbatim, "verify", "--json", journal, *options]) for _ in range(5)]
    return sorted(runs, key=lambda usage: usage.seconds)[2]


def small_bodies(bench: Bench) -> Iterator[Row]:
    """A confined tool reads 1 KB at a time. Each read is two records, and counts as one."""
    text, passes = write_bodies(bench) * 5, bench.scaled(10)
    (bench.folder / "in").mkdir()
    (bench.folder / "in/text").write_bytes(text)
    (bench.folder / "spec.toml").write_text(SPEC)
    # The tool then fails, so that it does not hand all that it read back as one large body.
    script = [{"op": "read-stream", "on": "/in", "path": "text", "chunk": BODY}, {"op": "fail", "text": "read"}]
    call = {"op": "call", "calls": [{"name": "probe__run", "arguments": {"script": json.dumps(script)}}]}
    bench.measure([bench.verbatim, "run", "-o", "small.vbj", "spec.toml", json.dumps([call] * passes)])
    count, ours = len(text) // BODY * passes, verify(bench, "small.vbj")
    assert json.loads(ours.stdout)["steps"] >= count

    peer = peer_rate(bench, "toolkit-verify", min(count, 50_000))  # It holds them all in memory.
    what = f"verify a recorded session of {count:,} reads of 1 KB"
    yield Row(what, count / ours.seconds, "bodies/s", at_least=15 * peer, basis=f"15× {SINK} ({peer:,.0f}/s)")
    yield Row(f"{what}: cores busy", ours.cpu_seconds / ours.seconds, "cores")
    yield Row(f"{what}: memory", ours.peak_megabytes, "MB", at_most=MEMORY)


def made(bench: Bench, job: str, *arguments: str) -> Usage:
    key = json.loads(bench.measure([bench.example("speed"), job, f"{job}.vbj", *arguments]).stdout)["key"]
    return verify(bench, f"{job}.vbj", "--key", key)


def run(bench: Bench) -> Iterator[Row]:
    yield from small_bodies(bench)

    megabytes = bench.scaled(200)
    large, what = made(bench, "large", str(megabytes)), f"verify {megabytes:,} MiB in bodies of 4 MiB"
    hashing = median_of(5, lambda: bench.measure([bench.example("speed"), "hash", "large.vbj"]).seconds) * 1000
    basis = f"1.5× reading the file through BLAKE3 on one thread ({hashing:,.0f} ms)"
    yield Row(what, large.seconds * 1000, "ms", at_most=1.5 * hashing, basis=basis)
    yield Row(f"{what}: memory", large.peak_megabytes, "MB", at_most=MEMORY)

    greedy = made(bench, "greedy")
    yield Row("verify a journal at all the format's limits: memory", greedy.peak_megabytes, "MB", at_most=MEMORY)
