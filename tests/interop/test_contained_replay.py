"""Sessions of Claude Code and Codex are undone, replayed elsewhere and forked, with no rule written by hand.

VERBATIM_REPLAYS says how many times a packed session is replayed.
"""

import json
import os
import re
import shutil
import threading
import time

import pytest
import scripted
import scripted_agents
from scripted_agents import AGENTS, CLAUDE_CODE, Shell, body_of, is_model_call, project, sign_in

REPLAYS = int(os.environ.get("VERBATIM_REPLAYS", "2"))
each_agent = pytest.mark.parametrize("agent", AGENTS, ids=lambda agent: agent.preset)

TIDY = """import pathlib, shutil
shutil.rmtree("reports")
pathlib.Path("archive").mkdir()
pathlib.Path("archive/index.txt").write_text("2 reports removed\\n")
print("tidied for", open("node_modules/owner.txt").read())
"""
FILES = {
    "tidy.py": TIDY,
    "reports/first.txt": "One\n",
    "reports/old/second.txt": "Two\n",
    "node_modules/owner.txt": "Ada",
    ".gitignore": "node_modules\n",
}
SERVER = """import json, sys
for line in sys.stdin:
    asked = json.loads(line)
    results = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "c", "version": "1"}},
        "tools/list": {"tools": [{"name": "count", "description": "Counts", "inputSchema": {"type": "object"}}]},
        "tools/call": {"content": [{"type": "text", "text": "3 clusters"}]},
    }
    if "id" in asked:
        result = results.get(asked["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": asked["id"], **answer}), flush=True)
"""


def record(net, agent, *options):
    net(
        "record",
        "--spec",
        "../spec.toml",
        "-o",
        "../run.vbj",
        "--",
        *agent.batch[:-1],
        *options,
        agent.batch[-1],
        "Tidy up",
    )


def write_spec(net, agent, rest=""):
    """Writes the agent's preset to a spec outside the project."""
    sign_in(net, agent, "key")
    net("init", "--preset", agent.preset, "../spec.toml")
    with open(net.home / "spec.toml", "a") as spec:
        spec.write(rest)


def tree(folder):
    paths = (path for path in folder.rglob("*") if ".git" not in path.parts)
    return {path.relative_to(folder): (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def replay(net, *arguments, verdict, env=None):
    done = net("replay", *arguments, "--json", status=None, env=env)
    report = json.loads(done.stdout)
    assert report["verdict"] == verdict, json.dumps(report, indent=1)
    return report


def said(report):
    """What the replay sent in place of the recorded texts."""
    return "".join(found["replayed"] or "" for call in report["differences"] for found in call["differences"])


@each_agent
def test_a_scripts_changes_are_listed_undone_and_replayed_in_an_empty_home(agent):
    script = [Shell("python3 tidy.py"), Shell("git add -A; git commit -m Tidy; git log -2; ls -l"), "Done."]
    with project(agent, script, FILES) as net:
        before = tree(net.folder)
        write_spec(net, agent)
        record(net, agent)
        changes = {
            (os.path.relpath(row["path"], net.folder), row["change"])
            for row in net.json_lines("changes", "../run.vbj", "--json")
        }
        assert changes == {
            ("reports/first.txt", "deleted"),
            ("reports/old/second.txt", "deleted"),
            ("archive/index.txt", "created"),
        }
        net("restore", "../run.vbj")
        assert tree(net.folder) == before

        net("pack", "../run.vbj", "--replayable", "-o", "../packed.vbj")
        key = net("key", "show").stdout.split()[0]
        shutil.rmtree(net.home / "verbatim")
        for path in net.folder.iterdir():
            if path.name != "node_modules":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        net.requests.clear()
        arguments = ["../packed.vbj", "--key", key, "--spec", "../spec.toml"]
        for number in range(REPLAYS):
            elsewhere = {
                "VERBATIM_HOME": str(net.home / f"empty-{number}"),
                "ANTHROPIC_API_KEY": "",
                "OPENAI_API_KEY": "",
            }
            report = replay(net, *arguments, verdict="matched", env=elsewhere)
            assert (report["agent"], report["answered_calls"]) == (agent.preset, 3)
        assert (net.requests, os.listdir(net.folder)) == ([], ["node_modules"])

        (net.folder / "node_modules/owner.txt").write_text("Grace")
        assert "tidied for Grace" in said(replay(net, *arguments, verdict="diverged"))


@each_agent
def test_each_random_output_diverges(agent):
    commands = [
        "bash -c 'echo $RANDOM $RANDOM'",
        "od -An -N20 -tx1 /dev/urandom | tr -d ' \\n'",
        "cat /proc/sys/kernel/random/uuid",
    ]
    with project(agent, [*map(Shell, commands), "Done."], FILES) as net:
        write_spec(net, agent)
        record(net, agent)
        report = replay(net, "../run.vbj", verdict="diverged")
        assert [found["kind"] for found in report["differences"]] == ["other_request"] * len(commands)


def with_subagent(agent, scripts):
    """A model with a script for each conversation. A turn may be a function of the request's text."""
    is_awaited = threading.Event()

    def mock(request):
        if not is_model_call(request):
            return 404, {"content-type": "application/json"}, b"{}"
        body = body_of(request).decode()
        name = "sub" if "SUBTASK" in body and "scripted_main_0_" not in body else "main"
        done = sum(f"scripted_{name}_{number}_" in body for number in range(len(scripts[name])))
        turn = scripts[name][done]
        turn = turn(body) if callable(turn) else turn
        call_id = f"scripted_{name}_{done}_"
        if isinstance(turn, dict) and "namespace" in turn:
            whole, events = scripted.responses(turn, call_id)
            whole["output"][0]["namespace"] = turn["namespace"]
        else:
            _, events = agent.write_turn(turn, call_id)
        if isinstance(turn, dict) and turn["name"] == "wait_agent":
            is_awaited.set()
        if name == "sub" and done == 0 and agent is not CLAUDE_CODE:
            # A real subagent takes longer than its parent's next call. A replay holds its answer for about as long.
            assert is_awaited.wait(300), "the parent never waited"
            time.sleep(10)
        return (
            200,
            {"content-type": "text/event-stream"},
            [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events],
        )

    return mock


def read_saved_output(body):
    return Shell(f"tail -n 1 {re.search(r'saved to: (/[^ ]*?[.]txt)', body)[1]}")


@each_agent
def test_a_subagent_a_large_output_and_an_mcp_tool_replay_and_fork(agent, monkeypatch):
    count = {"name": "mcp__c__count", "arguments": {}}
    if agent is CLAUDE_CODE:
        task = {
            "description": "Look",
            "prompt": "SUBTASK",
            "subagent_type": "general-purpose",
            "run_in_background": False,
        }
        middle = [read_saved_output, {"name": "Agent", "arguments": task}]
        servers = {"mcpServers": {"c": {"command": "verbatim", "args": ["mcp", "--", "python3", "server.py"]}}}
        options = ["Agent", "mcp__c__count", f"--mcp-config={json.dumps(servers)}"]
    else:
        team = {"namespace": "collaboration"}
        task = {"task_name": "look", "message": "SUBTASK", "fork_turns": "none"}
        middle = [{**team, "name": "spawn_agent", "arguments": task}, {**team, "name": "wait_agent", "arguments": {}}]
        server = 'command="verbatim",args=["mcp","--","python3","server.py"],default_tools_approval_mode="approve"'
        options = [f"--config=mcp_servers.c={{{server},required=true}}"]
    main = [count, Shell("seq 1 60000"), *middle, Shell("echo done > result.txt"), "Done."]
    scripts = {"main": main, "sub": [Shell("find reports -type f"), "Two reports."]}
    monkeypatch.setattr(scripted_agents, "model", lambda *_: with_subagent(agent, scripts))
    with project(agent, [], FILES) as net:
        (net.home / "server").mkdir()
        (net.home / "server/server.py").write_text(SERVER)
        write_spec(net, agent, '[tools.c]\ncommand = ["python3", "server.py"]\nfolders = [{ path = "server" }]\n')
        record(net, agent, *options)
        told = "".join(body_of(request).decode() for request in net.requests)
        assert all(words in told for words in ["3 clusters", "60000", "reports/old/second.txt", "Two reports."])
        for _ in range(REPLAYS):
            replay(net, "../run.vbj", verdict="matched")

        net.requests.clear()
        answered = [step["step"] for step in net.steps("../run.vbj", "model") if step["outcome"] == "ok"]
        fork = ["fork", "../run.vbj", "--at", answered[-2], "--spec", "../spec.toml"]
        assert net(*fork, "--to", "../live", "-o", "../live.vbj").stdout == "Done.\n"
        assert sum(map(is_model_call, net.requests)) == 2
        assert (net.home / "live/result.txt").read_text() == "done\n"
        assert net(*fork, "--to", "../told", "-o", "../told.vbj", "--result", "No more.").stdout == "No more.\n"
        assert sum(map(is_model_call, net.requests)) == 2
        assert not (net.home / "told/result.txt").exists()
        for journal in ["../live.vbj", "../told.vbj"]:
            net("verify", journal)
            replay(net, journal, verdict="matched")
        net("audit", "../live.vbj")
