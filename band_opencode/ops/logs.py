"""One log for our lines and our libraries': JSON off a terminal, and never a secret."""

import logging
import sys
from typing import Any, TextIO

import structlog
from structlog.typing import EventDict, Processor

from band_opencode.core.secrets import Secrets

_LEVELS = logging.getLevelNamesMapping()
_ON_EVERY_LINE = ("agent", "room", "turn")


def configure_logging(level: str, secrets: Secrets, file: TextIO | None = None) -> None:
    """Values added to `secrets` later are masked too. `audit` lines are written at every level."""
    file = file or sys.stderr
    threshold = _LEVELS[level.upper()]

    def drop_quiet_lines(_logger: object, method: str, line: EventDict) -> EventDict:
        if _LEVELS[method.replace("exception", "error").upper()] < threshold and line.get("event") != "audit":
            raise structlog.DropEvent
        return line

    def masked(value: object) -> Any:
        match value:
            case None | bool() | int() | float():
                return value
            case dict():
                return {secrets.mask(str(key)): masked(item) for key, item in value.items()}
            case list() | tuple() | set() | frozenset():
                return [masked(item) for item in value]
            case BaseException():
                return secrets.mask(f"{type(value).__name__}: {value}")
        return secrets.mask(str(value))

    def finish(_logger: object, _method: str, line: EventDict) -> EventDict:
        # Masking comes before rendering, which would escape a secret out of recognition.
        return dict.fromkeys(_ON_EVERY_LINE) | {key: masked(value) for key, value in line.items()}

    renderer: Processor = (
        structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)
        if file.isatty()
        else structlog.processors.JSONRenderer()
    )
    structlog.configure(
        processors=[
            drop_quiet_lines,
            structlog.contextvars.merge_contextvars,
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            structlog.processors.format_exc_info,
            finish,
            renderer,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(min(threshold, logging.INFO)),
        logger_factory=structlog.WriteLoggerFactory(file),
    )
    # Below a warning, libraries log whole requests and frames.
    logging.basicConfig(handlers=[_Forwarder()], level=max(threshold, logging.WARNING), force=True)
    logging.captureWarnings(True)


class _Forwarder(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = logging.ERROR if record.levelno >= logging.ERROR else logging.WARNING
        structlog.get_logger().log(level, record.getMessage(), logger=record.name, exc_info=record.exc_info)
