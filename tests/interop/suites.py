"""A user's pytest suite in a scratch folder, run with the checkout's plugin, and a web site on loopback for it to call."""

import gzip
import json
import os
import subprocess
import sys
import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from conftest import BINARY, ROOT
from scripted import Turn, following

PLUGIN = {"PYTHONPATH": str(ROOT / "python"), "PYTEST_PLUGINS": "pytest_verbatim.plugin"}
KEY = "sk-test-0123456789abcdefghij"
SCRIPT: list[Turn] = [{"name": "weather", "arguments": {"city": "Bern"}}, "It is sunny."]


class Site(ThreadingHTTPServer):
    """`paths` are those that it has been asked for. It answers with `status` and what it was sent."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.paths: list[str] = []
        self.status = 200
        self.script = SCRIPT


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Site

    def respond(self) -> None:
        body = self.read_body()
        self.server.paths.append(self.path)
        status = self.server.status
        headers = {"content-type": "application/json"}
        chunks = [json.dumps({"path": self.path, "sent": body.decode()}).encode()]
        if self.path.startswith("/v1/"):
            status, headers["content-type"], chunks = following(self.server.script)(self.command, self.path, body)
        elif self.path == "/moved":
            status = 302
            headers["location"] = "/here"
        elif self.path == "/lines":
            headers["content-type"] = "text/event-stream"
            chunks = [b"data: 1\n\n", b"data: 2\n\n"]
        elif self.path == "/packed" and "gzip" in self.headers.get("accept-encoding", ""):
            headers["content-encoding"] = "gzip"
            chunks = [gzip.compress(chunks[0])]
        self.send_response(status)
        for name, value in (headers | {"transfer-encoding": "chunked"}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.writelines(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*filter(None, chunks), b""])

    def read_body(self) -> bytes:
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        body = b""
        while chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]:
            body += chunk
        return body

    do_GET = do_POST = do_PUT = do_DELETE = respond

    def log_message(self, format: str, *arguments: Any) -> None:
        pass


class Suite:
    """Calling it runs pytest, with no key unless `env` has one, and gives the output."""

    def __init__(self, root: Path, site: Site) -> None:
        self.site = site
        self.folder = root / "suite"
        self.folder.mkdir()
        self.python: str | Path = sys.executable
        self.env = PLUGIN | {
            "PATH": f"{BINARY.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(root),
            "VERBATIM_HOME": str(root / "home"),
            "SITE": site.url,
            "OPENAI_BASE_URL": f"{site.url}/v1",
            "ANTHROPIC_BASE_URL": site.url,
        }

    def write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(textwrap.dedent(text))

    def edit(self, name: str, old: str, new: str) -> None:
        text = (self.folder / name).read_text()
        assert old in text
        self.write(name, text.replace(old, new))
        # Python could take an edit of the same size within a second for no change.
        for compiled in self.folder.rglob("*.pyc"):
            compiled.unlink()

    def files(self) -> dict[str, bytes]:
        found = (path for path in self.folder.glob("**/journals/**/*") if path.is_file())
        return {str(path.relative_to(self.folder)): path.read_bytes() for path in found}

    def journals(self) -> list[str]:
        return sorted(Path(name).stem for name in self.files() if name.endswith(".vbj"))

    def run(self, *command: str | Path, status: int = 0, env: dict[str, str] | None = None) -> str:
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600,
            check=False,
        )
        assert done.returncode == status, done.stdout
        return done.stdout

    def __call__(self, *arguments: str, **options: Any) -> str:
        return self.run(self.python, "-m", "pytest", "-q", *arguments, **options)

    def replay(self, *arguments: str, status: int = 0) -> str:
        """Runs as CI does, and checks that the site was asked nothing and that no file changed."""
        before = (len(self.site.paths), self.files())
        output = self(*arguments, status=status, env={"CI": "true"})
        assert (len(self.site.paths), self.files()) == before, self.site.paths
        return output


@contextmanager
def suite_in(root: Path) -> Iterator[Suite]:
    with Site() as site:
        threading.Thread(target=site.serve_forever, args=[0.01]).start()
        try:
            yield Suite(root, site)
        finally:
            site.shutdown()
