"""`http.client`, and with it urllib, urllib3, requests and botocore."""

import functools
import http.client
import socket
import weakref
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from ..allowed import authority
from ..server import HOST
from ..session import Proxy, current, proxy_for
from ..threads import is_left_behind

# The proxy that each connection's socket leads to, or None if its latest request went to its own host.
_routes: weakref.WeakKeyDictionary[Any, Proxy | None] = weakref.WeakKeyDictionary()


def install() -> None:
    _wrap_putrequest(http.client.HTTPConnection)
    _wrap_connect(http.client.HTTPConnection)
    _wrap_connect(http.client.HTTPSConnection)


def install_urllib3(connection: ModuleType) -> None:
    _wrap_connect(connection.HTTPConnection)
    _wrap_connect(connection.HTTPSConnection)


def disconnect() -> None:
    """Closes the sockets to the server, so that pools connect anew after a session."""
    for connection, proxy in list(_routes.items()):
        if proxy and connection.sock:
            connection.close()
    _routes.clear()


def _wrap_connect(kind: Any) -> None:
    original = kind.connect

    @functools.wraps(original)
    def connect(connection: Any) -> None:
        is_direct = connection in _routes and _routes[connection] is None
        if not is_direct and (proxy := proxy_for(*_destination(connection))):
            _open(connection, proxy)
        else:
            original(connection)

    kind.connect = connect


def _wrap_putrequest(kind: Any) -> None:
    original = kind.putrequest

    @functools.wraps(original)
    def putrequest(connection: Any, method: str, url: str, *arguments: Any, **keywords: Any) -> None:
        if current() is None and not is_left_behind():
            original(connection, method, url, *arguments, **keywords)
            return
        absolute = _absolute(connection, url)
        parts = urlsplit(absolute)
        proxy = proxy_for(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
        if _routes.get(connection) is not proxy:
            _close_socket(connection)
        _routes[connection] = proxy
        if proxy is None:
            original(connection, method, url, *arguments, **keywords)
            return
        if connection.sock is None:
            _open(connection, proxy)
        original(connection, method, absolute, *arguments, **keywords)
        connection.putheader("Proxy-Authorization", proxy.authorization)

    kind.putrequest = putrequest


def _destination(connection: Any) -> tuple[str, int]:
    if connection._tunnel_host:
        return connection._tunnel_host.strip("[]"), connection._tunnel_port or connection.default_port
    return connection.host.strip("[]"), connection.port or connection.default_port


def _absolute(connection: Any, url: str) -> str:
    # A request for the user's own proxy is absolute already.
    if url.startswith(("http://", "https://")):
        return url
    host, port = _destination(connection)
    scheme = "https" if connection.default_port == 443 else "http"
    name = authority(host.encode("idna").decode(), None if port == connection.default_port else port)
    return f"{scheme}://{name}{url or '/'}"


def _open(connection: Any, proxy: Proxy) -> None:
    _close_socket(connection)
    is_given = connection.timeout is None or isinstance(connection.timeout, int | float)
    timeout = connection.timeout if is_given else socket.getdefaulttimeout()
    connection.sock = socket.create_connection((HOST, proxy.port), timeout)
    connection.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The server checks the host's certificate. Without this, urllib3 would warn that nobody had.
    connection.is_verified = True
    _routes[connection] = proxy


def _close_socket(connection: Any) -> None:
    # `connection.close()` would also make urllib3 forget the request that it has begun.
    if connection.sock:
        connection.sock.close()
        connection.sock = None
