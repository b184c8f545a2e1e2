"""Errors whose one-line message names the cause and the fix."""

from __future__ import annotations

import difflib
from typing import Iterable


class TrtDetectorError(Exception):
    """The base of every error that this package raises on purpose."""


class UsageError(TrtDetectorError, ValueError):
    """Something that the user gave is wrong. Commands exit with status 2."""


class ModelError(UsageError):
    """The model or its labels cannot be used."""


class FrameError(UsageError):
    """One frame cannot be read; the next may be fine."""


class DeviceUnavailableError(UsageError):
    """The device, or the software that drives it, is not on this machine."""


class GpuError(TrtDetectorError, RuntimeError):
    """A CUDA or TensorRT call failed."""


class InferenceError(TrtDetectorError, RuntimeError):
    """The network failed, or gave numbers that cannot be boxes."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean …?" for the nearest known word, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""


def one_line(error: object, limit: int = 400) -> str:
    """Squeeze another library's message into a line of ours."""
    text = " ".join(str(error).split())
    return text if len(text) <= limit else text[:limit] + "..."


def exit_status(error: BaseException) -> int:
    return 2 if isinstance(error, UsageError) else 1
