"""aiohttp, which the SDKs of OpenAI, Anthropic and Google can also use."""

import functools
from types import ModuleType
from typing import Any

from ..server import HOST
from ..session import proxy_for
from ..sockets import check_connection


def install(aiohttp: ModuleType) -> None:
    original = aiohttp.TCPConnector.connect

    @functools.wraps(original)
    async def connect(connector: Any, req: Any, *arguments: Any, **keywords: Any) -> Any:
        if "Upgrade" in req.headers:
            check_connection(req.url.raw_host, req.url.port)
        elif proxy := proxy_for(req.url.raw_host, req.url.port):
            # The proxy is part of the pool's key, so these connections never mix with live ones.
            req.update_proxy(req.url.build(scheme="http", host=HOST, port=proxy.port), None, None)
            req.headers["Proxy-Authorization"] = proxy.authorization
            # Otherwise aiohttp would ask for a tunnel, and then for a certificate that it trusts.
            req.is_ssl = lambda: False
        return await original(connector, req, *arguments, **keywords)

    aiohttp.TCPConnector.connect = connect
