"""A small certificate authority in a directory, for `leveret tls`."""

import ipaddress
import os
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import NamedTemporaryFile

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

DAYS = 825  # The most that Apple's systems accept.
AUTHORITY_DAYS = 3650
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CLOCK_ERROR = timedelta(hours=1)
_NAME = re.compile(r"\w[\w.@+-]*")
_NAME_BYTES = 64  # X.509's limit for a common name.
_HOST = re.compile(r"(\*\.)?[a-z0-9_-]+(\.[a-z0-9_-]+)*", re.IGNORECASE)


class Authority:
    """Made if the directory has none. Every method raises ValueError for what the user must correct."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.path, key_path = directory / "ca.pem", directory / "ca.key"
        if self.path.exists():
            try:
                key = serialization.load_pem_private_key(key_path.read_bytes(), None)
                self._certificate = x509.load_pem_x509_certificate(self.path.read_bytes())
            except (ValueError, TypeError):
                raise ValueError(f"{self.path} and {key_path} must be unencrypted PEM") from None
            if not isinstance(key, ec.EllipticCurvePrivateKey) or (
                key.public_key() != self._certificate.public_key()
            ):
                raise ValueError(f"{key_path} is not the key that `leveret tls` made for {self.path}")
            self._key = key
            return
        directory.mkdir(parents=True, exist_ok=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        name = f"Leveret authority {secrets.token_hex(4)}"  # Two may share a file while one is replaced.
        draft = _draft(name, self._key, AUTHORITY_DAYS, authority=True).issuer_name(_subject(name))
        self._certificate = draft.sign(self._key, hashes.SHA256())
        self._save("ca", self._key, self._certificate)

    def issue_node(self, name: str, hosts: Sequence[str], days: int = DAYS) -> Path:
        """Good for the node's name, the hosts and loopback. A node is also its peers' client."""
        names = [_host(host) for host in dict.fromkeys([name, *hosts, *LOOPBACK])]
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue(name, name, days, usage, x509.SubjectAlternativeName(names))

    def issue_client(self, user: str, days: int) -> Path:
        usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])
        return self._issue(f"client-{user}", user, days, usage)

    def _issue(self, stem: str, name: str, days: int, *extensions: x509.ExtensionType) -> Path:
        if stem.lower() == "ca" or not _NAME.fullmatch(name) or len(name.encode()) > _NAME_BYTES:
            raise ValueError(f"{name!r} must be up to {_NAME_BYTES} letters, digits and . _ @ + -, not 'ca'")
        key = ec.generate_private_key(ec.SECP256R1())
        draft = _draft(name, key, days, authority=False).issuer_name(self._certificate.subject)
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, issuer):
            draft = draft.add_extension(extension, critical=False)
        return self._save(stem, key, draft.sign(self._key, hashes.SHA256()))

    def _save(self, stem: str, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate) -> Path:
        pem, path = serialization.Encoding.PEM, self._directory / f"{stem}.pem"
        secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        _replace(self._directory / f"{stem}.key", secret, 0o600)
        _replace(path, certificate.public_bytes(pem), 0o644)
        return path


def _subject(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(name: str, key: ec.EllipticCurvePrivateKey, days: int, authority: bool) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=authority,
        crl_sign=authority,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(_subject(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - _CLOCK_ERROR)
        .not_valid_after(now + timedelta(days=days))
        .add_extension(x509.BasicConstraints(authority, 0 if authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _host(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        if not (text.isascii() and _HOST.fullmatch(text)):
            raise ValueError(f"{text!r} is neither a host name in ASCII nor an IP address") from None
        return x509.DNSName(text)


def _replace(path: Path, content: bytes, mode: int) -> None:
    """A running node never reads half a file."""
    with NamedTemporaryFile(dir=path.parent, delete=False) as draft:
        draft.write(content)
        draft.flush()
        os.fchmod(draft.fileno(), mode)
        os.fsync(draft.fileno())
    os.replace(draft.name, path)
