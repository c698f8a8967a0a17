"""`ls` and `search` over many sessions, beside `ls -l` on their files and ripgrep on their text."""

import math
from collections.abc import Callable, Iterator

from common import Bench, Command, Failed, Row, alternate


def run(bench: Bench) -> Iterator[Row]:
    sessions = bench.scaled(10_000)
    incidents = math.ceil(sessions / 1000)
    bench.measure([bench.example("many_sessions"), str(sessions)])

    def printing(lines: int, command: Command) -> Callable[[], float]:
        def measure() -> float:
            usage = bench.measure(command)
            if len(usage.stdout.splitlines()) != lines:
                raise Failed(f"{command} should print {lines} lines, and printed:\n{usage.stdout[:2000]}")
            return usage.seconds

        return measure

    # The first command builds the catalogue.
    bench.measure([bench.verbatim, "ls"])
    listing, files, by_host = alternate(
        "the catalogue",
        7,
        printing(sessions, [bench.verbatim, "ls", "--json"]),
        printing(1 + sessions, ["ls", "-l", "home/journals"]),
        printing(incidents, [bench.verbatim, "search", "host:evil.example", "--json"]),
    )
    yield Row(f"`ls --json` of {sessions:,} sessions", "s", listing, "`ls -l` on their files", files)
    yield Row("`search` of those for a host", "s", by_host, "`ls -l` on their files", files)

    # Ripgrep starts a decompressor for each file, which one file of all the text spares it.
    bench.measure(["sh", "-c", "find texts -type f -exec cat {} + > all.zst"])
    ripgrep = ["rg", "--search-zip", "--ignore-case", "needle"]
    ours, apart, joined = alternate(
        "a text search",
        3,
        printing(incidents, [bench.verbatim, "search", "needle", "--json"]),
        printing(incidents, [*ripgrep, "texts"]),
        printing(incidents, [*ripgrep, "all.zst"]),
    )
    yield Row("`search` of those for a text", "s", ours, "`rg -z`, a file for each session", apart, at_most=1.5)
    yield Row("The same search", "s", ours, "`rg -z`, one file for all", joined)
