"""Log lines, readable or JSON, on standard error."""

import json
import logging
from datetime import UTC, datetime


class _JsonFormatter(logging.Formatter):
    def __init__(self, node: str) -> None:
        super().__init__()
        self._node = node

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "node": self._node,
            "source": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def configure(node: str, level: str, as_json: bool) -> None:
    handler = logging.StreamHandler()
    readable = logging.Formatter(f"%(asctime)s %(levelname)s {node} %(message)s")
    handler.setFormatter(_JsonFormatter(node) if as_json else readable)
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("leveret").setLevel(level.upper())
