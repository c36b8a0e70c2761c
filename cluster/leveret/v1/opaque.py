"""The messages of the hot path, with each `Properties` field left as its serialized bytes.

A nested message and a `bytes` field are the same on the wire. As bytes, properties cost nothing when they
are absent, are converted only when someone looks at them, and can be the key of a cache.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from leveret.v1 import error_pb2, message_pb2, messaging_pb2, topology_pb2

_pool = descriptor_pool.DescriptorPool()
for _module in (error_pb2, message_pb2, topology_pb2, messaging_pb2):
    _file = descriptor_pb2.FileDescriptorProto.FromString(_module.DESCRIPTOR.serialized_pb)
    for _message in _file.message_type:
        for _field in _message.field:
            if _field.type_name == ".leveret.v1.Properties":
                _field.ClearField("type_name")
                _field.type = _field.TYPE_BYTES
    _pool.Add(_file)


def _twin(name: str) -> Any:
    return message_factory.GetMessageClass(_pool.FindMessageTypeByName(f"leveret.v1.{name}"))


PublishRequest = _twin("PublishRequest")
ConsumeResponse = _twin("ConsumeResponse")
PullResponse = _twin("PullResponse")
