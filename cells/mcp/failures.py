"""How a request to an MCP server can fail, besides a plain `Outage`."""

from colony.toolkit.backoff import Outage


class CallRefused(Exception):
    """The server answered, with an error or with something unusable. The connection is sound."""


class SessionLost(Outage):
    """The server no longer knows the session, so it has not acted on the request."""


class Silent(Outage):
    def __init__(self, timeout_ms: int) -> None:
        super().__init__(f"the server did not answer within {timeout_ms} ms")
