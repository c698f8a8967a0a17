"""How the time and memory of a command grow when its input is ten times as large.

Each command runs on several kinds of input. The table has each kind that misses the target, or else the worst.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from common import Bench, Row, Usage, alternate, megabytes, progress, seconds, worst
from gateway import client, converse, record, upstream

LIMIT = 12
OUTPUT = "output"
# The options of each command that reads one journal.
READERS = {
    "redact --text function": ["-o", OUTPUT],
    "redact --pattern func[a-z]+": ["-o", OUTPUT],
    "pack": ["-o", OUTPUT],
    "export --to html": ["-o", OUTPUT],
    "export --to otlp": ["-o", OUTPUT],
    "log": [],
}


@dataclass(frozen=True)
class Kind:
    """A kind of input. The files of each size are named `STEM-SIZE`, with an extension."""

    stem: str
    description: str
    small: int

    @property
    def sizes(self) -> tuple[int, int]:
        return 10 * self.small, self.small


def write_transcript(bench: Bench, name: str, turns: int) -> None:
    """As Claude Code writes one, with a tool call in each turn."""
    rows = []
    for turn in range(turns):
        result = {"type": "tool_result", "tool_use_id": f"t{turn - 1}", "content": f"function {turn} " * 20}
        call = {"type": "tool_use", "id": f"t{turn}", "name": "Read", "input": {"file_path": f"/src/{turn}"}}
        reply = {"id": f"m{turn}", "role": "assistant", "content": [call]}
        rows.append({"type": "user", "uuid": f"u{turn}", "message": {"role": "user", "content": [result]}})
        rows.append({"type": "assistant", "uuid": f"a{turn}", "message": reply})
    (bench.folder / name).write_text("\n".join(map(json.dumps, rows)))


def prepare(bench: Bench, url: str, recorded: list[Kind], transcript: Kind, cassette: Kind) -> None:
    """Each session is made twice, as `.vbj` and `.again.vbj`, so that `diff` has two to compare."""
    progress("  making the sessions")
    for ending in "vbj", "again.vbj":
        for kind in recorded:
            for size in kind.sizes:
                record(bench, url, f"{kind.stem}-{size}.{ending}", client(size, kind.stem))
        for size in transcript.sizes:
            name = f"{transcript.stem}-{size}"
            write_transcript(bench, f"{name}.jsonl", size)
            bench.measure([bench.verbatim, "import", f"{name}.jsonl", "-o", f"{name}.{ending}"])
    for size in cassette.sizes:
        name = f"{cassette.stem}-{size}"
        converse(bench, url, [*client(size, cassette.stem), f"{name}.yaml"])
        bench.measure([bench.verbatim, "import", f"{name}.yaml", "-o", f"{name}.vbj"])


def run(bench: Bench) -> Iterator[Row]:
    recorded = [
        Kind("whole", "turns of resent history", bench.scaled(100)),
        Kind("unanswered", "turns with no assistant messages", bench.scaled(100)),
    ]
    transcript = Kind("transcript", "turns of a transcript", bench.scaled(300))
    cassette = Kind("single", "calls of a cassette", bench.scaled(300))
    sessions = [*recorded, transcript]
    with upstream() as url:
        prepare(bench, url, recorded, transcript, cassette)
    memory: list[Row] = []

    def compare(command: str, kind: Kind, measure: Callable[[int], Usage]) -> Row:
        what = f"`{command}` of {10 * kind.small:,} {kind.description}"
        large, small = alternate(what, 3, *(partial(measure, size) for size in kind.sizes))
        peer = "a tenth of the size"
        memory.append(Row(f"{what}: memory", "MB", megabytes(large), peer, megabytes(small), at_most=LIMIT))
        return Row(what, "s", seconds(large), peer, seconds(small), at_most=LIMIT)

    def on_files(kind: Kind, *words: str) -> Callable[[int], Usage]:
        """In the words, `{}` stands for the name of the input without its extension."""

        def measure(size: int) -> Usage:
            (bench.folder / OUTPUT).unlink(missing_ok=True)
            return bench.measure([bench.verbatim, *(word.format(f"{kind.stem}-{size}") for word in words)])

        return measure

    for command, options in READERS.items():
        words = [*command.split(), "{}.vbj", *options]
        yield from worst(compare(command, kind, on_files(kind, *words)) for kind in sessions)
    yield from worst(compare("diff", kind, on_files(kind, "diff", "{}.vbj", "{}.again.vbj")) for kind in sessions)
    sources = [(transcript, "{}.jsonl"), (cassette, "{}.yaml")]
    yield from worst(compare("import", kind, on_files(kind, "import", file, "-o", OUTPUT)) for kind, file in sources)

    def replay(size: int) -> Usage:
        journal = f"{cassette.stem}-{size}.vbj"
        return converse(bench, url, [bench.verbatim, "replay", journal, "--", *client(size, cassette.stem)])

    yield compare("replay", cassette, replay)
    yield from worst(memory)
