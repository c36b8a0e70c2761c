"""What is promised of a backup. It is as of some moment between its command's start and its end."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from chaos.checks import check
from chaos.checks.messages import overtaken
from chaos.history import BackedUp, Copy, History, Message, Requested, Restored


@check
def backups_honest(history: History) -> Iterator[str]:
    """A backup succeeds and verifies, or fails cleanly and does not. At least one is restored."""
    for each in history.backups.values():
        if each.verifies != (each.status == 0):
            yield f"{each.backup} ended with status {each.status}, but verify disagrees: {each.error}"
        elif each.status and (each.status != 1 or not each.error or "Traceback" in each.error):
            yield f"{each.backup} did not fail cleanly: status {each.status}, {each.error}"
    if history.backups and not history.restores:
        yield f"none of {len(history.backups)} backups was restored"


@check
def restores_exact(history: History) -> Iterator[str]:
    """A restored backup has what was confirmed and unacked, intact, in order and whole, and nothing else."""
    for restored in history.restores:
        moment = _Moment(history, history.backups[restored.backup], restored)
        for breach in [restored.error] if restored.error else moment.breaches():
            yield f"{restored.backup}: {breach}"


def _copies(messages: list[Message]) -> list[Copy]:
    return [Copy(queue, message.id) for message in messages for queue in message.queues]


class _Moment:
    def __init__(self, history: History, backup: BackedUp, restored: Restored) -> None:
        self._history = history
        self._backup = backup
        self._held = [
            (Copy(queue, each.message), each.digest)
            for queue, held in restored.queues.items()
            for each in held
        ]
        self._present = Counter(copy for copy, _ in self._held)
        self._possible = {
            name: request
            for name, request in history.requests.items()
            if request.at < backup.ended and name not in history.rolled_back
        }
        self._acks: defaultdict[Copy, list[Requested]] = defaultdict(list)
        for request in self._possible.values():
            for copy in request.acks:
                self._acks[copy].append(request)

    def breaches(self) -> Iterator[str]:
        yield from self._invented()
        yield from overtaken(self._history, (("the new cluster", copy) for copy in self._present))
        for request in self._possible.values():
            yield from self._incomplete(request)

    def _invented(self) -> Iterator[str]:
        for copy, digest in self._held:
            message = self._history.messages.get(copy.message)
            if not message or self._history.request_of[message.id].request not in self._possible:
                yield f"{copy} had not been published"
            elif message.queues and copy.queue not in message.queues:
                yield f"{copy} was published to {', '.join(message.queues)}"
            elif digest != message.digest:
                yield f"{copy} is altered"
            elif self._present[copy] > 1:
                yield f"{copy} is there {self._present[copy]} times"

    def _incomplete(self, request: Requested) -> Iterator[str]:
        confirm = self._history.confirms.get(request.request)
        if confirm and confirm.at >= self._backup.at:
            confirm = None
        parts = [request.publishes] if request.transaction else [[each] for each in request.publishes]
        for messages in parts or [[]]:
            copies = _copies(messages)
            if confirm and (not messages or messages[0].id in confirm.messages):
                why = f"{request.request} was confirmed before the backup began"
            elif any(copy in self._present for copy in copies):
                why = f"another part of {request.request} is there"
            else:
                continue
            yield from (f"{copy} is missing, though {why}" for copy in copies if self._lost(copy))
            yield from (f"{copy} is unacked, though {why}" for copy in request.acks if copy in self._present)

    def _lost(self, copy: Copy) -> bool:
        """An ack explains an absence only if what was published in its transaction is not lost too."""
        return copy not in self._present and all(
            any(map(self._lost, _copies(request.publishes))) for request in self._acks.get(copy, ())
        )
