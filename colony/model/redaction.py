"""Taking secrets out of a text. Redact before you cut: half a secret is not recognised."""

import json
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, quote_plus

from attrs import field, frozen

REDACTED = "[redacted]"

# Replacing a value such as "1" would garble every text, and the gaps would give it away.
_SHORTEST = 4
# A shorter one may be a word, such as the key "ollama" for a server that wants none.
_SHORTEST_UNLIKE_A_WORD = 8
_SECRET_NAME = re.compile("KEY|TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|BEARER", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")


@frozen
class Secrets:
    """What to take out of a child's output."""

    in_results: list[str] = field(repr=False)  # what its name or place shows to be secret
    in_errors: list[str] = field(repr=False)  # also all else that env tokens gave, such as paths


def redact(text: str, secrets: Iterable[str | None], *, keep_words: bool = False) -> str:
    """`text` without the secrets, also as they would stand in a URL or in a JSON string.

    Give `keep_words` for content, such as a model's answer, as opposed to an error. It leaves a
    secret alone that is short enough to occur there by chance.
    """
    shortest = _SHORTEST_UNLIKE_A_WORD if keep_words else _SHORTEST
    return redact_as(text, {s: REDACTED for s in secrets if s and len(s) >= shortest})


def redact_as(text: str, stand_ins: Mapping[str, str]) -> str:
    """Like `redact`, with each secret mapped to the text that takes its place."""
    forms = {
        form: stand_in
        for secret, stand_in in stand_ins.items()
        if len(secret) >= _SHORTEST
        for form in _forms(secret)
    }
    # The longest goes first, since one secret may hold another.
    for form in sorted(forms, key=len, reverse=True):
        text = text.replace(form, forms[form])
    return text


def secrets_in(variables: Mapping[str, str]) -> list[str]:
    """The values whose names say that they are secret, and the passwords in URLs.

    A value such as "true" is not one.
    """
    found = [value for name, value in variables.items() if _SECRET_NAME.search(name)]
    found += [password for value in variables.values() for password in _URL_PASSWORD.findall(value)]
    return [value for value in found if len(value) >= _SHORTEST_UNLIKE_A_WORD]


def _forms(secret: str) -> tuple[str, ...]:
    raw = secret.encode(errors="replace")
    return (
        secret,
        quote(raw, safe=""),
        quote_plus(raw),
        json.dumps(secret, ensure_ascii=False)[1:-1],
    )
