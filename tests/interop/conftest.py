import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
TOOLS = Path(os.environ.get("VERBATIM_TOOLS", Path.home() / ".cache/verbatim-tools"))
BINARY = Path(os.environ.get("VERBATIM_BIN", ROOT / "target/debug/verbatim")).resolve()
# Linux picks ports from 32768 up for those who ask for any, so these are never taken by chance.
PORTS = range(20000, 32768)
RESERVATIONS = []


class Verbatim:
    """The binary, run in a scratch folder with an empty home."""

    def __init__(self, folder):
        self.binary = BINARY
        self.folder = folder / "work"
        self.folder.mkdir()
        self.env = {
            "PATH": f"{self.binary.parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "VERBATIM_HOME": str(folder / "home"),
        }

    def __call__(self, *arguments, status=0, env=None, input="", timeout=600):
        done = subprocess.run(
            [self.binary, *map(str, arguments)],
            cwd=self.folder,
            env=self.env | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=timeout,
            check=False,
        )
        assert done.returncode == status, f"{arguments}\nstdout:\n{done.stdout}\nstderr:\n{done.stderr}"
        return done

    def json_lines(self, *arguments, **options):
        return [json.loads(line) for line in self(*arguments, **options).stdout.split("\n") if line]

    def steps(self, journal, kind):
        return [step for step in self.json_lines("log", journal, "--json") if step["kind"] == kind]

    def prove(self, journal):
        for command, verdict in [("verify", "intact"), ("replay", "matched"), ("audit", "held")]:
            assert [report["verdict"] for report in self.json_lines(command, journal, "--json")] == [verdict]


@pytest.fixture
def verbatim(tmp_path):
    return Verbatim(tmp_path)


def free_port():
    """A TCP port that no other test gets, in any process, even while its server is stopped."""
    for port in PORTS:
        # The UDP port of the same number is held until the process ends, as the sign that the number is taken.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            reservation.close()
        else:
            RESERVATIONS.append(reservation)
            return port
    raise RuntimeError("no port is free")


class LlamaServer:
    def __init__(self, log):
        port = free_port()
        self.url = f"http://127.0.0.1:{port}"
        command = [TOOLS / "llama/bin/llama-server", "-m", TOOLS / "smol.gguf", "--jinja", "-c", "4096", "-t", "1"]
        # A sampled reply may be empty, or the start of a tool call.
        command += ["--temp", "0"]
        self.process = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], stdout=log, stderr=log)

    def wait_until_ready(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        while self.process.poll() is None:
            try:
                direct.open(f"{self.url}/health").close()
                return
            except urllib.error.URLError:
                time.sleep(0.1)
        raise RuntimeError("llama-server ended before it was ready")

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def llama(tmp_path):
    """A real model server on loopback, which a test may stop."""
    with open(tmp_path / "llama.log", "w") as log:
        server = LlamaServer(log)
        try:
            server.wait_until_ready()
            yield server
        finally:
            server.stop()
