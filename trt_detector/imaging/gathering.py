"""Copies chosen rows of a frame on two cores, which is as fast as the memory allows."""

from __future__ import annotations

import os

import numpy as np

from trt_detector.core.closing import Closing
from trt_detector.imaging.helper_thread import HelperThread

_LEAST_SHARED_BYTES = 2 << 20  # Below it, waking a thread takes as long as its half.
_LEAST_CORES = 4


class Gatherer(Closing):
    """Gives half of a large copy to a helper thread."""

    def __init__(self) -> None:
        self._has_spare_core = len(os.sched_getaffinity(0)) >= _LEAST_CORES
        self._helper = HelperThread("gathering rows")

    def gather(self, table: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
        """Set `out` to `table[indices]`."""

        def copy(rows: slice) -> None:
            table.take(indices[rows], 0, out[rows], "clip")  # The default mode copies twice.

        if self._has_spare_core and out.nbytes >= _LEAST_SHARED_BYTES:
            half = len(out) // 2
            finish = self._helper.begin(lambda: copy(slice(half, None)))
            copy(slice(half))
            finish()
        else:
            copy(slice(None))

    def close(self) -> None:
        self._helper.close()
