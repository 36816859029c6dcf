"""Errors whose messages are safe to log: column names and counts, never customer values."""

from difflib import get_close_matches
from errno import EDQUOT, EFBIG, ENOSPC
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


class FirstTrainingError(ChurnError):
    """A new workspace's first model is being trained, and its first list follows by itself."""


class DamagedFileError(ChurnError):
    """A stored file cannot be read."""

    def __init__(self, message: str, file: object = None) -> None:
        super().__init__(message)
        self.file = str(file or "")


class DeletionDeniedError(ChurnError):
    """Files that should have gone are still there."""


class TransientError(ChurnError):
    """A connection dropped or a lock was busy: worth trying again."""


def safe_message(error: BaseException) -> str:
    """Describe any error without its own text, which in a library's error may quote a row."""
    if isinstance(error, ChurnError):
        return str(error)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted."
    if storage := _storage_error(error):
        cause = str(storage).rstrip(".")
        return f"Object storage: {cause}. Check output.storage, and the AWS_* variables."
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Give it more, or leave out some columns."
    if isinstance(error, OSError) and error.errno in {ENOSPC, EDQUOT, EFBIG}:
        return "The disk is full. Free some space, and run again."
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


def is_transient(error: BaseException) -> bool:
    return isinstance(error, TransientError) or _storage_error(error) is not None


def _storage_error(error: BaseException) -> BaseException | None:
    """These name a bucket, a key or an address, and never a file's content."""
    causes = (error, error.__cause__)
    return next((e for e in causes if type(e).__module__.startswith("botocore")), None)


def suggest(name: str, known: list[str]) -> str:
    """The end of an error about a mistyped name."""
    by_lower = {option.lower(): option for option in known}
    close = get_close_matches(name.lower(), by_lower, n=1)
    if close:
        return f'Did you mean "{by_lower[close[0]]}"?'
    return f"Known: {', '.join(known[:30]) or 'none'}."


def find_name(written: str, known: list[str], what: str) -> str:
    """The known name that differs from `written` in letter case at most."""
    alike = [written] if written in known else [n for n in known if n.lower() == written.lower()]
    if len(alike) != 1:
        raise UsageError(f'There is no {what} "{written}". {suggest(written, known)}')
    return alike[0]
