import pytest

from leveret.model.errors import BrokerError
from leveret.node.passwords import export_hash, hash_password, import_hash, verify_password

FROM_RABBITMQ = (
    "rabbit_password_hashing_sha256",
    "xhHfShgdL1eQ9ZUancczbEEBmN9RNDE59Bif/c1T0fNWcfGX",
)  # Its hash of "sésame".


async def test_hash_from_rabbitmq_keeps_its_password():
    stored = import_hash(*FROM_RABBITMQ)
    assert [await verify_password(stored, each) for each in ("sésame", "sesame", "")] == [True, False, False]
    assert export_hash(stored) == FROM_RABBITMQ


async def test_own_hash_survives_export_and_import():
    assert await verify_password(import_hash(*export_hash(await hash_password("sesame"))), "sesame")


async def test_empty_hash_lets_nobody_in():
    assert not await verify_password(import_hash(FROM_RABBITMQ[0], ""), "")


@pytest.mark.parametrize(
    ("algorithm", "password_hash"),
    [
        ("rot13", "AAAA"),
        ("rabbit_password_hashing_sha512", FROM_RABBITMQ[1]),
        ("rabbit_password_hashing_md5", "not Base64 é"),
        ("argon2id", "$argon2id$"),
        ("argon2id", "$argon2id$v=19$m=99999999,t=2,p=1$c29tZXNhbHQ$c29tZXNhbHQ"),
    ],
)
def test_unusable_hash_is_refused(algorithm, password_hash):
    with pytest.raises(BrokerError, match="hash"):
        import_hash(algorithm, password_hash)
