"""The Membership service."""

import msgspec
from google.protobuf.json_format import ParseDict

from leveret.broker.broker import Broker
from leveret.broker.login import User
from leveret.broker.membership import Membership
from leveret.broker.operator import Operator
from leveret.model.errors import BrokerError, Code
from leveret.v1 import membership_pb2 as api
from leveret.v1.membership_pb2 import NodeList


def _membership(broker: Broker, user: User) -> Membership:
    return Membership(Operator(broker.node, user.name))


async def list_nodes(broker: Broker, user: User, request: object = None) -> NodeList:
    return ParseDict(msgspec.to_builtins(await _membership(broker, user).list_nodes()), NodeList())


async def add_node(broker: Broker, user: User, request: api.AddNodeRequest) -> NodeList:
    await _membership(broker, user).add(request.name, request.address)
    return await list_nodes(broker, user)


async def drain_node(broker: Broker, user: User, request: api.NodeRequest) -> NodeList:
    await _membership(broker, user).drain(request.name)
    return await list_nodes(broker, user)


async def resume_node(broker: Broker, user: User, request: api.NodeRequest) -> NodeList:
    await _membership(broker, user).resume(request.name)
    return await list_nodes(broker, user)


async def remove_node(broker: Broker, user: User, request: api.NodeRequest) -> NodeList:
    await _membership(broker, user).remove(request.name)
    return await list_nodes(broker, user)


async def replace_node(broker: Broker, user: User, request: api.ReplaceNodeRequest) -> NodeList:
    if not request.name:
        raise BrokerError(Code.INVALID, "name the node that is to be replaced")
    await _membership(broker, user).add(request.successor.name, request.successor.address, request.name)
    return await list_nodes(broker, user)


async def set_replicas(broker: Broker, user: User, request: api.SetReplicasRequest) -> NodeList:
    await _membership(broker, user).set_replicas(request.vhost, request.count)
    return await list_nodes(broker, user)
