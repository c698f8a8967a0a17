"""What docs/format.md allows in a key and in a CBOR payload, for verify.py."""

import base64
import hashlib
import io
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NoReturn

import cbor2
from nacl.bindings import crypto_core_ed25519_add
from nacl.exceptions import CryptoError


def public_key(text: str) -> bytes | None:
    """The 32 bytes of a key written as NAME+ID+KEY, or None if it is not one. A key has only one spelling."""
    parts = re.fullmatch(r"([^+\s\x00-\x1f\x7f-\x9f\ud800-\udfff]+)\+([0-9a-f]{8})\+([A-Za-z0-9+/]{44})", text)
    if not parts:
        return None
    name, tagged = parts[1].encode(), base64.b64decode(parts[3])
    if len(name) > 255 or tagged[0] != 1 or hashlib.sha256(name + b"\n" + tagged).hexdigest()[:8] != parts[2]:
        return None
    try:
        # Addition takes any point of the curve. libsodium's own test of validity refuses more than the format does.
        crypto_core_ed25519_add(tagged[1:], tagged[1:])
    except CryptoError:
        return None
    return tagged[1:]


def refuse_tag(*_: object) -> NoReturn:
    raise cbor2.CBORDecodeError("a tag")


def in_subset(item: object, depth: int = 1) -> bool:
    if type(item) is dict:
        return all(type(key) is str for key in item) and in_subset(list(item.values()), depth)
    if type(item) is list:
        return depth <= 32 and len(item) <= 2**16 and all(in_subset(inner, depth + 1) for inner in item)
    return item is None or type(item) in (int, bytes, str, bool)


def decode(payload: bytes) -> Any:
    """The payload's one CBOR item, or None if it breaks the format's rules for CBOR."""
    stream = io.BytesIO(payload)
    every_tag: dict[int, Any] = defaultdict(lambda: refuse_tag)
    try:
        item = cbor2.load(stream, semantic_decoders=every_tag, allow_indefinite=False, allow_duplicate_keys=False)
    except cbor2.CBORDecodeError:
        return None
    return item if stream.tell() == len(payload) and in_subset(item) else None


Shape = Callable[[Any], bool]


def exactly(kind: type) -> Shape:
    return lambda item: type(item) is kind


def integer(least: int, limit: int) -> Shape:
    return lambda item: type(item) is int and least <= item < limit


def byte_string(length: int) -> Shape:
    return lambda item: type(item) is bytes and len(item) == length


def array(shape: Shape) -> Shape:
    return lambda item: type(item) is list and all(map(shape, item))


def nullable(shape: Shape) -> Shape:
    return lambda item: item is None or shape(item)


def fields(optional: dict[str, Shape] | None = None, /, **required: Shape) -> Shape:
    shapes = required | (optional or {})
    return lambda item: (
        type(item) is dict
        and all(shape(item[key]) if key in item else key not in required for key, shape in shapes.items())
    )


def choice(bare: str = "", /, **contents: Shape) -> Shape:
    def fits(item: Any) -> bool:
        if type(item) is dict and len(item) == 1:
            return all(name in contents and contents[name](inner) for name, inner in item.items())
        return item in bare.split()

    return fits


def is_body(item: Any) -> bool:
    return array(U64)(item) and len(item) == 2


def is_key(item: Any) -> bool:
    return TEXT(item) and public_key(item) is not None


def is_settings(item: Any) -> bool:
    return type(item) is dict and all(map(TEXT, item.values()))


TEXT, BOOL = exactly(str), exactly(bool)
U32, U64, INT = integer(0, 2**32), integer(0, 2**64), integer(-(2**63), 2**63)
VIA = choice("handle path followed_path")
TIME = choice("keep now", at=fields(seconds=U64, nanoseconds=U32))
MODE = fields(dict.fromkeys(["read", "write", "create", "truncate", "exclusive", "directory", "follow"], BOOL))
ACTION = choice(
    "list symlink read_link close sync make_folder remove_folder remove",
    open=fields(opened=U32, mode=MODE),
    read=fields(offset=U64, length=U64),
    write=fields({"offset": nullable(U64)}),
    resize=fields(size=U64),
    stat=fields(via=VIA),
    identify=fields(via=VIA),
    set_times=fields(via=VIA, accessed=TIME, modified=TIME),
    rename=fields(to=U32),
    link=fields(to=U32, follow=BOOL),
)
OP = choice(
    "run tool load list_tools model exchange process unrecognised listen say environment folders socket dns"
    " sandbox command path import",
    snapshot=fields(contents=byte_string(32)),
    mcp=fields({"from_server": BOOL}),
    approval=fields(gate=choice("load call write http")),
    print=fields(error=BOOL),
    clock=fields(wall=BOOL),
    random=fields(length=U64),
    poll=fields(waits=array(choice(until=U64, response=U32, receive=U32)), block=BOOL),
    file=fields(handle=U32, action=ACTION),
    http=fields(request=U32),
    response=fields(request=U32),
    receive=fields(request=U32, length=U64, block=BOOL),
    abandon=fields(request=U32),
    store=choice("open delete get exists set", keys=fields(cursor=U64), increment=fields(by=U64)),
)
BODIES = {
    "component": ("code", "grants"),
    "context": ("value",),
    "intent": ("target", "detail", "data"),
    "fact": ("value",),
    "chunk": ("data",),
    "outcome": ("data", "detail", "message"),
    "end": (),
}
RECORD_SHAPE = choice(
    component=fields(
        {"digest": nullable(byte_string(32)), "code": is_body, "grants": is_body},
        id=U32,
        name=TEXT,
        role=choice("harness tool process server"),
        origin=choice("confined contained observed imported"),
    ),
    context=fields(kind=choice("user machine folder commit command label cost"), value=is_body),
    intent=fields(
        {"parent": nullable(U64), "inherited": BOOL},
        step=U64,
        component=U32,
        at=U64,
        call=fields(dict.fromkeys(BODIES["intent"], is_body), op=OP),
    ),
    fact=fields(step=U64, kind=choice("real_path new_real_path address secret head masks"), value=is_body),
    chunk=fields(step=U64, at=U64, data=is_body),
    outcome=fields(
        step=U64,
        at=U64,
        answer=fields(
            {"code": nullable(TEXT), "numbers": array(U64), "fuel": nullable(U64)}
            | dict.fromkeys(BODIES["outcome"], is_body),
            status=choice("ok error denied incomplete"),
        ),
    ),
    end=fields(at=U64, reason=choice("completed failed interrupted")),
)
PARENT_SHAPE = fields(session=byte_string(16), frames=U64, head=byte_string(32), step=U64)
START_SHAPE = fields(
    {"contained": BOOL, "settings": is_settings, "parent": nullable(PARENT_SHAPE)},
    session=byte_string(16),
    signer=is_key,
    time=INT,
    name=TEXT,
    origin=choice("confined observed imported"),
    engine=TEXT,
)
NOTE_SHAPE = fields(
    {
        "component": nullable(byte_string(32)),
        "contents": nullable(fields(session=byte_string(16), ids=array(byte_string(32)))),
    },
    signer=is_key,
    time=INT,
    reason=TEXT,
    pieces=array(byte_string(32)),
)
