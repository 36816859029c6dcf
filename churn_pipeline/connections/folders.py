"""Files and folders that appear whole or not at all."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

PARTIAL = ".partial"
SCRATCH = ".scratch-"


@contextmanager
def scratch_folder(workspace: Path) -> Iterator[Path]:
    """Inside the workspace, since it holds customer data, and `churn forget` must find it."""
    with TemporaryDirectory(dir=workspace, prefix=SCRATCH) as name:
        yield Path(name)


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """Yield a private folder that replaces `folder` once the block has succeeded."""
    partial = folder.with_name(folder.name + PARTIAL)
    remove(partial)
    partial.mkdir(mode=0o750, parents=True)
    try:
        yield partial
        remove(folder)
        partial.rename(folder)
    finally:
        remove(partial)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(file: Path) -> Iterator[Path]:
    """Yield a private path that replaces `file` once the block has succeeded."""
    partial = file.with_name(f".{uuid4().hex}{PARTIAL}")
    try:
        yield partial
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


def write_text(file: Path, text: str) -> None:
    with replacing(file) as partial:
        partial.write_text(text, "utf-8")


def write_json(file: Path, content: Any) -> None:
    write_text(file, json.dumps(content, indent=2, ensure_ascii=False) + "\n")


def read_json(file: Path) -> Any:
    return json.loads(file.read_bytes())
