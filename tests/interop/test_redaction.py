"""Redaction of providers' real streams, which cut text where no test of ours would."""

import json
import os
import random
import sys
from pathlib import Path

import pytest
from scripted import serving

CORPUS = os.environ.get("VERBATIM_CORPUS")
STRETCH = 14


def said(step):
    return [step.get("text") or "", step.get("reasoning") or ""]


@pytest.mark.skipif(not CORPUS, reason="VERBATIM_CORPUS is not set, so no recorded traffic was redacted")
def test_any_stretch_of_a_real_reply_is_found_and_none_is_taken_for_a_secret(verbatim):
    rng, tried = random.Random(1), 0
    for file in sorted(Path(CORPUS, "wire").glob("*.json")):
        answers = iter(json.loads(file.read_bytes()))

        def answer(*_, answers=answers):
            exchange = next(answers)
            return exchange["status"], exchange["content_type"], [exchange["response"].encode()]

        original, client = f"{file.stem}.vbj", Path(__file__).parent / "agents/wire_client.py"
        with serving(answer) as upstream:
            verbatim("record", "-o", original, "--", sys.executable, client, file, env=upstream)
        assert verbatim("pack", original, "-o", f"packed-{original}").stderr == ""

        for step in verbatim.json_lines("log", original, "--json"):
            for text in filter(lambda text: len(text) > STRETCH, said(step)):
                tried += 1
                stretch, copy = text[rng.randrange(len(text) - STRETCH) :][:STRETCH], f"{tried}.vbj"
                [report] = verbatim.json_lines("redact", original, "--text", stretch, "-o", copy, "--json")
                assert (step["step"], "response") in [(spot["step"], spot["part"]) for spot in report["erased"]], file
                assert not any(
                    stretch in text for left in verbatim.json_lines("log", copy, "--json") for text in said(left)
                )
    assert tried > 0
