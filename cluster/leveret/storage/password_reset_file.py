"""The file through which `leveret user reset-password` sends its request to a running node.

The command creates the file in the data directory, and keeps it open. The node unlinks it, and appends a
response line. File ownership is the authentication: the node accepts only a file that belongs to its own
operating system user, who can read the cluster's secret and all the data anyway. No socket is involved.
"""

import os
import stat
import tempfile
import time
from pathlib import Path
from typing import BinaryIO

from msgspec import DecodeError, Struct, json

from leveret.model.errors import BrokerError, Code

FILE_NAME = "password-reset"
PICKUP_TIMEOUT_SECONDS = 10.0
RESPONSE_TIMEOUT_SECONDS = 30.0
POLL_INTERVAL_SECONDS = 0.05
MAX_REQUEST_BYTES = 4096


class PasswordResetRequest(Struct):
    user: str
    password_hash: str
    expires_at: float  # Unix time. A file in a copy of the directory must not reset the password again.


class _Response(Struct):
    error: tuple[Code, str] | None = None


def send_request(data_directory: Path, user: str, password_hash: str) -> None:
    """Returns once the node has changed the password. Raises `BrokerError` if it has not."""
    path = data_directory / FILE_NAME
    try:
        node_uid = (data_directory / "lock").stat().st_uid  # The node created this file.
    except FileNotFoundError:
        text = f"{data_directory.resolve()} is not a node's data directory: pass the node's file as --config"
        raise BrokerError(Code.INVALID, text) from None
    if os.geteuid() not in (0, node_uid):
        raise BrokerError(Code.FORBIDDEN, f"run this command as root or as the node's user (uid {node_uid})")
    descriptor, temporary_path = tempfile.mkstemp(prefix=f"{FILE_NAME}-", dir=data_directory)
    with open(descriptor, "r+b") as file:
        os.fchown(descriptor, node_uid, -1)
        request = PasswordResetRequest(user, password_hash, time.time() + PICKUP_TIMEOUT_SECONDS)
        file.write(json.encode(request) + b"\n")
        file.flush()
        os.replace(temporary_path, path)
        try:
            response = _wait_for_response(file, data_directory)
        finally:
            if _is_linked(file):
                path.unlink(missing_ok=True)
    if response.error:
        raise BrokerError(*response.error)


def _is_linked(file: BinaryIO) -> bool:
    return os.fstat(file.fileno()).st_nlink > 0


def _wait_for_response(file: BinaryIO, data_directory: Path) -> _Response:
    started_at, line = time.monotonic(), b""
    while not (line := line + file.readline()).endswith(b"\n"):
        elapsed_seconds = time.monotonic() - started_at
        if elapsed_seconds > PICKUP_TIMEOUT_SECONDS and _is_linked(file):
            text = (
                f"no running node uses {data_directory.resolve()}: start the node, and run this command again"
            )
            raise BrokerError(Code.UNAVAILABLE, text)
        if elapsed_seconds > RESPONSE_TIMEOUT_SECONDS:
            text = f"no response within {RESPONSE_TIMEOUT_SECONDS:g} s; the password may still change"
            raise BrokerError(Code.UNAVAILABLE, text)
        time.sleep(POLL_INTERVAL_SECONDS)
    return json.decode(line, type=_Response)


def has_request(data_directory: Path) -> bool:
    return os.path.lexists(data_directory / FILE_NAME)


def take_request_file(data_directory: Path) -> BinaryIO:
    """Opens and unlinks the file."""
    path = data_directory / FILE_NAME
    try:
        return open(os.open(path, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK), "r+b")
    finally:
        path.unlink(missing_ok=True)


def read_request(file: BinaryIO) -> PasswordResetRequest:
    status = os.fstat(file.fileno())
    if status.st_uid != os.geteuid() or status.st_mode != stat.S_IFREG | 0o600 or status.st_nlink:
        # No response is written, since the file may be a hard link to any other.
        raise PermissionError(f"{FILE_NAME} must be a file of uid {os.geteuid()} with mode 0600 and one link")
    try:
        request = json.decode(file.readline(MAX_REQUEST_BYTES), type=PasswordResetRequest)
    except (DecodeError, UnicodeDecodeError) as error:
        raise BrokerError(Code.INVALID, f"the request is malformed: {error}") from None
    if time.time() > request.expires_at:
        raise BrokerError(Code.INVALID, "the request has expired")
    return request


def write_response(file: BinaryIO, error: BrokerError | None) -> None:
    file.seek(0, os.SEEK_END)
    file.write(json.encode(_Response((error.code, error.text) if error else None)) + b"\n")
