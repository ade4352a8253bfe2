"""Logging for the commands that run as services. As a library, mendloop sets none up."""

import json
import logging
import sys
from datetime import UTC, datetime

from mendloop.config import HarnessConfig


class _Json(logging.Formatter):
    def __init__(self, namespace: str) -> None:
        super().__init__()
        self._namespace = namespace

    def format(self, record: logging.LogRecord) -> str:
        fields = getattr(record, "mendloop", None) or {"event": super().format(record)}
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
            "logger": record.name,
            "namespace": self._namespace,
        }
        return json.dumps(line | fields, default=str)


def set_up(config: HarnessConfig) -> None:
    """JSON, unless standard error is a terminal."""
    handler = logging.StreamHandler()
    as_text = config.log_format == "text" or (config.log_format == "auto" and sys.stderr.isatty())
    handler.setFormatter(
        logging.Formatter("%(asctime)s %(levelname)s %(message)s")
        if as_text
        else _Json(config.namespace)
    )
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("mendloop").setLevel(config.log_level)
