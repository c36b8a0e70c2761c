import random

import pika.frame
import pika.spec
import pytest

from leveret.wire.amqp import methods
from leveret.wire.amqp.frames import AmqpError, Reply

VALUES = {
    "octet": 7,
    "short": 300,
    "long": 70_000,
    "longlong": 2**40,
    "text": "é",
    "bytes": b"\xff",
    "table": b"",
}


@pytest.mark.parametrize("name", methods.IDS)
def test_pika_reads_each_method_and_writes_it_back_unchanged(name):
    chance = random.Random(name)
    fields = {
        field: VALUES.get(kind, chance.random() < 0.5)
        for field, kind in methods._FIELDS[name]
        if not field.startswith("_")
    }
    data = methods.encode(3, name, **fields)
    theirs = pika.frame.decode_frame(data)[1]
    assert theirs.method.NAME.lower() == name.replace("-", "")
    assert theirs.marshal() == data
    assert methods.decode(3, data[7:-1]) == (3, name, fields)
    for wrong in (data[7:-2], data[7:]):
        with pytest.raises(AmqpError, match=r"FRAME_ERROR|SYNTAX_ERROR"):
            methods.decode(3, wrong)


def test_long_error_text_is_cut_between_characters():
    data = methods.encode_close(1, AmqpError(Reply.NOT_FOUND, "é" * 300, "basic.get"))
    assert methods.decode(1, data[7:-1]).fields == {
        "code": 404,
        "text": "NOT_FOUND - " + "é" * 121,
        "class_id": 60,
        "method_id": 70,
    }
