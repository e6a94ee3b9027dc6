"""The params of a `proxy`, one class a platform."""

from typing import Literal

from attrs import frozen

from colony.cell import Invalid, not_empty, param
from colony.toolkit.bridge import duration
from colony.toolkit.http import token_fault, url_fault


def _token(value: str) -> str | None:
    return not_empty(value) or token_fault(value)


@frozen(kw_only=True)
class Params:
    platform: Literal["telegram", "slack"] = param(default="telegram", doc="The chat service.")
    emit_to: str = param(
        default=".", doc="The target that labels each incoming turn.", check=not_empty
    )
    bot_token: str = param(doc="The bot's token.", secret=True, check=_token)
    query_timeout_ms: int = duration(5000, "Limit for one `cell.db` call.")


@frozen(kw_only=True)
class TelegramParams(Params):
    base_url: str = param(
        default="https://api.telegram.org", doc="The Bot API.", mutable=True, check=url_fault
    )
    long_poll_request_secs: int = duration(30, "How long Telegram may hold a poll open.")
    long_poll_timeout_ms: int = duration(35_000, "Limit for one poll. Must exceed the hold.")
    send_timeout_ms: int = duration(10_000, "Limit for sending one part of a reply.")

    def __attrs_post_init__(self) -> None:
        if self.long_poll_timeout_ms <= self.long_poll_request_secs * 1000:
            raise Invalid("long_poll_timeout_ms", "must exceed long_poll_request_secs x 1000")


@frozen(kw_only=True)
class SlackParams(Params):
    query_timeout_ms: int = duration(5000, "Limit for one `cell.db` call.", mutable=False)
    app_token: str = param(
        doc="An app-level token with `connections:write`.", secret=True, check=_token
    )
    base_url: str = param(default="https://slack.com/api", doc="The Web API.", check=url_fault)
    connect_timeout_ms: int = duration(15_000, "Limit for each step of connecting.", mutable=False)
    idle_timeout_ms: int = duration(
        120_000, "Reconnect after this long with no frame and no answer to a ping.", mutable=False
    )
    send_timeout_ms: int = duration(10_000, "Limit for sending one part of a reply.", mutable=False)
    envelope_dedup_secs: int = duration(900, "How long envelope ids are kept.", mutable=False)
    markup: Literal["markdown", "mrkdwn"] = param(
        default="markdown", doc="How a reply is written: in Markdown, or in Slack's own markup."
    )
    thread_follow: bool = param(
        default=True, doc="Take every message in a thread where the bot was mentioned."
    )
    bot_user_id: str | None = param(default=None, doc="Messages of this user are dropped.")
