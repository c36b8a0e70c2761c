"""What the clients do. A module registers one workload, and any check that goes with it."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from chaos.registry import Registry
from chaos.session import Session
from leveret.client import AsyncClient


class Role(NamedTuple):
    """One client. Its program gets a new session whenever it fails or returns."""

    name: str
    program: Callable[[Session], Awaitable[None]]
    while_faults: bool = True
    while_draining: bool = True
    protocol: str | None = None  # Else the nodes' clients take turns with those that have consumers.


class Workload(NamedTuple):
    declare: Callable[[AsyncClient, list[int]], Awaitable[None]]  # Takes the nodes.
    roles: Callable[[int, list[int]], list[Role]]  # Takes the node that they connect to, and all the nodes.
    soak: bool | None = None  # True: only in a soak. False: never in one.


WORKLOADS = Registry[Workload](__name__)


def workloads(soak: bool) -> list[Workload]:
    return [each for each in WORKLOADS.load().values() if each.soak in (None, soak)]
