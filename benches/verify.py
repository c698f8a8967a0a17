"""`verify` on small records, on a recorded session, on large bodies, and on the journal that costs the most memory."""

import json
from collections.abc import Iterator

from append import BODY, MCAP, MCAP_PEER, SINK, sink_rate, write_bodies, write_records
from common import ROOT, Bench, Command, Failed, Row, alternate, megabytes, seconds

SPEC = f"""
name = "reader"
harness = {{ component = "{ROOT}/fixtures/components/built/puppet.wasm" }}
[tools.probe]
component = "{ROOT}/fixtures/components/built/probe.wasm"
folders = [{{ path = "in", at = "/in" }}]
"""


def verify(bench: Bench, journal: str, *options: str) -> Command:
    """Only an intact journal exits with 0."""
    return [bench.verbatim, "verify", "--json", journal, *options]


def small_records(bench: Bench) -> Iterator[Row]:
    """`mcap` decompresses and checks checksums. `verify` hashes the bytes as they are stored, and checks signatures."""
    count = 2 * bench.scaled(100_000)
    write_bodies(bench)
    key = write_records(bench, bench.example("speed"), "append", "records.vbj", count)["key"]
    write_records(bench, MCAP_PEER, "append", "records.mcap", count)
    commands: list[Command] = [verify(bench, "records.vbj", "--key", key), [MCAP_PEER, "read", "records.mcap"]]
    runs = bench.compare("verify beside mcap", 15, *commands)
    if 2 * json.loads(runs[0][0].stdout)["steps"] != count or json.loads(runs[1][0].stdout)["records"] != count:
        raise Failed("not every record was read")
    ours, mcap = ([count / run.seconds for run in column] for column in runs)
    yield Row(f"`verify` {count:,} records of 1 KB", "records/s", ours, f"{MCAP} reading them", mcap, at_least=1.5)


def recorded_reads(bench: Bench) -> Iterator[Row]:
    """A confined tool reads 1 KB at a time. Each read is two records, and counts as one."""
    text, passes = write_bodies(bench) * 5, bench.scaled(10)
    (bench.folder / "in").mkdir()
    (bench.folder / "in/text").write_bytes(text)
    (bench.folder / "spec.toml").write_text(SPEC)
    # The tool then fails, so that it does not hand all that it read back as one large body.
    script = [{"op": "read-stream", "on": "/in", "path": "text", "chunk": BODY}, {"op": "fail", "text": "read"}]
    call = {"op": "call", "calls": [{"name": "probe__run", "arguments": {"script": json.dumps(script)}}]}
    bench.measure([bench.verbatim, "run", "-o", "small.vbj", "spec.toml", json.dumps([call] * passes)])
    count = len(text) // BODY * passes

    def our_rate() -> float:
        usage = bench.measure(verify(bench, "small.vbj"))
        if json.loads(usage.stdout)["steps"] < count:
            raise Failed("not every read was recorded")
        return count / usage.seconds

    # The sink holds them all in memory, so it gets fewer.
    ours, sink = alternate(
        "verify beside the sink", 3, our_rate, lambda: sink_rate(bench, "toolkit-verify", min(count, 20_000))
    )
    yield Row(f"`verify` a session of {count:,} reads of 1 KB", "bodies/s", ours, SINK, sink, at_least=15)


def verify_made(bench: Bench, job: str, *arguments: str) -> Command:
    key = json.loads(bench.measure([bench.example("speed"), job, f"{job}.vbj", *arguments]).stdout)["key"]
    return verify(bench, f"{job}.vbj", "--key", key)


def large_bodies(bench: Bench) -> Iterator[Row]:
    size = bench.scaled(200)
    commands: list[Command] = [verify_made(bench, "large", str(size)), [bench.example("speed"), "hash", "large.vbj"]]
    ours, hashing = map(seconds, bench.compare("verify large bodies", 9, *commands))
    yield Row(f"`verify` {size:,} MiB in bodies of 4 MiB", "s", ours, "BLAKE3 on one thread", hashing, at_most=1.5)


def run(bench: Bench) -> Iterator[Row]:
    for topic in small_records, recorded_reads, large_bodies:
        yield from topic(bench)
    (runs,) = bench.compare("verify at the limits", 3, verify_made(bench, "greedy"))
    yield Row("Memory of `verify` for a journal at all the format's limits", "MB", megabytes(runs))
