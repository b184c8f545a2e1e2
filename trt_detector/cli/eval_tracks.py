"""`eval tracks`: MOTChallenge sequences through the pipeline, and their scores."""

from __future__ import annotations

import argparse
import contextlib
import functools
import logging
import os
from pathlib import Path
from typing import Callable, Iterator, NoReturn

from trt_detector.cli.arguments import given_settings
from trt_detector.cli.output import Progress, print_json, print_table
from trt_detector.core.detections import Detections
from trt_detector.core.devices import flow_device
from trt_detector.core.errors import UsageError
from trt_detector.core.files import user_path
from trt_detector.core.frame import Frame
from trt_detector.detection.detector import Detector
from trt_detector.detection.settings import DetectorSettings
from trt_detector.evaluation.mot_dataset import MotSequence, find_sequences
from trt_detector.evaluation.mot_files import write_tracks
from trt_detector.evaluation.track_scores import TrackScore
from trt_detector.evaluation.view_limits import out_of_view
from trt_detector.flow.estimator import FlowEstimator
from trt_detector.flow.settings import FlowSettings
from trt_detector.media.ignore_mask import load_mask
from trt_detector.media.sources import open_source
from trt_detector.media.stamped import Source
from trt_detector.pipeline.arrival import Arrival
from trt_detector.pipeline.tracks import TrackPipeline
from trt_detector.tracking.settings import TrackerSettings

_SHARES = ("hota", "idf1", "mota")
_COUNTS = ("switches", "misses", "false_positives")

log = logging.getLogger(__name__)


def run(arguments: argparse.Namespace) -> None:
    sequences = [each for name in arguments.data for each in find_sequences(name)]
    _check(arguments, sequences)
    results: Iterator[list[Detections]]
    if arguments.tracks:
        results = (each.tracks(arguments.tracks) for each in sequences)
    else:
        results = _track_all(arguments, sequences)
    scores = {each.name: each.score(tracks) for tracks, each in zip(results, sequences)}
    combined = sum(scores.values(), TrackScore())
    if arguments.json:
        each = [{"name": name, **_figures(score)} for name, score in scores.items()]
        print_json({**_figures(combined), "sequences": each})
        return
    rows = [*scores.items(), *([("combined", combined)] if len(scores) > 1 else [])]
    header = ["sequence", "HOTA", "IDF1", "MOTA", "switches", "misses", "false positives"]
    print_table(header, [[name, *_cells(score)] for name, score in rows])


def _figures(score: TrackScore) -> dict[str, float]:
    return {name: getattr(score, name) for name in (*_SHARES, *_COUNTS)}


def _cells(score: TrackScore) -> list[str]:
    return [
        f"{100 * value:.1f}" if name in _SHARES else str(value)
        for name, value in _figures(score).items()
    ]


def _check(arguments: argparse.Namespace, sequences: list[MotSequence]) -> None:
    names = [each.name for each in sequences]
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise UsageError(f"Two sequences are named {twice}.", "Rename one, or leave it out.")
    given = arguments.tracks or arguments.detections
    if given and len({each.file(given) for each in sequences}) < len(sequences):
        raise UsageError(
            f"{given} is not a file in each of the {len(sequences)} sequences, nor a folder.",
            f"Name a folder with a file for each, such as {names[0]}.txt.",
        )
    if arguments.frame_rate is not None and not 0 < arguments.frame_rate <= 1000:
        raise UsageError(f"--frame-rate is {arguments.frame_rate:g}.", "Use above 0, up to 1000.")


def _track_all(
    arguments: argparse.Namespace, sequences: list[MotSequence]
) -> Iterator[list[Detections]]:
    """Give each sequence's tracks. All inputs are opened before the first is run."""
    settings = TrackerSettings.from_mapping(given_settings(arguments, TrackerSettings))
    detector_settings = DetectorSettings.from_mapping(given_settings(arguments, DetectorSettings))
    device = flow_device(detector_settings.device)
    flow = {**given_settings(arguments, FlowSettings), "device": device}
    given = [[] if arguments.model else each.detections(arguments.detections) for each in sequences]
    outputs = _outputs(arguments.tracks_out, sequences) if arguments.tracks_out else {}
    with contextlib.ExitStack() as stack:
        sources = [
            stack.enter_context(_open_frames(each, path, arguments, detector_settings.image_bits))
            for each, path in zip(sequences, _find_frames(sequences, arguments.images))
        ]
        detector = stack.enter_context(_open_detector(arguments)) if arguments.model else None
        for sequence, source, boxes in zip(sequences, sources, given):
            with TrackPipeline(functools.partial(FlowEstimator, **flow), settings) as pipeline:
                rate = arguments.frame_rate or sequence.rate or source.rate
                detect = functools.partial(_detect, detector, boxes, pipeline)
                tracks = _track(sequence, source, rate, detect, pipeline, settings)
            _check_length(sequence, len(tracks), max(len(sequence.truth), len(boxes)))
            if outputs:
                write_tracks(outputs[sequence.name], tracks)
            yield tracks


def _track(
    sequence: MotSequence,
    source: Source,
    rate: float,
    detect: Callable[[int, Frame], Detections],
    pipeline: TrackPipeline,
    settings: TrackerSettings,
) -> list[Detections]:
    def refuse(damage: UsageError) -> NoReturn:  # Later frames would meet the wrong labels.
        raise damage

    results, mask = [], load_mask(settings.ignore_mask)
    with Progress(source.length, "frames") as progress:
        for index, stamped in enumerate(source.frames(refuse)):
            if not index:
                sequence.check_size(size_wh := stamped.frame.size_wh)
                hides = functools.partial(out_of_view, roi=settings.roi, mask=mask, size_wh=size_wh)
                sequence.leave_out(hides)
            found = detect(index, stamped.frame)
            found = found[~hides(found.xyxy)]  # Given boxes know of no view.
            _, tracks = pipeline.process(_arrival(stamped.frame, index / rate), found)
            results.append(Detections.empty() if tracks is None else tracks)
            progress.advance()
    return results


def _arrival(frame: Frame, seconds: float) -> Arrival:
    return Arrival(lambda: frame, stamp_ns=0, frame_id="", time=seconds)


def _detect(
    detector: Detector | None,
    given: list[Detections],
    pipeline: TrackPipeline,
    index: int,
    frame: Frame,
) -> Detections:
    if detector:
        pipeline.turns = detector.turns(frame.size_wh)
        return detector.detect(frame)
    return given[index] if index < len(given) else Detections.empty()


def _open_detector(arguments: argparse.Namespace) -> Detector:
    """MOTChallenge labels people only, so a model's other classes would count as mistakes."""
    detector = Detector(**given_settings(arguments, DetectorSettings))
    people = [name for name in detector.labels if name.lower() in ("person", "pedestrian")]
    if people and arguments.classes is None:
        log.info("Tracking only '%s'. Set --classes for others.", "', '".join(people))
        detector.update(classes=people)
    return detector


def _find_frames(sequences: list[MotSequence], images: str) -> list[str]:
    """`images` is for the only sequence, or for the only one without frames of its own."""
    found = [None if images and len(sequences) == 1 else each.frames() for each in sequences]
    lacking = [each.name for each, path in zip(sequences, found) if path is None]
    if len(lacking) > bool(images):
        raise UsageError(
            f"There are no frames for {', '.join(lacking)}, and the flow needs them.",
            "Put an img1 folder or one video in a sequence's folder, or name them with --images.",
        )
    if images and not lacking:
        raise UsageError("Each sequence has its own frames.", "Leave out --images.")
    return [os.path.abspath(path) if path else images for path in found]


def _open_frames(
    sequence: MotSequence, path: str, arguments: argparse.Namespace, image_bits: int
) -> Source:
    rate = arguments.frame_rate or sequence.rate
    source = open_source(path, rate=rate, image_bits=image_bits)
    if not (rate or source.rate):
        source.close()
        raise UsageError(
            f"The frame rate of {sequence.name} is unknown.",
            "Give --frame-rate, or `frameRate` in its seqinfo.ini.",
        )
    return source


def _check_length(sequence: MotSequence, frames: int, needed: int) -> None:
    if frames < needed or 0 < sequence.length < frames:
        raise UsageError(
            f"{sequence.name} has {frames} frames, but its files are for {needed}.",
            "Use all the frames that were labelled, and no others.",
        )


def _outputs(name: str, sequences: list[MotSequence]) -> dict[str, Path]:
    folder = user_path(name)
    files = {each.name: folder / f"{each.name}.txt" for each in sequences}
    for file in filter(os.path.lexists, files.values()):
        raise UsageError(f"{file} exists.", "Remove it, or give --tracks-out another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot make {name}: {error.strerror}.", "Choose another path.") from None
    return files
