"""A node's certificate files, and TLS contexts that follow them when they change."""

import asyncio
import logging
import ssl
import time
from codecs import BOM_UTF8
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

log = logging.getLogger(__name__)

HANDSHAKE_SECONDS = 10.0
RELOAD_INTERVAL = 1.0
EXPIRY_NOTICE = timedelta(days=30)
_REMINDER_INTERVAL = 24 * 3600

# A "mutual" listener admits only clients with a certificate. A "dialler" is this node, calling a peer.
Role = Literal["listener", "mutual", "dialler"]


class TlsError(Exception):
    """The files cannot be used. The message names which."""


class Pems(NamedTuple):
    cert: bytes
    key: bytes
    ca: bytes


class Certificates:
    def __init__(self, cert_file: str, key_file: str, ca_file: str) -> None:
        self._files = {"tls_cert_file": cert_file, "tls_key_file": key_file, "tls_ca_file": ca_file}
        self._load(self._read())

    async def follow(self) -> None:
        """Take up new files. Open connections stay as they are, and bad files change nothing."""
        complaint, remind_at = "", 0.0
        while True:
            try:
                if (pems := await asyncio.to_thread(self._read)) != self.pems:
                    self._load(pems)
                    log.info("reloaded the certificates; valid until %s", self.expiry.date())
                    remind_at = 0.0
                complaint = ""
            except TlsError as error:
                if complaint != (complaint := str(error)):
                    log.warning("keeping the earlier certificates: %s", error)
            if time.monotonic() >= remind_at and self.expiry - datetime.now(UTC) < EXPIRY_NOTICE:
                log.warning("renew %s: it is valid until %s", self._files["tls_cert_file"], self.expiry)
                remind_at = time.monotonic() + _REMINDER_INTERVAL
            await asyncio.sleep(RELOAD_INTERVAL)

    def _read(self) -> Pems:
        contents = []
        for key, file in self._files.items():
            try:
                contents.append(Path(file).read_bytes().removeprefix(BOM_UTF8) if file else b"")
            except OSError as error:
                raise TlsError(f"cannot read {key} {file}: {error.strerror}") from None
        return Pems(*contents)

    def _load(self, pems: Pems) -> None:
        from cryptography import x509  # Late, so that a node without TLS does not hold it in memory.

        try:
            expiry = x509.load_pem_x509_certificates(pems.cert)[0].not_valid_after_utc
        except ValueError:
            raise TlsError(f"tls_cert_file {self._files['tls_cert_file']} holds no PEM certificate") from None
        contexts = {(role, h2): self._context(role, h2) for role in get_args(Role) for h2 in (False, True)}
        if self._read() != pems:  # OpenSSL read them for itself, and may have seen half of a renewal.
            raise TlsError("the certificate files changed while they were read")
        self.pems, self.contexts, self.expiry = pems, contexts, expiry

    def _context(self, role: Role, http2: bool) -> ssl.SSLContext:
        cert, key, ca = self._files.values()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if role == "dialler" else ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_2
        if http2:
            context.set_alpn_protocols(["h2"])
        try:
            context.load_cert_chain(cert, key, password="")  # With none, OpenSSL would ask the terminal.
        except OSError:
            raise TlsError(f"tls_key_file {key} is not the unencrypted PEM key of {cert}") from None
        if role != "listener":
            context.verify_mode = ssl.CERT_REQUIRED
            try:
                if ca:
                    context.load_verify_locations(ca)
            except OSError:
                raise TlsError(f"tls_ca_file {ca} holds no PEM certificate") from None
        return context


class Tls(ssl.SSLContext):
    """An event loop keeps one context for a listener's life. This one hands each socket to the newest."""

    certificates: Certificates
    kind: tuple[Role, bool]

    @classmethod
    def following(cls, certificates: Certificates, role: Role, http2: bool) -> "Tls":
        tls = cls(certificates.contexts[role, http2].protocol)
        tls.certificates, tls.kind = certificates, (role, http2)
        return tls

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        return self.certificates.contexts[self.kind].wrap_bio(*arguments, **options)


def common_name(peercert: Mapping[str, Any] | None) -> str:
    """Of a verified certificate, as a transport's "peercert" has it. Empty unless there is exactly one."""
    subject = (peercert or {}).get("subject", ())
    names = [value for part in subject for field, value in part if field == "commonName"]
    return str(names[0]) if len(names) == 1 else ""
