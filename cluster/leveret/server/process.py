"""The node's process: its tuning, its signals and its exit status."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import lmdb
import uvloop

from leveret.broker.broker import Broker
from leveret.broker.proxies import Proxies
from leveret.broker.tls import Certificates, Role, Tls, TlsError
from leveret.node.addresses import format_address
from leveret.node.formation import FirstUser
from leveret.node.node import Node, NodeSettings
from leveret.node.peers import NO_TLS, PeerTls
from leveret.node.sockets import is_wildcard
from leveret.server import allocator, garbage, logs, recovery
from leveret.server import config as configuration
from leveret.server.config import Config, ConfigError
from leveret.server.peer_tls import create_peer_tls
from leveret.stomp.websocket import Endpoint
from leveret.storage import descriptors
from leveret.storage.directory import Directory, DirectoryError
from leveret.storage.store import DamagedError

log = logging.getLogger(__name__)

# Each has `async start(broker, host, port, tls)`, which returns something with `async close()`.
FRONT_ENDS = {
    "grpc": "leveret.rpc.server",
    "amqp": "leveret.amqp.server",
    "stomp": "leveret.stomp.server",
    "http": "leveret.management.server",
}


def run(config_path: Path | None) -> int:
    try:
        config = configuration.load(config_path, os.environ)
        files = (config.tls_cert_file, config.tls_key_file, config.tls_ca_file)
        certificates = Certificates(*files) if config.tls_cert_file else None
    except (ConfigError, TlsError) as error:
        print(f"leveret: {error}", file=sys.stderr)
        return 2
    logs.configure(config.name, config.log_level, config.log_json)
    _tune()
    has_peers = bool(config.peer_addresses())
    try:
        directory = Directory(Path(config.data_dir), config.name, has_peers)
        if config.pid_file:
            Path(config.pid_file).write_text(f"{os.getpid()}\n")
        recovery.catch_store_crashes(directory, has_peers)
        uvloop.run(_serve(config, certificates, directory, partial(_abort, directory, has_peers)))
    except DamagedError as error:
        recovery.heal(directory, has_peers, str(error))
    except (DirectoryError, OSError, lmdb.Error) as error:
        log.error("%s", error)
        return 1
    if config.pid_file:
        Path(config.pid_file).unlink(missing_ok=True)
    log.info("stopped")
    return 0


def _abort(directory: Directory, has_peers: bool, error: Exception) -> NoReturn:
    """Leave at once, as in a crash: nothing more may be promised, and an orderly stop would write."""
    if isinstance(error, DamagedError):
        recovery.heal(directory, has_peers, str(error))
    if isinstance(error, OSError | lmdb.Error):
        log.error("stopping, because the disk failed: %s", error)
    else:
        log.error("stopping on an internal error", exc_info=error)
    os._exit(1)


def _tune() -> None:
    # A store's writer thread needs the interpreter for moments at a time, and a confirm waits for it.
    sys.setswitchinterval(0.0005)
    descriptors.keep_reserve()


async def _serve(
    config: Config,
    certificates: Certificates | None,
    directory: Directory,
    abort: Callable[[Exception], None],
) -> None:
    def on_unhandled(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        if isinstance(error := context.get("exception"), DamagedError):
            abort(error)
        loop.default_exception_handler(context)

    def tls(listener: str, role: Role) -> Tls | None:
        if certificates and config.uses_tls(listener):
            return Tls.following(certificates, role, http2=listener == "grpc")
        return None

    loop = asyncio.get_running_loop()
    loop.set_exception_handler(on_unhandled)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)

    front_ends = {name: import_module(module) for name, module in FRONT_ENDS.items()}
    garbage.tune(loop)
    allocator.tune(loop)
    if config.uses_tls("peer"):
        peer_tls = PeerTls(tls("peer", "mutual"), tls("peer", "dialler"))
    else:
        peer_tls = create_peer_tls(config.secret) if config.secret and config.peer_encryption else NO_TLS
    node = Node(directory, _node_settings(config, peer_tls), abort)
    broker = Broker(node, config.max_message_size, config.max_connections, config.tls_certificate_login)
    broker.proxies = Proxies(config.trusted_proxies, set(map(config.port, config.proxy_protocol_listeners)))
    async with AsyncExitStack() as running:
        running.callback(node.close)
        if certificates:
            running.callback(asyncio.create_task(certificates.follow()).cancel)
        with _listening(config, "peer"):
            await node.start()
        websocket = Endpoint(broker, config.websocket_origins)
        options = {"http": {"routes": {"/ws": websocket.handle}}}
        for name, front_end in front_ends.items():
            role: Role = "mutual" if name in config.tls_client_certificates else "listener"
            with _listening(config, name):
                listener = await front_end.start(
                    broker, config.host, config.port(name), tls(name, role), **options.get(name, {})
                )
            running.push_async_callback(listener.close)
        running.push_async_callback(websocket.close)
        ports = ", ".join(
            f"{name} {config.port(name)}{' (TLS)' * config.uses_tls(name)}" for name in front_ends
        )
        log.info("listening on %s: %s; data in %s", config.host, ports, directory.path)
        await stop.wait()
        log.info("stopping")
        await node.hand_over()
        await broker.close()


@contextmanager
def _listening(config: Config, listener: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        where = format_address(config.host, config.port(listener))
        raise OSError(f"cannot start on {where} (host, {listener}_port): {error}") from None


def _node_settings(config: Config, tls: PeerTls) -> NodeSettings:
    host = config.advertised_host or (socket.gethostname() if is_wildcard(config.host) else config.host)
    ports = {name: config.port(name) for name in FRONT_ENDS} | {"peer": config.peer_port}
    ports.update(config.advertised_ports.items())
    return NodeSettings(
        host=config.host,
        port=config.peer_port,
        peers=config.peer_addresses(),
        secret=config.secret,
        first_user=FirstUser(config.admin_user, config.admin_password, False)
        if config.admin_user
        else FirstUser(),
        addresses={name: format_address(host, port) for name, port in ports.items()},
        disk_free_limit=config.disk_free_limit,
        memory_limit=config.memory_limit,
        tls=tls,
    )
