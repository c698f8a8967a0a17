"""The official MCP SDK as client and as server, in the revision with a handshake and the one without."""

import json
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest
from conftest import free_port
from scripted import following, serving

AGENTS = Path(__file__).parent / "agents"
SERVER = [sys.executable, AGENTS / "mcp_server.py"]
REVISIONS = [("legacy", "2025-11-25"), ("auto", "2026-07-28")]


def client(mode, calls, *arguments):
    return [sys.executable, AGENTS / "mcp_client.py", mode, json.dumps(calls), "verbatim", *arguments]


def record(verbatim, command):
    with serving(following([])) as upstream:
        return json.loads(verbatim("record", "-o", "run.vbj", "--", *command, env=upstream).stdout)


@contextmanager
def http_server(folder):
    port = free_port()
    with subprocess.Popen([*SERVER, str(port)], cwd=folder) as server:
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.05)
            yield ["--url", f"http://127.0.0.1:{port}/mcp"]
        finally:
            server.kill()


@pytest.mark.parametrize("transport", ["stdio", "http"])
@pytest.mark.parametrize(("mode", "revision"), REVISIONS)
def test_a_server_is_recorded_and_then_replayed_without_it(verbatim, transport, mode, revision):
    calls = [["count", {"region": "Zürich"}], ["delete", {"cluster": "staging"}]]
    with http_server(verbatim.folder) if transport == "http" else nullcontext(["--", *SERVER]) as server:
        live = record(verbatim, client(mode, calls, "mcp", *server))
    answers = [[False, "3 clusters in Zürich"], [False, "deleted staging"]]
    assert live == {"version": revision, "tools": ["count", "delete"], "answers": answers, "progress": [1]}
    steps = verbatim.json_lines("log", "run.vbj", "--json")
    assert {step["target"] for step in steps if step["kind"] == "tool"} == {"count", "delete"}

    (verbatim.folder / "server-started").unlink()
    replayed = json.loads(verbatim("replay", "run.vbj", "--", *client(mode, calls[::-1], "mcp", *server)).stdout)
    assert replayed == live | {"answers": answers[::-1]}
    calls[1][1]["cluster"] = "production"
    missed = verbatim("replay", "run.vbj", "--", *client(mode, calls, "mcp", *server), status=1)
    assert "--ignore '$.params.arguments.cluster'" in missed.stderr
    assert "server-started" not in missed.stderr


@pytest.mark.parametrize(("mode", "revision"), REVISIONS)
def test_confined_tools_are_served_recorded_and_replayed(verbatim, mode, revision):
    (verbatim.folder / "notes").mkdir()
    (verbatim.folder / "notes/a.txt").write_text("first")
    spec = 'name = "notes"\n[tools.files]\ncomponent = "builtin:files"\nfolders = [{ path = "notes", at = "/notes" }]'
    (verbatim.folder / "spec.toml").write_text(spec)
    calls = [["files__read", {"path": "/notes/a.txt"}], ["files__write", {"path": "/notes/a.txt", "content": ""}]]
    command = client(mode, calls, "serve", "spec.toml")
    live = record(verbatim, command)
    assert live["version"] == revision and "files__search" in live["tools"]
    assert live["answers"][0] == [False, "first"] and live["answers"][1][0] is True

    (verbatim.folder / "notes/a.txt").unlink()
    assert json.loads(verbatim("replay", "run.vbj", "--", *command).stdout) == live
