"""The blob store: `<id>.<ext>` and a sidecar, written last, without which there is no blob.

Every method blocks.
"""

import os
import time
from pathlib import Path

import orjson
from attrs import frozen

from colony.model.ids import is_uuid
from colony.model.json import JsonObject
from colony.storage.files import sync

JSON = "application/json"

_EXTENSIONS = {
    JSON: "json",
    "text/plain": "txt",
    "application/pdf": "pdf",
    "image/png": "png",
    "image/jpeg": "jpg",
}


@frozen
class BlobStore:
    folder: Path
    durable: bool = False

    def write(
        self, blob_id: str, content: bytes, mime_type: str = JSON, filename: str | None = None
    ) -> None:
        # Not its parents: if the root has been moved, the blob must not go to where it was.
        self.folder.mkdir(mode=0o700, exist_ok=True)
        path = self.folder / f"{blob_id}.{_EXTENSIONS.get(mime_type, 'bin')}"
        meta = {
            "schema_version": 1,
            "mime_type": mime_type,
            "size_bytes": len(content),
            "created_at": str(int(time.time())),
            **({"filename": filename} if filename else {}),
        }
        self._put(path, content)
        self._put(_sidecar(path), orjson.dumps(meta))
        if self.durable:
            sync(self.folder)

    def read(self, blob_id: object, *, only: str | None = None) -> tuple[JsonObject, bytes] | None:
        """The sidecar and the content, or `None` if there is no such blob of type `only`."""
        if not is_uuid(blob_id):
            return None
        for extension in [_EXTENSIONS[only]] if only else [*_EXTENSIONS.values(), "bin"]:
            path = self.folder / f"{blob_id}.{extension}"
            try:
                return orjson.loads(_sidecar(path).read_bytes()), path.read_bytes()
            except (FileNotFoundError, orjson.JSONDecodeError):
                continue
        return None

    def _put(self, path: Path, content: bytes) -> None:
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(content)
            if self.durable:
                file.flush()
                os.fsync(file.fileno())


def _sidecar(path: Path) -> Path:
    return path.with_name(f"{path.name}.meta.json")
