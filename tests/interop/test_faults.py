"""The real binary, with a kill, EIO or ENOSPC at each file system call in turn.

strace counts calls thread by thread, and faults the Nth of each. So that an early call of one thread hides few of
another's, calls on the journal and on written files are counted apart, and requests and writes are made repeatedly.
"""

import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import ROOT, Verbatim

FAULTS = {"kill": "signal=KILL", "EIO": "error=EIO", "ENOSPC": "error=ENOSPC"}
CALLS = "%file,read,pread64,write,pwrite64,writev,fsync,fdatasync,ftruncate,fallocate,flock,lseek,getdents64"
LINE = re.compile(r"(?P<thread>\d+) +(?P<name>\w+)\((?P<arguments>.*)\) += (?P<result>-?\d+)")
# The Nth write may be the runtime waking itself, which no disk can fail. Such a run may panic or hang, and is killed.
WAKE_UP_HIT = re.compile(r"anon_inode.*INJECTED")
JOURNAL = "faulted.vbj"
COUNTED_APART = [JOURNAL, "out/file-0", "out/file-1"]


class Peer(BaseHTTPRequestHandler):
    """A model that asks for two files and then answers. It notes each request under the first part of its path."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0))).decode()
        self.server.requests.append(self.path.split("/")[1])
        turn = body.count('"tool_call_id"')
        arguments = json.dumps({"path": f"/out/file-{turn}", "content": "text"})
        call = {"id": f"call-{turn}", "type": "function", "function": {"name": "files__write", "arguments": arguments}}
        message = {"tool_calls": [call]} if turn < 2 else {"content": "done"}
        reply = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture
def peer():
    with ThreadingHTTPServer(("127.0.0.1", 0), Peer) as server:
        server.requests = []
        server.handle_error = lambda *_: None  # A client that is killed resets its connection.
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def call(url, host):
    script = []
    for number in range(2):
        script += [
            {"op": "write", "on": "/out", "path": f"file-{number}", "text": "text"},
            {"op": "http", "method": "POST", "url": f"{url}/{number}", "text": "text"},
        ]
    script += [
        {"op": "mkdir", "on": "/out", "path": "folder"},
        {"op": "rename", "on": "/out", "path": "moved", "to-path": "renamed"},
        {"op": "unlink", "on": "/out", "path": "doomed"},
        {"op": "kv-increment", "store": "counts", "key": "runs"},
    ]
    spec = f"""
        name = "faults"
        [tools.probe]
        component = "{ROOT}/fixtures/components/built/probe.wasm"
        folders = [{{ path = "out", at = "/out", writable = true }}]
        local = ["{host}"]
        stores = ["counts"]
    """
    return spec, ["call", "-o", JOURNAL, "spec.toml", "probe.run", json.dumps({"script": json.dumps(script)})]


def run(url, _host):
    spec = f"""
        name = "faults"
        model = {{ api = "openai-chat", url = "{url}", name = "scripted" }}
        [tools.files]
        component = "builtin:files"
        folders = [{{ path = "out", at = "/out", writable = true }}]
    """
    return spec, ["run", "-o", JOURNAL, "spec.toml", "Write two files."]


def compiling(_url, _host):
    """The only workload that starts with no compiled code, and so meets faults while it fills the cache."""
    spec = """
        name = "faults"
        tools.files = { component = "builtin:files", folders = [{ path = "out", at = "/out", writable = true }] }
    """
    return spec, ["call", "-o", JOURNAL, "spec.toml", "files.write", '{"path": "/out/file-0", "content": "text"}']


def record(_url, _host):
    request = 'curl --silent --fail --data "{}" "$OPENAI_BASE_URL/chat/completions"'
    return "", ["record", "-o", JOURNAL, "--", "sh", "-c", " && ".join([request] * 3)]


def traced(verbatim, arguments, options=()):
    """Runs the binary, and none of its children, under strace. Gives how it ended and the calls that returned."""
    log = verbatim.folder.parent / "trace"
    strace = ["strace", "-f", "-qq", "-y", "-s0", "-b", "execve", "-o", log, "-e", "status=successful,failed"]
    command = [*strace, "-e", f"trace={CALLS}", *options, verbatim.binary, *arguments]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=verbatim.folder, env=verbatim.env, process_group=0, **pipes) as process:
        for seconds in itertools.count(1):
            try:
                output = process.communicate(timeout=1)
                break
            except subprocess.TimeoutExpired:
                if seconds > 120 or (log.exists() and WAKE_UP_HIT.search(log.read_text())):
                    os.killpg(process.pid, signal.SIGKILL)
                assert seconds <= 120, "it hangs"
    done = subprocess.CompletedProcess(command, process.returncode, *output)
    # strace breaks the line of a call during which a child ends.
    lines = log.read_text().replace(" <unfinished ...>\n)", ")").splitlines()
    return done, [found for line in lines if (found := LINE.match(line))]


class Trial:
    """One run of a workload in a new folder, with a home that has nothing but compiled components."""

    def __init__(self, folder, workload, peer, cache=None):
        folder.mkdir()
        self.verbatim, self.peer, self.name = Verbatim(folder), peer, folder.name
        self.out, self.journal = self.verbatim.folder / "out", self.verbatim.folder / JOURNAL
        self.cache = folder / "home/compiled"
        if cache and cache.exists() and workload is not compiling:
            self.cache.parent.mkdir(mode=0o700)
            shutil.copytree(cache, self.cache)
        host = f"127.0.0.1:{peer.server_port}"
        url = f"http://{host}/{self.name}"
        self.verbatim.env |= {"OPENAI_BASE_URL": url, "ANTHROPIC_BASE_URL": url}
        spec, self.arguments = workload(url, host)
        (self.verbatim.folder / "spec.toml").write_text(spec)
        self.out.mkdir()
        for name in ("moved", "doomed"):
            (self.out / name).touch()

    def effects(self):
        """What the world outside the journal has seen, as the action and target of the step that must announce it."""
        seen = Counter({"request": self.peer.requests.count(self.name)})
        for path in self.out.glob("file-*"):
            seen.update([f"open /out/{path.name}"] + [f"write /out/{path.name}"] * (path.stat().st_size > 0))
        seen["make_folder /out/folder"] += (self.out / "folder").exists()
        seen["rename /out/moved -> /out/renamed"] += not (self.out / "moved").exists()
        seen["remove /out/doomed"] += not (self.out / "doomed").exists()
        return +seen

    def report(self, *arguments):
        done = subprocess.run(
            [self.verbatim.binary, *arguments, "--json"],
            env=self.verbatim.env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode in (0, 3), f"{arguments}: {done.stdout}{done.stderr}"
        return [json.loads(line) for line in done.stdout.splitlines()]

    def after_power_loss(self, calls):
        """The journal without what no sync covered: its verdict, and its proven intents."""
        written = synced = 0
        for found in calls:
            if JOURNAL in found["arguments"] and int(found["result"]) >= 0:
                written += int(found["result"]) if found["name"] == "write" else 0
                synced = written if found["name"] == "fdatasync" else synced
        left = self.journal.with_name("left.vbj")
        left.write_bytes(self.journal.read_bytes()[:synced])
        steps = [step for step in self.report("log", left) if step["proven"]] if synced else []
        names = ("request" if "http://" in it["target"] else f"{it['action']} {it['target']}" for it in steps)
        return self.report("verify", left)[0]["verdict"], Counter(names)

    def check(self, options):
        done, calls = traced(self.verbatim, self.arguments, options)
        effects, verdict, intents = self.effects(), None, Counter()
        if self.journal.exists():
            assert self.report("verify", self.journal)[0]["verdict"] in ("intact", "unsealed")
            verdict, intents = self.after_power_loss(calls)
            self.journal.rename(self.journal.with_name("first.vbj"))
        assert effects <= intents, f"no durable intent for {effects - intents}"
        assert done.returncode != 0 or verdict == "intact", "it succeeded, and its journal is not durable"
        hit_runtime = any(WAKE_UP_HIT.search(found.string) for found in calls)
        assert hit_runtime or "panicked" not in done.stderr, done.stderr

        again = self.verbatim(*self.arguments).stdout
        if "probe.run" in self.arguments:
            assert json.loads(again)[-1].get("ok") in range(1, 2 + intents["increment counts/runs"]), again
        assert self.report("verify", "last")[0]["verdict"] == "intact"
        self.verbatim("ledger", "checkpoint")
        return done, effects


def fault_points(calls, folder):
    """For each call that touches the folder: the file it is counted with, if any, its name, and its number."""
    counts, points = Counter(), {}
    for found in calls:
        thread, name, arguments = found["thread"], found["name"], found["arguments"]
        file = next((file for file in COUNTED_APART if f"/{file}>" in arguments), None)
        counts.update({(thread, name, None), (thread, name, file)})
        is_elsewhere = '"/' in arguments and f'"{folder}' not in arguments
        if str(folder) in arguments and not is_elsewhere:
            points[file, name, counts[thread, name, file]] = None
    return list(points)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("workload", [call, run, record, compiling])
def test_no_fault_loses_an_intent_breaks_a_journal_or_spoils_the_home(tmp_path, peer, workload, fault):
    first = Trial(tmp_path / "first", workload, peer)
    first.verbatim(*first.arguments)
    clean = Trial(tmp_path / "clean", workload, peer, first.cache)
    done, calls = traced(clean.verbatim, clean.arguments)
    assert done.returncode == 0, done.stderr
    all_effects = clean.effects().total()
    assert all_effects == {call: 9, run: 7, record: 3, compiling: 2}[workload]

    def attempt(point):
        file, name, number = point
        folder = tmp_path / f"{Path(file or 'any').stem}-{name}-{number}"
        trial = Trial(folder, workload, peer, first.cache)
        only = ["-P", trial.journal, "-P", trial.verbatim.folder / file] if file else []
        try:
            done, effects = trial.check([*only, "-e", f"inject={name}:{FAULTS[fault]}:when={number}"])
        except AssertionError as failure:
            return f"{folder}: {failure}"
        shutil.rmtree(folder)
        return effects.total() if done.returncode != 0 else None

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(
            pool.map(attempt, fault_points(calls, clean.cache if workload is compiling else tmp_path / "clean"))
        )
    failures = [result for result in results if isinstance(result, str)]
    assert not failures, "\n".join(failures[:10])
    stopped_after = set(results) - {None}
    print(f"{len(results)} calls; stopped after {sorted(stopped_after)} of {all_effects} effects")
    if workload is compiling:
        assert results
    else:
        assert {0, all_effects} < stopped_after, "faults must strike before, among and after the effects"


def test_verify_never_writes(verbatim):
    vectors = shutil.copytree(ROOT / "fixtures/vectors", verbatim.folder / "vectors")
    for has_home in (False, True):
        if has_home:
            verbatim("record", "--", "true")
        done, calls = traced(verbatim, ["verify", vectors] + ["last"] * has_home)
        assert done.returncode == 1 and all(verdict in done.stdout for verdict in ("broken", "unsealed", "untrusted"))
        reads = {"execve", "access", "openat", "read", "pread64", "lseek", "getdents64", "readlink", "flock", "getcwd"}
        for found in calls:
            is_output = found["name"] == "write" and found["arguments"].startswith(("1<", "2<"))
            assert is_output or found["name"] in reads or "stat" in found["name"], found.string
            assert not re.search("O_WRONLY|O_RDWR|O_CREAT|O_TRUNC", found["arguments"]), found.string
