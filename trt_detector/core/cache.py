"""A folder of results that are slow to make, safe to share between processes.

An entry is `<folder>/<kind>/<key>`: a line of JSON (format version, size, SHA-256, and what the
entry was made from), then the payload.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import json
import logging
import os
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

from trt_detector.core.files import write_atomically

FORMAT_VERSION = 1
_LONGEST_HEADER = 1 << 16

log = logging.getLogger(__name__)


def cache_folder() -> Path:
    chosen = os.environ.get("TRT_DETECTOR_CACHE")
    if chosen:
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "trt_detector")


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class CacheEntry:
    def __init__(self, kind: str, made_from: Mapping[str, Any]) -> None:
        """`made_from` holds, as JSON values, everything that the payload depends on."""
        self._made_from = dict(made_from)
        key = sha256(json.dumps(self._made_from, sort_keys=True).encode())[:32]
        self.path = cache_folder() / kind / key

    def read(self) -> bytes | None:
        """Return the payload, or None if the entry is missing or damaged."""
        try:
            with self.path.open("rb") as file:
                header = json.loads(file.readline(_LONGEST_HEADER))
                payload = file.read()
            if header["format"] == FORMAT_VERSION and header["sha256"] == sha256(payload):
                return payload
        except OSError:
            return None
        except (ValueError, KeyError, TypeError, RecursionError):
            pass
        log.warning("The cache entry %s is damaged, so it is made again.", self.path)
        self.remove()
        return None

    def write(self, payload: bytes) -> None:
        """Store the payload. A cache that cannot be written costs time, so it only warns."""
        header = {
            "format": FORMAT_VERSION,
            "size": len(payload),
            "sha256": sha256(payload),
            "made_from": self._made_from,
        }
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path, json.dumps(header).encode() + b"\n" + payload)
        except OSError as error:
            log.warning(
                "Cannot write to %s (%s). Set TRT_DETECTOR_CACHE to a writable folder with room.",
                self.path.parent,
                error.strerror,
            )

    def remove(self) -> None:
        with contextlib.suppress(OSError):
            self.path.unlink()

    def read_or_make(self, make: Callable[[], bytes]) -> bytes:
        """Return the payload. Of several processes that miss it, one makes it and the rest wait."""
        payload = self.read()
        if payload is None:
            with self._locked():
                payload = self.read()
                if payload is None:
                    payload = make()
                    self.write(payload)
        return payload

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):  # `write` reports an unusable folder.
                self.path.parent.mkdir(parents=True, exist_ok=True)
                lock = stack.enter_context(self.path.with_suffix(".lock").open("w"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
