"""Errors whose messages are safe to log: column names and counts, never customer values."""

from pathlib import Path
from traceback import extract_tb


class ChurnError(Exception):
    """The work could not be done, and trying again unchanged will not help."""

    exit_status = 1


class UsageError(ChurnError):
    """A command, a setting or an input file is wrong."""

    exit_status = 2


class BlockedError(ChurnError):
    """Validation found the data broken."""


class TransientError(ChurnError):
    """A connection dropped or a lock was busy: worth trying again."""


def safe_message(error: BaseException) -> str:
    """Describe any error without its own text, which in a library's error may quote a row."""
    if isinstance(error, ChurnError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}" if error.filename else error.strerror
    frames = [
        f"{'/'.join(Path(frame.filename).parts[-2:])}:{frame.lineno}"
        for frame in extract_tb(error.__traceback__)
        if "churn_pipeline" in frame.filename
    ]
    return (
        f"Unexpected {type(error).__name__} at {' < '.join(frames[:-4:-1]) or 'start-up'}. "
        "Its text is withheld because it may quote customer data; "
        "to see it, run `churn --debug` with the same command in a private terminal."
    )
