#!/usr/bin/env python3
"""Verifies a Verbatim journal, following docs/format.md and sharing no code with Verbatim.

It holds the whole file in memory and checks every signature. Exit status: 0 intact, 1 broken, 2 could not run,
3 cannot be proven.
"""

import argparse
import base64
import re
import struct
import sys
import zlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from blake3 import blake3
from nacl.exceptions import CryptoError
from nacl.signing import VerifyKey
from shapes import BODIES, NOTE_SHAPE, RECORD_SHAPE, START_SHAPE, decode, fields, integer, public_key

MAGIC = b"\x89VBJ\r\n\x1a\n"
START, RECORD, PIECE, ERASED, COPY, CHECKPOINT, SEAL, ATTACHMENT, NOTE = range(1, 10)
RESERVED, CONTENTS, PROOF = 128, 129, 130


def domain(label: str) -> bytes:
    return f"verbatim 1 {label}".encode().ljust(32, b"\0")


def keyed_hash(label: str, data: bytes) -> bytes:
    return blake3(data, key=domain(label)).digest()


def with_crc(data: bytes) -> bytes:
    return data + struct.pack("<I", zlib.crc32(data))


def leaf(kind: int, payload: bytes) -> bytes:
    if kind == PIECE:
        return bytes([PIECE]) + payload[17:21] + keyed_hash("piece", payload)
    if kind == ERASED:
        return bytes([PIECE]) + payload
    return bytes([kind]) + (payload[8:] if kind == COPY else bytes(4)) + keyed_hash("frame", payload)


def signed(signer: str, message: bytes, signature: bytes) -> bool:
    """libsodium is strict in the way that the format asks; OpenSSL accepts keys of small order."""
    try:
        VerifyKey(public_key(signer) or b"").verify(message, signature)
    except CryptoError:
        return False
    return True


class Place(NamedTuple):
    offset: int = 0
    frame: int = 0
    step: int = 0


class Problem(NamedTuple):
    place: Place
    kind: str


class Checkpoint(NamedTuple):
    before: Place
    after: Place
    position: int
    holds: bool


class Report(NamedTuple):
    verdict: str
    problem: Problem | None
    proven: Place


class Stop(Exception):
    """Ends the walk. Its argument is the kind of problem."""


@dataclass
class Session:
    start: dict[str, Any]
    first_frame: int
    head: bytes = bytes(32)
    count: int = 0
    checkpoints: list[Checkpoint] = field(default_factory=list)
    digests: set[bytes | None] = field(default_factory=set)
    open_steps: set[int] = field(default_factory=set)
    contents: bytes | None = None
    components: int = 0
    context_records: int = 0
    steps: int = 0
    named_bytes: int = 0
    ended: bool = False
    sealed: bool = False
    in_trailer: bool = False

    def chain(self, kind: int, payload: bytes) -> None:
        self.head = keyed_hash("chain", self.head + leaf(kind, payload))
        self.count += 1

    def parents_last_frame(self) -> int:
        return self.first_frame + int(self.start["parent"]["frames"])


class ContentList:
    """The section "File contents". It keeps only the entry in hand."""

    def __init__(self, first: Place) -> None:
        self.first = first
        self.next_frame = first.frame
        self.running_hash = bytes(32)
        self.entry = b""
        self.hasher = blake3()
        self.left = 0
        self.sound = True

    def take(self, frame: int, payload: bytes, erased: Collection[bytes]) -> None:
        self.sound &= frame == self.next_frame and len(payload) > 0
        self.next_frame += 1
        rest = memoryview(payload)
        while rest and self.sound:
            if self.left:
                taken = min(self.left, len(rest))
                self.hasher.update(rest[:taken])
                self.left -= taken
            else:
                first = self.entry[0] if self.entry else rest[0]
                self.sound = first in (0, 1)
                taken = (73 if first else 33) - len(self.entry)
                self.entry += rest[:taken]
                self.left = int.from_bytes(self.entry[65:], "little") if len(self.entry) == 73 else 0
            rest = rest[taken:]
            if len(self.entry) == (73 if self.entry[0] else 33) and not self.left:
                self.end_entry(erased)

    def end_entry(self, erased: Collection[bytes]) -> None:
        content_id, salt = self.entry[1:33], self.entry[33:65]
        if salt:
            self.sound &= blake3(self.hasher.digest(), key=salt).digest() == content_id and content_id not in erased
        self.running_hash = blake3(self.running_hash + content_id).digest()
        self.entry, self.hasher = b"", blake3()

    def holds(self, signed_hash: bytes | None) -> bool:
        return self.sound and not self.entry and self.running_hash == signed_hash


class Walk:
    """The section "The walk". Comments give the numbers of its steps."""

    def __init__(self, data: bytes) -> None:
        self.place = Place()
        self.sessions: list[Session] = []  # The own session first, and the current one last.
        self.start_due = True
        self.run = self.erased = 0
        self.signers: list[str] = []
        self.note_signers: list[str] = []
        self.unclaimed: set[bytes] = set()
        self.erased_contents: set[bytes] = set()
        self.content_list: ContentList | None = None
        self.has_proof = False
        self.first_erased = Place()
        self.flaw: Problem | None = None
        self.unknown: Problem | None = None
        self.reserved: Problem | None = None
        self.stop: Problem | None = None
        try:
            for kind, payload in self.frames(data):
                self.take(kind, payload)
                self.place = self.after(payload)
                self.leave_parent()
        except Stop as stop:
            self.stop = Problem(self.place, stop.args[0])

    @property
    def in_doubt(self) -> bool:
        return bool(self.flaw or self.unknown)

    def after(self, payload: bytes) -> Place:
        return Place(self.place.offset + 9 + len(payload), self.place.frame + 1, self.sessions[0].steps)

    def flaw_unless(self, condition: bool, kind: str) -> bool:
        if not condition and not self.flaw:
            self.flaw = Problem(self.place, kind)
        return condition

    def frames(self, data: bytes) -> Iterator[tuple[int, bytes]]:  # 1 and 2
        if not data:
            return
        if not data.startswith(MAGIC):
            raise Stop("cut" if MAGIC.startswith(data) else "magic")
        self.place = Place(len(MAGIC))
        while header := data[self.place.offset : self.place.offset + 9]:
            if len(header) < 9:
                raise Stop("cut")
            if header != with_crc(header[:5]):
                raise Stop("header")
            kind, length = struct.unpack_from("<BI", header)
            if length > (2**30 if kind == ATTACHMENT else 2**21):
                raise Stop("size")
            payload = data[self.place.offset + 9 : self.place.offset + 9 + length]
            if len(payload) < length:
                raise Stop("cut")
            if {PIECE: length < 21, ERASED: length != 36, COPY: length != 12}.get(kind):
                raise Stop("size")
            yield kind, payload

    def take(self, kind: int, payload: bytes) -> None:
        if kind == ATTACHMENT:
            return self.attachment(payload)
        if kind == CONTENTS:
            return self.contents(payload)
        if self.start_due:
            return self.begin(kind, payload)
        session = self.sessions[-1]
        if kind == NOTE or kind >= RESERVED:  # 5
            session.in_trailer = True
            if kind == NOTE:
                return self.note(payload)
            if kind == PROOF:
                return self.proof(payload)
            self.reserved = self.reserved or Problem(self.place, "unknown")
            return
        if session.sealed or session.in_trailer:  # 6
            raise Stop("trailer")
        if kind in (CHECKPOINT, SEAL):
            self.checkpoint(session, kind, payload)
        elif not self.in_doubt:
            self.content(session, kind, payload)
        session.chain(kind, payload)

    def attachment(self, payload: bytes) -> None:  # 3
        if self.start_due or len(self.sessions) > 1:
            raise Stop("attachment")
        own, digest = self.sessions[0], blake3(payload).digest()
        own.in_trailer = True
        if digest not in own.digests and not self.in_doubt:
            raise Stop("attachment")
        own.digests.discard(digest)

    def contents(self, payload: bytes) -> None:  # 3
        if self.start_due or len(self.sessions) > 1:
            raise Stop("contents")
        self.sessions[0].in_trailer = True
        self.content_list = self.content_list or ContentList(self.place)
        self.content_list.take(self.place.frame, payload, self.erased_contents)

    def begin(self, kind: int, payload: bytes) -> None:  # 4
        start: Any = decode(payload) if kind == START and len(payload) <= 2**16 else None
        if not fields(version=integer(1, 2**32))(start):
            raise Stop("start")
        if start["version"] != 1:
            raise Stop("version")
        if not START_SHAPE(start):
            raise Stop("start")
        session = Session(start, self.place.frame)
        self.start_due = start.get("parent") is not None
        fork = self.sessions[-1] if self.sessions and self.start_due else None
        if fork and (len(self.sessions) >= 256 or session.parents_last_frame() >= fork.parents_last_frame()):
            raise Stop("parent")
        session.chain(kind, payload)
        self.sessions.append(session)
        self.signers.append(start["signer"])

    def note(self, payload: bytes) -> None:  # 5
        signature, text = payload[:64], payload[64:]
        note = decode(text)
        if len(self.note_signers) >= 1024 or not NOTE_SHAPE(note):
            raise Stop("note")
        if not signed(note["signer"], domain("erasure note") + text, signature):
            raise Stop("note")
        component, digests = note.get("component"), self.sessions[-1].digests
        gains_component = component is not None and component in digests
        contents, erased_before = note.get("contents"), len(self.erased_contents)
        if contents and contents["session"] == self.sessions[-1].start["session"] and not self.content_list:
            self.erased_contents.update(contents["ids"])
        gains = gains_component or len(self.erased_contents) > erased_before
        if len(self.erased_contents) > 200_000:
            raise Stop("note")
        if self.unclaimed.isdisjoint(note["pieces"]) and not gains and not self.in_doubt:
            raise Stop("note")
        digests.discard(component)
        self.unclaimed.difference_update(note["pieces"])
        self.note_signers.append(note["signer"])

    def proof(self, payload: bytes) -> None:  # 5
        own, text = self.sessions[0], payload[:-4]
        entry = f"verbatim/v1 seal {own.start['session'].hex()} {own.head.hex()}\n"
        start = b"c2sp.org/tlog-proof@v1\nextra " + base64.b64encode(entry.encode()) + b"\n"
        is_whole = len(payload) <= 2**16 and payload == with_crc(text) and text.decode(errors="ignore").encode() == text
        if not own.sealed or self.has_proof or not is_whole or not text.startswith(start):
            raise Stop("proof")
        self.has_proof = True

    def checkpoint(self, session: Session, kind: int, payload: bytes) -> None:  # 7
        if len(payload) != 100 or payload != with_crc(payload[:96]):
            raise Stop("checksum")
        previous = session.checkpoints[-1].position if session.checkpoints else 0
        expected = session.start["session"] + struct.pack("<QQ", session.count, previous)
        self.flaw_unless(payload[:32] == expected, "checkpoint")
        self.flaw_unless(kind != SEAL or session.ended or self.in_doubt, "record")
        message = domain("checkpoint") + bytes([kind]) + expected + session.head
        holds = signed(session.start["signer"], message, payload[32:96])
        session.checkpoints.append(Checkpoint(self.place, self.after(payload), session.count, holds))
        session.sealed = kind == SEAL

    def content(self, session: Session, kind: int, payload: bytes) -> None:  # 8
        if kind == START:
            self.flaw_unless(False, "start")
        elif kind == RECORD and RECORD_SHAPE(record := decode(payload)):
            self.flaw_unless(self.record(session, *record.popitem()), "record")
        elif kind == PIECE and payload[16] <= 2:
            span, stored = int.from_bytes(payload[17:21], "little"), payload[21:]
            padded = len(stored) == span == 64 and stored[0] < 64
            self.extend_run(span, 2**20, (len(stored) == span, len(stored) < span, padded)[payload[16]])
        elif kind == COPY:
            start, span = struct.unpack("<QI", payload)
            self.extend_run(span, 2**30, start + span <= self.run)
        elif kind == ERASED:
            if self.extend_run(int.from_bytes(payload[:4], "little"), 2**20, self.erased < 400_000):
                self.first_erased = self.first_erased if self.erased else self.place
                self.erased += 1
                self.unclaimed.add(payload[4:])
        else:
            self.unknown = Problem(self.place, "unknown")

    def extend_run(self, span: int, limit: int, well_formed: bool) -> bool:
        self.run += span
        fits = 1 <= span <= limit and self.run <= (self.place.frame + 64) * 2**20
        return self.flaw_unless(well_formed and fits, "run")

    def record(self, session: Session, name: str, record: dict[str, Any]) -> bool:
        """Applies a record that has its shape, and says whether it keeps the rules and limits."""
        holder = record["call"] if name == "intent" else record["answer"] if name == "outcome" else record
        bodies = [holder[key] for key in BODIES[name] if key in holder]
        session.named_bytes += sum(span for _, span in bodies)
        if session.ended or session.named_bytes > (self.place.frame + 64) * 2**21:
            return False
        if any(span > 2**30 or start + span > self.run for start, span in bodies):
            return False
        if name == "component":
            if record["id"] != session.components + 1 or record["id"] > 2**16:
                return False
            session.components += 1
            session.digests.add(record.get("digest"))
        elif name == "context":
            session.context_records += 1
            return session.context_records <= 256
        elif name == "intent":
            if record["step"] != session.steps + 1 or not 1 <= record["component"] <= session.components:
                return False
            if record.get("parent") is not None and not 1 <= record["parent"] <= session.steps:
                return False
            if len(session.open_steps) >= 2**18:
                return False
            session.steps += 1
            session.open_steps.add(session.steps)
            if type(op := record["call"]["op"]) is dict and "snapshot" in op:
                session.contents = op["snapshot"]["contents"]
        elif name == "end":
            session.ended = True
        elif record["step"] not in session.open_steps:
            return False
        elif name == "outcome":
            session.open_steps.remove(record["step"])
        return True

    def leave_parent(self) -> None:  # 9
        if len(self.sessions) < 2 or self.place.frame <= self.sessions[-2].parents_last_frame():
            return
        parent = self.sessions.pop()
        named = self.sessions[-1].start["parent"]
        ends_signed = any(last.holds and last.position == parent.count - 1 for last in parent.checkpoints[-1:])
        if not ends_signed or (parent.start["session"], parent.head) != (named["session"], named["head"]):
            raise Stop("parent")


def shows_later_commit(rest: bytes, own: Session | None, proven_count: int) -> bool:
    for kind in (CHECKPOINT, SEAL):
        for header in re.finditer(re.escape(with_crc(struct.pack("<BI", kind, 100))), rest):
            payload = rest[header.end() : header.end() + 100]
            if len(payload) < 100 or payload != with_crc(payload[:96]):
                continue
            session, count, previous = struct.unpack_from("<16sQQ", payload)
            if (own and session != own.start["session"]) or count <= proven_count:
                continue
            if kind == SEAL or header.end() + 100 < len(rest) or previous > proven_count:
                return True
    return False


def earliest(*problems: Problem | None) -> Problem | None:
    return min(filter(None, problems), key=lambda problem: problem.place, default=None)


def verify(data: bytes, trusted: Collection[str]) -> Report:
    """The section "The verdict"."""
    walk = Walk(data)
    flaw, stop = walk.flaw, walk.stop
    own = walk.sessions[0] if walk.sessions else None
    checkpoints = own.checkpoints if own else []
    holding = [checkpoint for checkpoint in checkpoints if checkpoint.holds]
    proving = [checkpoint for checkpoint in holding if not flaw or checkpoint.before < flaw.place]
    proven, proven_count = (proving[-1].after, proving[-1].position) if proving else (Place(), 0)
    failed = next((later for later in checkpoints if not holding or later.before > holding[-1].before), None)
    problem = earliest(flaw, Problem(failed.before, "signature") if failed else None, stop)
    version = stop if stop and stop.kind == "version" else None

    if (
        (stop and stop.kind == "magic" and any(byte not in (0, due) for byte, due in zip(data, MAGIC, strict=False)))
        or len(proving) < len(holding)
        or (own and failed and failed.position < own.count - 1)
        or (own and ((own.sealed and problem) or (own.in_trailer and stop)))
        or (stop and not version and shows_later_commit(data[stop.place.offset :], own, proven_count))
        or (proving and walk.unclaimed)
    ):
        return Report("broken", problem or Problem(walk.first_erased, "erasure"), proven)
    if own and walk.content_list and not walk.in_doubt and not walk.content_list.holds(own.contents):
        return Report("broken", problem or Problem(walk.content_list.first, "contents"), proven)
    unknown = walk.unknown if walk.unknown and walk.unknown.place < proven else None
    if unsupported := earliest(version, walk.reserved, unknown):
        return Report("unsupported", unsupported, proven)
    if proving and not all(signer in trusted for signer in walk.signers):
        return Report("untrusted", problem, proven)
    if not own or not own.sealed:
        return Report("unsealed", problem, proven)
    return Report("intact" if all(signer in trusted for signer in walk.note_signers) else "redacted", problem, proven)


def keys_in(argument: str) -> list[str]:
    if public_key(argument):
        return [argument]
    try:
        lines = [line.strip() for line in Path(argument).read_text("utf-8-sig").split("\n")]
    except (OSError, ValueError):
        lines = []
    keys = [line for line in lines if line and not line.startswith("#")]
    if not keys or not all(map(public_key, keys)):
        raise argparse.ArgumentTypeError("give a key as `verbatim key show` prints it, or a UTF-8 file with one a line")
    return keys


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Example: verify.py incident.vbj --key recorder.pub")
    parser.add_argument("journal", type=Path, metavar="JOURNAL")
    about_key = "trust this key, or the keys in this file. May be repeated"
    parser.add_argument("--key", type=keys_in, action="append", required=True, help=about_key)
    arguments = parser.parse_args()
    try:
        data = arguments.journal.read_bytes()
    except OSError as error:
        parser.error(f"cannot read the journal: {error}")
    verdict, problem, proven = verify(data, {key for keys in arguments.key for key in keys})
    print(verdict)
    print(f"  proven to byte {proven.offset}, frame {proven.frame}, step {proven.step}")
    if problem:
        print(f"  problem at byte {problem.place.offset}, frame {problem.place.frame}: {problem.kind}")
    return {"intact": 0, "broken": 1}.get(verdict, 3)


if __name__ == "__main__":
    sys.exit(main())
