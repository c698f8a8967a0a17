"""Replaying a suite of small tests under the pytest plugin, beside pytest-recording.

Each test makes one call with OpenAI's SDK. The two plugins take turns, and each run loads only its own.
"""

import sys
from collections.abc import Iterator
from functools import partial

from common import ROOT, TOOLS, Bench, Row, alternate, seconds

# The SDK cannot be installed beside the other peers, since mitmproxy pins an old h11.
PYTHON = TOOLS / "frameworks/bin/python"
TESTS = """
import pytest
from openai import OpenAI

client = OpenAI()

@pytest.mark.{mark}
@pytest.mark.parametrize("number", range({count}))
def test_answer(number):
    messages = [{{"role": "user", "content": f"Is {{number}} a bug?"}}]
    assert client.chat.completions.create(model="gpt-4o-mini", messages=messages).choices[0].message.content == "No"
"""
# The mark, the plugin, and the option that records.
PLUGINS = [
    ("verbatim", "pytest_verbatim.plugin", "--verbatim=all"),
    ("vcr", "pytest_recording.plugin", "--record-mode=once"),
]
# Records against the scripted model, and prints the base URL that the replays must use too.
RECORD = ["sh", "-c", '"$@" >&2 && echo "$OPENAI_BASE_URL"', "sh"]


def run(bench: Bench) -> Iterator[Row]:
    count = bench.scaled(200)
    variables = {
        "PATH": f"{bench.build}:{bench.environment['PATH']}",
        "PYTHONPATH": str(ROOT / "python"),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OPENAI_API_KEY": "sk-bench-0123456789abcdef",
    }
    (bench.folder / "pytest.ini").write_text("[pytest]\n")
    replays = []
    for mark, plugin, option in PLUGINS:
        (bench.folder / f"test_{mark}.py").write_text(TESTS.format(mark=mark, count=count))
        command = [str(PYTHON), "-m", "pytest", "--quiet", "-p", plugin, f"test_{mark}.py"]
        model = [sys.executable, str(ROOT / "tests/interop/scripted.py"), '["No"]']
        url = bench.measure([*model, *RECORD, *command, option], variables).stdout.strip()
        replays.append(partial(bench.measure, command, variables | {"OPENAI_BASE_URL": url, "CI": "true"}))

    ours, theirs = map(seconds, alternate("replaying the tests", 5, *replays))
    yield Row(f"Replay {count:,} tests", "s", ours, "pytest-recording", theirs, at_most=1)
