"""Where journals lie: `journals/MODULE/TEST.vbj` beside the test's file, named as pytest-recording names cassettes."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pytest

FOLDER = "journals"
# File systems allow 255 bytes, and a recording under way has a longer name.
LONGEST_NAME = 180
_AWKWARD = re.compile(r"[<>?%*:|\"'/\\\x00-\x1f\x7f\ud800-\udfff]")
_SHARED_NAMES = pytest.StashKey[set[str]]()


def note_siblings(collector: pytest.Collector, names: Iterable[str]) -> None:
    """Takes the names of all parameters of one function, whichever are selected, to tell apart those that look alike."""
    counts = Counter(_AWKWARD.sub("-", name).casefold() for name in names)
    collector.stash.setdefault(_SHARED_NAMES, set()).update(name for name, count in counts.items() if count > 1)


def of_test(item: pytest.Item) -> Path:
    shared = item.parent.stash.get(_SHARED_NAMES, set()) if item.parent else set()
    is_ambiguous = _AWKWARD.sub("-", item.name).casefold() in shared
    return _journal(item.path, [*_classes(item), item.name], is_ambiguous)


def of_fixture(name: str, source: Path, scope: pytest.Item | pytest.Collector) -> Path:
    """A fixture that is set up for each module or class has a journal for each."""
    file = scope.path if scope.getparent(pytest.Module) else source
    return _journal(file, [*_classes(scope), f"fixture-{name}"], is_ambiguous=False)


def _classes(node: pytest.Item | pytest.Collector) -> list[str]:
    return [level.name for level in node.listchain() if isinstance(level, pytest.Class)]


def _journal(file: Path, parts: list[str], is_ambiguous: bool) -> Path:
    exact = ".".join(parts)
    name = _AWKWARD.sub("-", exact)
    if is_ambiguous or len(name.encode()) > LONGEST_NAME:
        name = f"{name.encode()[:LONGEST_NAME].decode(errors='ignore')}-{short_digest(exact)}"
    return file.parent / FOLDER / file.stem / f"{name}.vbj"


def short_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:12]


def lie_beside(file: Path) -> bool:
    return any((file.parent / FOLDER).glob("*/*.vbj"))


def lie_beneath(folder: Path) -> bool:
    for parent, folders, files in os.walk(folder):
        if FOLDER in folders and lie_beside(Path(parent, FOLDER)):
            return True
        is_foreign = "pyvenv.cfg" in files or "CACHEDIR.TAG" in files or "conda-meta" in folders
        folders[:] = [name for name in folders if not (is_foreign or name.startswith(".") or name == "node_modules")]
    return False
