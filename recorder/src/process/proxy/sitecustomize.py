"""Python loads this first in an intercepted command. It sends aiohttp's requests through Verbatim's proxy."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

# Importing `typing` would slow the start of every program.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def use_proxy(client: Any) -> None:
    request = client.ClientSession._request

    def through_proxy(session: Any, *arguments: Any, **options: Any) -> Any:
        has_own = options.get("proxy") or getattr(session, "_default_proxy", None)
        if isinstance(session.connector, client.TCPConnector) and not has_own:
            options["proxy"] = os.environ.get("HTTPS_PROXY") or None
        return request(session, *arguments, **options)

    client.ClientSession._request = through_proxy


class AiohttpFinder:
    """Changes aiohttp only if the program imports it."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "aiohttp.client" else None
        if spec:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_change(module: Any) -> None:
                execute(module)
                use_proxy(module)

            loader.exec_module = execute_and_change
        return spec


def run_hidden_module() -> None:
    """Python runs only the first `sitecustomize` on its path, and the machine may have one of its own."""
    folder = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    spec = PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        from importlib.util import module_from_spec

        module = sys.modules["sitecustomize"] = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.meta_path.insert(0, AiohttpFinder())
run_hidden_module()
