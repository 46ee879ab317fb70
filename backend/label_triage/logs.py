"""Structured logging as JSON lines. Records contain ids and counts, but never task content or tokens."""

import logging
import traceback

import structlog

from label_triage.errors import TriageError

log = structlog.stdlib.get_logger("label_triage")


def start_logging() -> None:
    """Send all log records to stderr as JSON lines."""
    metadata_processors: list[structlog.typing.Processor] = [
        structlog.stdlib.add_log_level,
        structlog.processors.TimeStamper("iso"),
    ]
    structlog.configure(
        [*metadata_processors, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler()
    final_processors = [_redact_exception, structlog.stdlib.ProcessorFormatter.remove_processors_meta]
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[*final_processors, structlog.processors.JSONRenderer()],
            foreign_pre_chain=metadata_processors,
        )
    )
    # At INFO level, libraries log URLs, and a presigned URL is a secret.
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("label_triage").setLevel(logging.INFO)


def _redact_exception(_: object, __: str, event: structlog.typing.EventDict) -> structlog.typing.EventDict:
    """Replace `exc_info` with the exception's type and stack frames, since its message may quote task content."""
    if error := event.pop("exc_info", None):
        error = error[1] if isinstance(error, tuple) else error
        frames = traceback.extract_tb(error.__traceback__)
        event.update(error=type(error).__name__, at=[f"{frame.filename}:{frame.lineno}" for frame in frames])
    return event


def log_failure(error: Exception, **fields: object) -> str:
    """Log `error` with `fields`, and return the message that the `status` command displays for it."""
    if isinstance(error, TriageError):
        # Label Studio's error details follow the colon, and may quote a task.
        log.warning("failed", cause=str(error).partition(": ")[0], **fields)
        return str(error)
    log.error("crashed", exc_info=error, **fields)
    return f"Internal error ({type(error).__name__}): see the service's log for the stack trace."
