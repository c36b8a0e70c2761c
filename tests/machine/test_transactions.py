from leveret.model import commands as c
from leveret.model.errors import Code
from tests.machine.rig import message, publish_command


def test_unroutable_message_that_must_route_fails_the_transaction_and_its_ack(rig):
    rig.declare("input")
    rig.publish("input", b"job")
    rig.consume("input")
    messages = [message("no subscriber", b"event", "amq.topic"), message("deleted queue", b"copy")]
    acks = [c.Settle(1, c.Outcome.ACK, [(1, 1)])]
    failures = rig.do(c.Transact(publish_command(messages), acks, True, must_route=[1]), messages)
    assert failures == {-1: Code.UNROUTABLE, 1: Code.UNROUTABLE}
    assert rig.bodies("input", "held") == [b"job"]
