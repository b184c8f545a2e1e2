"""Copies chosen rows on two cores, since one alone cannot use all of the memory's speed."""

from __future__ import annotations

import contextlib
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from trt_detector.core.closing import Closing

_MOST_SHARES = 2  # A third is no faster.
_SMALLEST_SHARE = 1 << 20  # bytes; below it, waking a thread takes as long as the copy
_CORES_A_SHARE = 2


class Gatherer(Closing):
    """Its thread starts with the first copy that is worth sharing."""

    def __init__(self) -> None:
        cores = len(os.sched_getaffinity(0))
        self._most_shares = max(1, min(_MOST_SHARES, cores // _CORES_A_SHARE))
        self._helpers = ThreadPoolExecutor(_MOST_SHARES - 1, "gathering rows")

    def gather(self, table: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
        shares = max(1, min(self._most_shares, out.nbytes // _SMALLEST_SHARE))

        def copy(share: int) -> None:
            rows = slice(len(out) * share // shares, len(out) * (share + 1) // shares)
            table.take(indices[rows], 0, out[rows], "clip")  # The default mode copies twice.

        handed_out = {}
        with contextlib.suppress(RuntimeError):  # There is no help once the main thread has ended.
            for share in range(1, shares):
                handed_out[share] = self._helpers.submit(copy, share)
        for share in range(shares):
            future = handed_out.get(share)
            if future is None or future.cancel():  # On a busy machine, no helper has begun it.
                copy(share)
            else:
                future.result()

    def close(self) -> None:
        self._helpers.shutdown()
