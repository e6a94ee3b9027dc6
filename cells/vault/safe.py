"""The vault's tables, for the cell and the command line alike. Every call blocks.

Rows are only added or marked, never deleted, and a secret is in the clear only in memory.
"""

import os

import apsw
from attrs import frozen

from cells.vault.key import SALT_BYTES, Key
from colony.cell import CellError
from colony.toolkit.bridge import timestamp

USER = "user-channel"
BROKER = "broker"

# A stranger chooses `op` and `name`, and is audited too.
MAX_AUDITED_CHARACTERS = 256

_SCHEMA = """
CREATE TABLE IF NOT EXISTS vault_meta (k TEXT PRIMARY KEY, v BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS vault_secrets (
    name TEXT NOT NULL, version INTEGER NOT NULL, nonce BLOB NOT NULL, ciphertext BLOB NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('active', 'revoked')), created_at TEXT NOT NULL,
    PRIMARY KEY (name, version));
CREATE TABLE IF NOT EXISTS vault_audit (
    id INTEGER PRIMARY KEY AUTOINCREMENT, at TEXT NOT NULL, op TEXT NOT NULL, actor TEXT NOT NULL,
    name TEXT, outcome TEXT NOT NULL CHECK (outcome IN ('ok', 'refused')), reason TEXT);
"""


def create_tables(connection: apsw.Connection) -> None:
    connection.execute(_SCHEMA)
    if not connection.execute("SELECT 1 FROM vault_meta WHERE k = 'salt'").get:
        salt = os.urandom(SALT_BYTES)
        connection.execute("INSERT INTO vault_meta (k, v) VALUES ('salt', ?)", (salt,))


@frozen
class Safe:
    _connection: apsw.Connection
    _now: float

    def key_for(self, passphrase: bytes) -> Key:
        """The key, once it has opened the first active secret. An empty vault takes any."""
        salt = self._connection.execute("SELECT v FROM vault_meta WHERE k = 'salt'").get
        key = Key(passphrase, salt)
        first = self._connection.execute(
            "SELECT nonce, ciphertext FROM vault_secrets WHERE status = 'active'"
            " ORDER BY name, version DESC LIMIT 1"
        ).get
        if first and key.decrypt(*first) is None:
            problem = "wrong passphrase: it does not open the stored secrets"
            if passphrase != passphrase.strip():
                problem += ". It begins or ends with a space or a blank line, and those count"
            raise CellError("vault_error", problem)
        return key

    def active(self) -> dict[str, int]:
        """The newest active version of each name, sorted by name."""
        rows = self._connection.execute(
            "SELECT name, max(version) FROM vault_secrets WHERE status = 'active'"
            " GROUP BY name ORDER BY name"
        )
        return dict(rows)

    def put(self, key: Key, name: str, secret: bytes) -> int:
        """Returns the new version."""
        find = "SELECT coalesce(max(version), 0) + 1 FROM vault_secrets WHERE name = ?"
        version: int = self._connection.execute(find, (name,)).get
        self._connection.execute(
            "INSERT INTO vault_secrets (name, version, nonce, ciphertext, status, created_at)"
            " VALUES (?, ?, ?, ?, 'active', ?)",
            (name, version, *key.encrypt(secret), timestamp(self._now)),
        )
        return version

    def revoke(self, name: str) -> int:
        """Returns how many versions were active."""
        self._connection.execute(
            "UPDATE vault_secrets SET status = 'revoked' WHERE name = ? AND status = 'active'",
            (name,),
        )
        return self._connection.changes()

    def open(self, key: Key, name: str) -> tuple[int, bytes]:
        """The newest active version and its secret."""
        found = self._connection.execute(
            "SELECT version, nonce, ciphertext FROM vault_secrets"
            " WHERE name = ? AND status = 'active' ORDER BY version DESC LIMIT 1",
            (name,),
        ).get
        if found is None:
            raise CellError("unknown_secret", f"no active secret is named '{name}'")
        version, nonce, ciphertext = found
        if (secret := key.decrypt(nonce, ciphertext)) is None:
            raise CellError("vault_error", f"version {version} of '{name}' is damaged")
        return version, secret

    def audit(self, op: str, actor: str, name: str | None, refusal: str | None = None) -> None:
        op, name = op[:MAX_AUDITED_CHARACTERS], name and name[:MAX_AUDITED_CHARACTERS]
        self._connection.execute(
            "INSERT INTO vault_audit (at, op, actor, name, outcome, reason)"
            " VALUES (?, ?, ?, ?, ?, ?)",
            (timestamp(self._now), op, actor, name, "refused" if refusal else "ok", refusal),
        )
