"""A small internet for tests of contained processes, in a network and a mount namespace that only the test uses.

Real-looking names lead to one public-looking address, where a mock serves HTTP and HTTPS. No other address has a route.
Commands run there as an unprivileged user:

    with internet(["api.example.com"], answer) as net:
        net("record", "--spec", "spec.toml", "--", "curl", "https://api.example.com/")

As a program, this file sets the namespaces up from inside, and keeps them until the test ends.
"""

import json
import os
import socket
import ssl
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from conftest import BINARY, TOOLS
from scripted import Answer

# This range is reserved for documentation, so it is no real host's, and Verbatim takes it for public.
ADDRESS = "203.0.113.10"
NOBODY = 65534
IS_ROOT = os.geteuid() == 0
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


@dataclass
class Request:
    """What the mock received. The names of the headers are in lower case."""

    method: str
    host: str
    path: str
    headers: dict[str, str]
    body: bytes


Response = tuple[int, dict[str, str], bytes | list[bytes]]
"""The status, the headers, and the whole body or its chunks."""
Mock = Callable[[Request], Response]


def from_scripted(answer: Answer) -> Mock:
    """Makes a mock of a model that `scripted.following` gives."""

    def mock(request: Request) -> Response:
        status, content_type, chunks = answer(request.method, request.path, request.body)
        return status, {"content-type": content_type}, chunks

    return mock


def give_to_nobody(folder: Path) -> None:
    """Unlike `chown -R`, this lets a file vanish, as does the lock of the maintenance that `git commit` leaves running."""
    below = (os.path.join(parent, name) for parent, folders, files in os.walk(folder) for name in folders + files)
    for path in [str(folder), *below]:
        with suppress(FileNotFoundError):
            os.lchown(path, NOBODY, NOBODY)


class Internet:
    """Runs commands in the namespaces. Calling it runs Verbatim.

    `folder` is where commands start, `tools` is the folder of installed tools as the unprivileged user can reach it, and
    `requests` are those that the mock has received.
    """

    def __init__(self, root: Path, holder: int) -> None:
        self.holder = holder
        self.home = root / "user"
        self.folder = self.home / "work"
        self.folder.mkdir(parents=True)
        self.tools = root / "tools"
        self.binary = root / "bin/verbatim"
        self.requests: list[Request] = []
        self.env = {
            "PATH": f"{self.binary.parent}:{SYSTEM_PATH}",
            "HOME": str(self.home),
            "VERBATIM_HOME": str(self.home / "verbatim"),
            "SSL_CERT_FILE": str(root / "authority.pem"),
        }

    def command(self, *words: object) -> list[str]:
        """The command line that runs a program there, for a test that starts it by itself with `env`."""
        enter = ["nsenter", f"--target={self.holder}", "--net", "--mount"]
        if IS_ROOT:
            give_to_nobody(self.home)
            drop = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups"]
        else:
            enter += ["--user", "--preserve-credentials"]
            drop = ["unshare", f"--map-user={os.geteuid()}", f"--map-group={os.getegid()}"]
        return [*enter, *drop, "env", f"--chdir={self.folder}", *map(str, words)]

    def run(
        self, *words: object, status: int | None = 0, env: dict[str, str] | None = None, timeout: int = 600
    ) -> subprocess.CompletedProcess[str]:
        """Runs a program with no terminal. It must end with `status`, unless that is None."""
        done = subprocess.run(
            self.command(*words),
            env=self.env | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=timeout,
            start_new_session=True,
            check=False,
        )
        assert status in (None, done.returncode), f"{words}\nstdout:\n{done.stdout}\nstderr:\n{done.stderr}"
        return done

    def __call__(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.run(self.binary, *arguments, **options)

    def json_lines(self, *arguments: object, **options: Any) -> list[Any]:
        return [json.loads(line) for line in self(*arguments, **options).stdout.split("\n") if line]

    def steps(self, journal: str, kind: str) -> list[Any]:
        return [step for step in self.json_lines("log", journal, "--all", "--json") if step["kind"] == kind]


@contextmanager
def internet(names: Sequence[str], mock: Mock) -> Iterator[Internet]:
    """Serves `mock` under each of the names, on ports 80 and 443."""
    with ExitStack() as stack:
        # The unprivileged user cannot enter pytest's own folders.
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="verbatim-test-")))
        root.chmod(0o755)
        tls = make_certificates(root, names)
        (root / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{ADDRESS} {name}\n" for name in names))
        ours, theirs = socket.socketpair()
        with theirs:
            unshare = ["unshare", "--net", "--mount", *([] if IS_ROOT else ["--map-root-user"])]
            command = [*unshare, sys.executable, __file__, str(root)]
            holder = stack.enter_context(subprocess.Popen(command, stdin=theirs.fileno()))
        stack.enter_context(ours)
        _, descriptors, _, _ = socket.recv_fds(ours, 1, 2)
        assert descriptors, "the namespaces could not be set up"
        plain, secure = (socket.socket(fileno=descriptor) for descriptor in descriptors)
        net = Internet(root, holder.pid)
        stack.enter_context(serving(plain, mock, net.requests))
        secure = tls.wrap_socket(secure, server_side=True, do_handshake_on_connect=False)
        stack.enter_context(serving(secure, mock, net.requests))
        yield net


def make_certificates(root: Path, names: Sequence[str]) -> ssl.SSLContext:
    """Writes `authority.pem`, and gives the mock's settings with a certificate from that authority."""

    def make(name: str, *options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=root, capture_output=True, check=True)

    make("authority")
    subjects = ",".join([f"IP:{ADDRESS}", *(f"DNS:{name}" for name in names)])
    extensions = ["-addext", f"subjectAltName={subjects}", "-addext", "basicConstraints=CA:FALSE"]
    make("mock", "-CA", "authority.pem", "-CAkey", "authority.key", *extensions)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(root / "mock.pem", root / "mock.key")
    return tls


@contextmanager
def serving(listener: socket.socket, mock: Mock, requests: list[Request]) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def handle(self) -> None:
            # Verbatim closes its connections when its command ends.
            with suppress(ConnectionError, ssl.SSLEOFError):
                super().handle()

        def respond(self) -> None:
            headers = {name.lower(): value for name, value in self.headers.items()}
            sent = self.rfile.read(int(headers.get("content-length", 0)))
            request = Request(self.command, headers["host"], self.path, headers, sent)
            requests.append(request)
            status, headers, body = mock(request)
            if isinstance(body, bytes):
                framing, parts = {"content-length": str(len(body))}, [body]
            else:
                framing = {"transfer-encoding": "chunked"}
                parts = [b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*filter(None, body), b""]]
            self.send_response(status)
            for name, value in (headers | framing).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.writelines(parts)

        do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = respond

        def log_message(self, format: str, *arguments: Any) -> None:
            pass

    with ThreadingHTTPServer((ADDRESS, 0), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield
        finally:
            server.shutdown()


def hold_namespaces(root: Path) -> None:
    """Hands the listeners to the test over standard input, and ends when the test closes it."""

    def run(*command: str | Path) -> None:
        subprocess.run(command, env={"PATH": SYSTEM_PATH}, check=True)

    assert [name for _, name in socket.if_nameindex()] == ["lo"], "this must run in a new network namespace"
    run("ip", "link", "set", "lo", "up")
    run("ip", "address", "add", f"{ADDRESS}/32", "dev", "lo")
    # Names come from the file alone, so that no lookup reaches a resolver's socket outside.
    (root / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
    for name in ["hosts", "nsswitch.conf"]:
        run("mount", "--bind", root / name, f"/etc/{name}")
    # These two may be in a home that the unprivileged user cannot enter.
    (root / "bin").mkdir()
    (root / "bin/verbatim").touch()
    run("mount", "--bind", BINARY, root / "bin/verbatim")
    (root / "tools").mkdir()
    run("mount", "--bind", "--read-only", TOOLS, root / "tools")

    listeners = [socket.create_server((ADDRESS, port)) for port in [80, 443]]
    test = socket.socket(fileno=sys.stdin.fileno())
    socket.send_fds(test, [b"."], [listener.fileno() for listener in listeners])
    test.recv(1)


if __name__ == "__main__":
    hold_namespaces(Path(sys.argv[1]))
