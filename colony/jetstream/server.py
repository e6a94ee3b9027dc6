"""Where a NATS server is, and how to get in. No message here quotes a value."""

import ssl
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from attrs import frozen

from colony.model.params import param
from colony.model.structure import Invalid
from colony.toolkit.backoff import Outage


def missing_extra() -> str | None:
    if find_spec("nats") and find_spec("nkeys"):
        return None
    return "needs Colony installed with the extra 'nats'"


@frozen(kw_only=True)
class Server:
    url: str = param(
        doc="`nats://HOST:PORT`, or `tls://` to insist on TLS. Commas join a cluster's servers."
    )
    user: str | None = param(default=None, doc="With `password`.")
    password: str | None = param(default=None, doc="With `user`.", secret=True)
    token: str | None = param(default=None, doc="The server's token.", secret=True)
    creds: Path | None = param(default=None, doc="A `.creds` file: a user's JWT and seed.")
    ca: Path | None = param(default=None, doc="The authorities to trust, not the system's (PEM).")
    cert: Path | None = param(default=None, doc="A client certificate (PEM).")
    key: Path | None = param(default=None, doc="Its key, if `cert` does not hold it.")

    def __attrs_post_init__(self) -> None:
        if "@" in self.url:
            raise Invalid("url", "must not hold credentials")
        if not all(map(_is_url, self.urls)):
            raise Invalid("url", "expected nats://HOST:PORT or tls://HOST:PORT")
        if bool(self.user) != bool(self.password):
            raise Invalid(
                "password" if self.user else "user", "is missing, and the two go together"
            )
        if self.token and self.user:
            raise Invalid("token", "cannot stand beside a user and password")
        if self.key and not self.cert:
            raise Invalid("cert", "is missing, and the key is of no use without it")

    @property
    def urls(self) -> list[str]:
        return [url.strip() for url in self.url.split(",")]

    def tls(self) -> ssl.SSLContext | None:
        """A context if TLS is to be insisted on. Reads the files anew, and raises `Outage`."""
        if not (self.ca or self.cert or any(url.startswith("tls:") for url in self.urls)):
            return None
        reading = self.ca
        try:
            context = ssl.create_default_context(cafile=self.ca)
            if reading := self.cert:
                # Without a password, OpenSSL would ask for one on the terminal.
                context.load_cert_chain(reading, self.key, password="")
        except OSError as error:
            files = f"{reading} and {self.key}" if self.key and reading == self.cert else reading
            cause = (
                "expected unencrypted PEM" if isinstance(error, ssl.SSLError) else error.strerror
            )
            raise Outage(f"cannot use {files} for TLS: {cause}", permanent=True) from None
        return context

    def credentials(self) -> str | None:
        """The text of `creds`, in the form that nats-py can read. Raises `Outage`."""
        if self.creds is None:
            return None
        try:
            lines = self.creds.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        except OSError as error:
            raise Outage(f"cannot read {self.creds}: {error.strerror}", permanent=True) from None
        text = "".join(f"{line.strip()}\n" for line in lines if line.strip())
        # nats-py would search for ever.
        for mark in ("BEGIN NATS USER JWT", "BEGIN USER NKEY SEED"):
            if mark not in text:
                raise Outage(f"{self.creds} is no .creds file: it lacks {mark}", permanent=True)
        return text


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        plain = not (parts.path.strip("/") or parts.query or parts.fragment) and parts.port != 0
    except ValueError:
        return False
    return plain and parts.scheme in ("nats", "tls") and bool(parts.hostname)
