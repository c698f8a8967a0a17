"""httpx and httpx2, through the pools of httpcore and httpcore2."""

import functools
from types import ModuleType
from typing import Any

from ..allowed import authority
from ..server import HOST
from ..session import proxy_for
from ..sockets import check_connection

DEFAULT_PORTS = {b"http": 80, b"https": 443, b"ws": 80, b"wss": 443}


def install(core: ModuleType) -> None:
    send = core.ConnectionPool.handle_request
    send_async = core.AsyncConnectionPool.handle_async_request

    @functools.wraps(send)
    def handle_request(pool: Any, request: Any) -> Any:
        if proxied := _proxied(core, pool, request):
            return core.HTTPConnection(proxied.url.origin).handle_request(proxied)
        return send(pool, request)

    @functools.wraps(send_async)
    async def handle_async_request(pool: Any, request: Any) -> Any:
        if proxied := _proxied(core, pool, request):
            return await core.AsyncHTTPConnection(proxied.url.origin).handle_async_request(proxied)
        return await send_async(pool, request)

    core.ConnectionPool.handle_request = handle_request
    core.AsyncConnectionPool.handle_async_request = handle_async_request


def _proxied(core: ModuleType, pool: Any, request: Any) -> Any:
    """The request for the server, or None if it goes its own way."""
    url = request.url
    if url.scheme not in DEFAULT_PORTS or pool._uds:
        return None
    host = url.host.decode()
    port = url.port or DEFAULT_PORTS[url.scheme]
    if any(name.lower() == b"upgrade" for name, _ in request.headers):
        check_connection(host, port)
        return None
    proxy = proxy_for(host, port)
    if proxy is None:
        return None
    target = b"%s://%s%s" % (url.scheme, authority(host, url.port).encode(), url.target)
    headers = [header for header in request.headers if header[0].lower() not in {b"connection", b"proxy-authorization"}]
    # Each request has a connection of its own, so none outlives its test or its event loop.
    headers += [(b"Connection", b"close"), (b"Proxy-Authorization", proxy.authorization.encode())]
    return core.Request(
        request.method,
        core.URL(scheme=b"http", host=HOST, port=proxy.port, target=target),
        headers=headers,
        content=request.stream,
        extensions={name: value for name, value in request.extensions.items() if name != "target"},
    )
