"""One Python component does ordinary work under Verbatim and under stock wasmtime, and must see the same under both."""

import hashlib
import json
import select
import shutil
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import wasmtime
import wasmtime.component
from conftest import ROOT, TOOLS, free_port

SOURCES = Path(__file__).parent / "ordinary_work"
FOLDER = "/srv/app/data"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"
LAST_CHUNK = b"0\r\nX-Status: failed\r\nx-count: 1\r\nx-status: twice\r\n\r\n"
# After these the server leaves the connection open.
KEPT_OPEN = {
    "/sized": b"HTTP/1.1 200 OK\r\nX-Mixed-Case: A\r\nContent-Length: 2\r\nx-mixed-case: b\r\n\r\nhi",
    "/empty": b"HTTP/1.1 204 No Content\r\n\r\n",
    "/continued": b"HTTP/1.1 103 Early Hints\r\n\r\nHTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nhi",
    "/trailers": CHUNKED + b"2\r\nhi\r\n" + LAST_CHUNK,
    "/long-trailers": CHUNKED + (b"10000\r\n" + b"a" * 0x10000 + b"\r\n") * 48 + LAST_CHUNK,
    "/silent": b"",
    "/stalled": CHUNKED,
}
CLOSED = {
    "/until-closed": b"HTTP/1.1 200 OK\r\n\r\nall of it",
    "/short": b"HTTP/1.1 200 OK\r\ncontent-length: 10\r\n\r\npart",
    "/cut": CHUNKED + b"4\r\npart\r\n",
    "/hang-up": b"",
    "/garbage": b"this is not HTTP\r\n\r\n",
}


class Handler(BaseHTTPRequestHandler):
    """Hangs up on any second request of a connection, as a server may."""

    def handle(self):
        self.handle_one_request()
        if self.path in KEPT_OPEN:
            self.rfile.read(1)

    path = None

    def do_GET(self):
        self.server.paths.append(self.path)
        self.wfile.write((KEPT_OPEN | CLOSED)[self.path])

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"] or 0))
        trailers = []
        if self.headers["transfer-encoding"]:
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            while line := self.rfile.readline().strip():
                trailers.append(line)
        echo = repr([sorted(item for item in self.headers.items() if item[0] != "host"), body, trailers]).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(echo), echo))


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = []
        server.address = f"127.0.0.1:{server.server_port}"
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Kept between runs for as long as the sources stay the same."""
    inputs = [SOURCES.parent / "requirements.txt", *sorted(SOURCES.glob("*.*"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    component = TOOLS / "interop-components" / f"work-{digest[:16]}.wasm"
    if not component.exists():
        scratch = tmp_path_factory.mktemp("build")
        shutil.copytree(SOURCES, scratch, dirs_exist_ok=True)
        shutil.copytree(ROOT / "recorder/wit/deps", scratch / "wit/deps")
        shutil.move(scratch / "world.wit", scratch / "wit")
        component.parent.mkdir(exist_ok=True)
        part = component.with_suffix(".part")
        command = [TOOLS / "venv/bin/componentize-py", "-d", "wit", "-w", "work", "componentize", "app", "-o", part]
        subprocess.run(command, cwd=scratch, check=True)
        part.rename(component)
    return component


@pytest.fixture(scope="module")
def stock(built, tmp_path_factory):
    """Does a job under wasmtime, with the folder and the network."""
    engine = wasmtime.Engine()
    component = wasmtime.component.Component.from_file(engine, str(built))
    linker = wasmtime.component.Linker(engine)
    linker.add_wasip2()
    linker.add_wasi_http()

    def work(job, place):
        wasi = wasmtime.WasiConfig()
        wasi.preopen_dir(str(tmp_path_factory.mktemp("stock")), FOLDER)
        wasi.inherit_stderr()
        with wasmtime.Store(engine) as store:
            store.set_wasi(wasi)
            store.set_wasi_http()
            return json.loads(linker.instantiate(store, component).get_func(store, "work")(store, job, place))

    return work


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One for all tests, so that the component is compiled once."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def recorded(verbatim, built, home):
    """Does a job under Verbatim, and verifies, replays and audits the session."""
    verbatim.env["VERBATIM_HOME"] = str(home)
    (verbatim.folder / "data").mkdir()

    def work(job, place, status=0):
        (verbatim.folder / "spec.toml").write_text(f"""
            [tools.tool]
            component = "{built}"
            folders = [{{ path = "data", at = "{FOLDER}", writable = true }}]
            local = {json.dumps([place] if ":" in place else [])}
            limits = {{ time = "5m" }}
        """)
        arguments = json.dumps({"job": job, "place": place})
        done = verbatim("call", "spec.toml", "tool.work", arguments, "-o", "work.vbj", status=status)
        verbatim.prove("work.vbj")
        return json.loads(done.stdout) if status == 0 else done.stderr

    return work


@pytest.mark.parametrize(
    "job", ["database", "archives", "temporary_files", "appending", "paths", "tracebacks", "imports"]
)
def test_work_with_files_gives_the_same_and_is_never_refused(verbatim, stock, recorded, job):
    assert recorded(job, FOLDER) == stock(job, FOLDER)
    verbatim("audit", "work.vbj", "--fail-on-refusal")


@pytest.mark.parametrize("job", ["waiting", "endings", "trailers", "headers"])
def test_requests_give_the_same(stock, recorded, server, job):
    assert recorded(job, server.address) == stock(job, server.address)


def test_a_server_may_close_a_used_connection_and_no_request_is_sent_twice(verbatim, stock, recorded, server):
    responses = recorded("connections", server.address)
    assert [response[0] for response in responses] == [200] * 4
    assert len(server.paths) == len(verbatim.steps("work.vbj", "http")) == 4
    assert responses == stock("connections", server.address)


def test_a_connection_that_is_never_accepted_times_out(stock, recorded):
    # Linux ignores further attempts while a listener's queue is full.
    with socket.create_server(("127.0.0.1", 0), backlog=0) as full, socket.create_connection(full.getsockname()):
        select.select([full], [], [])
        address = f"127.0.0.1:{full.getsockname()[1]}"
        assert recorded("connecting", address) == stock("connecting", address) == "ErrorCode_ConnectionTimeout"


def test_a_closed_port_refuses_the_connection(stock, recorded):
    address = f"127.0.0.1:{free_port()}"
    assert recorded("refused", address) == stock("refused", address) == "ErrorCode_ConnectionRefused"


def test_the_looks_of_a_crash_are_on_the_record_and_are_not_refusals(verbatim, recorded):
    assert "JSONDecodeError" in recorded("crash", FOLDER, status=1)
    looks = {(step["target"], step["code"]) for step in verbatim.json_lines("log", "work.vbj", "--json", "kind:file")}
    assert {("/0/app.py", "no-entry"), ("/python/json/decoder.py", "no-entry")} <= looks
    verbatim("audit", "work.vbj", "--fail-on-refusal")


@pytest.mark.parametrize("path", ["/etc/passwd", "/home/me/settings.py", "/python/../etc/passwd", "/srv/other"])
def test_an_attempt_on_any_other_path_is_a_refusal(verbatim, recorded, path):
    assert recorded("read", path) == ["EPERM", "EPERM"]
    assert path in verbatim("audit", "work.vbj", "--fail-on-refusal", status=1).stdout
