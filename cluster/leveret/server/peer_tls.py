"""TLS 1.3 between nodes, authenticated by the cluster's secret alone.

The standard library of Python 3.11 has no pre-shared keys. So every node derives the same Ed25519 key from
the secret, signs a certificate with it, and trusts that certificate only. A handshake then succeeds only
if both ends know the secret, and its ephemeral key exchange gives forward secrecy.
"""

import os
import secrets
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from argon2.low_level import Type, hash_secret_raw
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.x509.oid import NameOID

from leveret.node.peers import PeerTls

# The KDF's parameters are part of the peer protocol. They are RFC 9106's second recommended set, but for
# the lanes: whoever connects sees the public key, and could test guesses of the secret against it offline.
_KDF_SALT = b"leveret peer key"
_KDF_PASSES = 3
_KDF_MEMORY_KIB = 64 << 10

# No clock error may invalidate the certificate. RFC 5280 reserves the second date for "no expiration".
_NOT_BEFORE = datetime(1950, 1, 1, tzinfo=UTC)
_NOT_AFTER = datetime(9999, 12, 31, 23, 59, 59, tzinfo=UTC)


def create_peer_tls(secret: str) -> PeerTls:
    key = _derive_key(secret)
    certificate_pem = _create_certificate(key).public_bytes(serialization.Encoding.PEM)
    password = secrets.token_hex().encode()
    key_pem = key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(password),
    )
    listener, dialler = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    listener.num_tickets = 0
    for context in (listener, dialler):
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.check_hostname = False  # The handshake of `Link` checks the node's name.
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=certificate_pem.decode())
        with _open_pipe(certificate_pem) as certificate_path, _open_pipe(key_pem) as key_path:
            context.load_cert_chain(certificate_path, key_path, password)
    return PeerTls(listener, dialler)


def _derive_key(secret: str) -> Ed25519PrivateKey:
    seed = hash_secret_raw(
        secret.encode(), _KDF_SALT, _KDF_PASSES, _KDF_MEMORY_KIB, parallelism=1, hash_len=32, type=Type.ID
    )
    return Ed25519PrivateKey.from_private_bytes(seed)


def _create_certificate(key: Ed25519PrivateKey) -> x509.Certificate:
    """Ed25519 signatures are deterministic, so every node creates the same bytes."""
    name = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Leveret peer")])
    return (
        x509.CertificateBuilder()
        .subject_name(name)
        .issuer_name(name)
        .public_key(key.public_key())
        .serial_number(1)
        .not_valid_before(_NOT_BEFORE)
        .not_valid_after(_NOT_AFTER)
        .sign(key, None)
    )


@contextmanager
def _open_pipe(content: bytes) -> Iterator[str]:
    """Yield a path from which `content` can be read once: `load_cert_chain` accepts only paths."""
    read_descriptor, write_descriptor = os.pipe()
    with open(read_descriptor, "rb"):
        with open(write_descriptor, "wb") as writer:
            writer.write(content)  # A few hundred bytes, which fit in the pipe's buffer.
        yield f"/dev/fd/{read_descriptor}"
