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
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from common import Bench, Row, Usage, median_of

TURNS = Path(__file__).parent / "programs/turns.py"
Command = Sequence[str | Path]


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


def delay(usage: Usage) -> float:
    return 1000 * float(json.loads(usage.stdout)["delay"])


def sync_milliseconds(bench: Bench) -> float:
    with open(bench.folder / "synced", "ab", buffering=0) as file:

        def append() -> float:
            began = time.perf_counter()
            file.write(bytes(1500))
            os.fdatasync(file.fileno())
            return 1000 * (time.perf_counter() - began)

        return median_of(500, append)


def run(bench: Bench) -> Iterator[Row]:
    turns, has_peers = round(1000 * bench.scale**0.5), bench.scale <= 1
    for mode, label in [("whole", f"{turns} turns"), ("stream", f"{turns} streamed turns")]:
        client: Command = [sys.executable, TURNS, "ask", str(turns), mode]
        journal, cassette, flows = (f"{mode}.{extension}" for extension in ["vbj", "yaml", "flows"])
        with upstream() as url:
            direct = converse(bench, url, client)
            recorded = converse(bench, url, [bench.verbatim, "record", "-o", journal, "--", *client])
            sync = sync_milliseconds(bench)
            if has_peers:
                with mitmproxy(bench, url, "--save-stream-file", flows) as proxy:
                    proxy_delay = delay(converse(bench, proxy, client)) - delay(direct)
                converse(bench, url, [*client, cassette])
        replayed = converse(bench, url, [bench.verbatim, "replay", journal, "--", *client])

        content = json.loads(direct.stdout)["content"] / 1e6
        size = (bench.folder / journal).stat().st_size / 1e6
        yield Row(f"Journal, {label}", size, "MB", 1.25 * content, basis="1.25× the last request and all responses")
        yield Row(f"Replay's memory, {label}", replayed.peak_megabytes, "MB", 100)
        added = delay(recorded) - delay(direct)
        if not has_peers:
            yield Row(f"Replay, {label}", replayed.seconds, "s")
            yield Row(f"Median delay added by recording, {label}", added, "ms")
            continue

        vcr = converse(bench, url, [*client, cassette])
        began = time.perf_counter()
        with mitmproxy(bench, url, "--server-replay", flows, "--set", "server_replay_extra=kill") as proxy:
            converse(bench, proxy, client)
            proxy_seconds = time.perf_counter() - began
        basis = f"a tenth of the faster of VCR.py ({vcr.seconds:.1f} s) and mitmproxy ({proxy_seconds:.1f} s)"
        yield Row(f"Replay, {label}", replayed.seconds, "s", min(vcr.seconds, proxy_seconds) / 10, basis=basis)
        basis = f"one sync ({sync:.2f} ms) and a third of mitmproxy's ({proxy_delay:.2f} ms)"
        yield Row(f"Median delay added by recording, {label}", added, "ms", sync + proxy_delay / 3, basis=basis)
        yield Row(f"VCR.py's cassette, {label}", (bench.folder / cassette).stat().st_size / 1e6, "MB")
        yield Row(f"VCR.py's memory in replay, {label}", vcr.peak_megabytes, "MB")
