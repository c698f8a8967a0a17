"""`front.py proxy|socks|tls COMMAND...` runs a command beside a server on loopback, and prints what that server was asked.

`proxy` and `socks` are the user's own proxy, which alone knows where `behind.example.com` is. `tls` answers every line
with the same line, under a certificate in `own.pem` that signs itself.
"""

import base64
import os
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import suppress
from io import BufferedReader
from socketserver import StreamRequestHandler, ThreadingTCPServer

LOGIN = b"me:proxy-password-7Qx93"
TLS_PORT = 8443


class Proxy(StreamRequestHandler):
    def handle(self) -> None:
        host = self.read_socks() if sys.argv[1] == "socks" else self.read_connect()
        print("asked for", host, file=sys.stderr, flush=True)
        with socket.create_connection(("api.example.com", 443)) as server:
            threading.Thread(target=copy, args=[server, self.connection], daemon=True).start()
            copy(self.connection, server)

    def read_connect(self) -> str:
        head = list(iter(self.rfile.readline, b"\r\n"))
        assert any(base64.b64encode(LOGIN) in line for line in head)
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        return head[0].split()[1].decode().removesuffix(":443")

    def read_socks(self) -> str:
        def field(skipped: int = 0) -> bytes:
            return self.rfile.read(self.rfile.read(skipped + 1)[-1])

        assert 2 in field(1)
        self.wfile.write(b"\5\2")
        assert field(1) + b":" + field() == LOGIN
        self.wfile.write(b"\1\0")
        host = field(4).decode()
        self.rfile.read(2)
        self.wfile.write(b"\5\0\0\1" + bytes(6))
        return host


def copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)


class Echo(StreamRequestHandler):
    def handle(self) -> None:
        with suppress(OSError), TLS.wrap_socket(self.connection, server_side=True) as stream:
            lines: BufferedReader = stream.makefile("rb")
            line = lines.readline()
            if line.endswith(b" HTTP/1.1\r\n"):
                list(iter(lines.readline, b"\r\n"))
                line = b"HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello"
            stream.sendall(line)


if sys.argv[1] == "tls":
    make = "req -x509 -newkey rsa:2048 -nodes -keyout own.key -out own.pem -subj /CN=own"
    subprocess.run(
        ["openssl", *make.split(), "-addext", "subjectAltName=DNS:localhost"], capture_output=True, check=True
    )
    TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    TLS.load_cert_chain("own.pem", "own.key")
    front = ThreadingTCPServer(("127.0.0.1", TLS_PORT), Echo, bind_and_activate=False)
    front.allow_reuse_address = True
    front.server_bind()
    front.server_activate()
else:
    front = ThreadingTCPServer(("127.0.0.1", 0), Proxy)
    name, scheme = ("ALL_PROXY", "socks5h") if sys.argv[1] == "socks" else ("HTTPS_PROXY", "http")
    os.environ[name] = f"{scheme}://{LOGIN.decode()}@127.0.0.1:{front.server_address[1]}"
front.daemon_threads = True
threading.Thread(target=front.serve_forever, daemon=True).start()
sys.exit(subprocess.call(sys.argv[2:]))
