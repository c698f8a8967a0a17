"""Imports what Claude Code, Codex and VCR.py themselves write. The agents run where there is no network but loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from conftest import TOOLS
from scripted import following, serving
from test_coding_agent import HERE, isolated

CORPUS = os.environ.get("VERBATIM_CORPUS")
needs_corpus = pytest.mark.skipif(not CORPUS, reason="VERBATIM_CORPUS is not set, so no outside log was imported")

ASKING = """
import contextlib, sys, anthropic, openai, vcr
recorder = vcr.VCR(serializer=sys.argv[1].rsplit(".")[-1]) if sys.argv[2:] == ["record"] else None
with recorder.use_cassette(sys.argv[1]) if recorder else contextlib.nullcontext():
    messages = [{"role": "user", "content": sys.stdin.read()}]
    print(openai.OpenAI().chat.completions.create(model="m", messages=messages).choices[0].message.content)
    with anthropic.Anthropic().messages.stream(model="m", max_tokens=9, messages=messages) as stream:
        print("".join(stream.text_stream))
"""


def run_and_import(verbatim, script, command, pattern):
    (verbatim.folder / "notes.txt").write_text("The region is Bern.\n")
    isolated(verbatim, [sys.executable, HERE / "scripted.py", json.dumps(script), *command])
    [log] = verbatim.folder.parent.glob(pattern)
    [report] = verbatim.json_lines("import", log, "--json")
    assert report["records"] == len(log.read_bytes().splitlines())
    [session] = verbatim.json_lines("ls", "--json")
    assert (session["model_calls"], session["tool_calls"]) == (2, 1)
    assert (session["usage"]["input_tokens"], session["usage"]["output_tokens"]) == (2, 2)
    steps = verbatim.json_lines("log", "last", "-kind:unrecognised", "--json", "--full")
    assert [step["kind"] for step in steps] == ["user", "model", "tool", "model"]
    assert (steps[0]["bodies"]["response"]["text"], steps[3]["text"]) == ("Which region?", "Bern.")
    assert verbatim.json_lines("search", "path:notes.txt", "--json")[0]["step"] == steps[2]["step"]

    (verbatim.folder / "elsewhere").mkdir()
    for folder, status in ((".", 3), ("elsewhere", 1)):
        spec = (
            f'name = "a"\n[tools.files]\ncomponent = "builtin:files"\nfolders = [{{ path = "{folder}", at = "/w" }}]\n'
        )
        (verbatim.folder / "spec.toml").write_text(spec)
        verbatim("audit", "last", "--spec", "spec.toml", status=status)
    return steps[2]


def test_a_transcript_that_claude_code_wrote(verbatim):
    script = [{"name": "Read", "arguments": {"file_path": str(verbatim.folder / "notes.txt")}}, "Bern."]
    command = [TOOLS / "agents/node_modules/.bin/claude", "--print", "Which region?"]
    tool = run_and_import(verbatim, script, command, "*/.claude/projects/*/*.jsonl")
    assert (tool["target"], tool["outcome"]) == ("Read", "ok") and "is Bern" in tool["bodies"]["response"]["text"]


def test_a_rollout_that_codex_wrote(verbatim):
    script = [{"name": "exec_command", "arguments": {"cmd": f"cat {verbatim.folder}/notes.txt; exit 7"}}, "Bern."]
    provider = 'model_providers.scripted={name="scripted",base_url="\'"$OPENAI_BASE_URL"\'"}'
    settings = f"-c '{provider}' -c model_provider=scripted -c analytics.enabled=false -m scripted"
    codex = f"{TOOLS}/codex/node_modules/.bin/codex exec --skip-git-repo-check {settings} 'Which region?'"
    tool = run_and_import(verbatim, script, ["sh", "-c", codex], "*/.codex/sessions/*/*/*/rollout-*.jsonl")
    assert (tool["target"], tool["outcome"]) == ("exec_command", "error")


@pytest.mark.parametrize("cassette", ["asking.yaml", "asking.json"])
def test_a_cassette_that_vcr_recorded_replays_with_no_server(verbatim, cassette):
    command, question = [sys.executable, "-c", ASKING, cassette], "Où est 🦀?"
    with serving(following(["À Bern 🦀"])) as upstream:
        options = {"cwd": verbatim.folder, "env": verbatim.env | upstream, "input": question, "text": True}
        recorded = subprocess.check_output([*command, "record"], **options)
    assert recorded == "À Bern 🦀\n" * 2 and "sk-test" in (verbatim.folder / cassette).read_text()
    verbatim("import", cassette)
    assert "sk-test" not in verbatim("log", "last", "--full").stdout
    assert verbatim("replay", "last", "--", *command, input=question).stdout == recorded
    assert "diverged" in verbatim("replay", "last", "--", *command, input="Another question", status=1).stderr


@needs_corpus
def test_outside_transcripts_give_the_usage_of_each_reply_once(verbatim):
    files = sorted(Path(CORPUS, "import").glob("claude-code-*.jsonl"))
    assert files
    for file in files:
        rows = [json.loads(line) for line in file.read_bytes().splitlines()]
        replies = [row["message"] for row in rows if row["type"] == "assistant" and "usage" in row["message"]]
        expected = sum({reply["id"]: reply["usage"]["output_tokens"] for reply in replies}.values())
        assert verbatim.json_lines("import", file, "--json")[0]["records"] == len(rows)
        steps = verbatim.json_lines("log", "last", "kind:model", "--json")
        assert sum(step["usage"]["output_tokens"] for step in steps if step["usage"]) == expected


@needs_corpus
def test_outside_cassettes_replay(verbatim):
    asking = """
import json, os, sys, urllib.request
for url, body, headers in json.load(sys.stdin):
    anthropic = "anthropic" in url
    url = os.environ["ANTHROPIC_BASE_URL" if anthropic else "OPENAI_BASE_URL"] + url[url.index("/v1") + 3 * (not anthropic):]
    headers = {name: ",".join(it) for name, it in headers.items() if name.lower().endswith(("-beta", "-version"))}
    request = urllib.request.Request(url, body.encode(), headers)
    assert urllib.request.urlopen(request).read().startswith((b"data:", b"event:"))
"""
    files = sorted(Path(CORPUS, "import").glob("vcr-*.yaml"))
    assert files
    for file in files:
        interactions = yaml.safe_load(file.read_text())["interactions"]
        requests = [[it["request"][part] for part in ("uri", "body", "headers")] for it in interactions]
        verbatim("import", file)
        assert (
            "matched"
            in verbatim("replay", "last", "--", sys.executable, "-c", asking, input=json.dumps(requests)).stderr
        )
