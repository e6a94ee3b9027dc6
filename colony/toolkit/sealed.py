"""The sealed box in which a vault hands a secret to one recipient.

Each side makes a fresh X25519 pair for each box, so what the journal keeps of the exchange opens
with no key that is stored anywhere. A box does not say who made it: the edges do.
"""

import hmac
import re

from nacl import bindings
from nacl.exceptions import CryptoError
from nacl.public import PrivateKey
from nacl.secret import Aead

from colony.model.json import Json, JsonObject

__all__ = ["BadBox", "Recipient", "seal"]

_LABEL = b"meclaw-sealed-box-v1"
_HEX = re.compile(r"[0-9a-fA-F]*")


class BadBox(ValueError):
    """A key or a box is malformed, or the box does not open. The text quotes neither."""


def seal(secret: bytes, recipient_key: str) -> JsonObject:
    """The value of a `sealed` slot that only the `Recipient` with this key can open."""
    theirs = _bytes(recipient_key, "recipient_key", 32)
    ours = PrivateKey.generate()
    epk = bytes(ours.public_key)
    box = _cipher(ours, theirs, "recipient_key", epk + theirs).encrypt(secret)
    return {"epk": epk.hex(), "nonce": box.nonce.hex(), "ciphertext": box.ciphertext.hex()}


class Recipient:
    """The key pair for one request. Send `key` as `recipient_key`; drop the object afterwards."""

    def __init__(self) -> None:
        self._private = PrivateKey.generate()
        self.key = bytes(self._private.public_key).hex()

    def open(self, sealed: Json) -> bytes:
        """The secret in the value of a `sealed` slot, or `BadBox`."""
        if not isinstance(sealed, dict):
            raise BadBox("sealed must be an object with epk, nonce and ciphertext")
        epk = _bytes(sealed.get("epk"), "sealed.epk", 32)
        nonce = _bytes(sealed.get("nonce"), "sealed.nonce", Aead.NONCE_SIZE)
        ciphertext = _bytes(sealed.get("ciphertext"), "sealed.ciphertext")
        cipher = _cipher(self._private, epk, "sealed.epk", epk + bytes.fromhex(self.key))
        if len(ciphertext) < Aead.MACBYTES:
            raise BadBox("sealed.ciphertext is cut off")
        try:
            return cipher.decrypt(ciphertext, nonce=nonce)
        except CryptoError:
            raise BadBox("the box was sealed for another key, or has been altered") from None


def _cipher(ours: PrivateKey, theirs: bytes, name: str, public_keys: bytes) -> Aead:
    try:
        shared = bindings.crypto_scalarmult(bytes(ours), theirs)
    except CryptoError:  # A point of small order, with which anyone could compute the box key.
        raise BadBox(f"{name} is not a usable X25519 public key") from None
    return Aead(hmac.digest(_LABEL, shared + public_keys, "sha256"))


def _bytes(text: Json, name: str, size: int | None = None) -> bytes:
    if isinstance(text, str) and _HEX.fullmatch(text):
        whole = len(text) % 2 == 0 if size is None else len(text) == 2 * size
        if whole:
            return bytes.fromhex(text)
    raise BadBox(f"{name} must be {2 * size if size else 'pairs of'} hex digits")
