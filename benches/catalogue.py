"""`ls` and `search` over 10,000 sessions, beside the same search with no catalogue."""

import math
import sys
from collections.abc import Iterator

from common import Bench, Row, Usage, median_of

USUAL_SESSIONS = 10_000


def run(bench: Bench) -> Iterator[Row]:
    sessions = bench.scaled(USUAL_SESSIONS)
    incidents = math.ceil(sessions / 1000)
    bench.measure([bench.example("many_sessions"), str(sessions)])

    def measure(lines: int, *arguments: str) -> Usage:
        usage = bench.measure([bench.verbatim, *arguments])
        if len(usage.stdout.splitlines()) != lines:
            sys.exit(f"{arguments} should print {lines} lines, and printed:\n{usage.stdout[:2000]}")
        return usage

    def quick(lines: int, *arguments: str) -> Row:
        milliseconds = 1000 * median_of(7, lambda: measure(lines, *arguments).seconds)
        target = 100 if sessions <= USUAL_SESSIONS else None
        return Row(f"`{' '.join(arguments)}`", milliseconds, "ms", at_most=target, basis=f"{sessions:,} sessions")

    yield Row("First `ls`, which builds the catalogue", measure(sessions, "ls", "--json").seconds, "s")
    yield Row("The catalogue", (bench.folder / "home/catalogue.redb").stat().st_size / 1e6, "MB")
    yield quick(1 + min(sessions, 20), "ls")
    yield quick(sessions, "ls", "--json")
    yield quick(incidents, "search", "host:evil.example", "--json")
    yield quick(incidents, "search", "path:/srv/keys", "--json")
    unaided = measure(incidents, "search", "host:evil.example", "--json", "--verify")
    yield Row("The host search with `--verify`, which reads every journal", unaided.seconds, "s")
    text = measure(incidents, "search", "needle", "--json")
    size = sum(path.stat().st_size for path in (bench.folder / "home/journals").iterdir())
    yield Row("A text search", text.seconds, "s", basis=f"{size / 1e6:,.0f} MB of journals")
    yield Row("A text search, peak memory", text.peak_megabytes, "MB")
