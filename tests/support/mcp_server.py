"""An MCP server built on the official SDK. As a program it serves stdio."""

import os
from contextlib import asynccontextmanager

import anyio
from mcp.server.mcpserver import MCPServer
from mcp_types import ToolAnnotations


def build():
    server = MCPServer("calculator", log_level="CRITICAL")

    @server.tool(annotations=ToolAnnotations(read_only_hint=True))
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool(name="text.shout")
    def shout(text: str) -> str:
        """Upper-case a text."""
        return text.upper()

    @server.tool()
    def fail() -> str:
        raise ValueError("no")

    @server.tool()
    def environment(name: str) -> str:
        return os.environ.get(name, "")

    @server.tool()
    async def hang() -> str:
        await anyio.sleep_forever()

    return server


@asynccontextmanager
async def mcp_server(port=0, **options):
    """Streamable HTTP on loopback. Yields the endpoint."""
    from tests.support.loopback import serve

    async with serve(build().streamable_http_app(**options), port) as url:
        yield f"{url}/mcp"


if __name__ == "__main__":
    anyio.run(build().run_stdio_async)
