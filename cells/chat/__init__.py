"""The door for end users: OpenAI's protocol, an MCP server and a page, in front of one agent."""

from cells.chat.cell import ChatCell

__all__ = ["ChatCell"]
