"""The manifests in deploy/kubernetes against a real API server. It has no node, so no pod runs."""

import json
import subprocess
import time
import uuid
from contextlib import ExitStack, contextmanager

import pytest
import yaml
from conftest import ROOT
from contained import ADDRESS, internet

MANIFESTS = ROOT / "deploy/kubernetes"
# The strictest Pod Security level that each file meets.
LEVELS = {"audit-job.yaml": "restricted", "contained-pod.yaml": "privileged", "observed-pod.yaml": "restricted"}
TOKEN = "a-token-for-tests"
# The ports are free, since the network namespace is the test's own.
STORAGE = "http://127.0.0.1:2379"
API = "https://127.0.0.1:6443"


class Cluster:
    def __init__(self, net, folder):
        self.net = net
        self.folder = folder

    def request(self, path, body=None):
        """The status and the text of the answer. Status 0 means that none came."""
        curl = ["curl", "--silent", "--write-out", "\n%{http_code}", "--cacert", self.folder / "apiserver.crt"]
        curl += ["--max-time", "120", "--header", f"Authorization: Bearer {TOKEN}"]
        if body is not None:
            curl += ["--header", "Content-Type: application/yaml", "--data-raw", body]
        text, _, status = self.net.run(*curl, f"{API}{path}", status=None).stdout.rpartition("\n")
        return int(status), text

    def create(self, namespace, text):
        """Sends one object as it is written, under strict validation."""
        document = yaml.safe_load(text)
        group = "api" if document["apiVersion"] == "v1" else "apis"
        scope = f"namespaces/{namespace}/" if namespace else ""
        path = f"/{group}/{document['apiVersion']}/{scope}{document['kind'].lower()}s?fieldValidation=Strict"
        status, answer = self.request(path, text)
        return status, json.loads(answer)

    def namespace(self, level):
        """A new namespace that enforces this level, with the account that a controller would give it."""
        name = uuid.uuid4().hex
        labels = {"pod-security.kubernetes.io/enforce": level}
        for scope, kind, metadata in [
            (None, "Namespace", {"name": name, "labels": labels}),
            (name, "ServiceAccount", {"name": "default"}),
        ]:
            status, answer = self.create(scope, json.dumps({"apiVersion": "v1", "kind": kind, "metadata": metadata}))
            assert status == 201, answer
        return name

    def refusals(self, level, text):
        """Creates a file's objects, and a Job's pod as its controller would. Gives the messages of those refused."""
        namespace = self.namespace(level)
        objects = text.split("\n---\n")
        for job in (document for document in yaml.safe_load_all(text) if document["kind"] == "Job"):
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": job["metadata"]} | job["spec"]["template"]
            objects.append(json.dumps(pod))
        answers = [self.create(namespace, each) for each in objects]
        return [answer["message"] for status, answer in answers if status != 201]


@contextmanager
def running(net, log, name, *options):
    command = net.command(net.tools / "kubernetes/bin" / name, *options)
    with subprocess.Popen(command, env=net.env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def cluster():
    with ExitStack() as stack:
        net = stack.enter_context(internet([], lambda request: (404, {}, b"")))
        # Each command changes the owner of all that is in the user's home, where a server's files would come and go.
        folder = net.home.with_name("cluster")
        folder.mkdir()
        folder.chmod(0o777)
        key = folder / "accounts.key"
        net.run("openssl", "genrsa", "-out", key, "2048")
        net.run("sh", "-c", f"echo {TOKEN},tester,1,system:masters > {folder}/tokens.csv")
        etcd = [f"--data-dir={folder}/etcd", f"--listen-client-urls={STORAGE}", f"--advertise-client-urls={STORAGE}"]
        api = [f"--etcd-servers={STORAGE}", f"--cert-dir={folder}", f"--token-auth-file={folder}/tokens.csv"]
        api += ["--bind-address=127.0.0.1", f"--advertise-address={ADDRESS}", "--service-cluster-ip-range=10.0.0.0/24"]
        api += [f"--service-account-{option}={key}" for option in ("key-file", "signing-key-file")]
        api += [f"--service-account-issuer={API}"]
        log = stack.enter_context(open(folder / "log", "w"))
        deadline = time.monotonic() + 600

        def start(name, options, is_ready):
            process = stack.enter_context(running(net, log, name, *options))
            while not is_ready():
                assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()[-3000:]
                time.sleep(0.2)

        cluster = Cluster(net, folder)
        start("etcd", etcd, lambda: net.run("curl", "--fail", f"{STORAGE}/health", status=None).returncode == 0)
        start("kube-apiserver", api, lambda: cluster.request("/readyz")[0] == 200)
        yield cluster


@pytest.mark.parametrize("name", sorted(path.name for path in MANIFESTS.iterdir()))
def test_each_manifest_is_accepted_at_the_security_level_that_it_names(cluster, name):
    text = (MANIFESTS / name).read_text()
    assert f"`{LEVELS[name]}` Pod Security level" in text
    assert cluster.refusals(LEVELS[name], text) == []


@pytest.mark.parametrize(
    "name, level, old, new, message",
    [
        ("observed-pod.yaml", "restricted", "readOnly:", "readonly:", "unknown field"),
        ("observed-pod.yaml", "restricted", "  containers:", "  restartPolicy: Never\n  containers:", "already set"),
        ("observed-pod.yaml", "restricted", "name: home, emptyDir", "name: other, emptyDir", 'Not found: "home"'),
        ("audit-job.yaml", "restricted", "completionMode: Indexed", "completionMode: NonIndexed", "requires indexed"),
        ("audit-job.yaml", "restricted", "runAsNonRoot: true", "runAsNonRoot: false", "violates PodSecurity"),
        ("contained-pod.yaml", "privileged", "hostUsers: false", "hostUsers: true", "`hostUsers` must be false"),
    ],
)
def test_a_broken_manifest_is_refused(cluster, name, level, old, new, message):
    text = (MANIFESTS / name).read_text()
    [refusal] = cluster.refusals(level, text.replace(old, new))
    assert message in refusal


def test_the_baseline_level_refuses_the_contained_pod(cluster):
    [refusal] = cluster.refusals("baseline", (MANIFESTS / "contained-pod.yaml").read_text())
    assert "violates PodSecurity" in refusal and "seccompProfile" in refusal
