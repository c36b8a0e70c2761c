"""Reads the certificate files that a URL names."""

import ssl
from codecs import BOM_UTF8
from pathlib import Path

from leveret.client.url import TlsFiles


def context(files: TlsFiles) -> ssl.SSLContext:
    """Raises ValueError, which names the file at fault."""
    paths = TlsFiles(*(str(Path(file).expanduser()) if file else "" for file in files))
    for option, file in paths._asdict().items():
        if file:
            read_pem(option, file)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.set_alpn_protocols(["h2"])
    try:
        if paths.ca:
            tls.load_verify_locations(paths.ca)
        else:
            tls.load_default_certs()
    except OSError:
        raise ValueError(f"the ca file {files.ca} holds no PEM certificate") from None
    try:
        if paths.cert:
            tls.load_cert_chain(paths.cert, paths.key, password="")  # With none, OpenSSL asks the terminal.
    except OSError:
        raise ValueError(f"the key file {files.key} is not the unencrypted key of {files.cert}") from None
    return tls


def read_pem(option: str, file: str | Path) -> bytes:
    try:
        pem = Path(file).read_bytes().removeprefix(BOM_UTF8)
    except OSError as error:
        raise ValueError(f"cannot read the {option} file {file}: {error.strerror}") from None
    if (label := "PRIVATE KEY" if option == "key" else "CERTIFICATE").encode() + b"-----" not in pem:
        raise ValueError(f"the {option} file {file} holds no PEM {label.lower()}")
    return pem
