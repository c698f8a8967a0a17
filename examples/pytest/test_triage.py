import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def triage(request):
    journal = HERE / "journals" / f"{request.node.name}.vbj"

    def run(report):
        command = ["verbatim", "replay", journal, "--record-if-missing", "--", sys.executable, "triage.py", report]
        return subprocess.run(command, cwd=HERE, stdout=subprocess.PIPE, text=True, check=True).stdout

    return run


def test_a_crash_is_a_bug(triage):
    assert "bug" in triage("It crashes on start").lower()
