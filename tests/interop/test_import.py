"""Imports what the agents and VCR.py themselves write. The agents run where there is no network but loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from conftest import TOOLS
from scripted import following, serving
from scripted_agents import CLAUDE_CODE, CODEX, Shell, project, sign_in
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


def outline(steps):
    """The kind, target and outcome of each step, with the target of the step above it."""
    targets = {step["step"]: step["target"] for step in steps}
    return [(step["kind"], step["target"], step["outcome"], targets.get(step.get("parent"))) for step in steps]


def test_claude_codes_subagents_and_refusals_are_found_and_a_continued_session_supersedes_its_import():
    # The subagent follows the same script. It has no tool that starts another, and so goes on to the command.
    task = {"description": "Look", "prompt": "Look around", "subagent_type": "Explore", "run_in_background": False}
    script = [{"name": "Agent", "arguments": task}, Shell("rm notes.txt"), "Done."]
    with project(CLAUDE_CODE, script, {"notes.txt": "Bern"}) as net:
        sign_in(net, CLAUDE_CODE, "key")
        net.run("claude", "--allowedTools", "Agent", "--disallowedTools", "Bash(rm:*)", "--print", "Tidy up")
        [first] = [report for report in net.json_lines("import", "--json") if report["outcome"] != "skipped"]
        assert len(first["subagent_files"]) == 1
        tools = outline(net.steps("last", "tool"))
        assert ("tool", "Bash", "denied", "Agent") in tools and ("tool", "Bash", "denied", None) in tools
        assert len(net.steps("last", "user")) == 1
        assert "Imported 0 sessions" in net("import").stdout

        net.run(*CLAUDE_CODE.continued, "And now?")
        assert f"supersedes session {first['session']}" in net("import").stdout
        assert len(net.json_lines("ls", "--json")) == 1 and len(net.steps("last", "user")) == 2
        net("ledger", "verify")


def test_the_commands_of_codexs_scripts_are_steps_and_a_fork_counts_only_its_own_tokens():
    with project(CODEX, [Shell("cat /etc/hostname; exit 7"), "Done."], {"notes.txt": "Bern"}) as net:
        sign_in(net, CODEX, "key")
        provider = 'model_providers.v={name="v",base_url="https://api.openai.com/v1",env_key="OPENAI_API_KEY"}'
        codex = ["codex", "exec", "-c", provider, "-c", "model_provider=v"]
        net.run(*codex, "Which host?")
        net("import")
        assert outline(net.steps("last", "tool"))[1:] == [("tool", "exec_command", "error", "exec")]
        [rollout] = net.home.glob(".codex/sessions/*/*/*/*.jsonl")
        net.run(*codex, "fork", rollout.stem[-36:], "And now?")
        assert "Imported 1 session." in net("import").stdout
        assert sorted(session["usage"]["input_tokens"] for session in net.json_lines("ls", "--json")) == [1, 2]


GEMINI = """
import json, os, subprocess, sys
from pathlib import Path
sys.path.insert(0, sys.argv[1])
from scripted import serving

def call(name, **arguments):
    return {"functionCall": {"name": name, "args": arguments}}

MAIN = [call("run_shell_command", command="exit 7"), call("invoke_agent", agent_name="generalist", prompt="Read it"), {"text": "Bern."}]
SUBAGENT = [call("read_file", file_path="notes.txt"), call("complete_task", result={"response": "Bern"})]

def answer(_method, path, body):
    script = MAIN if b"Which region?" in body else SUBAGENT
    done = sum("functionResponse" in part for content in json.loads(body)["contents"] for part in content["parts"])
    candidate = {"content": {"role": "model", "parts": [script[min(done, len(script) - 1)]]}, "finishReason": "STOP"}
    reply = json.dumps({"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1}})
    return (200, "text/event-stream", [f"data: {reply}\\n\\n".encode()]) if "stream" in path else (200, "application/json", [reply.encode()])

settings = Path.home() / ".gemini/settings.json"
settings.parent.mkdir()
settings.write_text(json.dumps({"security": {"auth": {"selectedType": "gemini-api-key"}}}))
with serving(answer) as upstream:
    variables = {"GEMINI_API_KEY": "made-up", "GOOGLE_GEMINI_BASE_URL": upstream["ANTHROPIC_BASE_URL"]}
    sys.exit(subprocess.call(sys.argv[2:], env=os.environ | variables))
"""


def test_a_transcript_that_gemini_cli_wrote(verbatim):
    (verbatim.folder / "notes.txt").write_text("The region is Bern.\n")
    gemini = [TOOLS / "gemini/node_modules/.bin/gemini", "--skip-trust", "--yolo", "-m", "gemini-2.5-flash"]
    isolated(verbatim, [sys.executable, "-c", GEMINI, HERE, *gemini, "-p", "Which region?"])
    [folder] = verbatim.folder.parent.glob("*/.gemini")
    assert "Imported 1 session." in verbatim("import", env={"GEMINI_CLI_HOME": str(folder.parent)}).stdout
    steps = verbatim.json_lines("log", "last", "-kind:unrecognised", "--json")
    assert [step for step in outline(steps) if step[0] == "tool"][:3] == [
        ("tool", "run_shell_command", "error", None),
        ("tool", "invoke_agent", "ok", None),
        ("tool", "read_file", "ok", "invoke_agent"),
    ]
    main = [step for step in steps if step["component"] == "gemini-cli" and step["kind"] != "tool"]
    assert [step["kind"] for step in main] == ["user", "model", "model", "model"]
    assert (main[-1]["text"], sum(step["usage"]["input_tokens"] for step in main[1:])) == ("Bern.", 3)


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
