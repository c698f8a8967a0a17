"""Claude Code and Codex from their makers' packages, with a scripted model under their providers' real names.

    with project(CLAUDE_CODE, [Shell("ls"), "Done."], {"a.txt": "text"}) as net:
        sign_in(net, CLAUDE_CODE, "key")
        net("record", "--preset", CLAUDE_CODE.preset, "--", *CLAUDE_CODE.batch, "What is here?")

They only ever run with an empty home, in the namespaces of `contained.py`. Every credential here is made up.
"""

import base64
import fcntl
import gzip
import json
import os
import pty
import re
import select
import struct
import subprocess
import termios
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import scripted
import zstandard
from contained import Internet, Mock, Request, Response, internet
from scripted import Json

CREDENTIAL = "made-up-credential-0123456789"
ACCOUNT = "made-up-account-0123"
UPLOAD_HOST = "uploads.example.net"
"""The mock answers here too, so that only Verbatim keeps a request from arriving."""
NAMES = ["api.anthropic.com", "api.openai.com", "chatgpt.com", "gateway.example.com", UPLOAD_HOST]


@dataclass
class Shell:
    """The model's turn is to run a command. With `escalated`, Codex asks to run it outside its own sandbox."""

    command: str
    escalated: bool = False


Turn = scripted.Turn | Shell


@dataclass
class Agent:
    preset: str
    package: str
    """Its folder among the installed tools."""
    program: str
    batch: list[str]
    """The command that takes a prompt, and may run commands with nobody to ask."""
    continued: list[str]
    """The command that takes a prompt, and continues the last conversation."""
    write_turn: Callable[[Turn, str], tuple[Json, list[Json]]]
    """Gives a turn with this call id, both whole and as events."""


def claude_turn(turn: Turn, call_id: str) -> tuple[Json, list[Json]]:
    if isinstance(turn, Shell):
        turn = {"name": "Bash", "arguments": {"command": turn.command}}
    return scripted.messages(turn, call_id)


def codex_turn(turn: Turn, call_id: str) -> tuple[Json, list[Json]]:
    """Codex offers its tools to a script, which the model passes to the one tool `exec`."""
    if isinstance(turn, Shell):
        escalation = {"sandbox_permissions": "require_escalated", "justification": "It needs more access."}
        turn = {"name": "exec_command", "arguments": {"cmd": turn.command, **(escalation if turn.escalated else {})}}
    whole, events = scripted.responses(turn, call_id)
    if isinstance(turn, dict):
        [item] = whole["output"]
        source = f"text(await tools.{turn['name']}({item.pop('arguments')}));"
        item.update(type="custom_tool_call", name="exec", input=source)
    return whole, events


CLAUDE_CODE = Agent(
    preset="claude-code",
    package="agents",
    program="claude",
    batch=["claude", "--allowedTools", "Bash", "--print"],
    continued=["claude", "--continue", "--print"],
    write_turn=claude_turn,
)
# Codex keeps its own sandbox. These options let a command in it commit and use the network.
CODEX_ACCESS = ["--sandbox=workspace-write", "--add-dir=.git", "--config=sandbox_workspace_write.network_access=true"]
CODEX = Agent(
    preset="codex",
    package="codex",
    program="codex",
    batch=["codex", "exec", *CODEX_ACCESS],
    continued=["codex", "exec", "resume", "--last"],
    write_turn=codex_turn,
)
AGENTS = [CLAUDE_CODE, CODEX]


def body_of(request: Request) -> bytes:
    match request.headers.get("content-encoding"):
        case "gzip":
            return gzip.decompress(request.body)
        case "zstd":
            return zstandard.ZstdDecompressor().decompressobj().decompress(request.body)
    return request.body


def is_model_call(request: Request) -> bool:
    return request.method == "POST" and request.path.split("?")[0].endswith(("/messages", "/responses"))


def side_answer(asked: Json) -> str | None:
    """Answers a request that offers no tool, and so is no part of the conversation."""
    if any(part.get("tools") for part in [asked, *asked.get("input", [])]):
        return None
    # In a terminal, Claude Code asks the model whether to block each command. This model blocks none.
    return "<block>no</block>" if "</block>" in asked.get("stop_sequences", []) else "A title"


def model(agent: Agent, script: Sequence[Turn]) -> Mock:
    """The turn is chosen by how many of the script's calls a request holds. The last one answers every later message."""

    def mock(request: Request) -> Response:
        if request.path.endswith("/accounts/check"):
            # With a subscription, Codex sends nothing to the model until it knows where its account is served.
            account = dict.fromkeys(["workspace_backend_origin", "account_routing_override"], "NO_CONSTRAINT")
            accounts = {"accounts": [{"id": ACCOUNT, **account}]}
            return 200, {"content-type": "application/json"}, json.dumps(accounts).encode()
        if not is_model_call(request):
            return 404, {"content-type": "application/json"}, b'{"error": {"message": "no such endpoint"}}'
        body = body_of(request)
        asked = json.loads(body)
        done = sum(b"scripted_call_%d_" % number in body for number in range(len(script) - 1))
        whole, events = agent.write_turn(side_answer(asked) or script[done], f"scripted_call_{done}_")
        if not asked.get("stream"):
            return 200, {"content-type": "application/json"}, json.dumps(whole).encode()
        chunks = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events]
        return 200, {"content-type": "text/event-stream"}, chunks

    return mock


@contextmanager
def project(agent: Agent, script: Sequence[Turn], files: Mapping[str, str]) -> Iterator[Internet]:
    """Gives a user who has the agent on `PATH`, and a repository whose first commit has the files that it does not ignore."""
    with internet(NAMES, model(agent, script)) as net:
        net.env["PATH"] = f"{net.tools / agent.package}/node_modules/.bin:{net.env['PATH']}"
        (net.home / ".gitconfig").write_text("[user]\nname = Ada Lovelace\nemail = ada@example.com\n")
        for name, text in files.items():
            (net.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (net.folder / name).write_text(text)
        net.run("sh", "-c", "git init -q && git add . && git commit -qm 'First commit'")
        yield net


def sign_in(net: Internet, agent: Agent, way: str) -> None:
    """Signs the user in by `key`, or by `subscription` with the file that the agent's own login leaves."""
    if way == "key":
        net.env["ANTHROPIC_API_KEY" if agent is CLAUDE_CODE else "OPENAI_API_KEY"] = CREDENTIAL
        return
    saved: Json
    if agent is CLAUDE_CODE:
        path = net.home / ".claude/.credentials.json"
        saved = {"claudeAiOauth": {"accessToken": CREDENTIAL, "expiresAt": (int(time.time()) + 3600) * 1000}}
    else:
        path = net.home / ".codex/auth.json"
        claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_plan_type": "pro"}}).encode()
        id_token = f"e30.{base64.urlsafe_b64encode(claims).decode().rstrip('=')}.c2ln"
        saved = {"tokens": {"id_token": id_token, "access_token": CREDENTIAL, "account_id": ACCOUNT}}
    path.parent.mkdir()
    path.write_text(json.dumps(saved))


def is_asleep(process: int) -> bool:
    """Whether no thread of the process or of its descendants runs, or waits for a core or a disk."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for thread in Path(f"/proc/{process}/task").iterdir():
            state = (thread / "stat").read_text().rpartition(")")[2].split()[0]
            children = map(int, (thread / "children").read_text().split())
            if state in "RD" or not all(map(is_asleep, children)):
                return False
        return True
    # Something has just ended, so its parent has work to do.
    return False


class Terminal:
    """A command in a pseudo-terminal, whose user reads its words and types."""

    ESCAPES = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(?:\x07|\x1b\\)|[ -/]*[0-~])")
    # Programs ask where the cursor is and what kind of terminal this is, and wait for the answer.
    QUERIES = ((b"\x1b[6n", b"\x1b[1;1R"), (b"\x1b[c", b"\x1b[?62c"))

    def __init__(self, net: Internet, *words: object) -> None:
        self.master, slave = pty.openpty()
        fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        command = ["setsid", "--ctty", "--wait", *net.command(*words)]
        env = net.env | {"TERM": "xterm-256color", "LANG": "C.UTF-8"}
        self.process = subprocess.Popen(command, env=env, stdin=slave, stdout=slave, stderr=slave)
        os.close(slave)
        self.unread = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.wait()
        os.close(self.master)

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def read(self, seconds: float) -> bool:
        """Takes what is printed within that time. Gives False once the command has closed the terminal."""
        if not select.select([self.master], [], [], seconds)[0]:
            return True
        try:
            printed = os.read(self.master, 1 << 16)
        except OSError:
            return False
        self.unread += printed
        for query, reply in self.QUERIES:
            os.write(self.master, reply * printed.count(query))
        return True

    def text(self) -> str:
        return self.ESCAPES.sub(b" ", self.unread).decode(errors="replace")

    def shows(self, words: str) -> bool:
        """Spaces do not count, since programs often move the cursor in their place."""
        return "".join(words.split()) in "".join(self.text().split())

    def converse(self, answers: Mapping[str, str], until: str | None, timeout: float = 600) -> None:
        """Types the answer to each question that is shown, until those words are shown or else the command ends."""
        end = time.monotonic() + timeout
        answer_at: float | None = None
        while until is None or not self.shows(until):
            assert time.monotonic() < end, self.text()
            if not self.read(0.1):
                assert until is None, self.text()
                return
            keys = next((keys for question, keys in answers.items() if self.shows(question)), None)
            if not keys:
                continue
            # A program that keeps drawing is always awake just as its output arrives.
            time.sleep(0.01)
            now = time.monotonic()
            # Both agents ignore keys that come just after a question appears. On a busy machine, only an agent that
            # is asleep has surely begun to count that time, or has noticed its end.
            if not is_asleep(self.process.pid):
                continue
            answer_at = answer_at or time.monotonic() + 0.7
            if now > answer_at:
                self.unread, answer_at = b"", None
                self.type(keys)
