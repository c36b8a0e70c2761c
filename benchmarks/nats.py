"""Three NATS servers with JetStream and default settings on free loopback ports, to compare with."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.processes import serving
from benchmarks.stage import Ports
from leveret.server.local import HOST, free_ports


@contextmanager
def nats(program: Path, home: Path) -> Iterator[list[Ports]]:
    cluster = [dict(zip(("nats", "peer"), free_ports(2), strict=True)) for _ in range(3)]
    routes = [f"nats://{HOST}:{ports['peer']}" for ports in cluster]
    with ExitStack() as running:
        for number, ports in enumerate(cluster):
            own = home / f"nats{number}"
            own.mkdir()
            settings = {
                "server_name": own.name,
                "listen": f"{HOST}:{ports['nats']}",
                "jetstream": {"store_dir": str(own)},
                "cluster": {"name": "bench", "listen": f"{HOST}:{ports['peer']}", "routes": routes},
            }
            (own / "nats.conf").write_text(json.dumps(settings, indent=1))
            running.enter_context(serving([str(program), "-c", str(own / "nats.conf")], ports["nats"], own))
        yield cluster
