"""The Cluster service, whose calls belong to no virtual host."""

from typing import Any

import msgspec
from google.protobuf.json_format import ParseDict

from leveret.broker.broker import Broker
from leveret.broker.login import User
from leveret.broker.operator import Operator
from leveret.v1.cluster_pb2 import StatusRequest, StatusResponse


async def status(broker: Broker, user: User, request: StatusRequest) -> StatusResponse:
    if request.audit:
        broker.admin(user).audit()
    view = msgspec.to_builtins(await broker.status())
    operator = Operator(broker.node, user.name)
    placements = {name: operator.catalog.vhost(name) for name in operator.visible_vhosts()}
    view["vhosts"] = [vhost for vhost in view["vhosts"] if vhost["name"] in placements]
    for vhost in view["vhosts"]:
        vhost["blocked"] = broker.blocking.get_reason([placements[vhost["name"]].group])
    view["blocked"] = broker.blocking.get_reason(placement.group for placement in placements.values())
    if not operator.has("monitoring"):
        _remove_cluster_details(view)
    for vhost in (view["catalog"], *view["vhosts"]):
        vhost["audited"] = max(vhost["digests"], default=0)
        vhost["digests"] = vhost["digests"].get(vhost["audited"], {})
    return ParseDict(view, StatusResponse(), ignore_unknown_fields=True)


def _remove_cluster_details(view: dict[str, Any]) -> None:
    """Leaves what a client needs to reach the nodes. A catalog's error may quote any user or virtual host."""
    view["catalog"]["stopped_replicas"] = dict.fromkeys(view["catalog"]["stopped_replicas"], "it stopped")
    for node in view["nodes"]:
        node["peer_address"] = ""
        node["addresses"] = {name: address for name, address in node["addresses"].items() if name != "peer"}
