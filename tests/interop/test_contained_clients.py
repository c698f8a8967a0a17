"""Real clients in a sandbox, as an unprivileged user: they reach a granted mock over HTTPS, and nothing else."""

import base64
import gzip
import hashlib
import io
import json
import os
import subprocess
import tarfile
import zipfile

import pytest
from contained import ADDRESS, SYSTEM_PATH, internet

GRANTED = "packages.example.com"
OTHER = "other.example.com"
TOKEN = "real-token-7Qx93kLm2ZtFake0pw"
# With a secret, every response is searched for it.
SPEC = f"""
[process]
folders = [{{ path = ".", writable = true }}]
hosts = ["{GRANTED}"]
secrets.TOKEN = {{ env = "TOKEN", hosts = ["{GRANTED}"], header = "authorization" }}
"""
MEGABYTE = os.urandom(1 << 20)


def wheel():
    files = {
        "greeting.py": "print('hello')",
        "greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
        "greeting-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greeting-1.0.dist-info/RECORD": "",
    }
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return packed.getvalue()


def tarball():
    files = {"package.json": b'{"name": "greeting", "version": "1.0.0"}', "index.js": b"console.log('hello')"}
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(packed.getvalue())


def packages():
    python, node = wheel(), tarball()
    name = "greeting-1.0-py3-none-any.whl"
    link = f'<a href="/moved/{name}#sha256={hashlib.sha256(python).hexdigest()}">{name}</a>'
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(node).digest()).decode()
    dist = {"tarball": f"https://{GRANTED}/greeting.tgz", "integrity": integrity}
    versions = {"1.0.0": {"name": "greeting", "version": "1.0.0", "dist": dist}}
    listing = {"name": "greeting", "dist-tags": {"latest": "1.0.0"}, "versions": versions}
    return {
        "/hello": (200, {"content-type": "text/plain"}, b"hello\n"),
        "/large": (200, {"content-type": "application/octet-stream"}, [MEGABYTE] * 200),
        "/simple/greeting/": (200, {"content-type": "text/html"}, link.encode()),
        f"/moved/{name}": (302, {"location": f"/{name}"}, b""),
        f"/{name}": (200, {"content-type": "application/octet-stream"}, python),
        "/greeting": (200, {"content-type": "application/json"}, json.dumps(listing).encode()),
        "/greeting.tgz": (200, {"content-type": "application/octet-stream"}, node),
    }


def git_backend(root, request):
    path, _, query = request.path.partition("?")
    env = {
        "PATH": SYSTEM_PATH,
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "REMOTE_USER": "test",
        "REQUEST_METHOD": request.method,
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "CONTENT_TYPE": request.headers.get("content-type", ""),
        "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
    }
    output = subprocess.run(["git", "http-backend"], env=env, input=request.body, capture_output=True, check=True)
    head, _, body = output.stdout.partition(b"\r\n\r\n")
    return 200, dict(line.split(": ", 1) for line in head.decode().split("\r\n")), [body]


@pytest.fixture
def net(tmp_path):
    script = """git init -qb main first && cd first && echo hello >greeting && git add . &&
        git -c user.name=test -c user.email=test@example.com commit -qm first && git clone -q --bare . ../repo.git"""
    subprocess.run(["sh", "-c", script], cwd=tmp_path, env={"PATH": SYSTEM_PATH}, check=True)
    files = packages()

    def mock(request):
        if not request.path.startswith("/repo.git/"):
            return files.get(request.path, (404, {}, b""))
        if request.headers.get("authorization") != "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode():
            return 401, {"www-authenticate": 'Basic realm="git"'}, b""
        return git_backend(tmp_path, request)

    with internet([GRANTED, OTHER], mock) as net:
        net.env["TOKEN"] = TOKEN
        (net.folder / "spec.toml").write_text(SPEC)
        yield net


def contain(net, script, status=0):
    return net("record", "--spec", "spec.toml", "--", "sh", "-ec", script, status=status)


def prove(net):
    for command, verdict in [("verify", "intact"), ("audit", "held")]:
        assert [report["verdict"] for report in net.json_lines(command, "last", "--json")] == [verdict]


# Python 3.13 and later set this flag by themselves.
STRICT_PYTHON = """import ssl, urllib.request
tls = ssl.create_default_context()
tls.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen("https://HOST/hello", context=tls).read().decode(), end="")"""
NODE = """fetch("https://HOST/hello").then(async (reply) => {
    process.stdout.write(await reply.text());
    process.exitCode = reply.ok ? 0 : 1;
})"""
CLIENTS = {
    "curl": "curl -sSf https://HOST/hello",
    "git": "git clone -q https://me:$TOKEN@HOST/repo.git /tmp/repo; cat /tmp/repo/greeting",
    "pip": "python3 -m pip -q install --index-url https://HOST/simple --target /tmp/p greeting; python3 /tmp/p/greeting.py",
    # npm does not wait for its look for a newer npm, which would then be on the record as abandoned.
    "npm": "cd /tmp; npm install --silent --no-update-notifier --registry https://HOST greeting; node node_modules/greeting",
    "python": f"python3 -c '{STRICT_PYTHON}'",
    "node": f"node -e '{NODE}'",
}


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_reaches_the_granted_host_and_no_other(net, client):
    script = "if env | grep -i _proxy=; then exit 9; fi; " + CLIENTS[client]
    assert contain(net, script.replace("HOST", GRANTED)).stdout == "hello\n"
    requests = net.steps("last", "http")
    assert [step["outcome"] for step in requests] == ["ok"] * len(net.requests)
    assert all(step["facts"]["addresses"] == [f"{ADDRESS}:443"] for step in requests)
    prove(net)

    net.requests.clear()
    for host in [OTHER, ADDRESS]:
        # Outside the sandbox, the mock does answer there.
        assert net.run("curl", "-sS", f"http://{host}/hello").stdout == "hello\n"
        assert net.requests.pop().host == host
        assert contain(net, script.replace("HOST", host), status=None).returncode != 0
        assert {step["code"] for step in net.steps("last", "http")} == {"not-granted"}
        assert net.requests == []
        prove(net)


def test_git_pushes_with_a_token_that_it_never_holds(net, tmp_path):
    # A pack of this size is sent in chunks.
    (net.folder / "large").write_bytes(MEGABYTE + os.urandom(1 << 20))
    script = f"""git clone -q https://me:$TOKEN@{GRANTED}/repo.git repo; cd repo; cp ../large .; git add .
        git -c user.name=test -c user.email=test@example.com commit -qm second; git push -q; cat .git/config"""
    assert TOKEN not in contain(net, script).stdout
    pushed = subprocess.check_output(["git", "-C", tmp_path / "repo.git", "show", "main:large"])
    assert pushed == (net.folder / "large").read_bytes()
    assert net.steps("last", "http")[-1]["facts"]["secrets"]
    assert TOKEN not in net("log", "last", "--all", "--full").stdout
    prove(net)


def test_a_secret_is_not_sent_without_tls_and_a_granted_name_hides_no_other_host(net):
    contain(net, f'curl -sSf http://{GRANTED}/hello -H "authorization: $TOKEN"')
    assert net.requests.pop().headers["authorization"] == "sk-verbatim-placeholder-token"
    for name, header in [(GRANTED, OTHER), (OTHER, GRANTED)]:
        contain(net, f"curl -sf https://{name}/hello -H 'host: {header}'", status=22)
    assert net.requests == []


def test_a_granted_name_at_a_private_address_is_refused(net):
    (net.folder / "spec.toml").write_text('[process]\nhosts = ["private.example.com"]')
    with open(net.binary.parents[1] / "hosts", "a") as hosts:
        hosts.write("127.0.0.1 private.example.com\n")
    assert contain(net, "curl -s -o /dev/null -w '%{http_code}' https://private.example.com/").stdout == "403"
    assert [step["code"] for step in net.steps("last", "http")] == ["blocked-address"]


SOCKETS = rf"""import select, socket
own = socket.create_server(("127.0.0.1", 8080))
socket.create_connection(own.getsockname()).close()

idle = [socket.create_connection(("{GRANTED}", 80)) for _ in range(300)]
last = idle.pop()
last.sendall(b"GET /hello HTTP/1.1\r\nhost: {GRANTED}\r\n\r\n")
print("answered" if select.select([last], [], [], 0.5)[0] else "waits")
for connection in idle:
    connection.close()
print(last.recv(12).decode())"""


def test_connections_past_the_limit_wait_and_other_ports_are_the_processes_own(net):
    (net.folder / "sockets.py").write_text(SOCKETS)
    assert contain(net, "python3 sockets.py").stdout == "waits\nHTTP/1.1 200\n"
    assert [step["target"] for step in net.steps("last", "socket")] == ["tcp connect 198.18.0.1:80"]


def test_a_lookup_over_tcp_is_answered_inside_and_recorded(net):
    assert contain(net, f"RES_OPTIONS=use-vc getent ahosts {OTHER}").stdout.split()[0] == "198.18.0.1"
    assert [step["target"] for step in net.steps("last", "dns")] == [OTHER]


def test_a_download_of_200_megabytes_streams_in_bounded_memory(net):
    script = f"curl -sSf https://{GRANTED}/large | sha256sum"
    command = net.command(net.binary, "record", "--spec", "spec.toml", "--", "sh", "-c", script)
    # A child's peak counts the memory of the process that forked it, so a small one does that.
    peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:]); print(r.getrusage(-1).ru_maxrss)"
    output = subprocess.check_output(
        ["python3", "-c", peak, *command], env=net.env, stdin=subprocess.DEVNULL, text=True
    )
    digest, _, kilobytes = output.split()
    assert digest == hashlib.sha256(MEGABYTE * 200).hexdigest()
    assert int(kilobytes) < 100_000
    prove(net)
