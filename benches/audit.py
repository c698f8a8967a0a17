"""`audit` and a filtered `log` beside `verify`. The audit's memory must not follow the size of the bodies."""

from collections.abc import Iterator

from common import Bench, Command, Row, alternate, megabytes, seconds
from growth import write_transcript

UNPROVEN = 3


def journal_of(bench: Bench, calls: int, size: int) -> str:
    """Each call reads that many bytes and sends a tenth of them on, in four steps."""
    name = f"{calls}-{size}.vbj"
    bench.measure([bench.example("audit_journal"), name, str(calls), str(size)])
    return name


def auditing(bench: Bench, journal: str) -> Command:
    return [bench.verbatim, "audit", "--json", journal]


def run(bench: Bench) -> Iterator[Row]:
    calls = bench.scaled(25_000)
    journal = journal_of(bench, calls, 400)
    runs = bench.compare(
        "many steps",
        5,
        auditing(bench, journal),
        [bench.verbatim, "verify", "--json", journal],
        [bench.verbatim, "log", journal, '"no such text"'],
    )
    audit, verify, log = map(seconds, runs)
    yield Row(f"`audit` of {4 * calls:,} steps, with its summary", "s", audit, "`verify`", verify, at_most=2)
    yield Row("`log` of those, with a text filter", "s", log, "`verify`", verify, at_most=2)

    # Here the audit must decompress and parse the messages that `verify` only hashes.
    turns = bench.scaled(10_000)
    write_transcript(bench, "transcript.jsonl", turns)
    bench.measure([bench.verbatim, "import", "transcript.jsonl", "-o", "transcript.vbj"])
    audit, verify = alternate(
        "a transcript",
        3,
        lambda: bench.measure(auditing(bench, "transcript.vbj"), status=UNPROVEN).seconds,
        lambda: bench.measure([bench.verbatim, "verify", "--json", "transcript.vbj"]).seconds,
    )
    yield Row(f"`audit` of an imported transcript of {turns:,} turns", "s", audit, "`verify`", verify)

    size = bench.scaled(10_000_000)
    journals = [journal_of(bench, 10, size), journal_of(bench, 10, size // 5)]
    runs = bench.compare("large bodies", 3, *(auditing(bench, name) for name in journals))
    large, small = map(megabytes, runs)
    yield Row(f"`audit` of 10 reads of {size / 1e6:g} MB: memory", "MB", large, "a fifth of the size", small, at_most=2)
