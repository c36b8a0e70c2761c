"""Reads one backup file, piece by piece, from a node that holds its virtual host."""

from collections.abc import Callable

from leveret.client.nodes import Nodes
from leveret.model.errors import BrokerError, Code
from leveret.v1.rescue_pb2 import BackupRequest, BackupResponse

_PIECE_SECONDS = 15


async def read_backup(
    nodes: Nodes,
    backup_id: str,
    vhost: str,
    write: Callable[[bytes], object],
    progress: Callable[[float], object],
) -> None:
    piece = await _first_piece(nodes, BackupRequest(vhost=vhost, backup_id=backup_id))
    while piece.cursor:
        write(piece.data)
        progress(piece.progress)
        piece = await _piece(nodes, BackupRequest(cursor=piece.cursor))


async def _first_piece(nodes: Nodes, request: BackupRequest) -> BackupResponse:
    for _ in nodes.addresses[1:]:
        try:
            return await _piece(nodes, request)
        except BrokerError as error:
            if error.code != Code.CONFLICT:
                raise
            nodes.preferred = (nodes.preferred + 1) % len(nodes.addresses)
    return await _piece(nodes, request)


async def _piece(nodes: Nodes, request: BackupRequest) -> BackupResponse:
    return await nodes.call("Rescue/Backup", request, BackupResponse.FromString, _PIECE_SECONDS)
