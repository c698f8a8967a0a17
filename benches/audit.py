"""`audit` on many small steps and on large bodies. Its memory must not follow the size of the bodies."""

from collections.abc import Iterator

from common import Bench, Row, Usage


def audit(bench: Bench, calls: int, size: int) -> Usage:
    journal = bench.folder / f"{calls}-{size}.vbj"
    bench.measure([bench.example("audit_journal"), journal, str(calls), str(size)])
    usage = bench.measure([bench.verbatim, "audit", "--json", journal])
    journal.unlink()
    return usage


def run(bench: Bench) -> Iterator[Row]:
    calls = bench.scaled(25_000)
    many = audit(bench, calls, 400)
    yield Row(f"audit {4 * calls:,} steps", many.seconds, "s")
    yield Row(f"audit {4 * calls:,} steps: memory", many.peak_megabytes, "MB")

    size = bench.scaled(10_000_000)
    baseline, large = audit(bench, 10, 2_000_000), audit(bench, 10, size)
    what = f"audit 10 reads of {size / 1e6:g} MB, a tenth of each sent on"
    yield Row(what, large.seconds, "s")
    basis = "twice that for reads of 2 MB"
    yield Row(f"{what}: memory", large.peak_megabytes, "MB", at_most=2 * baseline.peak_megabytes, basis=basis)
