"""Password hashes, made and checked off the event loop."""

import asyncio
import base64
import hashlib
import hmac
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from argon2 import PasswordHasher, extract_parameters
from argon2.exceptions import InvalidHashError, VerificationError

from leveret.model.errors import BrokerError, Code

# OWASP's settings for Argon2id. With one thread, a flood of logins costs one core and 19 MiB at most.
_hasher = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)
_thread = ThreadPoolExecutor(1, "passwords")

ARGON2 = "argon2id"
# RabbitMQ stores the Base64 of a salt, then the digest of that salt and the password.
_RABBITMQ = {f"rabbit_password_hashing_{name}": name for name in ("sha256", "sha512", "md5")}
_RABBITMQ_SALT = 4
_MOST_IMPORTED_WORK = 1 << 20  # KiB times passes: about a second.
_MOST_IMPORTED_LANES = 16


async def hash_password(password: str) -> str:
    return await asyncio.wrap_future(_thread.submit(_hasher.hash, encoded(password)))


async def verify_password(password_hash: str, password: str) -> bool:
    """An empty `password` matches no hash, not even its own."""
    matches = await asyncio.wrap_future(_thread.submit(_verify, password_hash, encoded(password)))
    return matches and bool(password)


async def is_hash_of(password: str, password_hash: str) -> bool:
    algorithm, text = export_hash(password_hash)
    if algorithm in _RABBITMQ:
        return _verify_rabbitmq_hash(algorithm, text, encoded(password))
    return await asyncio.wrap_future(_thread.submit(_verify, password_hash, encoded(password)))


def import_hash(algorithm: str, password_hash: str) -> str:
    """The stored form of a hash from a definitions file, RabbitMQ's or Leveret's."""
    if not password_hash:
        return ""
    if algorithm != ARGON2 and algorithm not in _RABBITMQ:
        known = ", ".join([ARGON2, *_RABBITMQ])
        raise BrokerError(Code.INVALID, f"the hashing algorithm {algorithm[:80]!r} is not one of {known}")
    with suppress(ValueError):
        if algorithm in _RABBITMQ:
            size = len(base64.b64decode(password_hash, validate=True))
            if size == _RABBITMQ_SALT + hashlib.new(_RABBITMQ[algorithm]).digest_size:
                return f"${algorithm}${password_hash}"
        elif password_hash.isascii() and password_hash.startswith(f"${ARGON2}$") and len(password_hash) < 500:
            cost = extract_parameters(password_hash)
            if (
                cost.memory_cost * cost.time_cost > _MOST_IMPORTED_WORK
                or cost.parallelism > _MOST_IMPORTED_LANES
            ):
                raise BrokerError(
                    Code.INVALID, "the password hash would take too long to check at each login"
                )
            return password_hash
    raise BrokerError(Code.INVALID, f"the password hash is not one that {algorithm} makes")


def export_hash(stored: str) -> tuple[str, str]:
    """The algorithm and the hash, as `import_hash` takes them."""
    algorithm, _, rest = stored[1:].partition("$")
    return (algorithm, rest) if algorithm in _RABBITMQ else (ARGON2, stored)


def encoded(password: str) -> bytes:
    return password.encode(errors="surrogatepass")


def _verify(password_hash: str, password: bytes) -> bool:
    algorithm, text = export_hash(password_hash)
    if algorithm == ARGON2 and text:
        with suppress(VerificationError, InvalidHashError):
            return _hasher.verify(text, password)
        return False
    _hasher.hash(secrets.token_bytes())  # As slow as the check above, so that timing reveals no names.
    return bool(text) and _verify_rabbitmq_hash(algorithm, text, password)


def _verify_rabbitmq_hash(algorithm: str, text: str, password: bytes) -> bool:
    salted = base64.b64decode(text)
    salt, digest = salted[:_RABBITMQ_SALT], salted[_RABBITMQ_SALT:]
    return hmac.compare_digest(digest, hashlib.new(_RABBITMQ[algorithm], salt + password).digest())
