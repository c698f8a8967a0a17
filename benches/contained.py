"""What a sandbox and its snapshots cost an ordinary process."""

import os
import resource
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from common import Bench, Command, Row, Usage, alternate, megabytes, seconds, worst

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


def cpu_seconds(bench: Bench, command: Command) -> float:
    """GNU time counts hundredths of a second, which is too coarse here."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, env=bench.environment, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def starting(bench: Bench) -> Iterator[Row]:
    commands = [record(bench, "empty", "", "true"), BUBBLEWRAP.split()]
    ours, theirs = alternate("starting", 51, *(partial(cpu_seconds, bench, command) for command in commands))
    yield Row("Start and end `true`, journal included: CPU time", "s", ours, "bubblewrap", theirs, at_most=5)


def compiling(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(6)
    script = f"for n in $(seq {count}); do cc -O2 -c source.c -o $n.o || exit; done"
    contained = record(bench, "sources", "", "sh", "-c", script)
    (bench.folder / "sources/source.c").write_text(C_SOURCE)
    ours, bare = bench.compare("compiling", 9, contained, ["sh", "-c", f"cd sources && {script}"])
    yield Row(f"Compile {count} C files", "s", seconds(ours), "no sandbox", seconds(bare), at_most=1.05)


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, format: str, *arguments: object) -> None:
        pass


def downloading(bench: Bench) -> Iterator[Row]:
    """The bytes are random, so that they do not compress. A response may have at most 1 GiB."""
    served = bench.folder / "served"
    served.mkdir()
    size = min(bench.scaled(200_000_000), 1_000_000_000)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"127.0.0.1:{server.server_port}"

        def download(size: int) -> Usage:
            file = served / str(size)
            if not file.exists():
                file.write_bytes(os.urandom(size))
            script = f"curl --silent --fail http://{address}/{size} | wc --bytes"
            usage = bench.measure(record(bench, "downloads", f'local = ["{address}"]', "sh", "-c", script))
            assert int(usage.stdout) == size
            return usage

        large, small = alternate("downloading", 3, lambda: download(size), lambda: download(size // 10))
        server.shutdown()
    what = f"Download {size / 1e6:g} MB: memory"
    yield Row(what, "MB", megabytes(large), "a tenth of the size", megabytes(small), at_most=1.5)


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


def scanning(bench: Bench, count: int) -> Iterator[Row]:
    """A session scans at its start and at its end. The repository is outside the tree, so both see the same files."""
    tree = f"tree{count}"
    session = record(bench, tree, "", "true")
    write_tree(bench.folder / tree, count)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    git = ["git", "--git-dir=repository", f"--work-tree={tree}", *identity]

    def first_session() -> float:
        shutil.rmtree(bench.folder / "home", ignore_errors=True)
        return bench.measure(session).seconds

    def first_add() -> float:
        shutil.rmtree(bench.folder / "repository", ignore_errors=True)
        bench.measure([*git, "init"])
        return bench.measure([*git, "add", "-A"]).seconds

    ours, theirs = alternate(f"a first scan of {count:,} files", 3, first_session, first_add)
    yield Row(f"A first session on {count:,} files, with both scans", "s", ours, "`git add -A`", theirs, at_most=1)

    bench.measure([*git, "-c", "gc.auto=0", "commit", "--quiet", "--message", "all"])
    stored = stored_bytes(bench)
    empty = record(bench, "empty", "", "true")
    later, fixed, status = map(seconds, bench.compare("later scans", 7, session, empty, [*git, "status"]))
    scans = [(whole - rest) / 2 for whole, rest in zip(later, fixed, strict=True)]
    yield Row(f"A scan of {count:,} files that finds nothing new", "s", scans, "`git status`", status, at_most=2)
    added = [(stored_bytes(bench) - stored) / 1e6]
    yield Row(
        f"Contents that later sessions on {count:,} files store",
        "MB",
        added,
        "the first session",
        [stored / 1e6],
        at_most=0,
    )


def run(bench: Bench) -> Iterator[Row]:
    yield from starting(bench)
    yield from compiling(bench)
    yield from downloading(bench)
    trees = [list(scanning(bench, bench.scaled(count))) for count in (10_000, 100_000)]
    for sizes in zip(*trees, strict=True):
        yield from worst(sizes)
