"""What the sandbox and the record cost a tool call, and what a replay costs beyond the components' own compute."""

import json
import shutil
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from common import ROOT, Bench, Row, Usage, median_of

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
    """The runs take turns and the fastest of each counts, since a shared machine's speed drifts by more than the target."""
    script: Script = [{"op": "compute", "count": bench.scaled(500_000_000)}]
    probe(bench, [*script, {"op": "sleep", "ms": 2000}], "waiting.vbj")
    runs = [
        (
            float(bench.measure([bench.example("bare_call"), PROBE, json.dumps(script)]).stdout),
            probe(bench, script).seconds,
            bench.measure([bench.verbatim, "replay", "waiting.vbj"]).seconds,
        )
        for _ in range(9 if bench.scale <= 1 else 5)
    ]
    bare, called, replayed = map(min, zip(*runs, strict=True))
    basis = f"1.05× bare wasmtime with the same settings ({bare:.3g} s)"
    yield Row("a compute-bound `call`, process start included", called, "s", at_most=1.05 * bare, basis=basis)
    basis = "1.2× the same compute on bare wasmtime"
    yield Row("`replay` of that call and a wait of 2 s", replayed, "s", at_most=1.2 * bare, basis=basis)


def batch(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(40)
    (bench.folder / "batch").mkdir()
    for number in range(count):
        probe(bench, [{"op": "compute", "count": 20_000_000}], f"batch/{number}.vbj")

    def replay(what: str, is_cold: bool = False) -> Usage:
        if is_cold:
            shutil.rmtree(bench.folder / "home/compiled")
        return bench.measure([bench.verbatim, "replay", what])

    compiling = median_of(
        3, lambda: replay("batch/0.vbj", is_cold=True).cpu_seconds - replay("batch/0.vbj").cpu_seconds
    )
    cold, warm = replay("batch", is_cold=True), replay("batch")
    yield Row(f"`replay` of {count} journals: cores in use", warm.cpu_seconds / warm.seconds, "cores", at_least=1.7)
    basis = f"compiling the component takes {compiling:.3g} s"
    yield Row("the same with a cold cache: extra CPU time", cold.cpu_seconds - warm.cpu_seconds, "s", basis=basis)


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
    baseline = median_of(3, lambda: megabytes / bench.measure(zstd).seconds)
    ours = median_of(3, lambda: megabytes / probe(bench, script).seconds)
    basis = f"60% of `zstd -1` on one thread ({baseline:.0f} MB/s)"
    yield Row(f"recorded reads of a file of {size} MiB", ours, "MB/s", at_least=0.6 * baseline, basis=basis)


def run(bench: Bench) -> Iterator[Row]:
    (bench.folder / "data").mkdir()
    (bench.folder / "data/a.txt").write_text("a note\n")
    (bench.folder / "spec.toml").write_text(SPEC)
    call = [str(bench.verbatim), "call", "spec.toml", "files.read", '{"path": "/data/a.txt"}']
    bench.measure(call)
    calls = bench.scaled(100)
    ours = median_of(calls, lambda: bench.measure(call).seconds * 1000)
    yield Row(f"`call` of a built-in tool with a warm cache: median of {calls}", ours, "ms", at_most=20)
    probe(bench, [])
    yield from compute(bench)
    yield from batch(bench)
    yield from file_reads(bench)
