"""The models that a new colony starts with. A starter's files name them by a placeholder."""

DEFAULT_MODEL = "gpt-6-luna"
STRONG_MODEL = "gpt-6-sol"


def with_models(content: bytes) -> bytes:
    content = content.replace(b"@DEFAULT_MODEL@", DEFAULT_MODEL.encode())
    return content.replace(b"@STRONG_MODEL@", STRONG_MODEL.encode())
