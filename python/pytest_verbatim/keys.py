"""Placeholders for missing keys, without which SDKs refuse to make a client even for a replay."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import pytest

from . import journals
from .options import mode_of

PLACEHOLDER = "sk-verbatim-placeholder-for-a-key-that-is-not-set"
DEFAULT_NAMES = ["OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY", "GOOGLE_API_KEY"]
# An SDK might prefer a placeholder to the real credential under its other name.
ALTERNATIVES = {
    "ANTHROPIC_API_KEY": "ANTHROPIC_AUTH_TOKEN",
    "GEMINI_API_KEY": "GOOGLE_API_KEY",
    "GOOGLE_API_KEY": "GEMINI_API_KEY",
}


class Keys:
    """Sets placeholders for no longer than they may be needed, and only in a suite that has journals."""

    def __init__(self, config: pytest.Config) -> None:
        starts = _starts(config)
        folders = [start if start.is_dir() else start.parent for start in starts]
        above = {parent for folder in folders for parent in [folder, *folder.parents]}
        project = [folder for folder in above if folder.is_relative_to(config.rootpath)]
        self.first_conftests = [folder / "conftest.py" for folder in project]
        self.first_conftests += [file for folder in folders for file in folder.glob("test*/conftest.py")]
        self._names: list[str] = [] if mode_of(config) == "all" else config.getini("verbatim_keys")
        # python-dotenv does not replace a variable that is set, so a placeholder would hide the key in its file.
        self._in_dotenv = set(re.findall(r"(?m)^(?:export +)?(\w+) *= *[\"']?\w", _read(f / ".env" for f in project)))
        self._has_journals = any(
            journals.lie_beneath(start) if start.is_dir() else journals.lie_beside(start) for start in starts
        )

    def for_replay(self) -> AbstractContextManager[None]:
        return _placeholders(self._missing())

    def for_files(self, files: Iterable[Path]) -> AbstractContextManager[None]:
        """For code of these files that runs outside a test, and that may make a client for one."""
        names = self._missing() if self._has_journals else []
        sources = [_read([file]) for file in files] if names else []
        return _placeholders([name for name in names if not any(_looks_for(name, source) for source in sources)])

    def _missing(self) -> list[str]:
        def is_set(name: str) -> bool:
            return bool(os.environ.get(name)) or name in self._in_dotenv

        return [name for name in self._names if not is_set(name) and not is_set(ALTERNATIVES.get(name, name))]


def _looks_for(name: str, source: str) -> bool:
    """Whether the file seems to deal with the key's absence itself, as by skipping tests."""
    if name not in source:
        return False
    variable = re.escape(name)
    pattern = rf"(skipif|skipIf|skipUnless|setdefault)\(\s*[^\n]*{variable}|{variable}[\"'] (not )?in "
    return bool(re.search(pattern, source)) or ("verbatim" not in source and "skip" in source)


def _starts(config: pytest.Config) -> list[Path]:
    """The files and folders that pytest will collect."""
    here = config.invocation_params.dir
    given = [here / argument.partition("::")[0] for argument in config.known_args_namespace.file_or_dir]
    configured = [path for pattern in config.getini("testpaths") for path in _matches(config.rootpath, pattern)]
    starts = [path for path in given if os.path.exists(path)] or (configured if here == config.rootpath else [])
    return [Path(os.path.abspath(start)) for start in starts or [here]]


def _matches(root: Path, pattern: str) -> list[Path]:
    return [root / match for match in glob.glob(pattern, root_dir=root, recursive=True)]


def _read(files: Iterable[Path]) -> str:
    texts = []
    for file in filter(os.path.isfile, files):
        with suppress(OSError):
            texts.append(file.read_text(encoding="utf-8", errors="replace"))
    return "\n".join(texts)


@contextmanager
def _placeholders(names: list[str]) -> Iterator[None]:
    # CI services set a secret that a job may not read to the empty string.
    empty = {name for name in names if name in os.environ}
    os.environ.update(dict.fromkeys(names, PLACEHOLDER))
    try:
        yield
    finally:
        for name in names:
            if os.environ.get(name) == PLACEHOLDER:
                del os.environ[name]
                if name in empty:
                    os.environ[name] = ""
