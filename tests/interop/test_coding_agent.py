"""Claude Code, from its maker's npm package. It only ever runs with an empty home, where there is no network but loopback."""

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
    assert isolated(verbatim, replay, zone="EAST-13").stdout == "There are three.\n"
    assert not (verbatim.folder / "server-started").exists()
    notes.write_text("The region is Chur.\n")
    assert "The region is Chur." in isolated(verbatim, replay, status=1).stderr
