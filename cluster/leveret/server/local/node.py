"""One node as a child process: its files, its signals, and questions to it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from base64 import b64encode
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from leveret.client.tls import read_pem
from leveret.server.config import PREFIX
from leveret.storage.bootstrap import allow_bootstrap
from leveret.v1 import cluster_pb2, cluster_pb2_grpc

T = TypeVar("T")

HOST = "127.0.0.1"
_CHANNEL_OPTIONS = (("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0))


class LocalError(Exception):
    """The cluster did not start, or did not reach the state that was waited for."""


class LocalNode:
    def __init__(self, directory: Path, ports: dict[str, int], settings: dict[str, Any]) -> None:
        self.name = directory.name
        self.directory = directory
        self.data_dir = directory / "data"
        self.config_path = directory / "leveret.toml"
        self.log_path = directory / "leveret.log"
        self.ports = ports
        self.settings = settings  # Written to its configuration file at each start.
        self.env: dict[str, str] = {}  # Added to its environment at each start.
        self.command = [sys.executable, "-m", "leveret.server"]  # Gets the file as its last argument.
        self.process: subprocess.Popen[bytes] | None = None
        self.is_only_node = False  # Then no other node can hold its cluster's data.

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def address(self, listener: str = "grpc") -> str:
        return f"{HOST}:{self.ports[listener]}"

    def url(self, protocol: str = "grpc", vhost: str = "/") -> str:
        return url_of(protocol, [self], vhost)

    def login(self) -> tuple[str, str]:
        return self.settings.get("admin_user", "guest"), self.settings.get("admin_password", "guest")

    def write_config(self) -> None:
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.config_path.write_text("".join(f"{k} = {_toml(v)}\n" for k, v in self.settings.items()), "utf-8")

    def start(self) -> None:
        if self.running:
            return
        self.write_config()
        if self.is_only_node and "peers" in self.settings and not (self.data_dir / "groups").exists():
            allow_bootstrap(self.data_dir)
        # A variable would override the file, and give every node the same name or port.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith(PREFIX)}
        with self.log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*self.command, str(self.config_path)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=inherited | self.env,
            )

    def kill(self) -> None:
        self.signal(signal.SIGKILL)
        self.wait_stopped()

    def stop(self) -> int | None:
        """Stop it cleanly, and return its exit status."""
        self.signal(signal.SIGTERM)
        self.thaw()
        return self.wait_stopped()

    def freeze(self) -> None:
        self.signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.signal(signal.SIGCONT)

    def wipe(self) -> None:
        """Kill it and empty its disk."""
        self.kill()
        shutil.rmtree(self.data_dir)

    def signal(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)

    def wait_stopped(self, timeout: float = 30) -> int | None:
        if self.process is None:
            return None
        with suppress(subprocess.TimeoutExpired):
            return self.process.wait(timeout)
        self.process.kill()
        return self.process.wait()

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def channel(self) -> grpc.Channel:
        """Where the node has TLS, this shows it its own certificate."""
        settings = self.settings
        if "tls_cert_file" in settings and "grpc" in settings.get("tls_listeners", ["grpc"]):
            pems = (
                read_pem(each, self.directory / settings[f"tls_{each}_file"])
                for each in ("ca", "key", "cert")
            )
            return grpc.secure_channel(self.address(), grpc.ssl_channel_credentials(*pems), _CHANNEL_OPTIONS)
        return grpc.insecure_channel(self.address(), _CHANNEL_OPTIONS)

    def ready(self) -> bool:
        with self.channel() as channel, suppress(grpc.RpcError):
            health: Any = health_pb2_grpc.HealthStub(channel)  # Its type stubs lack the methods.
            answer = health.Check(health_pb2.HealthCheckRequest(), timeout=2)
            return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)
        return False

    def status(self, timeout: float = 2) -> cluster_pb2.StatusResponse | None:
        """Its view of the cluster, or None if it does not answer."""
        metadata = (("authorization", "Basic " + b64encode(":".join(self.login()).encode()).decode()),)
        with self.channel() as channel, suppress(grpc.RpcError):
            stub = cluster_pb2_grpc.ClusterStub(channel)
            return stub.Status(cluster_pb2.StatusRequest(), timeout=timeout, metadata=metadata)
        return None

    def wait_ready(self, timeout: float = 60) -> None:
        wait_for(self.started, timeout, lambda: self.failure("is not ready"))

    def started(self) -> bool:
        """Like `ready`, but a node that has exited is an error."""
        if self.process and not self.running:
            raise LocalError(self.failure(f"stopped with status {self.process.returncode}"))
        return self.ready()

    def failure(self, what: str) -> str:
        return "\n".join([f"{self.name} {what}; {self.log_path} ends:", *self.log().splitlines()[-15:]])


def url_of(protocol: str, nodes: list[LocalNode], vhost: str) -> str:
    login = ":".join(quote(part, safe="") for part in nodes[0].login())
    return (
        f"{protocol}://{login}@{','.join(node.address(protocol) for node in nodes)}/{quote(vhost, safe='')}"
    )


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{ " + ", ".join(f"{json.dumps(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)  # JSON's strings, numbers and booleans are TOML's too.


def wait_for(find: Callable[[], T | None], timeout: float, failure: Callable[[], str]) -> T:
    deadline = time.monotonic() + timeout
    while not (found := find()):
        if time.monotonic() > deadline:
            raise LocalError(f"after {timeout:g} s, {failure()}")
        time.sleep(0.05)
    return found
