"""A folder of results that are slow to make, safe to share between processes.

An entry is `<folder>/<kind>/<key>`: a line of JSON (format version, size, SHA-256, what the entry
was made from, and optional notes), then the payload. Its access time is its last use.

Whoever makes an entry locks `<key>.lock`. Whoever writes one holds a shared lock on the kind's
folder, so a partial file in a folder that nobody has locked is a leftover.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import logging
import os
import re
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from trt_detector.core.files import user_path, write_atomically

FORMAT_VERSION = 1
LONGEST_HEADER = 1 << 20
_PARTIAL_NAME = re.compile(r"\.[0-9a-f]{32}\.[0-9a-f]{32}\.partial")

log = logging.getLogger(__name__)

_held: list[dict[Path, bytes]] = []  # one for each open `holding_unstored`


def cache_folder() -> Path:
    chosen = os.environ.get("TRT_DETECTOR_CACHE")
    if chosen:
        return user_path(chosen)
    return user_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "trt_detector"


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def holding_unstored() -> Iterator[Mapping[Path, bytes]]:
    """Meanwhile, serve from memory each entry that cannot be written. Yields those, by path."""
    _held.append({})
    try:
        yield _held[-1]
    finally:
        _held.pop()


class CacheEntry:
    def __init__(self, kind: str, made_from: Mapping[str, Any]) -> None:
        """`made_from` holds, as JSON values, everything that the payload depends on."""
        self._made_from = dict(made_from)
        key = sha256(json.dumps(self._made_from, sort_keys=True).encode())[:32]
        self.path = cache_folder() / kind / key

    def read(self) -> bytes | None:
        """Return the payload, or None if the entry is missing or damaged."""
        if _held and self.path in _held[-1]:
            return _held[-1][self.path]
        try:
            with self.path.open("rb") as file:
                header = parse_header(file.readline(LONGEST_HEADER))
                size = os.fstat(file.fileno()).st_size - file.tell()
                if (header.get("format"), header.get("size")) == (FORMAT_VERSION, size):
                    payload = file.read()
                    if header["sha256"] == sha256(payload):
                        _mark_used(file.fileno())
                        return payload
                log.warning("The cache entry %s is damaged, so it is made again.", self.path)
                if _is_at(file.fileno(), self.path):  # Another process may have replaced it.
                    self.remove()
        except OSError:
            pass
        return None

    def write(self, payload: bytes, about: Mapping[str, Any] | None = None) -> None:
        """Store the payload. A cache that cannot be written costs time, so it only warns.

        `about` holds JSON values for `trt-detector cache list` to show. It is no part of the key.
        """
        header = {
            "format": FORMAT_VERSION,
            "size": len(payload),
            "sha256": sha256(payload),
            "made_from": self._made_from,
            **({"about": dict(about)} if about else {}),
        }
        line = json.dumps(header, default=_plain).encode() + b"\n"
        folder = self.path.parent
        if _held:
            _held[-1].pop(self.path, None)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for leftover in abandoned_partials(folder):  # They may be what fills the disk.
                with contextlib.suppress(OSError):
                    leftover.unlink()
            with flocked(folder, fcntl.LOCK_SH):
                write_atomically(self.path, line + payload)
        except OSError as error:
            if _held:
                _held[-1][self.path] = payload
            log.warning(
                "Cannot write to %s (%s). Set TRT_DETECTOR_CACHE to a writable folder with room, "
                "or run `trt-detector cache prune`.",
                folder,
                error.strerror,
            )

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()

    def read_or_make(
        self,
        make: Callable[[], bytes],
        about: Mapping[str, Any] | None = None,
        waiting: Callable[[], None] | None = None,
    ) -> bytes:
        """Return the payload. Of several processes that miss it, one makes it and the rest wait.

        `about` is read after `make`, which may fill it in. `waiting` is called once before a wait.
        """
        payload = self.read()
        if payload is None:
            with self._locked(waiting):
                payload = self.read()
                if payload is None:
                    payload = make()
                    self.write(payload, about)
        return payload

    @contextlib.contextmanager
    def _locked(self, waiting: Callable[[], None] | None) -> Iterator[None]:
        path = self.path.with_suffix(".lock")
        while True:
            with contextlib.ExitStack() as stack:
                try:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    lock = _open_lock(path)
                    stack.callback(os.close, lock)
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    if waiting:
                        waiting()
                    waiting = None
                    fcntl.flock(lock, fcntl.LOCK_EX)
                except OSError:  # `write` reports an unusable folder.
                    break
                # Each holder removes the file, and a lock on a removed file keeps nobody out.
                if _is_at(lock, path):
                    try:
                        yield
                    finally:
                        with contextlib.suppress(OSError):
                            path.unlink()
                    return
        yield


def parse_header(line: bytes) -> dict[str, Any]:
    """Return an entry's header, or nothing if the line is not one."""
    try:
        header = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return header if isinstance(header, dict) and {"format", "sha256"} <= set(header) else {}


def abandoned_partials(folder: Path) -> list[Path]:
    """Return the files that killed writers left in a kind's folder; none while one is at work."""
    with flocked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB) as idle:
        paths = folder.iterdir() if idle else ()
        return [path for path in paths if _PARTIAL_NAME.fullmatch(path.name)]


@contextlib.contextmanager
def flocked(path: Path, operation: int) -> Iterator[bool]:
    """Lock a file or folder that exists. Yields whether that worked."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, operation)
            held = _is_at(descriptor, path)
        except OSError:
            held = False
        yield held


def _open_lock(path: Path) -> int:
    try:
        return os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except PermissionError:  # Another user's file can still be locked.
        return os.open(path, os.O_RDONLY)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


def _mark_used(descriptor: int) -> None:
    """Only the owner may. The kernel marks other users' reads, on most mounts once a day."""
    with contextlib.suppress(OSError):
        os.utime(descriptor, ns=(time.time_ns(), os.fstat(descriptor).st_mtime_ns))


def _plain(value: Any) -> Any:
    """A note with a NumPy value or a path in it must not cost a build."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
