"""Names and a certificate for servers on loopback."""

import datetime
import socket
import ssl
from contextlib import contextmanager

import trio
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from colony.toolkit import http


class Names:
    """Stands in for DNS in this Trio run, so that no name leaves the test."""

    def __init__(self, **addresses):
        self.addresses, self.asked = addresses, []
        trio.socket.set_custom_hostname_resolver(self)

    async def getaddrinfo(self, host, port, *_):
        self.asked.append(host.decode())
        if not (found := self.addresses.get(host.decode().removesuffix(".test"))):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (one, port or 0)) for one in found]


@contextmanager
def trusted_certificate(tmp_path, monkeypatch):
    """A server's context for `pages.test`, which the process trusts for this test."""
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("pages.test")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(
        pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    path.write_bytes(certificate.public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    http._trust_store.cache_clear()
    try:
        yield context
    finally:
        http._trust_store.cache_clear()
