"""What a sandbox and its snapshots cost an ordinary process."""

import os
import resource
import shutil
import statistics
import subprocess
import sysconfig
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from common import Bench, Row

Command = Sequence[str | Path]
BUBBLEWRAP = "bwrap --unshare-all --die-with-parent --ro-bind / / --proc /proc --dev /dev --tmpfs /tmp true"
# Large enough for the compiler to do real work, since the sandbox's cost is in starting programs.
C_SOURCE = "#include <stdio.h>\n" + "".join(
    f'int f{n}(int a) {{ for (int i = 0; i < a; i++) a += printf("%d", i * {n}) % 3; return a; }}\n' for n in range(60)
)


def record(bench: Bench, name: str, grants: str, *command: str) -> Command:
    """Makes the folder `name` and a spec that grants it, and gives the command that records in it."""
    (bench.folder / name).mkdir(exist_ok=True)
    spec = bench.folder / f"{name}.toml"
    spec.write_text(f'[process]\nfolders = [{{ path = "{name}", writable = true }}]\n{grants}\n')
    return [bench.verbatim, "record", "--spec", spec, "--", *command]


def alternating(runs: int, *measures: Callable[[], float]) -> list[float]:
    """The median of each measure. They take turns, since a shared machine's speed drifts."""
    rounds = [[measure() for measure in measures] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def cpu_milliseconds(bench: Bench, command: Command) -> float:
    """GNU time counts hundredths of a second, which is too coarse here."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=bench.environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def starting(bench: Bench) -> Iterator[Row]:
    commands = [record(bench, "empty", "", "true"), BUBBLEWRAP.split()]
    ours, peer = alternating(bench.scaled(51), *(partial(cpu_milliseconds, bench, command) for command in commands))
    basis = f"5× bubblewrap ({peer:.3g} ms)"
    yield Row("start and end `true`, journal included: CPU time", ours, "ms", at_most=5 * peer, basis=basis)


def compiling(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(20)
    script = f"for n in $(seq {count}); do cc -O2 -c source.c -o $n.o || exit; done"
    contained = record(bench, "sources", "", "sh", "-c", script)
    (bench.folder / "sources/source.c").write_text(C_SOURCE)
    ours, bare = alternating(
        7 if bench.scale <= 1 else 3,
        lambda: bench.measure(contained).seconds,
        lambda: bench.measure(["sh", "-c", f"cd sources && {script}"]).seconds,
    )
    yield Row(f"compile {count} C files", ours, "s", at_most=1.05 * bare, basis=f"1.05× bare ({bare:.3g} s)")


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        pass


def downloading(bench: Bench) -> Iterator[Row]:
    """A response may have at most 1 GiB, so the larger size is several downloads."""
    served = bench.folder / "served"
    served.mkdir()
    (served / "file").write_bytes(os.urandom(200_000_000))
    count = bench.scaled(1)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"
        script = f"for n in $(seq {count}); do curl --silent --fail http://{address}/file; done | wc --bytes"
        usage = bench.measure(record(bench, "downloads", f'local = ["{address}"]', "sh", "-c", script))
        server.shutdown()
    assert int(usage.stdout) == count * 200_000_000
    what = f"download {count * 200:,} MB of random bytes"
    yield Row(f"{what}: memory", usage.peak_megabytes, "MB", at_most=64)
    yield Row(what, count * 200 / usage.seconds, "MB/s")


def write_tree(root: Path, count: int) -> None:
    """Each file is another 4 KB of Python's own library, a hundred to a folder."""
    text = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    for number in range(count):
        path = root / f"{number // 10_000}/{number // 100}/{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        start = number * 4001 % (len(text) - 4000)
        path.write_bytes(b"# %d\n" % number + text[start : start + 4000])


def stored_bytes(bench: Bench) -> int:
    return sum(path.stat().st_size for path in (bench.folder / "home/contents").rglob("*") if path.is_file())


def scanning(bench: Bench) -> Iterator[Row]:
    """A session scans at its start and at its end. The repository is outside the tree, so both see the same files."""
    count = bench.scaled(10_000)
    session = record(bench, "tree", "", "true")
    write_tree(bench.folder / "tree", count)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    git = ["git", "--git-dir=repository", "--work-tree=tree", *identity]

    def first_session() -> float:
        shutil.rmtree(bench.folder / "home", ignore_errors=True)
        return bench.measure(session).seconds

    def first_add() -> float:
        shutil.rmtree(bench.folder / "repository", ignore_errors=True)
        bench.measure([*git, "init"])
        return bench.measure([*git, "add", "-A"]).seconds

    ours, peer = alternating(3, first_session, first_add)
    what = f"a first session on {count:,} files, with both of its scans"
    yield Row(what, ours, "s", at_most=peer, basis=f"`git add -A` ({peer:.3g} s)")

    bench.measure([*git, "-c", "gc.auto=0", "commit", "--message", "all"])
    before = stored_bytes(bench)
    assert before > 0
    empty = record(bench, "empty", "", "true")
    later, fixed, status = alternating(
        11,
        lambda: bench.measure(session).seconds,
        lambda: bench.measure(empty).seconds,
        lambda: bench.measure([*git, "status"]).seconds,
    )
    what = f"a scan of {count:,} files that finds nothing new: half of what they add to a session"
    basis = f"2× `git status` ({1000 * status:.3g} ms)"
    yield Row(what, 500 * (later - fixed), "ms", at_most=2000 * status, basis=basis)
    yield Row("contents that later sessions store", stored_bytes(bench) - before, "bytes", at_most=0)


def run(bench: Bench) -> Iterator[Row]:
    for topic in starting, compiling, downloading, scanning:
        yield from topic(bench)
