"""A MOTChallenge folder: where its labels, frames and detections are, and which labels count."""

from __future__ import annotations

import configparser
import dataclasses
import logging
import math
import os
from pathlib import Path
from typing import Callable, Sequence

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.errors import UsageError, one_line
from trt_detector.core.files import read_text, user_path
from trt_detector.evaluation.mot_files import read_boxes
from trt_detector.evaluation.track_scores import TrackScore, score_tracks, without_distractors
from trt_detector.media.folders import files_in

_LABELS = ("gt/gt.txt", "gt.txt")
_VIDEOS = (".mp4", ".avi", ".mkv", ".mov", ".webm")
_MOST_OUTSIDE = 0.1  # of the labels. A few follow their object out of the picture.
# The classes of MOT16 and later. A track on a distractor is neither right nor wrong.
_PEDESTRIAN, _LAST_CLASS = 1, 13
_DISTRACTORS = (2, 7, 8, 12)  # a person on a vehicle, a static one, a likeness, a reflection
_MOT20_DISTRACTORS = (*_DISTRACTORS, 6)  # also a vehicle without a motor

log = logging.getLogger(__name__)


def find_sequences(name: str) -> list[MotSequence]:
    """Return the sequence in a folder, or those in its subfolders or in its `train`."""
    folder = user_path(name)
    for candidates in ([folder], folder.glob("[!.]*"), folder.glob("train/[!.]*")):
        if found := sorted(each for each in candidates if _labels_in(each)):
            return [MotSequence(each) for each in found]
    raise UsageError(
        f"{folder} {'holds no gt/gt.txt' if os.path.isdir(folder) else 'is no folder'}.",
        "Name the folder of a labelled MOTChallenge sequence, or a folder of them.",
    )


def _labels_in(folder: Path) -> list[Path]:
    return [folder / name for name in _LABELS if os.path.isfile(folder / name)]


class MotSequence:
    """`truth` has the labels that count, for each frame up to the last that is known to exist."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.name = folder, Path(os.path.abspath(folder)).name
        self._info = _read_info(folder / "seqinfo.ini")
        self.rate = self._stated("frameRate")  # 0 if it is not stated
        self.length = int(self._stated("seqLength"))  # likewise
        file = (_labels_in(folder) or [folder / _LABELS[0]])[0]
        self._labels = self._fitting(read_boxes(file, "labels", has_ids=True), file)
        classes = Detections.join(self._labels).class_ids
        fit_mot16 = ((classes >= _PEDESTRIAN) & (classes <= _LAST_CLASS)).all()
        # CVAT numbers a user's own classes from 1, and names them in this file.
        self._has_classes = bool(fit_mot16) and not os.path.isfile(file.with_name("labels.txt"))
        self._is_hidden: Callable[[np.ndarray], np.ndarray] = lambda xyxy: np.zeros(len(xyxy), bool)
        self.truth = [each[self._counts(each)] for each in self._labels]
        if not any(map(len, self.truth)):
            raise UsageError(
                f"{file} has no box that counts.",
                "One counts if its seventh number is 1, and its class, if it has one, is 1.",
            )

    def frames(self) -> Path | None:
        """Return the folder of pictures, or else the video, if there is just one."""
        pictures = self.folder / self._info.get("imdir", "img1")
        videos = files_in(self.folder, _VIDEOS)
        return pictures if os.path.isdir(pictures) else videos[0] if len(videos) == 1 else None

    def check_size(self, size_wh: tuple[int, int]) -> None:
        """Refuse frames that were resized after they were labelled."""
        stated = self._stated("imWidth"), self._stated("imHeight")
        is_outside = (Detections.join(self.truth).xyxy[:, :2] >= size_wh).any(axis=1)
        if all(stated) and stated != size_wh:
            cause = f"its seqinfo.ini states {stated[0]:g}x{stated[1]:g}"
        elif is_outside.mean() > _MOST_OUTSIDE:
            cause = f"{is_outside.mean():.0%} of its labels lie outside them"
        else:
            return
        raise UsageError(
            f"The frames of {self.name} are {size_wh[0]}x{size_wh[1]}, but {cause}.",
            "Use the frames at the size that was labelled.",
        )

    def leave_out(self, is_hidden: Callable[[np.ndarray], np.ndarray]) -> None:
        """Let the labels whose corners this picks count neither way."""
        self._is_hidden = is_hidden
        self.truth = [each[~is_hidden(each.xyxy)] for each in self.truth]
        if not any(map(len, self.truth)):
            raise UsageError(
                f"No labelled object of {self.name} is in view.", "Check `roi` and `ignore_mask`."
            )

    def detections(self, name: str = "") -> list[Detections]:
        """Read the named detections, or the sequence's own. All get one class."""
        file = self.file(name) if name else self._own_detections()
        frames = self._fitting(read_boxes(file), file)
        scores = Detections.join(frames).scores
        has_scores = not (scores == -1).all()
        if has_scores and ((scores < 0) | (scores > 1)).any():
            log.warning("%s has scores outside 0 to 1, which count as 0 or 1.", file)
        return [
            dataclasses.replace(
                each,
                xyxy=each.xyxy.astype(np.float32),
                scores=each.scores.clip(0, 1) if has_scores else np.ones_like(each.scores),
                class_ids=np.zeros_like(each.class_ids),
            )
            for each in frames
        ]

    def tracks(self, name: str) -> list[Detections]:
        """Read a tracker's results."""
        file = self.file(name)
        return self._fitting(read_boxes(file, "tracks", has_ids=True), file)

    def score(self, tracks: Sequence[Detections]) -> TrackScore:
        """Score each frame's tracks, from the first frame on."""
        length = max(len(tracks), len(self.truth))
        tracks = [
            without_distractors(each, labels, self._distracts(labels))
            for each, labels in zip(_padded(tracks, length), _padded(self._labels, length))
        ]
        return score_tracks(_padded(self.truth, length), tracks)

    def _distracts(self, labels: Detections) -> np.ndarray:
        is_mot20 = self._info.get("name", self.name).startswith("MOT20")
        distractors = _MOT20_DISTRACTORS if is_mot20 else _DISTRACTORS
        is_distractor = self._has_classes & np.isin(labels.class_ids, distractors)
        return is_distractor | self._is_hidden(labels.xyxy)

    def _counts(self, labels: Detections) -> np.ndarray:
        is_flagged = labels.scores.astype(int) != 0
        return is_flagged & (labels.class_ids == _PEDESTRIAN) if self._has_classes else is_flagged

    def file(self, name: str) -> Path:
        """`name` is a file in the sequence's folder, any other file, or a folder of NAME.txt."""
        path = user_path(name)
        if os.path.isfile(self.folder / path):
            return self.folder / path
        return path / f"{self.name}.txt" if os.path.isdir(path) else path

    def _own_detections(self) -> Path:
        files = [*self.folder.glob("det/det.txt")] or [*self.folder.glob("det*.txt")]
        if len(files) != 1:
            raise UsageError(
                f"{self.folder} has {'several det*.txt' if files else 'no det/det.txt'}.",
                "Give --model or --detections.",
            )
        return files[0]

    def _fitting(self, frames: list[Detections], file: Path) -> list[Detections]:
        if 0 < self.length < len(frames):
            raise UsageError(
                f"{file} goes on to frame {len(frames)}, but {self.name} has {self.length}.",
                "Use this sequence's file, or correct `seqLength` in seqinfo.ini.",
            )
        return _padded(frames, self.length)

    def _stated(self, key: str) -> float:
        text = self._info.get(key.lower(), "0")
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not 0 <= value <= 1e6:
            raise UsageError(
                f"`{key}` is '{one_line(text, 40)}' in {self.folder / 'seqinfo.ini'}.",
                "Use a positive number.",
            )
        return value


def _padded(frames: Sequence[Detections], length: int) -> list[Detections]:
    return [*frames, *[Detections.empty()] * (length - len(frames))]


def _read_info(file: Path) -> dict[str, str]:
    """Return the entries, with their keys in lower case."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=(";", "#"))
    if os.path.exists(file):
        try:
            parser.read_string(read_text(file, "sequence"), file.name)
        except configparser.Error as error:
            raise UsageError(
                f"Cannot read {file}: {one_line(error, 200)}",
                "It needs a line [Sequence], and then lines such as frameRate=30.",
            ) from None
    return {key: value for section in parser.values() for key, value in section.items()}
