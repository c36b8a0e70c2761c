"""How far the clients have got. It keeps no message, so a long run does not slow the proxies beside it."""

from pathlib import Path

from chaos.history import Confirmed, Opened, Reader, Requested


class Progress:
    def __init__(self, directory: Path) -> None:
        self.confirmed = 0
        self.served: dict[str, float] = {}  # By client: when it sent the last publish that was confirmed.
        self._reader = Reader(directory)
        self._clients: dict[str, str] = {}  # By session.
        self._unconfirmed: dict[str, tuple[str, float]] = {}  # By request: its client, and when it was sent.

    def catch_up(self) -> None:
        for event in self._reader.news():
            match event:
                case Opened():
                    self._clients[event.session] = event.client
                case Requested() if event.publishes:
                    self._unconfirmed[event.request] = self._clients[event.session], event.at
                case Confirmed() if event.messages:
                    client, sent_at = self._unconfirmed.pop(event.request)
                    self.served[client] = sent_at
                    self.confirmed += len(event.messages)
