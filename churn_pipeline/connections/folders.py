"""Files and folders that appear whole or not at all, on disk or in object storage."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, TYPE_CHECKING, Any, TypeAlias
from uuid import uuid4

from churn_pipeline.domain.errors import DeletionDeniedError, UsageError

if TYPE_CHECKING:
    from upath import UPath

Place: TypeAlias = "Path | UPath"

PARTIAL = ".partial"
SCRATCH = ".scratch-"
MANIFEST, CARD_FILE = _INDEXES = "manifest.json", "card.json"  # of a snapshot, and of a model


def require_storage(root: Place, workspace: Path) -> None:
    """A wrong place would look like one whose champion is lost, and a new one would be trained."""
    if isinstance(root, Path):
        return
    bucket, _, prefix = f"{root.path.rstrip('/')}/".partition("/")
    try:  # within its prefix, since a policy may allow nothing else
        root.fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
    except FileNotFoundError:
        raise UsageError(f"There is no bucket for {root}. Correct output.storage.") from None
    if any(workspace.glob("models/v*")) and not children(root / "models"):
        raise UsageError(
            f"This workspace has models, and {root} has none. Correct output.storage, or copy "
            "models/, snapshots/, history/ and any forget.key there."
        )


def storage_root(url: str | None, workspace: Path) -> Place:
    """Where snapshots, models and reports are kept."""
    if url is None:
        return workspace
    try:
        import s3fs  # noqa: F401
        from upath import UPath
    except ImportError:
        raise UsageError("output.storage needs this package's `s3` extra. Install it.") from None
    # Other workers write there too, so no listing may be remembered.
    return UPath(url, use_listings_cache=False, default_cache_type="none")


@contextmanager
def scratch_folder(workspace: Path) -> Iterator[Path]:
    """Inside the workspace, since it holds customer data, and `churn forget` must find it."""
    with TemporaryDirectory(dir=workspace, prefix=SCRATCH) as name:
        yield Path(name)


@contextmanager
def building(folder: Place, workspace: Path) -> Iterator[Path]:
    """Yield a private folder on disk that replaces `folder` once the block has succeeded.

    Object storage cannot rename, so there the file that says what a folder holds is the last to
    come and the first to go.
    """
    if not isinstance(folder, Path):
        with scratch_folder(workspace) as scratch:
            yield scratch
            remove(folder)
            for file in sorted(scratch.iterdir(), key=lambda file: file.name in _INDEXES):
                folder.fs.put_file(str(file), (folder / file.name).path)
        return
    partial = folder.with_name(folder.name + PARTIAL)
    remove(partial)
    partial.mkdir(mode=0o750, parents=True)
    try:
        yield partial
        remove(folder)
        partial.rename(folder)
    finally:
        remove(partial)


def remove(folder: Place) -> None:
    for file in children(folder):
        if file.name in _INDEXES:
            remove_file(file)
    if isinstance(folder, Path):
        shutil.rmtree(folder, ignore_errors=True)
        if children(folder):
            raise _denied(folder)
        return
    for key in folder.fs.find(f"{folder.path}/"):
        remove_file(folder.with_segments(f"{folder.protocol}://{key}"))


def remove_file(file: Place) -> None:
    try:
        if isinstance(file, Path):
            file.unlink(missing_ok=True)
        else:  # `unlink` would delete in bulk, where a refusal goes unseen
            file.fs.rm_file(file.path)
    except PermissionError:
        raise _denied(file) from None


def _denied(place: Place) -> DeletionDeniedError:
    return DeletionDeniedError(
        f"{place} could not be deleted. Let the pipeline delete there: on S3 it needs "
        "s3:DeleteObject, and no object lock."
    )


def children(folder: Place, ending: str = "") -> list[Place]:
    """In order of name, and none if there is no such folder."""
    with suppress(FileNotFoundError, NotADirectoryError):
        found: list[Place] = [child for child in folder.iterdir() if child.name.endswith(ending)]
        return sorted(found, key=lambda child: child.name)
    return []


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a private path that replaces `file` once the block has succeeded."""
    partial = file.with_name(f".{uuid4().hex}{PARTIAL}")
    try:
        partial.touch(mode=0o660)
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(file: Place, content: bytes | memoryview) -> None:
    if not isinstance(file, Path):
        file.fs.pipe_file(file.path, bytes(content))
        return
    file.parent.mkdir(mode=0o770, parents=True, exist_ok=True)
    with replacing(file) as partial:
        partial.write_bytes(content)


def write_stream(file: Place, content: IO[bytes]) -> None:
    if isinstance(file, Path):
        file.parent.mkdir(mode=0o770, parents=True, exist_ok=True)
    with file.open("wb") as stream:
        shutil.copyfileobj(content, stream, 2**24)


def write_text(file: Place, text: str) -> None:
    write_bytes(file, text.encode())


def write_json(file: Place, content: Any) -> None:
    write_text(file, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(file: Place) -> Any:
    return json.loads(file.read_bytes())
