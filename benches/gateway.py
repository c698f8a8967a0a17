"""Recording and replaying a process whose every turn resends the history, beside VCR.py and mitmproxy.

The traffic grows with the square of the turns, so the turns grow with the root of the scale. The peers hold all the
traffic in memory, and so run only up to scale 1.
"""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from statistics import median

from common import Bench, Command, Row, Usage, alternate, megabytes, progress, seconds

TURNS = Path(__file__).parent / "programs/turns.py"


@contextmanager
def upstream() -> Iterator[str]:
    with subprocess.Popen([sys.executable, TURNS, "serve"], stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


@contextmanager
def mitmproxy(bench: Bench, url: str, *options: str) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [str(Path(sys.executable).with_name("mitmdump")), "--quiet", "--mode", f"reverse:{url}@127.0.0.1:{port}"]
    with subprocess.Popen(
        [*command, "--set", "connection_strategy=lazy", *options], cwd=bench.folder, env=bench.environment
    ) as proxy:
        try:
            while proxy.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.01)
            yield f"http://127.0.0.1:{port}"
        finally:
            proxy.terminate()


def converse(bench: Bench, url: str, command: Command) -> Usage:
    urls = {"OPENAI_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    return bench.measure(command, urls | {"OPENAI_API_KEY": "sk-bench-0123456789abcdef"})


def client(turns: int, mode: str) -> Command:
    return [sys.executable, TURNS, "ask", str(turns), mode]


def record(bench: Bench, url: str, journal: str, command: Command) -> Usage:
    (bench.folder / journal).unlink(missing_ok=True)
    return converse(bench, url, [bench.verbatim, "record", "-o", journal, "--", *command])


def delay(usage: Usage) -> float:
    """The median time of a turn."""
    return float(json.loads(usage.stdout)["delay"])


def sync_seconds(bench: Bench) -> float:
    with open(bench.folder / "synced", "ab", buffering=0) as file:

        def append() -> float:
            began = time.perf_counter()
            file.write(bytes(1500))
            os.fdatasync(file.fileno())
            return time.perf_counter() - began

        return median(append() for _ in range(200))


def added_delay(bench: Bench, url: str, what: str, turns: int, mode: str) -> Row:
    """Leaves the recordings in MODE.vbj and MODE.flows."""
    command = client(turns, mode)
    has_peer = bench.scale <= 1

    def proxied() -> float:
        with mitmproxy(bench, url, "--save-stream-file", f"{mode}.flows") as proxy:
            return delay(converse(bench, proxy, command))

    direct, recorded, syncs, *peer = alternate(
        what,
        3,
        lambda: delay(converse(bench, url, command)),
        lambda: delay(record(bench, url, f"{mode}.vbj", command)),
        lambda: sync_seconds(bench),
        *[proxied] * has_peer,
    )
    what = f"Delay added by recording {what}"
    ours = [with_us - bare for with_us, bare in zip(recorded, direct, strict=True)]
    if not has_peer:
        return Row(what, "s", ours)
    allowed = [(with_peer - bare) / 3 + sync for with_peer, bare, sync in zip(peer[0], direct, syncs, strict=True)]
    return Row(what, "s", ours, "a third of mitmproxy's, plus one sync", allowed, at_most=1)


def journal_size(bench: Bench, url: str, turns: int) -> Row:
    content = json.loads(converse(bench, url, client(turns, "whole")).stdout)["content"] / 1e6
    size = (bench.folder / "whole.vbj").stat().st_size / 1e6
    what = f"The journal of {turns:,} turns"
    return Row(what, "MB", [size], "the last request and all responses", [content], at_most=1.25)


def replaying(bench: Bench, url: str, turns: int) -> Iterator[Row]:
    """The server at `url` has stopped."""
    command = client(turns, "stream")
    what = f"Replay {turns:,} streamed turns"

    def replay() -> Usage:
        return converse(bench, url, [bench.verbatim, "replay", "stream.vbj", "--", *command])

    def proxy_replay() -> Usage:
        """Only its elapsed time is used, which includes loading the recording, as the others' does."""
        began = time.perf_counter()
        with mitmproxy(bench, url, "--server-replay", "stream.flows", "--set", "server_replay_extra=kill") as proxy:
            return replace(converse(bench, proxy, command), seconds=time.perf_counter() - began)

    if bench.scale > 1:
        [ours] = alternate("replaying", 3, replay)
        yield Row(what, "s", seconds(ours))
        yield Row(f"{what}: memory", "MB", megabytes(ours))
        return
    ours, vcr, proxy = alternate(
        "replaying", 3, replay, lambda: converse(bench, url, [*command, "stream.yaml"]), proxy_replay
    )
    name, faster = min(("VCR.py", vcr), ("mitmproxy", proxy), key=lambda peer: median(seconds(peer[1])))
    yield Row(what, "s", seconds(ours), f"{name}, the faster of two peers", seconds(faster), at_most=0.1)
    yield Row(f"{what}: memory", "MB", megabytes(ours), "VCR.py", megabytes(vcr), at_most=0.1)


def run(bench: Bench) -> Iterator[Row]:
    turns = round(1000 * bench.scale**0.5)
    # The peers' replays take most of this topic's time, so they get half of the traffic.
    streamed = round(0.7 * turns)
    few = max(5, turns // 20)
    with upstream() as url:
        yield added_delay(bench, url, f"{turns:,} turns", turns, "whole")
        yield added_delay(bench, url, f"{streamed:,} streamed turns", streamed, "stream")
        yield added_delay(bench, url, "1 MB of resent history", few, "large")
        yield added_delay(bench, url, "1 MB of new text", few, "fresh")
        yield added_delay(bench, url, "a new signature in each request", 6 * few, "signed")
        yield journal_size(bench, url, turns)
        if bench.scale <= 1:
            progress("  recording with VCR.py")
            converse(bench, url, [*client(streamed, "stream"), "stream.yaml"])
    yield from replaying(bench, url, streamed)
