"""Sends libraries' logs and warnings to a bounded file, where they cannot disturb the screen."""

import logging
import logging.handlers

from core import paths
from core.toolspec import Host

LARGEST_LOG = 1_000_000
LONGEST_RECORD = 20_000


def log_to_file(host: Host) -> None:
    class Masking(logging.Formatter):
        def format(self, record: logging.LogRecord) -> str:
            return str(host.secrets.clean(super().format(record)))[:LONGEST_RECORD]

    path = paths.state_dir(host.program) / "errors.log"
    handler = logging.handlers.RotatingFileHandler(
        path, maxBytes=LARGEST_LOG, backupCount=1, delay=True
    )
    handler.setFormatter(Masking("%(asctime)s %(name)s %(message)s"))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.raiseExceptions = False
