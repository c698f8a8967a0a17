"""push, pull and bucket prefixes against SeaweedFS, a real S3 server, which some of the tests kill."""

import base64
import json
import random
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import boto3
import pytest
import yaml
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from conftest import ROOT, TOOLS, Verbatim, free_port

KEY_ID, SECRET = "tester", "a-secret-for-tests"
PART = 8 << 20
# These agents call no model.
NO_UPSTREAMS = {name: "http://127.0.0.1:9" for name in ("OPENAI_BASE_URL", "ANTHROPIC_BASE_URL")}


class Server:
    def __init__(self, folder):
        identity = {"name": "tester", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity | {"actions": ["Admin"]}]}))
        self.folder, self.command = folder, [TOOLS / "seaweedfs/bin/weed", "server", f"-dir={folder}"]
        self.command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"]
        self.command += ["-master.electionTimeout=1s", "-master.volumeSizeLimitMB=256", "-volume.max=30"]
        self.command += ["-s3", f"-s3.config={folder}/s3.json"]
        self.command += [f"-{part}.localSocket={folder}/{part}.sock" for part in ("filer", "s3")]
        for part in ("master", "volume", "filer", "s3"):
            self.port = free_port()
            self.command += [f"-{part}.port={self.port}", f"-{part}.port.grpc={free_port()}"]
        self.client = boto3.client(
            "s3",
            endpoint_url=f"http://127.0.0.1:{self.port}",
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=Config(proxies={}, retries={"total_max_attempts": 1}, defaults_mode="legacy"),
        )

    def start(self):
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, env={}, stdout=log, stderr=log)
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(BotoCoreError, ClientError):
                if not self.client.list_buckets()["Buckets"]:
                    self.client.create_bucket(Bucket="evidence")
                self.client.put_object(Bucket="evidence", Key="ready", Body=b"yes")
                return
            time.sleep(0.2)
        self.kill()
        raise RuntimeError((self.folder / "log").read_text()[-3000:])

    def kill(self):
        self.process.kill()
        self.process.wait()


class Relay:
    """Counts the bytes to and from the server, and does something once a number of them have passed."""

    def __init__(self, server):
        self.listener, self.server = socket.create_server(("127.0.0.1", 0)), server
        self.passed, self.trigger, self.lock = {"up": 0, "down": 0}, None, threading.Lock()
        threading.Thread(target=self.accept, daemon=True).start()

    def count_afresh(self, trigger=None):
        self.passed, self.trigger = {"up": 0, "down": 0}, trigger

    def accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                try:
                    upstream = socket.create_connection(("127.0.0.1", self.server.port))
                except OSError:
                    client.close()
                    continue
                for ends in ((client, upstream, "up"), (upstream, client, "down")):
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink, way):
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                with self.lock:
                    self.passed[way] += len(chunk)
                    if self.trigger and self.trigger[0] == way and self.passed[way] > self.trigger[1]:
                        action, self.trigger = self.trigger[2], None
                        action()
                sink.sendall(chunk)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
        source.close()


class Storage:
    """A prefix of its own, and machines that are set up to reach it."""

    def __init__(self, server, folder):
        self.server, self.folder, self.relay, self.prefix = server, folder, Relay(server), f"{uuid.uuid4()}/our agents"
        self.url = f"s3://evidence/{self.prefix}"

    def machine(self):
        machine = Verbatim(Path(tempfile.mkdtemp(dir=self.folder)))
        machine.env |= {
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.relay.listener.getsockname()[1]}",
        }
        return machine

    def get(self, name):
        return self.server.client.get_object(Bucket="evidence", Key=f"{self.prefix}/{name}")["Body"].read()

    def put(self, name, body):
        self.server.client.put_object(Bucket="evidence", Key=f"{self.prefix}/{name}", Body=body)


@pytest.fixture(scope="module")
def server():
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        server = Server(Path(folder))
        server.start()
        yield server
        server.kill()


@pytest.fixture
def storage(server, tmp_path):
    if server.process.poll() is not None:
        server.start()
    storage = Storage(server, tmp_path)
    yield storage
    storage.relay.listener.close()


def record(machine, size=0):
    """The object's name and the file of a new session of at least this size."""
    rows = [{"type": "user", "uuid": random.randbytes(16).hex(), "message": {"role": "user", "content": "hello"}}]
    rows += [{"type": "noise", "data": base64.b64encode(random.randbytes(1 << 20)).decode()} for _ in range(size >> 20)]
    (machine.folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    [imported] = machine.json_lines("import", "log.jsonl", "--json")
    return f"journals/{imported['session']}.vbj", Path(imported["journal"])


def outcomes(machine, *arguments, status=0):
    return sorted(
        f"{line['item']} {line['outcome']}" for line in machine.json_lines(*arguments, "--json", status=status)
    )


def test_a_home_arrives_whole_on_another_machine_and_is_not_sent_twice(storage):
    recorder, reader = storage.machine(), storage.machine()
    sessions = [record(recorder), record(recorder, 1 << 20)]
    key = recorder("key", "show").stdout.strip()
    everything = ["checkpoint copied", "journal copied", "journal copied"]
    assert outcomes(recorder, "push", storage.url) == everything
    assert outcomes(reader, "pull", storage.url, "--key", key) == everything
    home = Path(reader.env["VERBATIM_HOME"])
    for name, file in sessions:
        assert storage.get(name) == file.read_bytes() == (home / name).read_bytes()
    assert len(reader.json_lines("ls", "--json")) == 2

    storage.relay.count_afresh()
    for machine, command in ((recorder, "push"), (reader, "pull")):
        assert outcomes(machine, command, storage.url) == [line.replace("copied", "present") for line in everything]
    assert sum(storage.relay.passed.values()) < 100_000

    [checkpoint] = home.glob("checkpoints/*/*.checkpoint")
    recorder("ledger", "verify", "--checkpoint", checkpoint)
    sessions[0][1].unlink()
    recorder("ledger", "verify", "--checkpoint", checkpoint, status=1)
    assert outcomes(recorder, "pull", storage.url, sessions[0][1].stem[:8]) == ["journal copied"]
    recorder("ledger", "verify", "--checkpoint", checkpoint)


def test_the_shards_of_a_prefix_judge_each_journal_once(storage):
    recorder, worker = storage.machine(), storage.machine()
    names = [record(recorder)[0] for _ in range(12)]
    recorder("push", storage.url)
    key = ("--key", recorder("key", "show").stdout.strip())
    for command, status in (("verify", 0), ("audit", 3)):
        reports = []
        for shard in ("0/2", "1/2"):
            arguments = [worker.binary, command, storage.url, "--shard", shard, "--json", *key]
            done = subprocess.run(arguments, env=worker.env, capture_output=True, text=True, check=False)
            assert done.returncode == (status if done.stdout else 0), done.stderr
            reports += map(json.loads, done.stdout.splitlines())
        assert sorted(report["journal"] for report in reports) == sorted(f"{storage.url}/{name}" for name in names)
    assert not Path(worker.env["VERBATIM_HOME"]).exists()

    storage.put(names[0], storage.get(names[0]) + b"junk")
    verdicts = [report["verdict"] for report in worker.json_lines("verify", storage.url, "--json", *key, status=1)]
    assert sorted(verdicts) == ["broken"] + ["intact"] * 11
    worker("verify", f"{storage.url}/{names[1]}", *key)
    assert "holds no .vbj journal" in worker("verify", storage.url[:-1], status=2).stderr


def test_a_large_component_travels_beside_its_journal_and_only_if_it_is_the_right_one(storage):
    recorder = storage.machine()
    # A custom section of 2 MiB: its id, its size in LEB128, and a name of one letter.
    code = (ROOT / "recorder/components/files.wasm").read_bytes() + b"\x00\x80\x80\x80\x01\x01x".ljust(5 + (2 << 20))
    (recorder.folder / "large.wasm").write_bytes(code)
    (recorder.folder / "notes").mkdir()
    (recorder.folder / "notes/a.txt").write_text("hello")
    tool = '[tools.files]\ncomponent = "large.wasm"\nfolders = [{ path = "notes", at = "/notes" }]'
    (recorder.folder / "spec.toml").write_text(f'name = "large"\n{tool}')
    recorder("call", "spec.toml", "files.read", '{"path": "/notes/a.txt"}')
    [component] = Path(recorder.env["VERBATIM_HOME"]).glob("components/*.wasm")
    everything = ["checkpoint copied", "component copied", "journal copied"]
    assert outcomes(recorder, "push", storage.url) == outcomes(storage.machine(), "pull", storage.url) == everything
    [report] = storage.machine().json_lines("replay", storage.url, "--shard", "0/1", "--json")
    assert report["verdict"] == "matched" and report["journal"].startswith(storage.url)

    storage.put(f"components/{component.name}", code[:-1] + b"!")
    assert "does not have the digest" in storage.machine()("replay", storage.url, status=3).stderr
    assert "component broken" in outcomes(storage.machine(), "pull", storage.url, status=1)


def test_an_erased_component_is_neither_pushed_nor_pulled(storage):
    recorder = storage.machine()
    section = b"\x00\x80\x80\x80\x01\x01xa marker".ljust(5 + (2 << 20))
    (recorder.folder / "large.wasm").write_bytes((ROOT / "recorder/components/files.wasm").read_bytes() + section)
    (recorder.folder / "notes").mkdir()
    tool = '[tools.files]\ncomponent = "large.wasm"\nfolders = [{ path = "notes", at = "/notes" }]'
    (recorder.folder / "spec.toml").write_text(f'name = "large"\n{tool}')
    recorder("call", "spec.toml", "files.list", '{"path": "/notes"}', "-o", "original.vbj")
    recorder("redact", "original.vbj", "--text", "a marker", "-o", "shared.vbj")
    assert outcomes(recorder, "push", storage.url, "shared.vbj") == ["checkpoint copied", "journal copied"]
    assert outcomes(recorder, "push", storage.url, status=1) == ["checkpoint present", "journal conflict"]

    [component] = Path(recorder.env["VERBATIM_HOME"]).glob("components/*.wasm")
    storage.put(f"components/{component.name}", component.read_bytes())
    assert outcomes(storage.machine(), "pull", storage.url) == ["checkpoint copied", "journal copied"]


def test_a_component_that_a_redaction_may_have_dropped_is_pushed_only_on_request(storage):
    recorder = storage.machine()
    section = b"\x00\x80\x80\x80\x01\x01x".ljust(5 + (2 << 20))
    (recorder.folder / "large.wasm").write_bytes((ROOT / "recorder/components/files.wasm").read_bytes() + section)
    (recorder.folder / "notes").mkdir()
    (recorder.folder / "notes/a.txt").write_text("a marker")
    tool = '[tools.files]\ncomponent = "large.wasm"\nfolders = [{ path = "notes", at = "/notes" }]'
    (recorder.folder / "spec.toml").write_text(f'name = "large"\n{tool}')
    recorder("call", "spec.toml", "files.read", '{"path": "/notes/a.txt"}', "-o", "original.vbj")
    # 0.1.0 wrote the same copy if the component held the text too.
    recorder("redact", "original.vbj", "--text", "a marker", "-o", "shared.vbj")
    assert "--add-components" in recorder("push", storage.url, "shared.vbj").stdout
    assert outcomes(recorder, "push", storage.url, "shared.vbj") == ["checkpoint present", "journal present"]
    asked = outcomes(recorder, "push", storage.url, "shared.vbj", "--add-components")
    assert asked == ["checkpoint present", "component copied", "journal present"]


def contain(machine, script, *options):
    """Records a script in a sandbox, and gives the session's id."""
    (machine.folder / "spec.toml").write_text("[process]\nfolders = [{ path = 'project', writable = true }]\n")
    machine("record", "--spec", "spec.toml", *options, "--", "sh", "-c", script)
    return machine.json_lines("verify", "last", "--json")[0]["session"]


def with_project(storage, files):
    machine = storage.machine()
    (machine.folder / "project").mkdir()
    for name, content in files.items():
        (machine.folder / "project" / name).write_bytes(content)
    return machine


def contents(machine, *arguments, status=0):
    """How many file contents had each outcome."""
    counts = Counter()
    for line in machine.json_lines(*arguments, "--json", status=status):
        if line["item"] == "contents":
            counts[line["outcome"]] += line["contents"]
    return counts


def bundles(storage):
    listed = storage.server.client.list_objects_v2(Bucket="evidence", Prefix=f"{storage.prefix}/contents/")
    return [f"contents/{Path(item['Key']).name}" for item in listed["Contents"] if item["Key"].endswith(".bundle")]


def test_file_contents_travel_once_in_bundles_and_are_checked(storage):
    files = {str(number): b"file %d\n" % number for number in range(500)}
    recorder, reader = with_project(storage, files), storage.machine()
    session = contain(recorder, "echo changed > 7")
    assert contents(recorder, "push", storage.url) == {"copied": 501}
    [bundle] = bundles(storage)
    assert contents(reader, "pull", storage.url) == {"copied": 501}
    assert "-file 7\n+changed\n" in reader("changes", session).stdout
    reader("restore", session, "--to", "copy")
    assert {path.name: path.read_bytes() for path in (reader.folder / "copy").iterdir()} == files

    contain(recorder, "echo again > 7")
    assert contents(recorder, "push", storage.url) == {"present": 500, "copied": 1}
    assert contents(reader, "pull", storage.url)["copied"] == 1

    body = bytearray(storage.get(bundle))
    body[len(body) // 2] ^= 1
    storage.put(bundle, body)
    late = storage.machine()
    assert contents(late, "pull", storage.url, status=1).keys() == {"broken", "missing", "copied"}
    assert "neither in this home" in late("changes", session, status=2).stderr
    assert contents(late, "push", f"{storage.url}-other", status=3).keys() == {"missing", "copied"}
    assert "missing" in contents(late, "push", f"{storage.url}-other", status=3)


def test_an_erased_file_is_neither_pushed_nor_pulled(storage):
    recorder = with_project(storage, {"private": b"a marker", "public": b"hello"})
    session = contain(recorder, "true", "-o", "original.vbj")
    recorder("redact", "original.vbj", "--text", "a marker", "-o", "shared.vbj")
    assert contents(recorder, "push", storage.url, "shared.vbj") == {"copied": 1}
    assert contents(recorder, "push", storage.url, "original.vbj", status=1) == {}
    # Another session brings the same file into the bucket.
    contain(recorder, "true")
    assert contents(recorder, "push", storage.url, "last") == {"present": 1, "copied": 1}
    assert contents(storage.machine(), "pull", storage.url, session) == {"copied": 1}


def test_a_killed_push_of_files_goes_on_where_it_stopped(storage):
    files = {"a": random.randbytes(PART - 100), "b": random.randbytes(2 * PART + 100)}
    recorder, reader = with_project(storage, files), storage.machine()
    session = contain(recorder, "true")
    command = [recorder.binary, "push", storage.url]
    storage.relay.count_afresh(("up", 2 * PART + (1 << 20), lambda: push.kill()))
    with subprocess.Popen(command, env=recorder.env, stdout=subprocess.DEVNULL) as push:
        assert push.wait() == -signal.SIGKILL
    storage.relay.count_afresh()
    assert contents(recorder, "push", storage.url) == {"present": 1, "copied": 1}
    assert storage.relay.passed["up"] < 2 * PART
    reader("pull", storage.url)
    reader("restore", session, "--to", "copy")
    assert {path.name: path.read_bytes() for path in (reader.folder / "copy").iterdir()} == files


def test_what_arrives_damaged_swapped_or_from_a_stranger_is_not_kept(storage):
    recorder, stranger, reader = storage.machine(), storage.machine(), storage.machine()
    (damaged, _), (swapped, _), (good, file) = (record(recorder) for _ in range(3))
    record(stranger)
    recorder("push", storage.url)
    stranger("push", storage.url)
    body = bytearray(storage.get(damaged))
    body[len(body) // 2] ^= 1
    storage.put(damaged, body)
    storage.put(swapped, file.read_bytes())
    storage.put("checkpoints/x/1.checkpoint", b"nonsense")
    pulled = outcomes(reader, "pull", storage.url, "--key", recorder("key", "show").stdout.strip(), status=1)
    assert pulled[:3] == ["checkpoint broken", "checkpoint copied", "checkpoint untrusted"]
    assert pulled[3:] == ["journal broken", "journal broken", "journal copied", "journal untrusted"]
    assert [line["session"] for line in reader.json_lines("ls", "--json")] == [Path(good).stem]

    for command in ("push", "pull"):
        assert outcomes(recorder, command, storage.url, status=1).count("journal conflict") == 2
    assert storage.get(damaged) == body
    recorder("verify", Path(damaged).stem)


@pytest.mark.parametrize("size", [1 << 20, PART + (1 << 20)])
def test_an_object_that_appears_during_an_upload_is_not_overwritten(storage, size):
    recorder = storage.machine()
    name, file = record(recorder, size)
    # Once the server has said that the name is free, or in the middle of the first part.
    moment = ("down", 0) if size < PART else ("up", 1 << 20)
    storage.relay.count_afresh((*moment, lambda: storage.put(name, b"another writer")))
    shutil.copy(file, recorder.folder / "a.vbj")
    assert "journal conflict" in outcomes(recorder, "push", storage.url, "a.vbj", status=1)
    assert storage.get(name) == b"another writer"


def test_transfers_go_on_where_they_stopped_after_the_server_is_killed(storage):
    recorder, reader = storage.machine(), storage.machine()
    name, file = record(recorder, 3 * PART + (2 << 20))
    for machine, command, way in ((recorder, "push", "up"), (reader, "pull", "down")):
        storage.relay.count_afresh((way, 2 * PART + (1 << 20), storage.server.kill))
        assert "does not answer" in machine(command, storage.url, status=2).stderr
        assert reader.json_lines("ls", "--json") == []
        assert "does not answer" in reader("verify", storage.url, status=2).stderr
        storage.server.start()
        storage.relay.count_afresh()
        assert "journal copied" in outcomes(machine, command, storage.url)
        assert storage.relay.passed[way] < file.stat().st_size - PART
    assert storage.get(name) == file.read_bytes() == (Path(reader.env["VERBATIM_HOME"]) / name).read_bytes()


def test_a_running_session_waits_and_a_crashed_one_is_sent(storage):
    recorder = storage.machine()
    command = [recorder.binary, "record", "--", "sh", "-c", "echo ready; cat"]
    with subprocess.Popen(
        command, env=recorder.env | NO_UPSTREAMS, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as agent:
        agent.stdout.readline()
        assert "journal running" in outcomes(recorder, "push", storage.url)
        agent.kill()
    [sent] = [line for line in recorder.json_lines("push", storage.url, "--json") if line["item"] == "journal"]
    assert (sent["outcome"], sent["verdict"]) == ("copied", "unsealed")


def test_wrong_credentials_and_names_are_explained(storage):
    recorder = storage.machine()
    record(recorder)
    for command in ("push", "pull", "verify"):
        refused = recorder(command, storage.url, env={"AWS_SECRET_ACCESS_KEY": "not-the-secret"}, status=2).stderr
        assert "check AWS_ACCESS_KEY_ID" in refused and "not-the-secret" not in refused
    assert "s3://BUCKET/PREFIX" in recorder("push", "evidence", status=2).stderr
    assert "verbatim pull" in recorder("search", "x", "--in", storage.url, status=2).stderr


def start_pod(storage, name, objects, agent="", variables=None):
    """Runs the container of a manifest as an ordinary process, with a new folder in place of each volume.

    `objects` has the files of the cluster's Secrets and ConfigMaps, and `agent` is the program in the image.
    """
    text = (ROOT / "deploy/kubernetes" / name).read_text().replace("s3://evidence/agents", f"'{storage.url}'")
    machine = storage.machine()
    for path in ["/app", *re.findall(r"mountPath: ([\w/]+)", text)]:
        (machine.folder / path[1:]).mkdir(parents=True)
        text = re.sub(rf'(?<=[ "]){path}\b', f"{machine.folder}{path}", text)
    (machine.folder / "app/agent.py").write_text(agent.replace("/keys/", f"{machine.folder}/keys/"))
    *maps, workload = yaml.safe_load_all(text)
    objects = objects | {each["metadata"]["name"]: each["data"] for each in maps}
    pod = workload["spec"].get("template", workload)["spec"]
    [container] = pod["containers"]
    mounts = {mount["name"]: Path(mount["mountPath"]) for mount in container["volumeMounts"]}
    for volume in pod["volumes"]:
        if source := volume.get("secret") or volume.get("configMap"):
            # The kubelet also keeps the files in a hidden folder, and links to them.
            data = mounts[volume["name"]] / "..data"
            data.mkdir()
            for file, content in objects[source.get("secretName") or source["name"]].items():
                (data / file).write_text(content)
                (data / file).chmod(source.get("defaultMode", 0o644))
                data.with_name(file).symlink_to(f"..data/{file}")
    environment = machine.env | {"PATH": f"{machine.binary.parent}:/usr/bin:/bin"} | (variables or {})
    for source in container["envFrom"]:
        environment |= objects[source["secretRef"]["name"]]
    environment |= {variable["name"]: variable["value"] for variable in container["env"]}
    command = [*container["command"], *container["args"]]
    return subprocess.Popen(command, cwd=machine.folder, env=environment, stdout=subprocess.PIPE, text=True)


def wait_until_waiting(shell):
    """A signal ends the shell's `wait` only once it is there, and the agent may get to print first."""
    while shell.poll() is None:
        status = dict(line.split(":", 1) for line in Path(f"/proc/{shell.pid}/status").read_text().splitlines())
        if status["State"].split()[0] == "S":
            return
        time.sleep(0.05)


def test_the_manifests_commands_record_and_their_shards_audit_each_journal_once(storage):
    fleet = storage.machine()
    objects = {
        "fleet-keys": {"fleet.pub": fleet("key", "show").stdout},
        "recorder-key": {"key": Path(fleet.env["VERBATIM_HOME"], "key").read_text()},
        "storage": {name: value for name, value in fleet.env.items() if name.startswith("AWS_")},
        "provider": {"OPENAI_API_KEY": "sk-made-up-0123456789abcdef"} | NO_UPSTREAMS,
    }
    expected = {}

    def note_new_session(verdict):
        [session] = {report["session"] for report in fleet.json_lines("verify", storage.url, "--json")} - set(expected)
        expected[session] = verdict

    # The agent says whether it can read the signing key and the storage's credentials.
    agent = "import os, time; print(os.path.exists('/keys/key'), 'AWS_ACCESS_KEY_ID' in os.environ, flush=True)"
    for name, sees, verdict in [("observed-pod.yaml", True, "unproven"), ("contained-pod.yaml", False, "held")]:
        with start_pod(storage, name, objects, f"{agent}; time.sleep(600)") as container:
            first = container.stdout.readline()
            wait_until_waiting(container)
            container.terminate()
            assert first == f"{sees} {sees}\n"
            assert "copied" in container.stdout.read() and container.wait() == 143
        note_new_session(verdict)
    for _ in range(3):
        with start_pod(storage, "contained-pod.yaml", objects, "open('answer', 'w').write('42')") as container:
            assert "copied" in container.stdout.read() and container.wait() == 0
        note_new_session("held")
    # With more journals than shards, some shard has several.
    for _ in range(4):
        fleet("demo")
        fleet("push", storage.url)
        note_new_session("held")

    reports = []
    job = yaml.safe_load((ROOT / "deploy/kubernetes/audit-job.yaml").read_text())
    for index in range(job["spec"]["completions"]):
        with start_pod(storage, "audit-job.yaml", objects, variables={"JOB_COMPLETION_INDEX": str(index)}) as container:
            share = list(map(json.loads, container.stdout))
            assert container.wait() == (3 if any(report["verdict"] == "unproven" for report in share) else 0)
        reports += share
    assert sorted((report["session"], report["verdict"]) for report in reports) == sorted(expected.items())
    assert Counter(report["origin"] for report in reports) == {"observed": 1, "contained": 4, "confined": 4}
