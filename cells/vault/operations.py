"""The operations on secrets. Each runs in a transaction, after its caller has been admitted."""

import hmac

from cells.vault.calls import Call
from cells.vault.key import Key
from cells.vault.safe import Safe
from colony.cell import CellError, JsonObject
from colony.toolkit.sealed import BadBox, seal


def put(call: Call, key: Key, safe: Safe) -> JsonObject:
    name = call.text("name")
    version = safe.put(key, name, call.text("secret").encode())
    return {"name": name, "version": version, "stored": True}


def revoke(call: Call, safe: Safe) -> JsonObject:
    name = call.text("name")
    return {"name": name, "revoked_versions": safe.revoke(name)}


def use(call: Call, key: Key, safe: Safe) -> JsonObject:
    grant_id, name, payload = map(call.text, ("grant_id", "name", "payload"))
    version, secret = safe.open(key, name)
    if call.arguments.get("use") not in (None, "sign"):
        raise CellError("vault_error", "use: a secret can only be used to 'sign'")
    signature = hmac.digest(secret, payload.encode(), "sha256").hex()
    return {"name": name, "version": version, "grant_id": grant_id, "signature": signature}


def deliver(call: Call, key: Key, safe: Safe) -> JsonObject:
    grant_id, name, recipient_key = map(call.text, ("grant_id", "name", "recipient_key"))
    try:
        seal(b"", recipient_key)  # A bad argument is reported before an unknown name.
    except BadBox as error:
        raise CellError("invalid_input", str(error)) from None
    version, secret = safe.open(key, name)
    sealed = seal(secret, recipient_key)
    return {"name": name, "version": version, "grant_id": grant_id, "sealed": sealed}


KEYED = {"put": put, "rotate": put, "use": use, "deliver": deliver}
