"""`sinks.py JOB COUNT` prints how many of the 1 KB bodies in the file `bodies` a peer handles in a second."""

import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import witness_log  # type: ignore[import-not-found, unused-ignore]
from agentmesh.governance import audit, audit_backends  # type: ignore[import-not-found, import-untyped, unused-ignore]

BODY = 1024
GROUP = 1000


def groups(count: int) -> Iterator[list[bytes]]:
    text = Path("bodies").read_bytes()
    bodies = islice(cycle(text[start : start + BODY] for start in range(0, len(text), BODY)), count)
    while group := list(islice(bodies, GROUP)):
        yield group


def seconds(job: str, count: int, path: Path) -> float:
    began = time.perf_counter()
    if job == "witness-append":
        with witness_log.open(str(path), store_payloads=True) as log:
            for group in groups(count):
                for number, body in enumerate(group):
                    (log.append_result if number % 2 else log.append_intent)(body)
                log.sync()
        return time.perf_counter() - began
    # In batches, which is its quickest way. It never syncs.
    sink, fields = (
        audit_backends.FileAuditSink(path, b"k" * 32),
        {"event_type": "tool", "agent_did": "a", "action": "b"},
    )
    for group in groups(count):
        sink.write_batch([audit.AuditEntry(**fields, data={"body": body.decode()}) for body in group])
    if job == "toolkit-verify":
        began = time.perf_counter()
        assert sink.verify_integrity() == (True, None)
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=".") as folder:
        count = int(sys.argv[2])
        print(count / seconds(sys.argv[1], count, Path(folder, "log.jsonl")))
