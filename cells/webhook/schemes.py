"""How each kind of sender signs a request, and what names its event. No I/O.

An event's id comes from signed bytes alone, so that a replay cannot pass for a new event.
"""

import hmac
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Mapping, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple
from urllib.parse import parse_qs

import orjson

from colony.cell import loads

SchemeName = Literal["standard", "github", "stripe"]
Headers = Mapping[str, str]


class Unverified(Exception):
    """Its text says why, and may be shown to the sender."""


class Claim(NamedTuple):
    """What the headers say about the body."""

    prefix: str  # signed in front of the body
    signatures: list[str]
    timestamp: str | None


class Event(NamedTuple):
    id: str
    type: str
    text: str


class Scheme(NamedTuple):
    claim: Callable[[Headers], Claim]
    event: Callable[[Headers, str], Event]
    key: Callable[[str], bytes] = str.encode
    spell: Callable[[bytes], str] = bytes.hex

    def verify(
        self, headers: Headers, body: bytes, secrets: Sequence[str], now: float, tolerance: int
    ) -> None:
        claim = self.claim(headers)
        signed = claim.prefix.encode() + body
        right = [self.spell(hmac.digest(self.key(s), signed, "sha256")) for s in secrets]
        if not any(
            hmac.compare_digest(ours.encode(), theirs.encode())
            for ours in right
            for theirs in claim.signatures
        ):
            raise Unverified("no signature matches the body and this cell's secret")
        if (at := claim.timestamp) is not None and not (
            re.fullmatch("[0-9]{1,12}", at) and abs(now - int(at)) <= tolerance
        ):
            raise Unverified(f"the signed time is not within {tolerance} seconds of now")


def _header(headers: Headers, name: str) -> str:
    if not headers.get(name):
        raise Unverified(f"the header {name} is missing")
    return headers[name]


def _tagged(entries: Sequence[str], tag: str) -> list[str]:
    return [entry.removeprefix(tag) for entry in entries if entry.startswith(tag)]


def _members(text: str) -> dict[str, str]:
    """The strings at the top of a JSON object."""
    try:
        value = loads(text)
    except orjson.JSONDecodeError:
        return {}
    members = value.items() if isinstance(value, dict) else ()
    return {name: member for name, member in members if isinstance(member, str)}


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()


def _standard_key(secret: str) -> bytes:
    encoded = secret.removeprefix("whsec_").rstrip("=")
    return b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)


def _standard_claim(headers: Headers) -> Claim:
    id_, at = _header(headers, "webhook-id"), _header(headers, "webhook-timestamp")
    return Claim(f"{id_}.{at}.", _tagged(_header(headers, "webhook-signature").split(), "v1,"), at)


def _standard_event(headers: Headers, text: str) -> Event:
    return Event(headers["webhook-id"], _members(text).get("type", ""), text)


def _github_claim(headers: Headers) -> Claim:
    return Claim("", _tagged([_header(headers, "x-hub-signature-256")], "sha256="), None)


def _github_event(headers: Headers, text: str) -> Event:
    """GitHub does not sign its delivery id, so the body names the event."""
    if text.startswith("payload="):  # A hook sends a form unless it is set to JSON.
        text = parse_qs(text, keep_blank_values=True)["payload"][0]
    return Event(_digest(text), headers.get("x-github-event", ""), text)


def _stripe_claim(headers: Headers) -> Claim:
    entries = _header(headers, "stripe-signature").split(",")
    at = next(iter(_tagged(entries, "t=")), "")
    return Claim(f"{at}.", _tagged(entries, "v1="), at)


def _stripe_event(headers: Headers, text: str) -> Event:
    members = _members(text)
    return Event(members.get("id") or _digest(text), members.get("type", ""), text)


SCHEMES: dict[SchemeName, Scheme] = {
    "standard": Scheme(
        _standard_claim, _standard_event, _standard_key, lambda mac: b64encode(mac).decode()
    ),
    "github": Scheme(_github_claim, _github_event),
    "stripe": Scheme(_stripe_claim, _stripe_event),
}
