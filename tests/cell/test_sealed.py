import hashlib
import hmac

import pytest
from nacl import bindings

from colony.toolkit.sealed import BadBox, Recipient, seal

# Alice's pair in RFC 7748, section 6.1.
PRIVATE = bytes.fromhex("77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a")
PUBLIC = "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a"


@pytest.mark.parametrize("secret", [b"", b"sk-one", bytes(range(256))])
def test_box_opens_for_its_recipient_alone(secret):
    recipient = Recipient()
    box = seal(secret, recipient.key)
    assert recipient.open(box) == secret
    with pytest.raises(BadBox, match="another key"):
        Recipient().open(box)


def test_each_box_has_its_own_key_and_nonce():
    first, second = seal(b"same", PUBLIC), seal(b"same", PUBLIC)
    assert all(first[part] != second[part] for part in ("epk", "nonce", "ciphertext"))


def test_box_opens_by_the_documented_recipe():
    box = seal(b"sk-one", PUBLIC.upper())
    assert all(text == text.lower() for text in box.values())
    epk, nonce, ciphertext = (bytes.fromhex(box[p]) for p in ("epk", "nonce", "ciphertext"))
    material = bindings.crypto_scalarmult(PRIVATE, epk) + epk + bytes.fromhex(PUBLIC)
    key = hmac.new(b"meclaw-sealed-box-v1", material, hashlib.sha256).digest()
    opened = bindings.crypto_aead_xchacha20poly1305_ietf_decrypt(ciphertext, None, nonce, key)
    assert opened == b"sk-one"


@pytest.mark.parametrize("key", ["", "ab" * 31, "ab" * 33, "zz" * 32, "ab " * 21 + "a", "00" * 32])
def test_bad_recipient_key_is_refused(key):
    with pytest.raises(BadBox, match="recipient_key"):
        seal(b"secret", key)


@pytest.mark.parametrize("part", ["epk", "nonce", "ciphertext"])
@pytest.mark.parametrize("value", [None, 7, "", "abc", "ab", "00" * 32, "11" * 24, "é" * 64])
def test_damaged_box_is_refused(part, value):
    recipient = Recipient()
    with pytest.raises(BadBox):
        recipient.open(seal(b"secret", recipient.key) | {part: value})


def test_slot_that_is_no_object_is_refused():
    with pytest.raises(BadBox, match="must be an object"):
        Recipient().open(["epk"])
