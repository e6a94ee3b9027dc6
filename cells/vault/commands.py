"""What the `--vault*` flags do. They work on `cell.db` itself, so no message is ever logged."""

import time
from collections.abc import Callable
from pathlib import Path

import apsw
import attrs
from attrs import frozen

from cells.vault.key import as_typed, from_environment, from_key_source
from cells.vault.params import KeySource, Params
from cells.vault.safe import USER, Safe
from colony.cell import CellError, suggestion
from colony.toolkit.tables import transaction


@frozen
class Commands:
    """Each blocks, and raises `CellError` with a text for the operator."""

    _connection: apsw.Connection
    _params: Params

    def status(self) -> dict[str, int]:
        return self._safe().active()

    def add(
        self,
        name: str,
        secret: bytes,
        key_source: KeySource,
        key_file: Path | None,
        ask: Callable[[bool], bytes],
    ) -> int:
        """Returns the version. `ask(first)` prompts for a passphrase, which may be the first."""
        if not (secret := as_typed(secret)):
            raise CellError("invalid_input", "the secret is empty; nothing was stored")
        safe = self._safe()
        passphrase = self._stored_passphrase(key_source, key_file) or ask(not safe.active())
        try:
            key = safe.key_for(passphrase)
        except CellError as error:
            safe.audit("put", USER, name, error.code)
            raise
        with transaction(self._connection):
            safe.audit("put", USER, name)
            return safe.put(key, name, secret)

    def revoke(self, name: str) -> int:
        """Returns how many versions it revoked. None is an error: a typo must not look safe."""
        safe = self._safe()
        with transaction(self._connection):
            if not (count := safe.revoke(name)):
                near = suggestion(name, list(safe.active()))
                raise CellError("unknown_secret", f"no active secret is named '{name}'.{near}")
            safe.audit("revoke", USER, name)
        return count

    def _stored_passphrase(self, key_source: KeySource, key_file: Path | None) -> bytes | None:
        """Without flags, from where the running cell would take it."""
        params = self._params
        if key_source != "auto" or key_file:
            key_source = "plainfile" if key_source == "auto" else key_source
            if not (key_file := key_file or params.key_file) and key_source == "plainfile":
                raise CellError("invalid_input", "the key source plainfile needs --vault-key-file")
            return from_key_source(attrs.evolve(params, key_source=key_source, key_file=key_file))
        return from_environment(params.unlock_env or "") or from_key_source(params)

    def _safe(self) -> Safe:
        return Safe(self._connection, time.time())
