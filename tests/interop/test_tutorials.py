"""Follows docs/confine/tutorials.md: runs each command after a `$`, and looks for the lines shown under it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, TOOLS
from scripted import following, serving

PAGE = (ROOT / "docs/confine/tutorials.md").read_text()
EXAMPLES = ["tool-rust", "tool-python", "tool-javascript", "harness-python"]
TOOLCHAINS = [TOOLS / "wasm-rust/bin", TOOLS / "jco/node_modules/.bin", Path(sys.executable).parent]


def section_of(example):
    [section] = [section for section in PAGE.split("\n## ") if f"$ cd examples/{example}\n" in section]
    return section


def sources_of(example):
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard", f"examples/{example}"]
    return subprocess.run(listing, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()


class Reader:
    """Someone with a fresh checkout. `swaps` replaces words of the page and the spec that do not fit this machine."""

    def __init__(self, verbatim, example, swaps=None, env=None):
        for name in [*sources_of(example), "recorder/wit/agent.wit"]:
            (verbatim.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, verbatim.folder / name)
        self.verbatim, self.folder = verbatim, verbatim.folder / "examples" / example
        section, spec = section_of(example), self.folder / "verbatim.toml"
        for shown, used in (swaps or {}).items():
            section = section.replace(shown, used)
            spec.write_text(spec.read_text().replace(shown, used))
        self.blocks = re.findall(r"```console\n(.*?)```", section, re.DOTALL)
        path = os.pathsep.join([*map(str, TOOLCHAINS), verbatim.env["PATH"]])
        # Cargo needs the real home.
        self.env = os.environ | {"PATH": path, "VERBATIM_HOME": verbatim.env["VERBATIM_HOME"]} | (env or {})

    def follow_block(self):
        for entry in re.split(r"^\$ ", self.blocks.pop(0), flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            if command.startswith("cd "):
                continue
            done = subprocess.run(
                command, shell=True, cwd=self.folder, env=self.env, capture_output=True, text=True, check=False
            )
            output = done.stdout + done.stderr
            assert done.returncode == any(line.startswith(("error:", "diverged")) for line in shown), output
            for line in shown:
                assert re.search(f"^{re.escape(line).replace('…', '.*')}$", output, re.MULTILINE), output

    def finish(self):
        while self.blocks:
            self.follow_block()
        journals = list(self.folder.glob("*.vbj"))
        assert journals
        for journal in journals:
            self.verbatim.prove(journal)


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_page_shows_the_files_as_they_are(example):
    shown = re.findall(r"```(?!console)\w+\n(.*?)```", section_of(example), re.DOTALL)
    sources = [name for name in sources_of(example) if name.endswith((".wit", ".toml", ".rs", ".py", ".js"))]
    assert sorted(shown) == sorted((ROOT / name).read_text() for name in sources)


def test_a_tool_in_rust_and_two_rebuilds(verbatim):
    [flags] = re.findall(r"RUSTFLAGS='(.*?)'", PAGE)
    target = TOOLS / "tutorial-target"
    target.mkdir(exist_ok=True)
    env = {"RUSTFLAGS": flags, "CARGO_TARGET_DIR": str(target)}
    reader = Reader(verbatim, "tool-rust", {"wasm32-wasip2": "wasm32-unknown-unknown"}, env)
    (reader.folder / "target").symlink_to(target)
    reader.follow_block()
    reader.follow_block()
    rebuilt = target / "wasm32-unknown-unknown/release/words.wasm"
    assert rebuilt.read_bytes() != (reader.folder / "words.wasm").read_bytes()
    reader.finish()


def test_a_tool_in_python(verbatim):
    Reader(verbatim, "tool-python").finish()


def test_a_tool_in_javascript(verbatim):
    page = (ROOT / "examples/tool-javascript/site/index.html").read_bytes()
    with serving(lambda *_: (200, "text/html", [page])) as upstream:
        address = upstream["ANTHROPIC_BASE_URL"].removeprefix("http://")
        reader = Reader(verbatim, "tool-javascript", {"127.0.0.1:8000": address})
        reader.follow_block()
    reader.finish()


def test_a_harness_in_python(verbatim):
    read = {"name": "files__read", "arguments": {"path": "/notes/release.md"}}
    with serving(following([read, "Write the changelog, then tag the release."])) as upstream:
        reader = Reader(verbatim, "harness-python", {"http://127.0.0.1:8080/v1": upstream["OPENAI_BASE_URL"]})
        reader.follow_block()
    reader.finish()
    session = reader.folder / "session.vbj"
    assert [step["outcome"] for step in verbatim.steps(session, "tool")] == ["ok"]
    verbatim("replay", session, "--with", f"harness={reader.folder / 'assistant.wasm'}")
