"""Python loads this first in an intercepted command. It sends aiohttp's requests through Verbatim's proxy."""

import os
import sys
from importlib.machinery import PathFinder


def use_proxy(client: "object") -> None:
    session = vars(client)["ClientSession"]
    request = session._request

    def through_proxy(self: "object", *arguments: "object", **options: "object") -> "object":
        is_tcp = isinstance(session.connector.fget(self), vars(client)["TCPConnector"])
        if is_tcp and options.get("proxy") is None:
            options["proxy"] = os.environ.get("HTTPS_PROXY")
        return request(self, *arguments, **options)

    session._request = through_proxy


class AiohttpFinder:
    """Waits for the import, since importing aiohttp here would slow every program's start."""

    def find_spec(self, name: str, path: "list[str] | None" = None, target: "object" = None) -> "object":
        spec = PathFinder.find_spec(name, path) if name == "aiohttp.client" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: "object") -> None:
                execute(module)
                use_proxy(module)

            spec.loader.exec_module = execute_and_patch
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
