"""Publish and consume with only grpcio, protobuf and what protoc generates. From the repository's root:

mkdir stubs && python -m grpc_tools.protoc -I proto --python_out=stubs --grpc_python_out=stubs \
    proto/leveret/v1/*.proto
PYTHONPATH=stubs python examples/grpc/generated/client.py [HOST:PORT]
"""

import base64
import queue
import sys

import grpc

from leveret.v1 import messaging_pb2_grpc, topology_pb2_grpc
from leveret.v1.message_pb2 import Message, Properties, Value
from leveret.v1.messaging_pb2 import ConsumeRequest, PublishRequest, Settlement, Subscription
from leveret.v1.topology_pb2 import DeclareQueueRequest

QUEUE = "from-python"
LOGIN = [("authorization", "Basic " + base64.b64encode(b"guest:guest").decode())]

with grpc.insecure_channel(sys.argv[1] if len(sys.argv) > 1 else "127.0.0.1:7672") as channel:
    messaging = messaging_pb2_grpc.MessagingStub(channel)
    topology_pb2_grpc.TopologyStub(channel).DeclareQueue(DeclareQueueRequest(name=QUEUE), metadata=LOGIN)

    messages = [
        Message(routing_key=QUEUE, body=b"hello", properties=Properties(headers={"n": Value(int_value=n)}))
        for n in (1, 2, 3)
    ]
    messaging.Publish(PublishRequest(messages=messages), metadata=LOGIN)  # Raises unless all are confirmed.

    try:
        messaging.Publish(PublishRequest(messages=[Message(routing_key="no-such-queue")]), metadata=LOGIN)
    except grpc.RpcError as error:
        print("unroutable:", error.code().name)

    requests = queue.SimpleQueue()
    requests.put(ConsumeRequest(subscribe=Subscription(queue=QUEUE, limit=3)))
    for response in messaging.Consume(iter(requests.get, None), metadata=LOGIN):
        for delivery in response.deliveries:
            print(delivery.body.decode(), delivery.properties.headers["n"].int_value)
        requests.put(ConsumeRequest(settlements=[Settlement(tags=[d.tag for d in response.deliveries])]))
        if response.cancelled:
            requests.put(None)  # The stream ends when the acks are committed.
