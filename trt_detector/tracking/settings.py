"""What a user can choose about tracks."""

from __future__ import annotations

from dataclasses import dataclass

from trt_detector.core.options import Integer, Number, Settings, option


@dataclass(frozen=True)
class TrackerSettings(Settings):
    track_start_score: float = option(
        0.4, Number(0, 1), "A box needs this score to start a track; less keeps one alive.", True
    )
    track_shown_misses: int = option(
        1, Integer(0, 10000), "Hide a track that more results in a row than this missed.", True
    )
    track_max_misses: int = option(
        30, Integer(0, 10000), "End a track that more results in a row than this missed.", True
    )
    track_max_age: float = option(
        2.0, Number(0.001, 3600), "End a track that got no box for this many seconds.", True
    )
    max_frame_gap: float = option(
        1.0, Number(0.001, 3600), "A longer gap, in seconds, resets the flow and the tracks.", True
    )
