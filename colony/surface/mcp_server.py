"""An MCP server on stdio: the kernel's eight tools, and with a daemon the workshop's too."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeAlias

import httpx2
import trio
from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from colony import __version__
from colony.kernel import ColonyKernel, Tools
from colony.kernel.tool_catalog import CATALOG, LEGACY_PREFIX
from colony.model.address import Address
from colony.model.json import Json, JsonObject, dumps
from colony.model.offers import Tool
from colony.toolkit import workshop

Backend: TypeAlias = Callable[[str, JsonObject], Awaitable[Json]]

DAEMON_TIMEOUT_SECONDS = 60

_KERNEL = [Tool(name, s.description, s.schema, s.read_only) for name, s in CATALOG.items()]
_WORKSHOP = [spec.tool(Address("/workshop")) for spec in workshop.TOOLS]


async def serve_kernel(kernel: ColonyKernel) -> None:
    """Serve until stdin closes."""
    tools = Tools(kernel, readable_root=Path.cwd())

    async def call(name: str, args: JsonObject) -> Json:
        return await trio.to_thread.run_sync(tools.call, name, args)

    await _serve(_KERNEL, call)


async def serve_daemon(url: httpx2.URL, token: str | None) -> None:
    """Forward each call to a daemon until stdin closes. A failed call is never repeated."""
    daemon = f"the daemon at {url.netloc.decode()}"
    async with httpx2.AsyncClient(
        base_url=url,
        headers={"Authorization": f"Bearer {token}"} if token else {},
        timeout=DAEMON_TIMEOUT_SECONDS,
        trust_env=False,  # A proxy named in the environment must not see the token.
    ) as client:

        async def call(name: str, args: JsonObject) -> Json:
            path, patience = f"/colony/kernel/{name}", client.timeout
            if name not in CATALOG:  # It may rehearse, which takes as long as its model does.
                path = f"/colony/workshop/{name.removeprefix('workshop_')}"
                patience = httpx2.Timeout(DAEMON_TIMEOUT_SECONDS, read=None)
            try:
                response = await client.post(path, json=args, timeout=patience)
                result = response.json()
            except httpx2.HTTPError as error:
                return {"error": f"no answer from {daemon}: {str(error) or type(error).__name__}"}
            except ValueError:
                return {"error": f"{daemon} did not answer with JSON"}
            if response.is_success:
                return result
            hint = " Check COLONY_TOKEN." if response.status_code in (401, 403) else ""
            return {"error": f"{daemon} answered {response.status_code}: {dumps(result)}{hint}"}

        await _serve([*_KERNEL, *_WORKSHOP], call)


async def _serve(offered: Sequence[Tool], backend: Backend) -> None:
    async def list_tools(
        _context: ServerRequestContext[object], _params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.parameters,
                annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
            )
            for tool in offered
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        _context: ServerRequestContext[object], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        name = params.name.removeprefix(LEGACY_PREFIX)
        if name not in (tool.name for tool in offered):
            return _reply({"error": f"no tool '{params.name}'"})
        return _reply(await backend(name, params.arguments or {}))

    server: Server[object] = Server(
        "colony", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool
    )
    async with stdio_server() as (incoming, outgoing):
        await server.run(incoming, outgoing, server.create_initialization_options())


def _reply(result: Json) -> types.CallToolResult:
    first = result[0] if isinstance(result, list) and result else result
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=dumps(result))],
        # Most revisions of the protocol allow only an object here.
        structured_content=result if isinstance(result, dict) else {"result": result},
        is_error=isinstance(first, dict) and "error" in first,
    )
