"""A track's class is a vote of its detections, weighted by their scores."""

from __future__ import annotations

import numpy as np

_CANDIDATES = 4
_FADING = 0.95  # with each detection, so that a nearer look can overturn an early mistake
BALLOT = np.dtype([("class_ids", np.int32, _CANDIDATES), ("votes", np.float32, _CANDIDATES)])


def cast(
    ballots: np.ndarray, rows: np.ndarray, class_ids: np.ndarray, scores: np.ndarray
) -> np.ndarray:
    """Add a vote to these rows, and return their winners. A new class replaces the weakest."""
    votes, is_same = ballots["votes"][rows], ballots["class_ids"][rows] == class_ids[:, None]
    places, each = np.where(is_same, -1 - votes, votes).argmin(axis=1), np.arange(len(rows))
    votes *= _FADING
    votes[each, places] = (votes * is_same)[each, places] + np.maximum(scores, 1e-3)
    ballots["votes"][rows], ballots["class_ids"][rows, places] = votes, class_ids
    return ballots["class_ids"][rows, votes.argmax(axis=1)]


def shares(ballots: np.ndarray, rows: np.ndarray, class_ids: np.ndarray) -> np.ndarray:
    """Return each class's share of the votes in its row."""
    votes, candidates = (ballots[name].take(rows, axis=0) for name in ("votes", "class_ids"))
    return (votes * (candidates == class_ids[:, None])).sum(axis=1) / votes.sum(axis=1)
