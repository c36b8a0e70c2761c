"""RabbitMQ nodes with default settings on free loopback ports, to compare with."""

import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.processes import serving
from benchmarks.stage import Ports
from leveret.server.local import free_ports

_PLUGINS = "[rabbitmq_management, rabbitmq_stomp, rabbitmq_consistent_hash_exchange]."


@contextmanager
def rabbitmq(
    prefix: Path, home: Path, nodes: int = 1, certificate: Path | None = None, host: str = "127.0.0.1"
) -> Iterator[list[Ports]]:
    """`prefix` is where conda-forge's rabbitmq-server is installed. A certificate adds an `amqps` port.

    `host` is the address of the AMQP, STOMP and HTTP listeners.
    """
    free = iter(free_ports(5 * nodes + 1))
    epmd = next(free)
    cluster = [
        {name: next(free) for name in ("amqp", "amqps", "stomp", "http", "peer")} for _ in range(nodes)
    ]
    shared = {
        "PATH": f"{prefix}/lib/rabbitmq/sbin:{prefix}/bin:{os.environ['PATH']}",
        "HOME": str(home),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(epmd),
    }
    (home / "plugins").write_text(_PLUGINS)
    (home / ".erlang.cookie").touch(mode=0o600)
    (home / ".erlang.cookie").write_text(secrets.token_hex())
    with ExitStack() as running:
        # Left to itself, the server would start an epmd that outlives it.
        running.enter_context(serving(["epmd"], epmd, home, shared))
        for number, ports in enumerate(cluster):
            own = home / f"rabbit{number}"
            own.mkdir()
            settings = {
                "listeners.tcp.1": f"{host}:{ports['amqp']}",
                "stomp.listeners.tcp.1": f"{host}:{ports['stomp']}",
                "management.tcp.ip": host,
                "management.tcp.port": ports["http"],
                "distribution.listener.interface": "127.0.0.1",
                "cluster_formation.peer_discovery_backend": "classic_config",
            } | {
                f"cluster_formation.classic_config.nodes.{n}": f"rabbit{n}@localhost"
                for n in range(number + 1)
            }
            if certificate:
                settings |= {
                    "listeners.ssl.1": f"127.0.0.1:{ports['amqps']}",
                    "ssl_options.certfile": certificate,
                    "ssl_options.keyfile": certificate.with_suffix(".key"),
                    "ssl_options.verify": "verify_none",
                    "ssl_options.fail_if_no_peer_cert": "false",
                }
            (own / "rabbitmq.conf").write_text(
                "".join(f"{key} = {value}\n" for key, value in settings.items())
            )
            variables = {
                "NODENAME": f"rabbit{number}@localhost",
                "DIST_PORT": ports["peer"],
                "CONFIG_FILE": own / "rabbitmq.conf",
                "ENABLED_PLUGINS_FILE": home / "plugins",
                "MNESIA_BASE": own / "data",
                "LOG_BASE": own / "log",
            }
            env = shared | {f"RABBITMQ_{name}": str(value) for name, value in variables.items()}
            running.enter_context(serving(["rabbitmq-server"], ports["amqp"], own, env))
        yield cluster
