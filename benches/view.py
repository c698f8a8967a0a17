"""`view` in a pseudo-terminal. At scale 10 the journals have a million steps, 1 GB, and one body of 100 MB."""

import fcntl
import os
import re
import select
import statistics
import struct
import subprocess
import sys
import termios
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pyte
from common import Bench, Row

COLUMNS, LINES = 160, 48
HEADER_LINES = 3
# Each changes the screen. They move, fold, open every pane, scroll a body to both ends, and type.
KEYS = [*"jjjkjhlxx2341\t", *"zGkkgz\tG", *"kkkg:", "2", "\r", *"?qf", *"kind", "\x03"]


class Viewer:
    """Output is stamped as it arrives and parsed afterwards, so that the emulator's time is not counted."""

    def __init__(self, bench: Bench, arguments: list[str | Path]) -> None:
        self.screen = pyte.Screen(COLUMNS, LINES)
        self.stream = pyte.ByteStream(self.screen)
        self.terminal, inside = os.openpty()
        fcntl.ioctl(inside, termios.TIOCSWINSZ, struct.pack("HHHH", LINES, COLUMNS, 0, 0))
        self.began = time.perf_counter()
        self.process = subprocess.Popen(
            [bench.verbatim, "view", *arguments],
            stdin=inside,
            stdout=inside,
            stderr=inside,
            env=bench.environment | {"TERM": "xterm-256color"},
            start_new_session=True,
        )
        os.close(inside)

    def text(self, first_line: int = 0) -> str:
        return "\n".join(self.screen.display[first_line:])

    def wait(self, since: float, is_done: Callable[[], bool]) -> float:
        """Milliseconds until the end of the first frame of which `is_done` holds."""
        done = None
        while done is None:
            if time.perf_counter() - since > 600:
                sys.exit(f"the viewer is stuck at:\n{self.text()}")
            frames: list[tuple[float, bytes]] = []
            until = time.perf_counter() + 0.12
            while select.select([self.terminal], [], [], max(0, until - time.perf_counter()))[0]:
                output, now = os.read(self.terminal, 1 << 16), time.perf_counter()
                # A pseudo-terminal hands over a large frame in pieces; each frame ends by hiding or placing the cursor.
                if frames and not re.search(rb"\x1b\[\?25l$|\x1b\[\?25h\x1b\[\d+;\d+H$", frames[-1][1]):
                    output = frames.pop()[1] + output
                frames.append((now, output))
            for arrived, output in frames:
                self.stream.feed(output)
                if done is None and is_done():
                    done = arrived
        return (done - since) * 1000

    def press(self, keys: str, is_done: Callable[[], bool] | None = None) -> float:
        before, since = self.text(HEADER_LINES - 1), time.perf_counter()
        os.write(self.terminal, keys.encode())
        return self.wait(since, is_done or (lambda: self.text(HEADER_LINES - 1) != before))

    def close(self) -> float:
        """Peak memory, in megabytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.process.terminate()
        self.process.wait()
        os.close(self.terminal)
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def measure(bench: Bench, what: str, calls: int, size: int) -> Iterator[Row]:
    journal = bench.folder / "view.vbj"
    bench.measure([bench.example("audit_journal"), journal, str(calls), str(size)])

    viewer = Viewer(bench, [journal])
    first = viewer.wait(viewer.began, lambda: "tool tool.run" in viewer.text())
    yield Row(f"view {what}: first screen with steps", first, "ms", at_most=100)
    # The first round runs while the journal is being checked and audited, where that takes long enough.
    viewer.wait(viewer.began, lambda: "file read" in viewer.text())
    keys = [viewer.press(key) for key in KEYS]
    if "audit held" not in viewer.text():
        viewer.wait(viewer.began, lambda: "audit held" in viewer.text())
    viewer.press("g")
    keys += [viewer.press(key) for key in KEYS]
    yield Row(f"view {what}: median key", statistics.median(keys), "ms", at_most=16)
    yield Row(f"view {what}: slowest of {len(keys)} keys", max(keys), "ms", at_most=16)

    search = viewer.press("/no such text\r", lambda: "No match." in viewer.text())
    viewer.press("G4", lambda: "No change" in viewer.text())
    yield Row(f"view {what}: memory", viewer.close(), "MB", at_most=150)
    peer = bench.measure([bench.verbatim, "log", journal, '"no such text"']).seconds
    yield Row(f"view {what}: search of every body", search / 1000, "s", basis=f"`log` with that filter: {peer:.2f} s")
    journal.unlink()


def run(bench: Bench) -> Iterator[Row]:
    calls = bench.scaled(25_000)
    yield from measure(bench, f"{4 * calls:,} steps", calls, 400)
    # The text is random, and is stored in three quarters of its size.
    calls = bench.scaled(125)
    yield from measure(bench, f"a journal of {calls * 0.8:,.0f} MB", calls, 1_000_000)
    size = bench.scaled(10_000_000)
    yield from measure(bench, f"a body of {size / 1e6:g} MB", 1, size)
