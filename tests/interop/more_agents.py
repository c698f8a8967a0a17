"""Gemini CLI, opencode and aider from their makers' packages, with a scripted model under their providers' real names.

Like those in `scripted_agents.py`, they only ever run with an empty home, in the namespaces of `contained.py`.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import scripted
from contained import Internet, Request, Response, internet
from scripted_agents import CREDENTIAL

FIX = "sed -i 's/a - b/a + b/' add.py"
ANSWER = "The sum is right now."
CALL_ID = "scripted_call_0_"
# aider offers the model no tools, and takes its edits from the text of the reply.
EDIT = f"add.py\n```python\n<<<<<<< SEARCH\n    return a - b\n=======\n    return a + b\n>>>>>>> REPLACE\n```\n{ANSWER}"
NAMES = ["generativelanguage.googleapis.com", "api.anthropic.com", "api.openai.com"]
NOT_FOUND: Response = 404, {"content-type": "application/json"}, b'{"error": {"message": "no such endpoint"}}'


@dataclass
class Agent:
    preset: str
    key: str
    """The variable that holds its key."""
    batch: list[str]
    """The command that takes a prompt, and may change files with nobody to ask."""
    shell_tool: str | None
    answer: Callable[[Request], Response]


def events(items: list[scripted.Json]) -> Response:
    names = [f"event: {item['type']}\n" if "type" in item else "" for item in items]
    chunks = [f"{name}data: {json.dumps(item)}\n\n".encode() for name, item in zip(names, items, strict=True)]
    return 200, {"content-type": "text/event-stream"}, chunks


def whole(reply: scripted.Json) -> Response:
    return 200, {"content-type": "application/json"}, json.dumps(reply).encode()


def answer_gemini_cli(request: Request) -> Response:
    if "enerateContent" not in request.path:
        return NOT_FOUND
    part: scripted.Json
    if not json.loads(request.body).get("tools"):
        # It first asks a small model which model the task needs.
        part = {"text": json.dumps({"complexity_reasoning": "It is small.", "complexity_score": 10})}
    elif b'"functionResponse"' in request.body:
        part = {"text": ANSWER}
    else:
        part = {"functionCall": {"name": "run_shell_command", "args": {"command": FIX}}, "thoughtSignature": "c2ln"}
    usage = {"promptTokenCount": 1, "candidatesTokenCount": 1, "totalTokenCount": 2}
    reply = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
    return events([reply | {"usageMetadata": usage}]) if "alt=sse" in request.path else whole(reply)


def answer_messages(request: Request, choose: Callable[[scripted.Json], scripted.Turn]) -> Response:
    if not request.path.endswith("/messages"):
        return NOT_FOUND
    asked = json.loads(request.body)
    reply, items = scripted.messages(choose(asked), CALL_ID)
    return events(items) if asked.get("stream") else whole(reply)


def answer_opencode(request: Request) -> Response:
    call = {"name": "bash", "arguments": {"command": FIX, "description": "Fixes the sum"}}
    turn = ANSWER if CALL_ID.encode() in request.body else call
    return answer_messages(request, lambda asked: turn if asked.get("tools") else "A title")


def answer_aider(request: Request) -> Response:
    return answer_messages(request, lambda asked: EDIT if asked.get("stream") else "Fix the sum")


GEMINI_CLI = Agent(
    "gemini-cli", "GEMINI_API_KEY", ["gemini", "--skip-trust", "--yolo", "-p"], "run_shell_command", answer_gemini_cli
)
OPENCODE = Agent("opencode", "ANTHROPIC_API_KEY", ["opencode", "run"], "bash", answer_opencode)
AIDER = Agent("aider", "ANTHROPIC_API_KEY", ["aider", "--yes-always", "add.py", "--message"], None, answer_aider)
AGENTS = [GEMINI_CLI, OPENCODE, AIDER]


def install_aider(net: Internet) -> None:
    """Lays it out as pipx and uv do: a link to a script in a virtual environment, whose Python lies behind links."""
    folder = net.home / ".local/share/tools/aider-chat"
    (net.home / "python-3.12").symlink_to(net.tools / "aider")
    net.run(net.home / "python-3.12/bin/python3.12", "-m", "venv", "--without-pip", "--system-site-packages", folder)
    (folder / "bin/aider").write_text(f"#!{folder}/bin/python\nfrom aider.main import main\nraise SystemExit(main())\n")
    (folder / "bin/aider").chmod(0o755)
    (net.home / ".local/bin").mkdir()
    (net.home / ".local/bin/aider").symlink_to(folder / "bin/aider")


@contextmanager
def project(agent: Agent) -> Iterator[Internet]:
    """Gives a user who has the agent on `PATH` and its key, and a repository with a bug."""
    with internet(NAMES, agent.answer) as net:
        folders = [net.tools / "gemini/node_modules/.bin", net.tools / "opencode/node_modules/.bin"]
        net.env["PATH"] = ":".join(map(str, [*folders, net.home / ".local/bin", net.env["PATH"]]))
        net.env[agent.key] = CREDENTIAL
        if agent is AIDER:
            install_aider(net)
        (net.home / ".gitconfig").write_text("[user]\nname = Ada Lovelace\nemail = ada@example.com\n")
        (net.folder / "add.py").write_text("def add(a, b):\n    return a - b\n")
        net.run("sh", "-c", "git init -q && git add . && git commit -qm 'First commit'")
        yield net
