"""The daemon's log: readable on a terminal, JSON lines anywhere else. It holds ids and counts, never text."""

from __future__ import annotations

import logging
import logging.handlers
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, cast

from agentsyncd.files import make_private_folder

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger, Processor

LOG_BYTES = 5_000_000
OLD_LOGS = 3


def start_logging(file: Path | None = None) -> FilteringBoundLogger:
    """Log to stderr, or to a `file` that is rotated."""
    import structlog

    handler: logging.Handler = logging.StreamHandler()
    if file:
        make_private_folder(file.parent)
        handler = logging.handlers.RotatingFileHandler(file, "a", LOG_BYTES, OLD_LOGS, encoding="utf-8")
    logging.raiseExceptions = False  # A full disk or a closed pipe must not stop the daemon.
    logging.getLogger().addHandler(logging.NullHandler())  # Libraries' messages can quote data.
    output = logging.getLogger("agentsyncd")
    output.handlers, output.propagate = [handler], False
    output.setLevel(logging.INFO)

    readable = file is None and sys.stderr.isatty()
    processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="%H:%M:%S" if readable else "iso", utc=not readable),
        _console_renderer() if readable else structlog.processors.JSONRenderer(),
    ]
    bound = structlog.make_filtering_bound_logger(logging.INFO)
    return cast("FilteringBoundLogger", structlog.wrap_logger(output, processors, wrapper_class=bound))


def _console_renderer() -> Processor:
    from structlog.dev import ConsoleRenderer, plain_traceback

    # Values go through repr, so that a file name cannot steer the terminal.
    return ConsoleRenderer(
        colors=not os.environ.get("NO_COLOR"),
        pad_event_to=12,
        sort_keys=False,
        repr_native_str=True,
        exception_formatter=plain_traceback,
    )
