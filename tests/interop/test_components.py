"""Python and JavaScript components that are built with the stock tools and know nothing of Verbatim."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import TOOLS, Verbatim

SOURCES = Path(__file__).parent / "components"
TOKEN = "sesame-4f1d9c27b6e8"
# How often each journal is replayed, first as the machine is and then under load.
REPLAYS = 20
# The server's delay and the component's timer, in milliseconds. The later pairs let either side win on a busy machine.
RACES = [(delay, 20) for delay in [20, 18, 22, 15, 25]]
RACES += [race for lead in [200, 2000, 20_000] for race in [(0, lead), (lead, 20)]]

both_languages = pytest.mark.parametrize("language", ["python", "javascript"])


@pytest.fixture(scope="module")
def built():
    """Kept between runs for as long as the sources stay the same."""
    inputs = [SOURCES / "build.sh", SOURCES.parent / "requirements.txt", *sorted(SOURCES.glob("*/*.*"))]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    folder = TOOLS / "interop-components" / digest[:16]
    if not folder.exists():
        subprocess.run([SOURCES / "build.sh", folder.with_suffix(".part")], check=True)
        folder.with_suffix(".part").rename(folder)
    return folder


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """One for all tests, so that each component is compiled once."""
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def verbatim(verbatim, home):
    verbatim.env["VERBATIM_HOME"] = str(home)
    return verbatim


class Server(ThreadingHTTPServer):
    """Answers `/N` after N milliseconds, with the credentials that it was sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            time.sleep(int(self.path[1:]) / 1000)
            self.server.credentials.append(self.headers["authorization"])
            body = f"hello, {self.headers['authorization'] or 'stranger'}".encode()
            self.send_response(200)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    def __init__(self):
        super().__init__(("127.0.0.1", 0), self.Handler)
        self.address, self.credentials, self.connections = f"127.0.0.1:{self.server_port}", [], 0

    def verify_request(self, *arguments):
        self.connections += 1
        return True


@contextmanager
def world(verbatim, component):
    """A spec, a folder and a server, all of which are gone afterwards."""
    place = verbatim.folder / "world"
    (place / "data").mkdir(parents=True)
    shutil.copy(component, place / "tool.wasm")
    with Server() as server:
        (place / "spec.toml").write_text(f"""
            [tools.tool]
            component = "tool.wasm"
            folders = [{{ path = "data", at = "/data", writable = true }}]
            env = {{ "mail.region" = "north" }}
            local = ["{server.address}"]
            secrets = {{ TOKEN = {{ env = "REAL_TOKEN", hosts = ["{server.address}"] }} }}
        """)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
    shutil.rmtree(place)


def call(verbatim, journal, function, **arguments):
    command = ["call", "world/spec.toml", f"tool.{function}", json.dumps(arguments), "-o", journal]
    return json.loads(verbatim(*command, env={"REAL_TOKEN": TOKEN}).stdout)


def exercise(verbatim, journal, server, delay=0, timer=20):
    return call(verbatim, journal, "exercise", url=f"http://{server.address}/{delay}", milliseconds=timer)


@contextmanager
def cpu_load():
    spinners = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(os.cpu_count())]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


@both_languages
def test_files_clocks_randomness_and_requests_are_real_while_recording(verbatim, built, language):
    with world(verbatim, built / f"{language}.wasm") as server:
        before = time.time()
        one, other = [exercise(verbatim, name, server) for name in ["1.vbj", "2.vbj"]]
        after = time.time()
        written = (verbatim.folder / f"world/data/{language}.txt").read_text()

    assert before <= other["time"] / {"python": 1e9, "javascript": 1e3}[language] <= after
    assert other["elapsed"] > 0
    assert all(first != second for first, second in zip(one["random"], other["random"], strict=True))
    assert written.endswith("appended\n") and other["random"][2] in written
    files = other["files"]
    assert (files["text"], files["size"], files["names"]) == (written, len(written), [f"{language}.txt"])
    assert (other["response"]["status"], other["response"]["body"]) == (200, "hello, stranger")
    verbatim.prove("1.vbj")
    verbatim.prove("2.vbj")


@both_languages
def test_a_race_replays_identically_every_time_whichever_side_won(verbatim, built, language):
    won_by = {}
    with world(verbatim, built / f"{language}.wasm") as server:
        for number, (delay, timer) in enumerate(RACES):
            seen = exercise(verbatim, f"{number}.vbj", server, delay, timer)
            won_by.setdefault(seen["response"]["first"], f"{number}.vbj")
            if len(won_by) == 2:
                break
    assert won_by.keys() == {"timer", "response"}

    copies = verbatim.folder / "copies"
    copies.mkdir()
    for winner, journal in won_by.items():
        verbatim.prove(journal)
        verbatim("replay", journal, "--with", f"tool={built / language}.wasm")
        for number in range(REPLAYS):
            shutil.copy(verbatim.folder / journal, copies / f"{winner}-{number}.vbj")
    reports = verbatim.json_lines("replay", copies, "--json")
    with cpu_load():
        reports += verbatim.json_lines("replay", copies, "--json")
    assert [(report["verdict"], report["comparison"]) for report in reports] == [("matched", "exact")] * 4 * REPLAYS
    assert not (verbatim.folder / "world").exists()


@both_languages
def test_a_token_from_the_environment_works_and_is_never_seen(verbatim, built, language):
    with world(verbatim, built / f"{language}.wasm") as server:
        seen = call(verbatim, "run.vbj", "token", url=f"http://{server.address}/0")
    assert server.credentials == [f"Bearer {TOKEN}"]
    assert seen["token"].startswith("verbatim-secret-")
    assert seen["response"]["body"] == f"hello, Bearer {seen['token']}"
    everything = verbatim("log", "run.vbj", "--json", "--full").stdout
    assert seen["token"] in everything and TOKEN not in everything
    verbatim.prove("run.vbj")


@both_languages
def test_logging_and_configuration_work_and_an_unknown_import_is_refused(verbatim, built, language):
    with world(verbatim, built / f"{language}.wasm"):
        seen = call(verbatim, "run.vbj", "configure", key="mail.region")
    assert seen["all"].pop("TOKEN").startswith("verbatim-secret-")
    assert seen == {"value": "north", "unset": None, "all": {"mail.region": "north"}}

    unknown = f"example:{language}/mail#open-mailbox"
    assert [(step["target"], step["outcome"]) for step in verbatim.steps("run.vbj", "import")] == [(unknown, "denied")]
    lines = verbatim("log", "run.vbj", "kind:print").stdout
    assert "info settings mail.region is north" in lines
    assert "error mail" in lines and f"Verbatim does not offer `{unknown}`" in lines
    verbatim.prove("run.vbj")
    assert unknown in verbatim("audit", "run.vbj", "--fail-on-refusal", status=1).stdout
    verbatim("replay", "run.vbj", "--with", f"tool={built / language}.wasm")


def test_a_socket_is_refused_on_the_record_even_to_a_granted_address(verbatim, built):
    with world(verbatim, built / "python.wasm") as server:
        seen = call(verbatim, "run.vbj", "dial", host="127.0.0.1", port=server.server_port)
    assert seen["error"].startswith("PermissionError") and server.connections == 0
    [step] = verbatim.steps("run.vbj", "socket")
    assert step["outcome"] == "denied" and step["target"].endswith(server.address)
    verbatim.prove("run.vbj")


@both_languages
def test_a_packed_journal_replays_in_an_empty_home(verbatim, built, language, tmp_path_factory):
    with world(verbatim, built / f"{language}.wasm") as server:
        exercise(verbatim, "run.vbj", server, delay=20)
    verbatim("pack", "run.vbj", "-o", "packed.vbj")
    verbatim.prove("packed.vbj")

    stranger, key = Verbatim(tmp_path_factory.mktemp("stranger")), verbatim("key", "show").stdout.strip()
    assert "verbatim pack" in stranger("replay", verbatim.folder / "run.vbj", "--key", key, status=3).stdout
    [report] = stranger.json_lines("replay", verbatim.folder / "packed.vbj", "--key", key, "--json")
    assert (report["verdict"], report["comparison"]) == ("matched", "exact")
