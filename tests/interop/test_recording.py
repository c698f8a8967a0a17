"""The makers' SDKs, recorded and replayed with no change to their code. Every recording names its own upstream."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, TOOLS
from scripted import following, serving, variables

AGENTS = Path(__file__).parent / "agents"
CORPUS = os.environ.get("VERBATIM_CORPUS")
CLIENTS = [(api, mode) for api in ["chat", "responses", "messages", "node"] for mode in ["stream", "whole"]]


def link_node_modules(folder):
    (folder / "node_modules").symlink_to(TOOLS / "agents/node_modules")


def agent(verbatim, api, mode):
    if api != "node":
        return [sys.executable, AGENTS / "sdk_agent.py", api, mode]
    if not (verbatim.folder / "node_modules").exists():
        link_node_modules(verbatim.folder)
    return ["node", shutil.copy(AGENTS / "sdk_agent.mjs", verbatim.folder), mode]


def model_steps(verbatim, journal):
    return [step for step in verbatim.json_lines("log", journal, "--json") if step["kind"] == "model"]


@pytest.mark.parametrize(("api", "mode"), CLIENTS)
def test_a_tool_loop_is_recorded_shown_and_replayed(verbatim, api, mode):
    command = agent(verbatim, api, mode)
    with serving(following([{"name": "weather", "arguments": {"city": "Zürich"}}, "Take a hat ☀"])) as upstream:
        live = verbatim("record", "-o", "run.vbj", "--", *command, env=upstream)
    assert json.loads(live.stdout) == "Take a hat ☀"
    asking, answering = model_steps(verbatim, "run.vbj")
    assert [(sub["target"], sub["result"], sub["reported"]) for sub in asking["sub"]] == [
        ("weather", "sunny in Zürich", True)
    ]
    assert (asking["outcome"], answering["outcome"], answering["text"]) == ("ok", "ok", "Take a hat ☀")
    assert verbatim("replay", "run.vbj", "--", *command).stdout == live.stdout


def test_every_client_replays_a_real_model_after_it_has_stopped(verbatim, llama):
    said = {}
    for api, mode in CLIENTS:
        command = ["record", "-o", f"{api}-{mode}.vbj", "--", *agent(verbatim, api, mode)]
        said[api, mode] = json.loads(verbatim(*command, env=variables(llama.url)).stdout)
    llama.stop()
    for (api, mode), text in said.items():
        [step] = model_steps(verbatim, f"{api}-{mode}.vbj")
        assert text and (step["outcome"], step["text"]) == ("ok", text)
        assert json.loads(verbatim("replay", f"{api}-{mode}.vbj", "--", *agent(verbatim, api, mode)).stdout) == text


@pytest.mark.parametrize("api", ["chat", "messages", "node"])
def test_an_sdk_raises_a_miss_at_once_with_its_explanation(verbatim, api):
    with serving(following(["Hello"])) as upstream:
        verbatim("record", "-o", "run.vbj", "--", *agent(verbatim, api, "whole"), env=upstream)
    replayed = verbatim("replay", "run.vbj", "--json", "--", *agent(verbatim, api, "stream"), status=1)
    assert "BadRequestError" in replayed.stderr and "$.stream" in replayed.stderr
    assert json.loads(replayed.stdout)["missed_calls"] == 1


@pytest.mark.skipif(not CORPUS, reason="VERBATIM_CORPUS is not set, so no recorded traffic was replayed")
@pytest.mark.parametrize("file", sorted(Path(CORPUS or "none", "wire").glob("*.json")), ids=lambda file: file.stem)
def test_providers_traffic_passes_and_replays_byte_for_byte(verbatim, file):
    exchanges, received, rng = json.loads(file.read_bytes()), [], random.Random(file.name)

    def answer(*request):
        exchange = exchanges[len(received)]
        received.append(request)
        body = exchange["response"].encode()
        cuts = sorted(rng.choices(range(len(body) + 1), k=40))
        chunks = [body[start:end] for start, end in zip([0, *cuts], [*cuts, len(body)], strict=True)]
        return exchange["status"], exchange["content_type"], chunks

    client = [sys.executable, AGENTS / "wire_client.py", file]
    with serving(answer) as upstream:
        verbatim("record", "-o", "run.vbj", "--", *client, env=upstream)
    assert received == [(exchange["method"], exchange["path"], exchange["request"].encode()) for exchange in exchanges]
    [report] = verbatim.json_lines("replay", "run.vbj", "--json", "--", *client)
    assert report["answered_calls"] == len(exchanges)


@pytest.mark.parametrize(
    ("name", "runner", "suite", "program"),
    [
        ("node", ["node", "--test"], "triage.test.mjs", "triage.mjs"),
    ],
)
def test_the_documented_suite_records_once_then_replays_and_notices_a_change(verbatim, name, runner, suite, program):
    folder = shutil.copytree(
        ROOT / "examples" / name, verbatim.folder / name, ignore=shutil.ignore_patterns("journals")
    )
    link_node_modules(folder)
    assert (folder / suite).read_text() in (ROOT / "docs/test/programs.md").read_text()

    def run(env):
        done = subprocess.run(
            [*runner, suite], cwd=folder, env=verbatim.env | env, capture_output=True, text=True, check=False
        )
        return done.returncode, done.stdout + done.stderr

    with serving(following(["Bug"])) as upstream:
        status, output = run(upstream | {"CI": "true"})
        assert status == 1 and "nothing is recorded while CI is set" in output
        assert run(upstream)[0] == 0
    assert run({"CI": "true"})[0] == 0
    (folder / program).write_text((folder / program).read_text().replace("bug or feature", "bug or wish"))
    status, output = run({"CI": "true"})
    assert status == 1 and "$.messages[0].content" in output
