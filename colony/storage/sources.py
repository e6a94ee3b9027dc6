"""`sources/`: each file that was ever deployed or replaced, under its SHA-256. It blocks."""

import re
from collections.abc import Mapping
from pathlib import Path

from attrs import frozen

from colony.model.bundle import sha256
from colony.storage.files import sync

_DIGEST = re.compile("[0-9a-f]{64}")


@frozen
class SourceStore:
    folder: Path

    def read(self, digest: str) -> bytes | None:
        """None also for a file that has been damaged."""
        try:
            content = (self.folder / digest).read_bytes() if _DIGEST.fullmatch(digest) else None
        except OSError:
            return None
        return content if content is not None and sha256(content) == digest else None

    def keep(self, contents: Mapping[str, bytes], *, durable: bool) -> None:
        self.folder.mkdir(mode=0o700, exist_ok=True)
        draft = self.folder / ".draft"
        for digest, content in contents.items():
            path = Path(f"{self.folder}/{digest}")
            # A loss of power may have left an empty file under the right name.
            if not path.exists() or path.stat().st_size != len(content):
                draft.write_bytes(content)
                if durable:
                    sync(draft)
                draft.replace(path)
        if durable:
            sync(self.folder, self.folder.parent)
