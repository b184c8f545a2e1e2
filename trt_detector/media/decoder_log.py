"""Hears of damage inside a video's frames, of which FFmpeg tells only in its log.

The decoder paints over such damage, and OpenCV passes on no sign of it. In a raw stream (.h264,
.h265, .mjpeg) there is no container to check either, so nothing else shows that frames are gone.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import re
import threading
from typing import Callable, Iterator

# FFmpeg grumbles about many sound files too, so only its words for lost pixels count.
_DAMAGE = re.compile(
    rb"error while decoding MB|Error at MB|Could not find ref with POC|error y=\d|"
    rb"(tex|header|incr) damaged|slice mismatch|Invalid mb type|MVs not available|"
    rb"ignoring overflow at|premature end of data segment"  # The last is libjpeg's, for a camera.
)
_PIPE_BYTES = 1 << 16


class _Log:
    """The process has one `stderr`, so passes over videos that overlap share it."""

    lock = threading.RLock()  # A dropped pass may be closed at any time, also while this is held.
    listeners = 0
    original: int | None = None
    damages = 0  # how often damage was heard


@contextlib.contextmanager
def listening_to_decoders() -> Iterator[Callable[[], bool]]:
    """Yield a call that tells whether a decoder of this process has met damage since the last one.

    That call also passes on whatever C code has printed to `stderr` meanwhile.
    """
    # Only C's variable changes, so Python's own output and the terminal stay as they are.
    stderr = ctypes.c_void_p.in_dll(ctypes.CDLL(None), "stderr")
    with _Log.lock:
        known = _count_damage()
        _Log.listeners += 1
        if _Log.listeners == 1:
            _Log.original, stderr.value = stderr.value, _pipe()[1]

    def has_damage() -> bool:
        nonlocal known
        before, known = known, _count_damage()
        return known > before

    try:
        yield has_damage
    finally:
        with _Log.lock:
            _Log.listeners -= 1
            if not _Log.listeners:
                stderr.value = _Log.original
        _count_damage()


def _count_damage() -> int:
    with _Log.lock, contextlib.suppress(OSError):  # There may be no news, or no terminal any more.
        text = os.read(_pipe()[0], _PIPE_BYTES)
        _Log.damages += bool(_DAMAGE.search(text))
        os.write(2, text)
    return _Log.damages


@functools.lru_cache(maxsize=None)
def _pipe() -> tuple[int, int]:
    """Return its outlet, and a C stream into it. It stays open, since a thread may be writing."""
    outlet, inlet = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)  # If it fills up, no decoder waits.
    libc = ctypes.CDLL(None)
    libc.fdopen.restype = ctypes.c_void_p
    stream = libc.fdopen(inlet, b"w")
    libc.setbuf(ctypes.c_void_p(stream), None)
    return outlet, stream
