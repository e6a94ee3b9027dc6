"""The params of a `chat`."""

from ipaddress import ip_network
from re import fullmatch

from attrs import frozen

from colony.cell import at_least, between, param
from colony.toolkit.asgi import mount_fault

# The realm of visitors, where a key has its name.
PUBLIC = "public"


def _keys_fault(keys: dict[str, str]) -> str | None:
    for name, secret in keys.items():
        if not fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name):
            return "a key's name is up to 64 letters, digits and ._-"
        if name == PUBLIC:
            return f"the name '{PUBLIC}' is kept for visitors"
        if not fullmatch(r"[!-~]+", secret):
            return f"the key '{name}' must be printable ASCII without spaces, and not empty"
    return "two names have the same key" if len(set(keys.values())) < len(keys) else None


def _origins_fault(origins: tuple[str, ...]) -> str | None:
    for origin in origins:
        if not fullmatch(r"\*|[a-z][a-z0-9+.-]*://[a-z0-9.:\[\]_-]+", origin):
            return f"'{origin}' is no origin. Write it as https://shop.example, with no path"
    return None


def _networks_fault(networks: tuple[str, ...]) -> str | None:
    try:
        for network in networks:
            ip_network(network)
    except ValueError as error:
        return str(error)
    return None


@frozen
class Params:
    mount: str = param(doc="It is served under `/<mount>/`.", check=mount_fault)
    keys: dict[str, str] = param(
        doc="Name to secret. Needed beyond loopback, unless `public` is set.",
        factory=dict,
        secret=True,
        check=_keys_fault,
    )
    public: bool = param(doc="Whoever has no key may chat as a visitor.", default=False)
    allow_origins: tuple[str, ...] = param(
        doc="Other sites whose pages may call it or frame its page. `*` is any.",
        default=(),
        check=_origins_fault,
    )
    title: str = param(doc="The heading of the page.", default="Chat")
    rate_limit: int | None = param(
        doc="Turns a minute for one `user` of a key, or for one visitor's address. "
        "Unset, visitors have 20 and others no limit.",
        default=None,
        check=at_least(1),
    )
    max_chars: int | None = param(
        doc="The most text in one turn. Unset, visitors have 20,000 and others 400,000.",
        default=None,
        check=at_least(1),
    )
    max_open_turns: int = param(
        doc="How many turns may wait for their answers at once.", default=2000, check=at_least(1)
    )
    public_turns_per_day: int = param(
        doc="The budget of all visitors together, for each day in UTC.",
        default=2000,
        check=at_least(1),
    )
    public_share: float = param(
        doc="The part of that budget that one address may use.", default=0.1, check=between(0, 1)
    )
    trusted_proxies: tuple[str, ...] = param(
        doc="The addresses or networks whose `X-Forwarded-For` is believed.",
        default=("127.0.0.0/8", "::1"),
        check=_networks_fault,
    )
    timeout_ms: int = param(
        doc="How long a request waits for its answer. The turn goes on after that.",
        default=600_000,
        check=at_least(1),
    )
