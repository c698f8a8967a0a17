"""Sends each HTTP library's requests to the server, as proxy requests that name the real URL.

Each library is wrapped beneath its redirects, cookies and retries, so it keeps its own view of the URL. It is wrapped
above its pool, so no connection from before the test is used. Outside a session the wrappers change nothing.
"""

import importlib
import importlib.util

from . import aiohttp, http_client, httpcore


def install() -> None:
    http_client.install()
    # One name can be an alias of the other.
    for module in {importlib.import_module(name) for name in ["httpcore", "httpcore2"] if _is_installed(name)}:
        httpcore.install(module)
    if _is_installed("urllib3"):
        http_client.install_urllib3(importlib.import_module("urllib3.connection"))
    if _is_installed("aiohttp"):
        aiohttp.install(importlib.import_module("aiohttp"))


def _is_installed(name: str) -> bool:
    return importlib.util.find_spec(name) is not None
