"""`view` in a pseudo-terminal. The journals have many steps, many bytes, or one large body."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pyte
from common import Bench, Failed, Row, alternate, worst

COLUMNS, LINES = 160, 48
HEADER_LINES = 3
# Each key changes the screen. These move, fold, open every pane and type, and end at step 3, which reads a file.
KEYS = [*"jjjkhhlGkg", *"?qf", *"kind", "\x03", ":", "3", "\r", *"2341"]
# These scroll to both ends of the file's raw bytes.
SCROLLING = [*"Gkkk", "\x15", *"gjj "]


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

    def wait(self, since: float, is_done: Callable[[], bool], patience: float = 120) -> float:
        """Seconds until the end of the first frame of which `is_done` holds."""
        done = since if is_done() else None
        while done is None:
            if time.perf_counter() - since > patience:
                self.close()
                raise Failed(f"the viewer is stuck at:\n{self.text()}")
            frames: list[tuple[float, bytes]] = []
            until = time.perf_counter() + 0.04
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
        return done - since

    def press(self, keys: str, is_done: Callable[[], bool] | None = None) -> float:
        before, since = self.text(HEADER_LINES - 1), time.perf_counter()
        os.write(self.terminal, keys.encode())
        if is_done:
            return self.wait(since, is_done)
        return self.wait(since, lambda: self.text(HEADER_LINES - 1) != before, patience=10)

    def close(self) -> float:
        """Peak memory, in megabytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        self.process.terminate()
        self.process.wait()
        os.close(self.terminal)
        return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def press_all(viewer: Viewer, size: int) -> list[float]:
    times = [viewer.press(key) for key in KEYS]
    times.append(viewer.press("x", lambda: "Target" in viewer.text()))
    if size >= 100_000:
        times += [viewer.press(key) for key in ["z", "\t", *SCROLLING, "z"]]
        viewer.press("\t", lambda: "Tab detail" in viewer.text())
    return [*times, viewer.press("x"), viewer.press("g")]


@dataclass(frozen=True)
class Visit:
    first_screen: float
    slowest_key: float
    peak_megabytes: float


def visit(bench: Bench, journal: Path, size: int) -> Visit:
    viewer = Viewer(bench, [journal])
    first = viewer.wait(viewer.began, lambda: "tool tool.run" in viewer.text())
    viewer.press("\t", lambda: "Tab detail" in viewer.text())
    # The first round runs while the journal is being checked and audited, where that takes long enough.
    viewer.wait(viewer.began, lambda: "http POST" in viewer.text())
    keys = press_all(viewer, size)
    viewer.wait(viewer.began, lambda: "audit held" in viewer.text())
    keys += press_all(viewer, size)
    viewer.press("/no such text\r", lambda: "No match." in viewer.text())
    viewer.press("G4", lambda: "No change" in viewer.text())
    return Visit(first, max(keys), viewer.close())


def run(bench: Bench) -> Iterator[Row]:
    calls = bench.scaled(25_000)
    # The text is random, and is stored in three quarters of its size.
    reads = bench.scaled(125)
    body = bench.scaled(10_000_000)
    baseline = "100 steps"
    shapes = {
        baseline: (25, 400),
        f"{4 * calls:,} steps": (calls, 400),
        f"a journal of {reads * 0.8:,.0f} MB": (reads, 1_000_000),
        f"a body of {body / 1e6:g} MB": (1, body),
    }
    measures = []
    for number, (count, size) in enumerate(shapes.values()):
        journal = bench.folder / f"{number}.vbj"
        bench.measure([bench.example("audit_journal"), journal, str(count), str(size)])
        measures.append(partial(visit, bench, journal, size))
    visits = dict(zip(shapes, alternate("viewing", 3, *measures), strict=True))
    small = visits.pop(baseline)

    def rows(what: str, unit: str, figure: Callable[[Visit], float], at_most: float | None = None) -> list[Row]:
        theirs = list(map(figure, small))
        return worst(
            Row(f"`view` of {shape}: {what}", unit, list(map(figure, ours)), baseline, theirs, at_most)
            for shape, ours in visits.items()
        )

    yield from rows("first screen", "s", lambda visit: visit.first_screen, at_most=5)
    yield from rows("slowest key", "s", lambda visit: visit.slowest_key)
    yield from rows("memory", "MB", lambda visit: visit.peak_megabytes, at_most=3)
