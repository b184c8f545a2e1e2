"""A status line that a terminal redraws in place, and a pipe gets once a second."""

from __future__ import annotations

import logging
import math
import shutil
import sys
import time

from trt_detector.core.closing import Closing


class Ticker(Closing):
    def __init__(self) -> None:
        self._in_place = sys.stdout.isatty()
        self._period = 0.25 if self._in_place else 1.0
        self._shown_at, self._text = -math.inf, ""
        self._handlers = list(logging.getLogger().handlers)
        for handler in self._handlers:
            handler.addFilter(self._make_room)

    def show(self, text: str) -> None:
        now = time.monotonic()
        if now - self._shown_at < self._period or not (self._in_place or text != self._text):
            return
        self._shown_at, self._text = now, text
        if self._in_place:
            print(f"\r{text[: shutil.get_terminal_size().columns - 1]}\033[K", end="", flush=True)
        else:
            print(text, flush=True)

    def _make_room(self, _: object = None) -> bool:
        if self._in_place:
            print("\r\033[K", end="", flush=True)
        return True

    def close(self) -> None:
        for handler in self._handlers:
            handler.removeFilter(self._make_room)
        self._make_room()
