"""What the sandbox and the record cost a tool call, and what a replay costs beyond the components' own compute."""

import json
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from common import ROOT, Bench, Row, Usage, alternate, seconds

PROBE = ROOT / "fixtures/components/built/probe.wasm"
MEBIBYTE = 1 << 20
SPEC = f"""
[tools.probe]
component = "{PROBE}"
folders = [{{ path = "data", at = "/data" }}]
limits = {{ journal = "8GiB" }}

[tools.files]
component = "builtin:files"
folders = [{{ path = "data", at = "/data" }}]
"""
Script = list[dict[str, object]]


def probe(bench: Bench, script: Script, journal: str = "last.vbj") -> Usage:
    (bench.folder / journal).unlink(missing_ok=True)
    arguments = json.dumps({"script": json.dumps(script, separators=(",", ":"))})
    return bench.measure([bench.verbatim, "call", "spec.toml", "probe.run", arguments, "-o", journal])


def compute(bench: Bench) -> Iterator[Row]:
    script: Script = [{"op": "compute", "count": bench.scaled(500_000_000)}]
    probe(bench, [*script, {"op": "sleep", "ms": 2000}], "waiting.vbj")

    def bare(mode: str) -> float:
        return float(bench.measure([bench.example("bare_call"), PROBE, json.dumps(script), mode]).stdout)

    called, metered, replayed, unmetered = alternate(
        "a compute-bound call",
        7,
        lambda: probe(bench, script).seconds,
        lambda: bare("metered"),
        lambda: bench.measure([bench.verbatim, "replay", "waiting.vbj"]).seconds,
        lambda: bare("unmetered"),
    )
    peer = "wasmtime with the same settings"
    yield Row("A compute-bound `call`, process start included", "s", called, peer, metered, at_most=1.05)
    yield Row("The same call", "s", called, "wasmtime with no metering", unmetered)
    yield Row("`replay` of that call and a wait of 2 s", "s", replayed, peer, metered, at_most=1.2)


def batch(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(40)
    (bench.folder / "batch").mkdir()
    for number in range(count):
        probe(bench, [{"op": "compute", "count": 20_000_000}], f"batch/{number}.vbj")
    [runs] = bench.compare("a folder of replays", 3, [bench.verbatim, "replay", "batch"])
    busy = [run.cpu_seconds for run in runs]
    yield Row(f"`replay` of {count} journals: CPU time", "s", busy, "its elapsed time", seconds(runs), at_least=1.7)


def file_reads(bench: Bench) -> Iterator[Row]:
    """Of Python's own library, which is real text with no long repeats within zstd's window."""
    size = bench.scaled(100)
    text = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    text = text.decode("ascii", "ignore").encode()
    (bench.folder / "data/big").write_bytes((text * (size * MEBIBYTE // len(text) + 1))[: size * MEBIBYTE])
    reads: Script = [{"op": "read", "on": "f", "offset": at * MEBIBYTE, "quiet": True} for at in range(size)]
    script: Script = [{"op": "open", "on": "/data", "path": "big", "flags": ["read"], "as": "f"}, *reads]
    zstd = ["zstd", "-1", "--single-thread", "--quiet", "--force", "data/big", "-o", "big.zst"]
    megabytes = size * MEBIBYTE / 1e6
    ours, theirs = alternate(
        "file reads",
        5,
        lambda: megabytes / probe(bench, script).seconds,
        lambda: megabytes / bench.measure(zstd).seconds,
    )
    yield Row(f"Recorded reads of a file of {size} MiB", "MB/s", ours, "`zstd -1` on one thread", theirs, at_least=0.6)


def run(bench: Bench) -> Iterator[Row]:
    (bench.folder / "data").mkdir()
    (bench.folder / "data/a.txt").write_text("a note\n")
    (bench.folder / "spec.toml").write_text(SPEC)
    call = [str(bench.verbatim), "call", "spec.toml", "files.read", '{"path": "/data/a.txt"}']
    bench.measure(call)
    calls, starts = bench.compare("a small call", 51, call, [bench.verbatim, "--version"])
    yield Row("`call` of a built-in tool, with a warm cache", "s", seconds(calls), "`--version`", seconds(starts))
    probe(bench, [])
    yield from compute(bench)
    yield from batch(bench)
    yield from file_reads(bench)
