"""Reading the files that users name, and writing ours whole or not at all."""

from __future__ import annotations

import codecs
import os
import uuid
from pathlib import Path

from trt_detector.core.errors import UsageError


def user_path(name: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(name))


def shipped_config(name: str) -> Path:
    """Find a file of our config/ folder: in the source tree, or where colcon or pip put it."""
    root = Path(__file__).resolve().parents[2]
    folders = [prefix / "share" / "trt_detector" / "config" for prefix in (root, *root.parents)]
    if (root / "resource" / "trt_detector").is_file():
        folders = [root / "config"]
    for folder in folders:
        if os.path.isfile(folder / name):
            return folder / name
    raise UsageError(f"config/{name} is missing from the install in {root}. Install it again.")


def read_bytes(name: str | os.PathLike[str], what: str, limit: int) -> bytes:
    """Read the `what` file (such as "labels"), if it has at most `limit` bytes."""
    path = user_path(name)
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe or a device reports no size.
            content = b"" if size > limit else file.read(size or limit + 1)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise UsageError(f"Cannot read the {what} file {path}: {reason}. Check the path.") from None
    if max(size, len(content)) > limit:
        raise UsageError(
            f"The {what} file {path} is over the limit of {limit >> 20} MiB. Check the path."
        )
    return content


def read_text(name: str | os.PathLike[str], what: str, limit: int = 4 << 20) -> str:
    """Read text as editors save it: UTF-8 or UTF-16, with a BOM or not, or Windows-1252."""
    content = read_bytes(name, what, limit)
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        text = content.decode("cp1252", errors="replace")
    if "\0" in text:
        raise UsageError(
            f"The {what} file {name} is not text. Check the path, or save it as UTF-8."
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def save_as(name: str | os.PathLike[str], content: bytes) -> None:
    """Write a file that the user named."""
    try:
        write_atomically(user_path(name), content)
    except OSError as error:
        raise UsageError(f"Cannot write {name}: {error.strerror}. Choose another path.") from None


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
