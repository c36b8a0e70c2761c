import pytest

from leveret.cli.republish import republish_queue
from leveret.client import Client
from leveret.model.errors import BrokerError
from leveret.model.fields import typed_table
from leveret.model.message import Message
from leveret.model.properties import NO_PROPERTIES
from leveret.server.salvage import StoredQueue


def create_stored_queue(name, arguments, message_count):
    messages = (Message("", name, NO_PROPERTIES, b"recovered") for _ in range(message_count))
    return StoredQueue(name, True, typed_table(arguments), messages)


def test_queue_with_a_misspelt_argument_is_recreated(single):
    with Client(single.url()) as client:
        assert (
            republish_queue(client, create_stored_queue("republish-misspelt", {"x-message-tll": 5}, 2)) == 2
        )
        assert client.get_queue("republish-misspelt").ready == 2


def test_recovered_messages_push_out_no_live_message(single):
    with Client(single.url()) as client:
        client.declare_queue("republish-full", arguments={"x-max-length": 5})
        client.publish("republish-full", b"live")
        with pytest.raises(BrokerError, match="length limit"):
            republish_queue(client, create_stored_queue("republish-full", {}, 5))
        assert [message.body for message in client.browse("republish-full")] == [b"live"]
