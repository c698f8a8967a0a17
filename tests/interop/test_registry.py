"""Components that are pulled from Debian's docker-registry, a real OCI registry."""

import base64
import hashlib
import json
import re
import socket
import ssl
import subprocess
import time
import urllib.request
from contextlib import contextmanager

import pytest
from conftest import ROOT, TOOLS, free_port

LOGIN = base64.b64encode(b"tester:made-up-password").decode()
HTPASSWD = "tester:$2b$04$3GdbBWhpHYg8yEfQXnKVKu23Uc6nm19PSBsqPCQOinfBeGNhTG.Oe\n"
MANIFEST = "application/vnd.oci.image.manifest.v1+json"
READ = json.dumps({"script": json.dumps([{"op": "read", "on": "/notes", "path": "a.txt"}])})


def make_certificate(folder):
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", "/CN=registry", "-addext", "subjectAltName=IP:0.0.0.0"]
    command += ["-addext", "basicConstraints=critical,CA:FALSE", "-keyout", "key.pem", "-out", "certificate.pem"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return {"certificate": str(folder / "certificate.pem"), "key": str(folder / "key.pem")}


@contextmanager
def registry(folder, needs_login, tls):
    port = free_port()
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(folder / "registry")}},
        "http": {"addr": f"127.0.0.1:{port}", "tls": tls or {}},
    }
    if needs_login:
        (folder / "htpasswd").write_text(HTPASSWD)
        config["auth"] = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    (folder / "registry.yml").write_text(json.dumps(config))
    command = [TOOLS / "docker-registry/usr/bin/docker-registry", "serve", folder / "registry.yml"]
    with open(folder / "registry.log", "w") as log, subprocess.Popen(command, stdout=log, stderr=log, env={}) as server:
        try:
            while not is_listening(port):
                assert server.poll() is None, (folder / "registry.log").read_text()
                time.sleep(0.05)
            yield port
        finally:
            server.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def push(url, tls, code):
    """Pushes a component in the CNCF layout, and returns the digest that the registry gives its manifest."""
    context = ssl.create_default_context(cafile=tls and tls["certificate"])
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context))

    def send(method, target, body=b"", media_type="application/octet-stream"):
        headers = {"authorization": f"Basic {LOGIN}", "content-type": media_type}
        with opener.open(urllib.request.Request(target, body, headers, method=method)) as response:
            return response.headers

    def upload(media_type, body):
        digest = f"sha256:{hashlib.sha256(body).hexdigest()}"
        send("PUT", f"{send('POST', f'{url}/blobs/uploads/')['location']}&digest={digest}", body)
        return {"mediaType": media_type, "digest": digest, "size": len(body)}

    layer = upload("application/wasm", code)
    config = json.dumps({"architecture": "wasm", "os": "wasip2", "layerDigests": [layer["digest"]]})
    config = upload("application/vnd.wasm.config.v0+json", config.encode())
    manifest = json.dumps({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": [layer]})
    return send("PUT", f"{url}/manifests/1.0", manifest.encode(), MANIFEST)["docker-content-digest"]


@pytest.mark.parametrize("setup", ["open", "htpasswd", "htpasswd over https"])
def test_a_pulled_component_is_verified_audited_and_replayed_with_the_registry_stopped(verbatim, tmp_path, setup):
    tls = make_certificate(tmp_path) if "https" in setup else None
    (verbatim.folder / "notes").mkdir()
    (verbatim.folder / "notes/a.txt").write_text("a note")

    def call(line, *arguments, status=0):
        spec = f'[tools.probe]\n{line}\nfolders = [{{ path = "notes", at = "/notes" }}]\n'
        (verbatim.folder / "spec.toml").write_text(spec)
        return verbatim("call", "spec.toml", "probe.run", READ, *arguments, status=status)

    with registry(tmp_path, setup != "open", tls) as port:
        # Linux takes 0.0.0.0 for this machine. It is no loopback address, so Verbatim uses HTTPS for it.
        host = f"0.0.0.0:{port}" if tls else f"127.0.0.1:{port}"
        code = (ROOT / "fixtures/components/built/probe.wasm").read_bytes()
        digest = push(f"{'https' if tls else 'http'}://{host}/v2/tools/probe", tls, code)
        tagged = f'component = "oci://{host}/tools/probe:1.0"'
        if tls:
            assert "certificate" in call(tagged, status=2).stderr
            verbatim.env["SSL_CERT_FILE"] = tls["certificate"]
        if setup != "open":
            assert f"docker login {host}" in call(tagged, status=2).stderr
            (tmp_path / ".docker").mkdir()
            (tmp_path / ".docker/config.json").write_text(json.dumps({"auths": {host: {"auth": LOGIN}}}))
        pinned = re.search('component = ".*"', call(tagged, status=2).stderr)[0]
        reference = f"oci://{host}/tools/probe:1.0@{digest}"
        assert pinned == f'component = "{reference}"'
        assert "a note" in call(pinned, "-o", "pulled.vbj").stdout

    assert "a note" in call(pinned, "-o", "kept.vbj").stdout
    for journal in ["pulled.vbj", "kept.vbj"]:
        verbatim.prove(journal)
        assert verbatim.json_lines("audit", journal, "--json")[0]["components"][0]["grants"]["reference"] == reference
    assert "cannot be reached" in call(tagged, status=2).stderr
