"""A second thread that does part of a frame's work while the caller does the rest."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Callable, TypeVar

from trt_detector.core.closing import Closing

T = TypeVar("T")


class HelperThread(Closing):
    """The thread starts when it is first needed."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, name)

    def begin(self, work: Callable[[], T]) -> Callable[[], T]:
        """Return a call that gives the result. It does the work itself if the thread has not."""
        try:
            future = self._executor.submit(work)
        except RuntimeError:  # It refuses once the main thread has ended.
            return work
        # On a busy machine, the thread may not have begun yet.
        return lambda: work() if future.cancel() else future.result()

    def close(self) -> None:
        self._executor.shutdown()
