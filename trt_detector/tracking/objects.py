"""What is known of each tracked object, and the evidence that a box shows it.

Evidence is the logarithm of how much likelier a box is to show a track's object than a new one.
Place, size, class and looks each add their part, and only a positive sum allows a match.
"""

from __future__ import annotations

import collections
import itertools
from typing import Iterator, NamedTuple

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.tracking.evidence import appearance, uncertainty, votes
from trt_detector.tracking.evidence.uncertainty import Guesses
from trt_detector.tracking.matching import match, overlaps, pairs_within
from trt_detector.tracking.motion import moved, shift_of, sizes
from trt_detector.tracking.shapes import Shapes

_FACTS = np.dtype(
    [
        ("id", np.int64),
        ("hits", np.int64),
        ("passes", np.int64),  # results in a row without it
        ("misses", np.int64),  # those in rounds: with tiles in turn, a round has several results
        ("seen", np.float64),  # the stamp of its last detection
        ("missed", np.float64),  # the stamp of the last result, or `seen` if that is no miss
        ("heard", np.float64),  # the tracker's age when its last detection came
        ("velocity", np.complex128),  # pixels a second against the background
        ("covariance", np.float64, 3),  # at its last detection
        ("detected", np.float64, 4),  # its last detection's box
        ("score", np.float32),
        ("ballot", votes.BALLOT),
        ("class_id", np.int32),  # the ballot's winner
        ("look", np.float32, appearance.LOOK_SIZE),
        ("look_weight", np.float32),  # how many clear views `look` is the mean of
        ("is_cut", np.bool_, 4),  # the sides of its last detection that lay on the frame's edge
        ("was_excused", np.bool_),  # Its round has begun anew since its last detection.
        ("has_velocity", np.bool_),
        ("is_confirmed", np.bool_),  # Until then it has no id, and is not shown.
    ],
    align=True,
)
_STEADY_HITS = 3  # Weak boxes confirm a track when so many came, with fewer misses in between.
_NEW_OBJECTS_ARE_RARE = 5.0  # evidence that every pair begins with
_DOUBT = 1.5  # evidence against a hidden track, an unconfirmed one, and a weak box
_LOST_GAP = 1.75  # times the shortest recent gap between results: one may be lost in between
_FIRM_HITS = 30  # A track with fewer may be a stray box of another one's object.
_FIRM_LOOK = 0.5  # clear views after which a look counts half
# Evidence of the looks that a box needs where a track vanished, and how much less if it is covered.
_CLEAR_LIKENESS, _PARTIAL_VIEW = 1.0, 4.0
_STRAY_CLASS_SHARE = 0.15  # the chance of a class that a track has no votes for
_LEAST_IOU_OF_STRAY_CLASS = 0.5
_BRISK = 0.25  # of its diagonal in a second: an object that is faster is not standing
_LONGEST_FLICKER = 1.0  # seconds in hiding, after which only its looks excuse another class
_LEAST_EVIDENCE_OF_LOOKS, _JUST_NOW = -5.0, 0.5  # for a track in sight within so many seconds


class Timing(NamedTuple):
    """When a result looked, and how much of the view."""

    stamp: float
    age: float  # the tracker's, when the result came
    turns: int  # how many results in a row it takes to look everywhere


class Sightings(NamedTuple):
    """One result's boxes, with what the tracker reads from them."""

    found: Detections
    is_strong: np.ndarray
    is_cut: np.ndarray  # (N, 4): the sides on the frame's edge
    covered: np.ndarray  # the share of each object that is behind another, or out of the frame
    looks: np.ndarray | None  # None without a picture
    timing: Timing


class Objects:
    """A row for each track, oldest first. Their boxes are kept with each frame, in `History`."""

    def __init__(self, ids: Iterator[int]) -> None:
        self.facts = np.zeros(0, _FACTS)
        self.shapes = Shapes()
        self._ids = ids
        self._timings: collections.deque[Timing] = collections.deque(maxlen=6)

    def __len__(self) -> int:
        return len(self.facts)

    def keep(self, kept: np.ndarray) -> None:
        self.facts = self.facts[kept]
        self.shapes.keep(kept)

    def are_alive(self, most_misses: int) -> np.ndarray:
        misses = self.facts["misses"]
        return (misses <= most_misses) & (self.facts["is_confirmed"] | (misses < _STEADY_HITS))

    def guesses(self, xyxy: np.ndarray, stamp: float) -> Guesses:
        facts = self.facts
        seconds, hidden_seconds = stamp - facts["seen"], facts["missed"] - facts["seen"]
        covariance = uncertainty.grown(facts["covariance"], seconds)
        return Guesses(xyxy, covariance, seconds, hidden_seconds)

    def own(self, followed: np.ndarray, found: Detections) -> np.ndarray:
        """Tell which boxes lie on a steady track of their own class."""
        facts = self.facts
        rows, columns = pairs_within(followed, found.xyxy)
        is_steady = (facts["hits"] >= _STEADY_HITS) & (facts["misses"] < _STEADY_HITS)
        owns = is_steady[rows] & (facts["class_id"][rows] == found.class_ids[columns])
        owns &= overlaps(followed[rows], found.xyxy[columns]) >= _LEAST_IOU_OF_STRAY_CLASS
        return np.bincount(columns, owns, len(found)) > 0

    def match(self, guesses: Guesses, seen: Sightings) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the matched tracks, and those of their boxes."""
        facts, found = self.facts, seen.found
        is_hidden = facts["misses"] > 0
        rows, columns = pairs_within(guesses.regions(), found.xyxy)

        doubt = _DOUBT * is_hidden + _DOUBT * ~facts["is_confirmed"] + np.log1p(facts["misses"]) / 2
        evidence = guesses.log_density(rows, found.xyxy.take(columns, axis=0))
        evidence += _NEW_OBJECTS_ARE_RARE - doubt[rows] - _DOUBT * ~seen.is_strong[columns]
        evidence += self.shapes.evidence(rows, columns, found)

        share = votes.shares(facts["ballot"], rows, found.class_ids[columns])
        evidence += np.log(np.maximum(share, _STRAY_CLASS_SHARE))
        if seen.looks is None:
            is_doubtful = guesses.hidden_seconds[rows] > _LONGEST_FLICKER
        else:
            alike = appearance.evidence(facts["look"][rows], seen.looks[columns])
            # An object that was seen just now is likelier to be lit anew than to be replaced.
            least = _LEAST_EVIDENCE_OF_LOOKS * np.maximum(guesses.seconds / _JUST_NOW, 1)
            alike = np.maximum(alike, np.where(is_hidden, -np.inf, least)[rows])
            # A partial view excuses a difference, and halves a likeness.
            alike *= 1 - seen.covered[columns] * np.where(alike < 0, 1, 0.5)
            weight = facts["look_weight"][rows]
            alike *= weight / (weight + _FIRM_LOOK)
            evidence += alike
            # Others turn up where one vanished: at a door, a counter or the frame's edge. That
            # place is therefore no evidence, and must not outweigh the looks.
            is_unlike = alike < _CLEAR_LIKENESS - _PARTIAL_VIEW * seen.covered[columns]
            if len(pairs := (is_unlike & is_hidden[rows]).nonzero()[0]):
                velocities, xyxy = facts["velocity"], found.xyxy[columns[pairs]]
                evidence[pairs[guesses.vanished_at(rows[pairs], velocities, xyxy)]] = -np.inf
            # The first few views of an object may each show another part of it.
            is_doubtful = (alike < -_DOUBT) & (weight >= _STEADY_HITS)

        # A class that is new to a track is a flicker only on the same spot, with the same looks.
        if len(stray := (share == 0).nonzero()[0]):
            tracks, boxes = rows[stray], columns[stray]
            iou = overlaps(guesses.xyxy[:, tracks], found.xyxy[boxes]).max(axis=0)
            # An object that crosses the view's edge changes its looks, and its class with them.
            speeds = np.tile(abs(facts["velocity"][tracks].view(np.float64).reshape(-1, 2)), 2)
            is_fast = speeds > _BRISK * abs(sizes(found.xyxy[boxes]))[:, None]  # across each side
            is_crossing = (is_fast & seen.is_cut[boxes]).any(axis=1)
            is_crossing &= guesses.hidden_seconds[tracks] < _JUST_NOW
            is_other = (iou < _LEAST_IOU_OF_STRAY_CLASS) | (is_doubtful[stray] & ~is_crossing)
            evidence[stray[is_other]] = -np.inf
        return match(rows, columns, evidence, is_hidden, np.minimum(facts["hits"], _FIRM_HITS))

    def correct(
        self, rows: np.ndarray, columns: np.ndarray, guesses: Guesses, seen: Sightings
    ) -> tuple[np.ndarray, np.ndarray]:
        """Learn these tracks' motion from their boxes, and return both new guesses at them."""
        facts, (followed, coasted) = self.facts, guesses.xyxy.take(rows, axis=1)
        xyxy, is_cut = seen.found.xyxy.take(columns, axis=0), seen.is_cut.take(columns, axis=0)
        facts["covariance"][rows], gains = uncertainty.corrected(guesses.covariance[rows])
        boxes = uncertainty.blended(followed, xyxy, gains[:, 0])
        errors = shift_of(xyxy - coasted, is_cut)
        facts["velocity"][rows] += gains[:, 1] * errors
        facts["has_velocity"][rows] |= guesses.seconds[rows] > 0
        return boxes, moved(boxes, shift_of(coasted - boxes, is_cut) + gains[:, 0] * errors, 0)

    def add(self, velocities: np.ndarray) -> np.ndarray:
        """Add tracks, and return their rows. `note` must give each one its first box."""
        facts = np.zeros(len(self) + len(velocities), _FACTS)
        facts[: len(self)], rows = self.facts, np.arange(len(self), len(facts))
        facts["velocity"][rows], facts["covariance"][rows] = velocities, uncertainty.NEW_COVARIANCE
        self.facts = facts
        return rows

    def _count_misses(self, hit: np.ndarray, timing: Timing) -> None:
        """A round begins anew after the tiles change, and once after a result may have been lost.

        Either can take a tile's turn away, which is no miss of the objects in it.
        """
        facts, timings, turns = self.facts, self._timings, timing.turns
        timings.append(timing)
        facts["passes"] += 1
        if len(timings) > 1 and timings[-2].turns != turns:
            facts["passes"] = facts["misses"] * turns
        elif turns > 1 and len(timings) > 2:
            gaps = np.diff([each.stamp for each in timings])
            if gaps[-1] > _LOST_GAP * gaps.min():
                excused = (facts["misses"] == 0) & ~facts["was_excused"]
                facts["passes"][excused], facts["was_excused"][excused] = 0, True
        facts["passes"][hit], facts["was_excused"][hit] = 0, False
        facts["misses"] = facts["passes"] // turns

    def note(self, rows: np.ndarray, columns: np.ndarray, seen: Sightings) -> None:
        """Record that these tracks got these boxes, and that the others got none."""
        facts, found, (stamp, age, _) = self.facts, seen.found, seen.timing
        self._count_misses(rows, seen.timing)
        facts["hits"][rows] += 1
        facts["seen"][rows], facts["heard"][rows] = stamp, age
        facts["missed"] = np.where(facts["misses"], stamp, facts["seen"])
        class_ids, scores = found.class_ids[columns], found.scores[columns]
        facts["detected"][rows], facts["score"][rows] = found.xyxy[columns], scores
        facts["is_cut"][rows] = seen.is_cut[columns]
        facts["class_id"][rows] = votes.cast(facts["ballot"], rows, class_ids, scores)
        if seen.looks is not None:
            facts["look"][rows], facts["look_weight"][rows] = appearance.remembered(
                facts["look"][rows],
                facts["look_weight"][rows],
                seen.looks[columns],
                seen.covered[columns],
            )

        if not facts["is_confirmed"].all():
            is_due = seen.is_strong[columns] | (facts["hits"][rows] >= _STEADY_HITS)
            due = np.sort(rows[is_due & ~facts["is_confirmed"][rows]])
            facts["id"][due] = list(itertools.islice(self._ids, len(due)))
            facts["is_confirmed"][due] = True
