"""contrib/verify.py follows docs/format.md alone, so where it agrees with the binary, the page is complete."""

import base64
import copy
import hashlib
import importlib
import json
import random
import struct
import subprocess
import sys
import zipfile
from collections import Counter

import cbor2
import pytest
import zstandard
from conftest import ROOT
from nacl.signing import SigningKey

SCRIPT = ROOT / "contrib/verify.py"
VECTORS = {path.stem: json.loads(path.read_text()) for path in sorted((ROOT / "fixtures/vectors").glob("*.json"))}
sys.path.append(str(SCRIPT.parent))
second = importlib.import_module("verify")


def vector(name):
    return (ROOT / f"fixtures/vectors/{name}.vbj").read_bytes()


def split(data):
    frames, offset = [], len(second.MAGIC)
    while offset < len(data):
        kind, length = struct.unpack_from("<BI", data, offset)
        frames.append((kind, data[offset + 9 : offset + 9 + length]))
        offset += 9 + length
    return frames


def join(frames):
    return second.MAGIC + b"".join(second.with_crc(struct.pack("<BI", kind, len(body))) + body for kind, body in frames)


def script(*arguments, path=SCRIPT):
    done = subprocess.run([sys.executable, path, *arguments], capture_output=True, text=True, timeout=600, check=False)
    return done.stdout.split("\n")[0], done.returncode


def key_options(keys):
    return [word for key in keys for word in ("--key", key)]


def compare(verbatim, journals, keys):
    """Insists that both verifiers say the same of each journal, places included, and counts the verdicts."""
    names = [f"changed-{index}.vbj" for index in range(len(journals))]
    for name, data in zip(names, journals, strict=True):
        (verbatim.folder / name).write_bytes(data)
    reports = verbatim.json_lines("verify", "--json", *names, *key_options(keys), status=1)
    reports = {report["journal"]: report for report in reports}
    differences = []
    for name, data in zip(names, journals, strict=True):
        report, problem = reports[name], reports[name]["problem"]
        if problem:
            problem = ((problem["offset"], problem["frame"], problem["step"]), problem["kind"])
        first, other = (report["verdict"], problem, second.Place(**report["proven"])), second.verify(data, keys)
        if first != other:
            differences.append(f"{verbatim.folder / name}: {first} and {other}")
    assert not differences, "\n".join(differences)
    return Counter(report["verdict"] for report in reports.values())


@pytest.mark.parametrize("name", VECTORS)
def test_a_vector_gets_its_verdict_problem_and_proven_place(name):
    expected = VECTORS[name]
    verdict, problem, proven = second.verify(vector(name), expected["trust"])
    assert verdict == expected["verdict"]
    assert (problem and {"kind": problem.kind, "offset": problem.place.offset}) == expected["problem"]
    assert proven._asdict() == expected["proven"]


@pytest.mark.parametrize("journal", sorted((ROOT / "fixtures/golden").glob("*.vbj")), ids=lambda path: path.stem)
def test_a_golden_journal_gets_its_verdict(journal):
    expected = json.loads(journal.with_suffix(".json").read_text())["verify"]
    own_key = journal.with_suffix(".pub")
    assert script(journal, "--key", own_key if own_key.exists() else journal.with_name("key.pub"))[0] == expected


@pytest.mark.parametrize(
    "journal", sorted((ROOT / "fixtures/golden/second").rglob("*.vbj")), ids=lambda path: path.stem
)
def test_a_journal_of_the_second_release_is_intact(journal):
    assert script(journal, "--key", ROOT / "fixtures/golden/second/key.pub")[0] == "intact"


@pytest.mark.parametrize("name", [name for name, expected in VECTORS.items() if "text" in expected.get("read", "")])
def test_the_page_is_enough_to_read_a_vectors_text(name):
    run, padded, body = b"", {}, None
    for kind, payload in split(vector(name)):
        if kind == second.PIECE:
            codec, span = struct.unpack_from("<BI", payload, 16)
            stored = payload[21:]
            if codec == 2:
                padded[len(run), span] = stored[1 : 1 + stored[0]]
            run += zstandard.decompress(stored, max_output_size=span) if codec == 1 else stored
        elif kind == second.ERASED:
            run += bytes(struct.unpack_from("<I", payload)[0])
        elif kind == second.COPY:
            start, span = struct.unpack("<QI", payload)
            run += run[start : start + span]
        elif kind == second.RECORD and "intent" in (record := cbor2.loads(payload)):
            body = tuple(record["intent"]["call"].get("data", (0, 0)))
    assert padded.get(body, run[body[0] : sum(body)]).decode() == VECTORS[name]["read"]["text"]


def test_the_script_prints_and_exits_as_the_binary_does(verbatim):
    examples = {expected["verdict"]: name for name, expected in VECTORS.items() if expected["trust"]}
    assert len(examples) == 6
    for verdict, name in examples.items():
        arguments = [ROOT / f"fixtures/vectors/{name}.vbj", *key_options(VECTORS[name]["trust"])]
        printed, status = script(*arguments)
        assert printed == verdict == verbatim("verify", *arguments, status=status).stdout.split()[0]


def test_keys_come_from_a_file_as_editors_save_it_and_bad_arguments_exit_2(tmp_path):
    journal, keys = ROOT / "fixtures/vectors/fork-two-keys.vbj", VECTORS["fork-two-keys"]["trust"]
    file = tmp_path / "clés publiques"
    file.write_bytes(f"\ufeff{keys[0]}\r\n\r\n# theirs\r\n {keys[1]}".encode())
    assert script(journal, "--key", file) == ("intact", 0)
    assert script(journal, "--key", keys[0][:-1]) == ("", 2)
    assert script(journal, "--key", journal) == ("", 2)
    assert script(tmp_path / "missing.vbj", "--key", file) == ("", 2)


@pytest.fixture
def recorded(verbatim):
    """The paths of journals that the binary has just made, and its key."""
    verbatim("demo", "-o", "demo.vbj")
    verbatim("redact", "demo.vbj", "--text", "acct-4471-north", "-o", "redacted.vbj")
    verbatim("init")
    verbatim("call", "verbatim.toml", "files.list", '{"path": "/notes"}', "-o", "call.vbj")
    verbatim("fork", "call.vbj", "--at", "1", "--spec", "verbatim.toml", "-o", "fork.vbj")
    verbatim("redact", "fork.vbj", "--text", "/notes", "-o", "redacted-fork.vbj")
    # A custom section of 2 MiB makes the component too large to travel in a record, so that packing attaches it.
    large = (ROOT / "recorder/components/files.wasm").read_bytes() + b"\0\x80\x80\x80\x01" + bytes(2**21)
    (verbatim.folder / "large.wasm").write_bytes(large)
    spec = verbatim.folder / "verbatim.toml"
    spec.write_text(spec.read_text().replace("builtin:files", "large.wasm"))
    verbatim("call", spec, "files.list", '{"path": "/notes"}')
    verbatim("pack", "last", "-o", "packed.vbj")
    assert split((verbatim.folder / "packed.vbj").read_bytes())[-1] == (second.ATTACHMENT, large)
    # Only the component's code holds this, so the note names no piece.
    verbatim("redact", "packed.vbj", "--pattern", r"(?-u)\x00{1000}", "-o", "without-code.vbj")
    trailer = split((verbatim.folder / "without-code.vbj").read_bytes())[-2:]
    assert [kind for kind, _ in trailer] == [second.NOTE, second.PROOF]
    return sorted(verbatim.folder.glob("*.vbj")), verbatim("key", "show").stdout.strip()


def test_recorded_forked_redacted_and_packed_journals_are_intact(recorded):
    paths, key = recorded
    assert [script(path, "--key", key) for path in paths] == [("intact", 0)] * 7
    assert {script(path, "--key", VECTORS["session"]["trust"][0]) for path in paths} == {("untrusted", 3)}


def rearrange(frames, chance):
    frames = list(frames)
    here, there = chance.randrange(len(frames)), chance.randrange(len(frames))
    match chance.randrange(5):
        case 0:
            del frames[here]
        case 1:
            frames[here], frames[there] = frames[there], frames[here]
        case 2:
            frames[here - 1], frames[here] = frames[here], frames[here - 1]
        case 3:
            frames.insert(here, frames[there])
        case 4:
            frames[here] = (chance.choice([*range(11), 127, 128]), frames[here][1])
    return frames


def flip(data, chance):
    changed = bytearray(data)
    changed[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
    return bytes(changed)


def damage(data, chance):
    frames = split(data)
    if chance.random() < 0.4:  # Without a seal, the rules that tell a crash from damage decide.
        frames = frames[: chance.randrange(1, len(frames))]
    data = join(frames)
    at = chance.randrange(len(data))
    hole = data[:at] + bytes(len(data[at : at + 64])) + data[at + 64 :]
    return chance.choice([flip(data, chance), data[:at], hole, join(rearrange(frames, chance))])


def test_both_verifiers_say_the_same_of_damaged_journals(verbatim, recorded):
    paths, key = recorded
    originals = [path.read_bytes() for path in paths if path.stem != "packed"]  # A vector is a smaller packed one.
    originals += map(vector, ["attached", "erased-by-officer", "fork-of-fork", "fork-of-redacted", "frame-unknown"])
    chance = random.Random(1)
    journals = [damage(data, chance) for data in originals for _ in range(60)]
    verdicts = compare(verbatim, journals, [key, *VECTORS["session"]["trust"]])
    assert verdicts["broken"] > 100 and verdicts["unsealed"] > 100


SIGNING_KEY = SigningKey(bytes(32))
ODD_VALUES = [None, True, 0, 1, 2, -1, 2**32 - 1, 2**32, 2**63, 2**64 - 1, 2**64, 1.0, "", "x", b"", [], {}, [0, 0]]


def key_text(name, public=bytes(SIGNING_KEY.verify_key)):
    identifier = hashlib.sha256(name.encode() + b"\n\1" + public).hexdigest()[:8]
    return "+".join([name, identifier, base64.b64encode(b"\1" + public).decode()])


def sign(frames):
    """The file of a session that is no fork, with each checkpoint and seal made anew."""
    session, head, previous, signed = cbor2.loads(split(vector("vocabulary"))[0][1])["session"], bytes(32), 0, []
    for count, (kind, payload) in enumerate(frames):
        if kind in (second.CHECKPOINT, second.SEAL):
            claim, previous = session + struct.pack("<QQ", count, previous), count
            signature = SIGNING_KEY.sign(second.domain("checkpoint") + bytes([kind]) + claim + head).signature
            payload = second.with_crc(claim + signature)
        head = second.keyed_hash("chain", head + second.leaf(kind, payload))
        signed.append((kind, payload))
    return join(signed)


def variations(item):
    """The item with one part of it replaced, removed or added, in every way."""
    yield from ODD_VALUES
    if isinstance(item, str):
        yield from ({item: None}, {item: {}}, item.upper(), item.encode())
    if isinstance(item, bytes):
        yield from (list(item), item[1:], item + b"\0")
    if isinstance(item, list):
        yield item + item[-1:]
    if isinstance(item, dict):
        yield from (item | {"later": 1}, list(item.values()), *item)
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        without = copy.copy(item)
        del without[key]
        yield without
        for inner in variations(item[key]):
            changed = copy.copy(item)
            changed[key] = inner
            yield changed


def every_operation(signer, name="vocabulary"):
    frames = split(vector(name))
    return [(second.START, cbor2.dumps(cbor2.loads(frames[0][1]) | {"signer": signer})), *frames[1:]]


def test_padding_need_not_be_zeros(verbatim):
    key = key_text("odd")
    start, *rest = every_operation(key)
    data = sign([start, (second.PIECE, bytes(16) + struct.pack("<BI", 2, 64) + b"\1" * 64), *rest])
    (verbatim.folder / "padded.vbj").write_bytes(data)
    assert (
        second.verify(data, [key]).verdict
        == verbatim("verify", "padded.vbj", "--key", key).stdout.split()[0]
        == "intact"
    )


@pytest.mark.parametrize("name", ["vocabulary", "contained-session"])
def test_both_verifiers_say_the_same_of_oddities_that_were_signed(verbatim, name):
    key = key_text("odd")
    frames = every_operation(key, name)
    oddities = [
        (index, kind, item)
        for index, (kind, payload) in enumerate(frames)
        if kind in (second.START, second.RECORD)
        for item in variations(cbor2.loads(payload))
    ]
    chance = random.Random(2)
    journals = [sign(rearrange(frames, chance)) for _ in range(100)]
    for index, kind, item in chance.sample(oddities, 600):
        journals.append(sign([*frames[:index], (kind, cbor2.dumps(item)), *frames[index + 1 :]]))
    verdicts = compare(verbatim, journals, [key])
    assert min(verdicts[verdict] for verdict in ("intact", "broken", "unsupported")) > 30


def test_a_journal_with_masks_is_intact(verbatim):
    verbatim("record", "-o", "masked.vbj", "--", "true", "--password=hunter2hunter2")
    [process] = verbatim.steps("masked.vbj", "process")
    assert [mask["length"] for mask in process["facts"]["masks"]] == [14]
    [report] = verbatim.json_lines("verify", "masked.vbj", "--json")
    assert script(verbatim.folder / "masked.vbj", "--key", report["signer"]) == ("intact", 0)


@pytest.fixture
def released(tmp_path):
    """The second verifier of the first release."""
    with zipfile.ZipFile(ROOT / "fixtures/golden/second-verifier.zip") as archive:
        archive.extractall(tmp_path / "released")
    return tmp_path / "released/verify.py"


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        *((f"contained-{part}", "unsupported") for part in ("session", "component", "sandbox", "command", "path")),
        ("contained-snapshot", "unsupported"),
        ("trailer-reserved", "unsupported"),
        # These verdicts would mislead, which is why a contained session is written in none of these ways.
        ("contained-origin-in-start", "broken"),
        ("attached-undeclared", "broken"),
        ("contained-key-alone", "intact"),
    ],
)
def test_what_the_released_verifier_says_of_newer_vectors(released, name, verdict):
    arguments = [ROOT / f"fixtures/vectors/{name}.vbj", *key_options(VECTORS[name]["trust"])]
    assert script(*arguments, path=released)[0] == verdict


def test_a_contained_session_is_intact_today_and_unsupported_by_the_release(verbatim, released):
    doctor = subprocess.run([verbatim.binary, "doctor"], env=verbatim.env, capture_output=True, check=False)
    if doctor.returncode:
        pytest.skip("this machine allows no sandbox")
    (verbatim.folder / "spec.toml").write_text('[process]\nfolders = [{ path = ".", writable = true }]\n')
    verbatim("record", "--spec", "spec.toml", "-o", "run.vbj", "--", "sh", "-c", "touch made")
    [report] = verbatim.json_lines("verify", "run.vbj", "--json")
    assert (report["verdict"], report["origin"]) == ("intact", "contained")
    journal, key = verbatim.folder / "run.vbj", report["signer"]
    assert script(journal, "--key", key) == ("intact", 0)
    assert script(journal, "--key", key, path=released) == ("unsupported", 3)
    chance = random.Random(3)
    compare(verbatim, [damage(journal.read_bytes(), chance) for _ in range(100)], [key])
