"""Claude Code and Codex, from their makers' npm packages. They only ever run with an empty home and only loopback."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from conftest import TOOLS

HERE = Path(__file__).parent
ONLY_LOOPBACK = 'ip link set lo up && [ "$(ip -oneline link | wc -l)" = 1 ] && exec "$@"'


def isolated(verbatim, command, status=0, zone="WEST+12"):
    home = tempfile.mkdtemp(dir=verbatim.folder.parent)
    done = subprocess.run(
        ["unshare", "--map-root-user", "--net", "sh", "-c", ONLY_LOOPBACK, "sh", *command],
        cwd=verbatim.folder,
        env=verbatim.env | {"HOME": home, "TZ": zone, "PATH": f"{verbatim.env['PATH']}:/usr/sbin:/sbin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == status, f"stdout:\n{done.stdout}\nstderr:\n{done.stderr}"
    return done


def commit_everything(verbatim):
    script = "git init -q && git add . && git -c user.name=test -c user.email=test@example.com commit -qm snapshot"
    subprocess.run(["sh", "-c", script], cwd=verbatim.folder, env=verbatim.env, check=True)


def test_claude_code_replays_with_its_preset_and_diverges_when_its_files_differ(verbatim):
    notes = verbatim.folder / "notes.txt"
    notes.write_text("The region is Bern.\n")
    commit_everything(verbatim)
    server = {"command": "verbatim", "args": ["mcp", "--", sys.executable, str(HERE / "agents/mcp_server.py")]}
    claude = [TOOLS / "agents/node_modules/.bin/claude", "--print", "Count the clusters in the region of notes.txt"]
    claude += [
        "--mcp-config",
        json.dumps({"mcpServers": {"clusters": server}}),
        "--allowedTools",
        "mcp__clusters__count",
    ]
    script = [
        {"name": "Read", "arguments": {"file_path": str(notes)}},
        {"name": "mcp__clusters__count", "arguments": {"region": "Bern"}},
        "There are three.",
    ]
    scripted = [sys.executable, HERE / "scripted.py", json.dumps(script)]
    assert (
        isolated(verbatim, [*scripted, "verbatim", "record", "-o", "run.vbj", "--", *claude]).stdout
        == "There are three.\n"
    )

    steps = verbatim.json_lines("log", "run.vbj", "--json")
    [read] = [sub for step in steps for sub in step.get("sub", [])]
    assert read["target"] == "Read" and read["reported"] and "The region is Bern." in read["result"]
    assert [(step["target"], step["outcome"]) for step in steps if step["kind"] == "tool"] == [("count", "ok")]

    (verbatim.folder / "server-started").unlink()
    commit_everything(verbatim)
    replay = ["verbatim", "replay", "run.vbj", "--ignore-preset", "claude-code", "--", *claude]
    # At any moment, the date in this zone is another than in the recording's.
    replayed = isolated(verbatim, replay, zone="EAST-13")
    assert replayed.stdout == "There are three.\n"
    assert "server-started" not in replayed.stderr
    notes.write_text("The region is Chur.\n")
    assert "The region is Chur." in isolated(verbatim, replay, status=1).stderr


def record_and_replay(verbatim, preset, agent, script):
    """The agent must delete scratch.txt, and see notes.txt in a large output."""
    notes, scratch = verbatim.folder / "notes.txt", verbatim.folder / "scratch.txt"
    notes.write_text("The region is Bern.\n")
    scratch.touch()
    scripted = [sys.executable, HERE / "scripted_with_subagent.py", json.dumps(script)]
    isolated(verbatim, [*scripted, "verbatim", "record", "-o", "run.vbj", "--", *agent])
    assert not scratch.exists()
    models = [step for step in verbatim.json_lines("log", "run.vbj", "--json") if step["kind"] == "model"]
    assert len(models) > len(script), "the subagent made no call"

    scratch.touch()
    replay = ["verbatim", "replay", "run.vbj", "--ignore-preset", preset, "--", *agent]
    assert "thrown away: deleted scratch.txt" in isolated(verbatim, replay, zone="EAST-13").stderr
    assert scratch.exists()
    notes.write_text("The region is Chur.\n")
    assert "The region is Chur." in isolated(verbatim, replay, status=1).stderr


LARGE_OUTPUT = "rm scratch.txt; cat notes.txt; seq 1 30000"


def test_claude_code_replays_with_a_subagent_and_a_large_output(verbatim):
    claude = [TOOLS / "agents/node_modules/.bin/claude", "--print", "Tidy up", "--allowedTools", "Agent", "Bash"]
    task = {"description": "look", "prompt": "SUBTASK", "subagent_type": "general-purpose", "run_in_background": False}
    turns = [{"name": "Bash", "arguments": {"command": LARGE_OUTPUT}}, {"name": "Agent", "arguments": task}, "Done."]
    record_and_replay(verbatim, "claude-code", claude, turns)


def test_codex_replays_with_a_subagent_a_large_output_and_an_mcp_tool(verbatim):
    arguments = json.dumps(["mcp", "--", sys.executable, str(HERE / "agents/mcp_server.py")])
    server = (
        f'mcp_servers.c={{command="verbatim",args={arguments},default_tools_approval_mode="approve",required=true}}'
    )
    # Codex takes a base URL only from its configuration.
    provider = 'model_providers.v={name=\\"v\\",base_url=\\"$OPENAI_BASE_URL\\",env_key=\\"OPENAI_API_KEY\\"}'
    codex = ["sh", "-c", f'exec "$@" -c "{provider}" -c model_provider=v "Tidy up"', "sh"]
    codex += [TOOLS / "codex/node_modules/.bin/codex", "exec", "--skip-git-repo-check", "-c", server]
    codex += ["--sandbox", "danger-full-access", "--disable", "plugins", "--disable", "apps"]
    task = json.dumps({"task_name": "look", "message": "SUBTASK", "fork_turns": "none"})
    script = {"type": "custom_tool_call", "name": "exec"}
    team = {"type": "function_call", "namespace": "collaboration"}
    turns = [
        {**script, "input": 'text(await tools.mcp__c__count({region: "Bern"}))'},
        {**script, "input": f"text(await tools.exec_command({{cmd: {json.dumps(LARGE_OUTPUT)}}}))"},
        {**team, "name": "spawn_agent", "arguments": task},
        {**script, "input": 'text(await tools.exec_command({cmd: "sleep 0.3"}))'},
        {**team, "name": "wait_agent", "arguments": "{}"},
        "Done.",
    ]
    record_and_replay(verbatim, "codex", codex, turns)
    steps = verbatim.json_lines("log", "run.vbj", "--json")
    assert [(step["target"], step["outcome"]) for step in steps if step["kind"] == "tool"] == [("count", "ok")]
