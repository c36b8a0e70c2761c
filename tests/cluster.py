"""What tests of real clusters share. The fixtures are in conftest.py."""

import threading
import time
from base64 import b64encode

import grpc

from leveret.server.local import LocalCluster, LocalNode
from leveret.v1 import messaging_pb2, messaging_pb2_grpc, topology_pb2, topology_pb2_grpc


def wait_until(condition, what="the condition", timeout=60):
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.05)
    return value


def followers(cluster: LocalCluster, vhost="/"):
    leader = cluster.leader(vhost)
    return [node for node in cluster.nodes if node is not leader]


def tracebacks(cluster: LocalCluster):
    """The log, from its first traceback on, of each node that has one."""
    logs = [node.log() for node in cluster.nodes if node.log_path.exists()]
    return [log[log.index("Traceback") :][:4000] for log in logs if "Traceback" in log]


def call(node: LocalNode, method, request, timeout=20, login=None):
    """One gRPC call to one node, with no client library and no retry between."""
    credentials = b64encode(":".join(login or node.login()).encode()).decode()
    with grpc.insecure_channel(node.address(), [("grpc.use_local_subchannel_pool", 1)]) as channel:
        stubs = (messaging_pb2_grpc.MessagingStub(channel), topology_pb2_grpc.TopologyStub(channel))
        [send] = [getattr(stub, method) for stub in stubs if hasattr(stub, method)]
        return send(request, timeout=timeout, metadata=[("authorization", f"Basic {credentials}")])


def declare(node, queue):
    call(node, "DeclareQueue", topology_pb2.DeclareQueueRequest(name=queue))


def publish(node, queue, bodies, timeout=20, **fields):
    messages = [{"routing_key": queue, "body": body} for body in bodies]
    call(node, "Publish", messaging_pb2.PublishRequest(messages=messages, **fields), timeout)


def drain(node, queue):
    """Take and ack everything in the queue, and return the bodies."""
    bodies = []
    while (
        pulled := call(node, "Pull", messaging_pb2.PullRequest(queue=queue, max_messages=1000))
    ).deliveries:
        bodies += [delivery.body for delivery in pulled.deliveries]
        tags = [delivery.tag for delivery in pulled.deliveries]
        call(
            node, "Settle", messaging_pb2.SettleRequest(session=pulled.session, settlements=[{"tags": tags}])
        )
    return bodies


class Load:
    """A publisher on each node. Each sends an unconfirmed request again, to the next node, until it is."""

    def __init__(self, cluster: LocalCluster, queue):
        self.confirmed = {node.name: [] for node in cluster.nodes}
        self._nodes = cluster.nodes
        self._queue = queue
        self._stop = threading.Event()
        self._abandon = threading.Event()
        self._threads = [threading.Thread(target=self._publish, args=(i,)) for i in range(len(self._nodes))]

    def __enter__(self):
        declare(self._nodes[0], self._queue)
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, failure, *_):
        self._stop.set()
        for thread in self._threads:
            thread.join(0 if failure else 60)
        self._abandon.set()

    def wait_for_more(self, messages=200):
        goals = {name: len(bodies) + messages for name, bodies in self.confirmed.items()}
        wait_until(lambda: all(len(self.confirmed[name]) >= goals[name] for name in goals), "more confirms")

    def check(self, bodies):
        """These are the confirmed messages: each once, and in its publisher's order."""
        assert len(bodies) == sum(map(len, self.confirmed.values()))
        for name, confirmed in self.confirmed.items():
            assert [body for body in bodies if body.startswith(name.encode())] == confirmed

    def _publish(self, at):
        name, sequence = self._nodes[at].name, 1
        while not self._abandon.is_set():
            bodies = [f"{name} {sequence} {n}".encode().ljust(200) for n in range(20)]
            try:
                publish(self._nodes[at], self._queue, bodies, timeout=3, publisher_id=name, sequence=sequence)
            except grpc.RpcError:
                at = (at + 1) % len(self._nodes)
                time.sleep(0.05)
                continue
            self.confirmed[name] += bodies
            sequence += 1
            if self._stop.is_set():
                return
