"""Sends each HTTP library's requests to the server, as proxy requests that name the real URL.

Each library is wrapped beneath its redirects, cookies and retries, so it keeps its own view of the URL. It is wrapped
above its pool, so no connection from before the test is used. Outside a session the wrappers change nothing.
"""

from ..imports import when_imported
from . import aiohttp, http_client, httpcore


def install() -> None:
    http_client.install()
    when_imported(
        {
            "aiohttp": aiohttp.install,
            "httpcore": httpcore.install,
            "httpcore2": httpcore.install,
            "urllib3.connection": http_client.install_urllib3,
        }
    )
