"""The Rescue service."""

from leveret.broker.broker import Broker
from leveret.broker.login import User
from leveret.v1.rescue_pb2 import BackupRequest, BackupResponse, SkipEntryRequest, SkipEntryResponse


async def backup(broker: Broker, user: User, request: BackupRequest) -> BackupResponse:
    broker.admin(user).check_administrator()
    data, cursor, progress = await broker.rescue.read_backup(request.vhost, request.backup_id, request.cursor)
    return BackupResponse(data=data, cursor=cursor, progress=progress)


async def skip_entry(broker: Broker, user: User, request: SkipEntryRequest) -> SkipEntryResponse:
    broker.admin(user).check_administrator()
    await broker.rescue.skip_entry(user.name, request.vhost, request.index)
    return SkipEntryResponse()
