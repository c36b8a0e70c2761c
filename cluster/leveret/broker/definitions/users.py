"""Applies RabbitMQ's user object, from a definitions file or from `PUT /api/users/NAME`."""

from leveret.broker.admin import Admin
from leveret.broker.definitions import document
from leveret.broker.login import GUEST
from leveret.model.errors import BrokerError, Code
from leveret.node.passwords import import_hash, is_hash_of

DEFAULT_HASHING_ALGORITHM = "rabbit_password_hashing_sha256"


async def put_user_definition(admin: Admin, name: str, user: document.User) -> bool:
    """As in RabbitMQ, an object without a password clears the user's password."""
    tags = document.split_tags(user.tags)
    if user.password and user.password_hash:
        raise BrokerError(Code.INVALID, 'a user may have "password" or "password_hash", but not both')
    return await admin.put_user(name, user.password or None, tags, password_hash=_import_user_hash(user))


async def has_usable_password(user: document.User) -> bool:
    if user.password:
        return True
    password_hash = _import_user_hash(user)
    return bool(password_hash) and not await is_hash_of("", password_hash)


async def restores_default_password(user: document.User, stored_hash: str) -> bool:
    """Whether `user` would give guest its well-known password in place of one that somebody chose."""
    if user.name != GUEST or not stored_hash or await is_hash_of(GUEST, stored_hash):
        return False
    imported_hash = _import_user_hash(user)
    return user.password == GUEST or (bool(imported_hash) and await is_hash_of(GUEST, imported_hash))


def _import_user_hash(user: document.User) -> str:
    return import_hash(user.hashing_algorithm or DEFAULT_HASHING_ALGORITHM, user.password_hash or "")
