"""The chat as an MCP server with one tool. It keeps no session, so each request has its own."""

import secrets

from mcp import types
from mcp.server import Server, ServerRequestContext
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from cells.chat.callers import Caller, checked_id
from cells.chat.errors import Failure, invalid
from cells.chat.turns import Question, Turns, outcome
from colony.cell import JsonObject, text_turn
from colony.toolkit.asgi import Request

_TEXT = {"type": "string"}
_ASK = types.Tool(
    name="ask",
    description="Send a message to this agent, and get its answer.",
    input_schema={
        "type": "object",
        "properties": {
            "message": _TEXT | {"description": "What to say or ask."},
            "conversation_id": _TEXT
            | {"description": "Any name. Calls with the same one continue one conversation."},
            "user": _TEXT | {"description": "The person on whose behalf you ask."},
        },
        "required": ["message"],
    },
    output_schema={
        "type": "object",
        "properties": {"answer": _TEXT, "conversation_id": _TEXT},
        "required": ["answer", "conversation_id"],
    },
)


async def serve(request: Request, caller: Caller, turns: Turns, title: str) -> None:
    async def list_tools(
        _context: ServerRequestContext[object], _params: types.PaginatedRequestParams | None
    ) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[_ASK])

    async def call_tool(
        _context: ServerRequestContext[object], params: types.CallToolRequestParams
    ) -> types.CallToolResult:
        try:
            if params.name != _ASK.name:
                raise invalid("name", "The only tool is 'ask'.", "unknown_tool")
            result = await _ask(params.arguments or {}, caller, turns)
        except Failure as failure:
            text = types.TextContent(type="text", text=f"{failure.code}: {failure.message}")
            return types.CallToolResult(content=[text], is_error=True)
        text = types.TextContent(type="text", text=result["answer"])
        return types.CallToolResult(content=[text], structured_content=result)

    server: Server[object] = Server(
        request.mount, title=title, on_list_tools=list_tools, on_call_tool=call_tool
    )
    manager = StreamableHTTPSessionManager(server, json_response=True, stateless=True)
    async with manager.run():
        await request.hand_to(manager.handle_request)


async def _ask(arguments: JsonObject, caller: Caller, turns: Turns) -> JsonObject:
    if not (isinstance(text := arguments.get("message"), str) and text.strip()):
        raise invalid("message", "'message' must be text that is not empty.")
    name = checked_id(arguments.get("conversation_id") or secrets.token_hex(16), "conversation_id")
    question = Question(caller.speaking_for(arguments.get("user")), name, [text_turn("user", text)])
    with turns.attend(question) as turn:
        await turns.send(question, turn)
        answer = outcome(await turn.answered())
    return {"answer": answer.text, "conversation_id": name}
