"""A certificate authority for one run. Its key never leaves this process's memory."""

import secrets
import ssl
import tempfile
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from ipaddress import ip_network
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat
from cryptography.x509.oid import ExtendedKeyUsageOID

from loopbound.gateway.hosts import as_address

_EVERY_ADDRESS = [x509.IPAddress(ip_network(each)) for each in ("0.0.0.0/0", "::/0")]
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


class Authority:
    def __init__(self, domains: Iterable[str]) -> None:
        """Clients accept its certificates only for hosts in these domains."""
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"loopbound run {secrets.token_hex(8)}")
        self._contexts: dict[str, ssl.SSLContext] = {}
        permitted = [x509.IPAddress(ip_network(d)) if as_address(d) else x509.DNSName(d) for d in domains]
        # A kind of name that the constraints do not mention would be unlimited.
        excluded = None if any(isinstance(each, x509.IPAddress) for each in permitted) else _EVERY_ADDRESS
        self.certificate = self._signed(
            self._builder(self._name, self._key)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .add_extension(x509.NameConstraints(permitted, excluded), critical=True)
        )
        """In PEM."""

    def context_for(self, host: str) -> ssl.SSLContext:
        """For the server's side of a connection to `host`."""
        if host not in self._contexts:
            self._contexts[host] = self._new_context(host)
        return self._contexts[host]

    def _new_context(self, host: str) -> ssl.SSLContext:
        key, password = ec.generate_private_key(ec.SECP256R1()), secrets.token_hex(32).encode()
        name = x509.IPAddress(address) if (address := as_address(host)) else x509.DNSName(host)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        certificate = self._signed(
            self._builder(_name("loopbound gateway"), key)
            .add_extension(x509.SubjectAlternativeName([name]), critical=False)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
            .add_extension(issuer, critical=False)
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["h2", "http/1.1"])
        # `ssl` reads keys only from files. So the host's key is in one for a moment, and there encrypted.
        locked = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(password))
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "host.pem")).write_bytes(locked + certificate)
            context.load_cert_chain(path, password=password)
        return context

    def _builder(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
        now = datetime.now(UTC)
        return x509.CertificateBuilder(
            issuer_name=self._name,
            subject_name=subject,
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=(now - timedelta(days=1)).replace(tzinfo=None),
            not_valid_after=(now + timedelta(days=90)).replace(tzinfo=None),
        ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)

    def _signed(self, builder: x509.CertificateBuilder) -> bytes:
        return builder.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.ORGANIZATION_NAME, text)])
