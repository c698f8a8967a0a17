"""Real clients under `record --intercept` and behind a proxy, in a network that has only the test's own servers."""

import hashlib
import hmac
import json
import re
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest
from conftest import TOOLS
from contained import from_scripted, internet
from scripted import following

HOST = "api.example.com"
RECORD = ["record", "--intercept", "-o", "run.vbj"]
AGENTS = Path(__file__).parent / "agents"
GO = """package main
import ("io"; "net/http"; "os")
func main() { reply, err := http.Get(os.Args[1]); if err != nil { panic(err) }; io.Copy(os.Stdout, reply.Body) }
"""
AIOHTTP = """import aiohttp, asyncio
async def main():
    async with aiohttp.ClientSession() as session, session.get('URL') as reply:
        print(await reply.text())
asyncio.run(main())
"""
NODE_GET = """const get = (url) => require(url.protocol.slice(0, -1)).get(url, OPTIONS, (reply) =>
    reply.headers.location ? get(new URL(reply.resume().headers.location, url)) : reply.pipe(process.stdout));
get(new URL('URL'))"""
CLIENTS = {
    "curl": ["curl", "-sSL", "URL"],
    "httpx": ["python3", "-c", "import httpx2; print(httpx2.get('URL', follow_redirects=True, timeout=None).text)"],
    "requests": ["python3", "-c", "import requests; print(requests.get('URL').text)"],
    "urllib": ["python3", "-c", "import urllib.request as r; print(r.urlopen('URL').read().decode())"],
    "aiohttp": ["python3", "-c", AIOHTTP],
    "node-fetch": ["node", "-e", "fetch('URL').then((reply) => reply.text()).then(console.log)"],
    "node-https": ["node", "-e", NODE_GET.replace("OPTIONS", "{}")],
    "node-own-agent": ["node", "-e", NODE_GET.replace("OPTIONS", "{agent: false}")],
    "go": ["./get", "URL"],
}


def pages(request):
    return (302, {"location": "/new"}, b"") if request.path == "/old" else (200, {}, b"hello")


def with_tools(net):
    # The unprivileged user may be unable to reach the interpreter that made the environment, so the system's runs.
    net.env["PYTHONPATH"] = str(net.tools / next(TOOLS.glob("venv/lib/*/site-packages")).relative_to(TOOLS))
    for name in ["front.py", "bedrock_client.py"]:
        shutil.copy(AGENTS / name, net.folder)


def replays(net, command, stdout, **options):
    sent = len(net.requests)
    for flags in [[], ["--no-sandbox"]]:
        done = net("replay", "run.vbj", *flags, "--", *command, **options)
        assert done.stdout == stdout and "matched" in done.stderr
    assert len(net.requests) == sent


@pytest.mark.parametrize("client", CLIENTS)
def test_a_client_is_recorded_and_replayed_through_a_redirect(client):
    with internet([HOST], pages) as net:
        with_tools(net)
        if client == "go":
            (net.folder / "get.go").write_text(GO)
            net.run("go", "build", "get.go")
        for scheme in ["https", "http"]:
            (net.folder / "run.vbj").unlink(missing_ok=True)
            command = [word.replace("URL'", f"{scheme}://{HOST}/old'") for word in CLIENTS[client]]
            command = [f"{scheme}://{HOST}/old" if word == "URL" else word for word in command]
            recorded = net(*RECORD, "--", *command)
            assert recorded.stdout.strip() == "hello" and "2 other requests" in recorded.stderr
            assert f"{scheme}://{HOST}/new" in net("log", "run.vbj").stdout
            replays(net, command, recorded.stdout)


def test_git_clones_through_the_proxy():
    def files(request):
        path = net.folder / "source/.git" / request.path.split("?")[0].removeprefix("/source/")
        return (200, {}, path.read_bytes()) if path.is_file() else (404, {}, b"")

    with internet([HOST], files) as net:
        commit = "git -c user.name=a -c user.email=a@example.com commit -qm first"
        net.run(
            "sh", "-ec", f"git init -q source; cd source; echo hello >a; git add a; {commit}; git update-server-info"
        )
        command = ["sh", "-ec", f"rm -rf copy; git clone -q https://{HOST}/source copy; cat copy/a"]
        assert net(*RECORD, "--", *command).stdout == "hello\n"
        replays(net, command, "hello\n")


def test_an_sdk_keeps_its_own_url_and_key_and_replays_with_no_key():
    key = "sk-real-0123456789abcdef"
    ask = "import openai; print(openai.OpenAI().responses.create(model='m', input='Capital?').output_text)"
    with internet(["api.openai.com"], from_scripted(following(["Bern"]))) as net:
        with_tools(net)
        assert net(*RECORD, "--", "python3", "-c", ask, env={"OPENAI_API_KEY": key}).stdout == "Bern\n"
        assert net.requests[0].headers["authorization"] == f"Bearer {key}"
        assert [step["text"] for step in net.steps("run.vbj", "model")] == ["Bern"]
        assert key not in net("log", "run.vbj", "--json", "--full").stdout
        replays(net, ["python3", "-c", ask], "Bern\n")


AWS = {
    "AWS_ACCESS_KEY_ID": "AKIAMADEUP7QX93KLM2Z",
    "AWS_SECRET_ACCESS_KEY": "made/up7Qx93kLm2ZtFake0pw7Qx93kLm2ZtFake",
    "AWS_SESSION_TOKEN": "madeUpSession7Qx93kLm2ZtFake0pw",
}


def bedrock(request):
    """Checks a signature of version 4 as AWS describes it, with no help from the SDK."""
    pattern = r"AWS4-HMAC-SHA256 Credential=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    scope, names, given = re.fullmatch(pattern, request.headers["authorization"]).groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    canonical = [request.method, quote(request.path), "", headers, names, hashlib.sha256(request.body).hexdigest()]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    signed = f"AWS4{AWS['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in [*scope.split("/"), f"AWS4-HMAC-SHA256\n{request.headers['x-amz-date']}\n{scope}\n{digest}"]:
        signed = hmac.digest(signed, part.encode(), "sha256")
    if signed.hex() != given:
        return 403, {"x-amzn-errortype": "InvalidSignatureException"}, b"{}"
    reply = {"output": {"message": {"role": "assistant", "content": [{"text": "Bern"}]}}, "stopReason": "end_turn"}
    return 200, {"content-type": "application/json"}, json.dumps(reply).encode()


@pytest.mark.parametrize("source", ["variables", "file"])
def test_bedrocks_signed_requests_pass_and_replay_with_no_credentials(source):
    command = ["python3", "bedrock_client.py"]
    with internet(["bedrock-runtime.us-east-1.amazonaws.com"], bedrock) as net:
        with_tools(net)
        net.env["AWS_EC2_METADATA_DISABLED"] = "true"
        wrong = net("record", "--intercept", "--", *command, env=AWS | {"AWS_SECRET_ACCESS_KEY": "wrong"}, status=1)
        assert "InvalidSignatureException" in wrong.stderr
        (net.folder / "keys").write_text("[default]\n" + "".join(f"{name.lower()}={AWS[name]}\n" for name in AWS))
        credentials = AWS if source == "variables" else {"AWS_SHARED_CREDENTIALS_FILE": "keys"}
        assert net(*RECORD, "--", *command, env=credentials).stdout == "Bern\n"
        recorded = net("log", "run.vbj", "--json", "--full").stdout
        assert not any(value in recorded for value in [*AWS.values(), net.requests[-1].headers["authorization"][-64:]])
        replays(net, command, "Bern\n")


def test_credentials_that_aws_issues_are_masked():
    key_id, secret, token = AWS.values()
    fields = {"AccessKeyId": key_id, "SecretAccessKey": secret}
    xml = "".join(f"<{name}>{value}</{name}>" for name, value in (fields | {"SessionToken": token}).items())

    def issue(request):
        if request.method == "POST":
            return 200, {"content-type": "text/xml"}, xml.encode()
        return 200, {"content-type": "text/plain"}, json.dumps(fields | {"Token": token}).encode()

    with internet([HOST], issue) as net:
        script = f"curl -s -d Action=AssumeRole https://{HOST}/; curl -s http://{HOST}/iam/security-credentials/role"
        assert net(*RECORD, "--", "sh", "-c", script).stdout.count(secret) == 2
        recorded = net("log", "run.vbj", "--json", "--full").stdout
        assert "SecretAccessKey" in recorded and not any(value in recorded for value in AWS.values())


@pytest.mark.parametrize("kind", ["proxy", "socks"])
def test_a_recording_works_behind_the_users_proxy(kind):
    behind = "behind.example.com"
    with internet([HOST, behind], pages) as net:
        with_tools(net)
        for flags, url in [([], "$OPENAI_BASE_URL/new"), (["--intercept"], f"https://{behind}/new")]:
            command = [net.binary, "record", *flags, "--", "sh", "-c", f"curl -sS {url}"]
            done = net.run("python3", "front.py", kind, *command, env={"OPENAI_BASE_URL": f"https://{behind}"})
            assert done.stdout == "hello" and f"asked for {behind}" in done.stderr
            assert "proxy-password" not in net("log", "last", "--json", "--full").stdout


def test_a_server_on_loopback_is_trusted_only_if_the_user_trusts_it():
    with internet([HOST], pages) as net:
        with_tools(net)
        command = ["python3", "front.py", "tls", net.binary, "record", "--intercept", "--", "curl", "-sS"]
        assert net.run(*command, "https://localhost:8443/", env={"CURL_CA_BUNDLE": "own.pem"}).stdout == "hello"
        assert "TLS with localhost failed" in net.run(*command, "https://localhost:8443/").stdout
        wrong_name = net.run(*command, "https://127.0.0.1:8443/", env={"CURL_CA_BUNDLE": "own.pem"})
        assert "TLS with 127.0.0.1 failed" in wrong_name.stdout
        distrustful = net.run(*command, "--cacert", "own.pem", "https://localhost:8443/", status=60)
        assert "did not accept the certificate" in distrustful.stderr


TUNNEL = """import base64, http.client, os, ssl, sys, urllib.parse
proxy = urllib.parse.urlsplit(os.environ['HTTPS_PROXY'])
login = base64.b64encode(f'{proxy.username}:{proxy.password}'.encode()).decode()
connection = http.client.HTTPConnection(proxy.hostname, proxy.port)
connection.set_tunnel('localhost', 8443, {'proxy-authorization': f'Basic {login}'})
connection.connect()
context = ssl.create_default_context()
context.set_alpn_protocols(sys.argv[1:])
stream = context.wrap_socket(connection.sock, server_hostname='localhost')
stream.sendall(b'a001 noop\\r\\n')
print(stream.recv(100), stream.getpeercert()['subject'])
"""


@pytest.mark.parametrize(("protocols", "subject"), [(["h2"], "own"), ([], "Verbatim")])
def test_another_protocol_inside_tls_is_passed_on_and_noted(protocols, subject):
    with internet([HOST], pages) as net:
        with_tools(net)
        command = [net.binary, *RECORD, "--", "python3", "-c", TUNNEL, *protocols]
        done = net.run("python3", "front.py", "tls", *command, env={"SSL_CERT_FILE": "own.pem"})
        assert "a001 noop" in done.stdout and f"'{subject}'" in done.stdout and "is not recorded" in done.stderr
        assert [step["outcome"] for step in net.steps("run.vbj", "socket")] == ["incomplete"]
