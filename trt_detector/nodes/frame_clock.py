"""The time between one camera's frames, and the breaks across which there is no flow."""

from __future__ import annotations


class FrameClock:
    def __init__(self) -> None:
        self._last: tuple[bool, int] | None = None

    def advance(self, stamp_ns: int, arrival_time: float, max_gap: float) -> float | None:
        """Return the seconds since the last frame, or None after a break.

        A frame that is stamped zero counts by its arrival, which does not compare with stamps.
        """
        is_stamped = stamp_ns != 0
        now_ns = stamp_ns if is_stamped else round(arrival_time * 1e9)
        last, self._last = self._last, (is_stamped, now_ns)
        if last is None or last[0] != is_stamped:
            return None
        seconds = (now_ns - last[1]) / 1e9
        return seconds if 0 < seconds <= max_gap else None
