"""An MCP server made with the official SDK: on stdio, or on a loopback port if one is given."""

import sys
from pathlib import Path
from typing import Annotated

from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from pydantic import BaseModel, Field

server = MCPServer("clusters", log_level="ERROR")


class Consent(BaseModel):
    sure: bool


def ask_user() -> Elicit[Consent]:
    return Elicit("Really?", Consent)


@server.tool()
async def count(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})], context: Context) -> str:
    await context.report_progress(1, 2)
    return f"3 clusters in {region}"


@server.tool()
def delete(cluster: str, consent: Annotated[Consent, Resolve(ask_user)]) -> str:
    return f"deleted {cluster}" if consent.sure else "kept"


Path("server-started").touch()
if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
