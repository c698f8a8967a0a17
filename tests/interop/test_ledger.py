"""The ledger against outside code: Go's sumdb packages, and a C2SP witness."""

import os
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from conftest import TOOLS, free_port


def record(verbatim, **options):
    verbatim("mcp", "--", "cat", **options)


def keep(verbatim, name, *arguments, **options):
    path = verbatim.folder / name
    path.write_text(verbatim(*arguments, **options).stdout)
    return path


def ledger(verbatim):
    return Path(verbatim.env["VERBATIM_HOME"]) / "ledger"


@pytest.fixture(scope="module")
def sumdb(tmp_path_factory):
    program = tmp_path_factory.mktemp("go") / "sumdb"
    offline = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode"}
    subprocess.run(["go", "build", "-o", program, Path(__file__).with_name("sumdb.go")], env=offline, check=True)

    def run(*arguments, status=0):
        done = subprocess.run([program, *arguments], check=False, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return run


def test_go_accepts_every_checkpoint_and_proof(verbatim, sumdb):
    key, reports = verbatim("key", "show").stdout.strip(), []
    for sessions in range(1, 8):
        record(verbatim)
        reports += verbatim.json_lines("verify", "--json", "last")
        checkpoint = keep(verbatim, "checkpoint", "ledger", "checkpoint")
        assert int(sumdb("checkpoint", key, checkpoint, ledger(verbatim) / "entries")) == 2 * sessions
        for report in reports:
            proof = keep(verbatim, "proof", "ledger", "prove", report["session"])
            assert sumdb("proof", key, proof) == f"verbatim/v1 seal {report['session']} {report['head']}\n"

    proof.write_text(proof.read_text().replace("index 13", "index 12"))
    assert "invalid transparency proof" in sumdb("proof", key, proof, status=1)
    checkpoint.write_text(checkpoint.read_text().replace("\n14\n", "\n13\n"))
    assert "invalid signature" in sumdb("checkpoint", key, checkpoint, ledger(verbatim) / "entries", status=1)


def test_a_key_from_go_signs_for_many_processes_at_once(verbatim, sumdb):
    private, public = sumdb("generate", "ci.example").split()
    supplied = {"VERBATIM_KEY": private}
    record(verbatim, env=supplied)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: record(verbatim, env=supplied), range(24)))
    checkpoint = keep(verbatim, "checkpoint", "ledger", "checkpoint", env=supplied)
    assert int(sumdb("checkpoint", public, checkpoint, ledger(verbatim) / "entries")) == 50
    verbatim("ledger", "verify", "--key", public, "--checkpoint", checkpoint)


class Eavesdropper(BaseHTTPRequestHandler):
    """Claims to have seen a tree of some size, and keeps the request that answers the claim."""

    def do_POST(self):
        self.server.asked = self.rfile.read(int(self.headers["content-length"]))
        status, answer = (409, f"{self.server.size}\n") if self.server.asked.startswith(b"old 0\n") else (503, "")
        self.send_response(status)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer.encode())


def test_go_accepts_the_proof_of_growth_from_every_earlier_size(verbatim, sumdb):
    any_witness = "witness.example+9a073b7a+BOkyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
    key, request = verbatim("key", "show").stdout.strip(), verbatim.folder / "request"
    with HTTPServer(("127.0.0.1", 0), Eavesdropper) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for size in range(2, 16, 2):
            record(verbatim)
            keep(verbatim, str(size), "ledger", "checkpoint")
            for server.size in range(2, size + 1, 2):
                verbatim("ledger", "witness", f"http://127.0.0.1:{server.server_port}", any_witness, status=2)
                request.write_bytes(server.asked)
                sumdb("growth", key, verbatim.folder / str(server.size), request)
        server.shutdown()
    assert "invalid transparency proof" in sumdb("growth", key, verbatim.folder / "2", request, status=1)


class Witness:
    def __init__(self, folder):
        self.command = [TOOLS / "witness/bin/aics-witness"]
        self.env = {"AICS_WITNESS_CONFIG": str(folder / "witness.json")}
        self.key = next(word for word in self.run("init", "--name", "witness.example").split() if word.count("+") > 1)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def run(self, *arguments):
        return subprocess.run(
            [*self.command, *arguments], env=self.env, check=True, capture_output=True, text=True
        ).stdout

    def __enter__(self):
        self.process = subprocess.Popen([*self.command, "serve", "--listen", f"127.0.0.1:{self.port}"], env=self.env)
        while self.process.poll() is None:
            try:
                socket.create_connection(("127.0.0.1", self.port)).close()
                return self
            except ConnectionRefusedError:
                time.sleep(0.05)
        raise RuntimeError("the witness ended before it was ready")

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()


def test_an_outside_witness_cosigns_as_the_ledger_grows_and_refuses_a_fork(verbatim, sumdb, tmp_path):
    witness, key = Witness(tmp_path), verbatim("key", "show").stdout.strip()
    ask = ("ledger", "witness", witness.url, witness.key)
    record(verbatim)
    with witness:
        assert "does not know this ledger" in verbatim(*ask, status=2).stderr
    witness.run("add-log", "--origin", verbatim("ledger", "checkpoint").stdout.split("\n")[0], "--vkey", key)

    assert "cannot be reached" in verbatim(*ask, status=2).stderr
    record(verbatim)
    with witness:
        early = keep(verbatim, "early", *ask)
        shutil.copytree(ledger(verbatim), tmp_path / "saved")
        record(verbatim)
        late = keep(verbatim, "late", *ask)
        for checkpoint, size in [(early, 4), (late, 6)]:
            assert int(sumdb("checkpoint", key, checkpoint, ledger(verbatim) / "entries")) == size
            verbatim("ledger", "verify", "--checkpoint", checkpoint, "--witness", witness.key)
        proof = keep(verbatim, "proof", "ledger", "prove", "last")
        verbatim("verify", "last", "--proof", proof, "--witness", witness.key)

        # The key holder goes back to before the third session, and records others in its place.
        shutil.rmtree(ledger(verbatim))
        shutil.copytree(tmp_path / "saved", ledger(verbatim))
        assert "has seen 6 entries" in verbatim(*ask, status=1).stderr
        for _ in range(2):
            record(verbatim)
            assert "another history" in verbatim(*ask, status=1).stderr
    forked = keep(verbatim, "forked", "ledger", "checkpoint")
    assert (
        "has not cosigned"
        in verbatim("verify", "last", "--checkpoint", forked, "--witness", witness.key, status=2).stderr
    )
    assert verbatim.json_lines("verify", "--json", "last", "--checkpoint", late, status=1)[0]["verdict"] == "conflict"
