"""A struct in device memory, through which a captured graph sees values that change."""

from __future__ import annotations

from typing import Any

import numpy as np

from trt_detector.gpu.stream import Stream


class DeviceRecord:
    def __init__(self, stream: Stream, fields: list[tuple[Any, ...]]) -> None:
        """`fields` is a NumPy field list that mirrors the C struct."""
        self._stream = stream
        self._host = stream.pinned(1, np.dtype(fields, align=True))
        self._values: tuple[Any, ...] | None = None
        self.buffer = stream.allocate(self._host.nbytes)

    def set(self, *values: Any) -> None:
        """Enqueue an upload if the values changed. Call it once between synchronisations."""
        if values != self._values:
            self._host[0] = values
            self._stream.upload(self.buffer, self._host)
            self._values = values
