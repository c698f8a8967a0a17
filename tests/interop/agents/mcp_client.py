"""`mcp_client.py MODE CALLS COMMAND...` starts a stdio server with the official SDK, and prints what it hears.

The SDK scrubs the server's environment. The calls, a JSON list of names and arguments, are made all at once.
"""

import asyncio
import json
import sys
from typing import Any

from mcp import Client, StdioServerParameters
from mcp.client import session
from mcp.types import ElicitResult

# The SDK takes a server that is slow to start for one of the older revision.
session.DISCOVER_TIMEOUT_SECONDS = 600
heard: list[float] = []


async def consent(context: Any, params: Any) -> ElicitResult:
    return ElicitResult(action="accept", content={"sure": True})


async def note(progress: float, total: float | None, message: str | None) -> None:
    heard.append(progress)


async def main(mode: Any, calls: str, program: str, *arguments: str) -> None:
    server = StdioServerParameters(command=program, args=list(arguments))
    async with Client(server, mode=mode, elicitation_callback=consent) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        pending = [client.call_tool(name, given, progress_callback=note) for name, given in json.loads(calls)]
        results: list[Any] = await asyncio.gather(*pending)
        answers = [[result.is_error, result.content[0].text] for result in results]
        print(json.dumps({"version": client.protocol_version, "tools": tools, "answers": answers, "progress": heard}))


asyncio.run(main(*sys.argv[1:]))
