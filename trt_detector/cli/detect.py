"""Find and track objects in pictures, a video, a bag or a camera."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import signal
import sys
from typing import TYPE_CHECKING, Generator

from trt_detector.cli.arguments import add_settings, given_settings
from trt_detector.cli.detect_report import JsonReport, Report, TableReport
from trt_detector.cli.output import Progress
from trt_detector.core.devices import flow_device
from trt_detector.core.errors import UsageError
from trt_detector.core.files import user_path
from trt_detector.core.system.signals import noting_signals
from trt_detector.detection.detector import Detector
from trt_detector.detection.settings import DetectorSettings
from trt_detector.drawing.arrows import Arrows
from trt_detector.drawing.overlay import Look, draw_overlay
from trt_detector.flow.estimator import FlowEstimator
from trt_detector.flow.settings import FlowSettings
from trt_detector.imaging.convert import to_bgr
from trt_detector.media.bags import is_bag, needing_libraries
from trt_detector.media.sinks import Sink, check_output
from trt_detector.media.sources import Pictures, open_source
from trt_detector.media.stamped import DEFAULT_RATE, Source, StampedFrame
from trt_detector.pipeline.offline import process
from trt_detector.spatial.settings import LocatorSettings
from trt_detector.tracking.settings import TrackerSettings

if TYPE_CHECKING:
    from trt_detector.cli.detect_positions import Positions
    from trt_detector.nodes.messages.results_bag import ResultsBag
    from trt_detector.pipeline.tracks import TrackPipeline

_SLIDE_RATE = 2.0  # for a video of pictures that have no rate
_MOST_FAULTS_SHOWN = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "If a part of the input cannot be read, the rest is done and the status is 2."
    parser.add_argument(
        "model", metavar="MODEL", help="a model or an engine: a path, a URL or a name"
    )
    parser.add_argument(
        "source", metavar="INPUT", help="a picture, a folder of them, a video, a bag or a camera"
    )
    parser.add_argument("-o", "--output", help="draw the result into this picture, video or folder")
    parser.add_argument("--upright", action="store_true", help="turn the drawing by --rotation")
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    parser.add_argument("--track", action="store_true", help="follow objects, and give them ids")
    parser.add_argument("--bag-out", metavar="FOLDER", help="write the nodes' topics to this bag")
    parser.add_argument("--frames", type=int, metavar="N", help="stop after N frames")
    parser.add_argument(
        "--frame-rate",
        type=float,
        default=0.0,
        metavar="HZ",
        help=f"the rate of a folder's pictures (default: {DEFAULT_RATE:g}), or to ask of a camera",
    )
    parser.add_argument("--frame_rate", type=float, default=0.0, help=argparse.SUPPRESS)
    add_settings(parser, DetectorSettings, skip=["model"], everyday=["bag_topic"])
    add_settings(parser, LocatorSettings)
    shared = [entry.name for entry in DetectorSettings.options()]
    add_settings(parser, TrackerSettings, skip=shared)
    add_settings(parser, FlowSettings, skip=shared)


def run(arguments: argparse.Namespace) -> None:
    _check(arguments)
    settings = DetectorSettings.from_mapping(given_settings(arguments, DetectorSettings))
    look = Look.of(settings, arguments.upright)
    # Signals are noted until the outputs are closed, so that none is left unfinished.
    with contextlib.ExitStack() as outermost, contextlib.ExitStack() as stack:
        source = stack.enter_context(_open_source(arguments, settings))
        positions = _open_positions(arguments, settings, source, stack)
        sink = stack.enter_context(_open_sink(arguments, source)) if arguments.output else None
        bag = stack.enter_context(_open_bag(arguments.bag_out)) if arguments.bag_out else None
        tracks = stack.enter_context(_open_tracks(arguments, settings)) if arguments.track else None
        detector = stack.enter_context(Detector(**settings.values_for(DetectorSettings)))
        if bag:
            bag.describe(detector.labels, settings.lowest_threshold)

        signals = outermost.enter_context(noting_signals())
        report = stack.enter_context(_open_report(arguments, source, detector))
        total = min(filter(None, (source.length, arguments.frames)), default=0)
        progress, arrows = stack.enter_context(Progress(total, "frames")), Arrows()
        reading, told = _Reading(source, progress), set()
        frames = stack.enter_context(contextlib.closing(reading.frames()))
        for result in process(itertools.islice(frames, arguments.frames), detector, tracks):
            stamped = result.stamped
            if tracks and (fault := tracks.fault()) and fault.name not in told:
                told.add(fault.name)
                progress.tell(str(fault))
            if positions:
                result = positions.add_to(result, detector.labels, progress.tell)
            if bag:
                bag.write(result)
            if sink:
                shown = result.detections
                if result.tracks is not None:
                    shown = arrows.add_to(result.tracks, result.time)
                shown = positions.with_distances(shown, result) if positions else shown
                picture = draw_overlay(to_bgr(stamped.frame), shown, detector.labels, look=look)
                sink.write(stamped.name, picture)
            progress.hide()
            report.write(result)
            progress.advance()
            if signals or not (report.has_reader or sink or bag):
                break
    if signals:
        raise KeyboardInterrupt if signals[0] == signal.SIGINT else SystemExit(128 + signals[0])
    reading.raise_if_damaged()
    if positions:
        positions.raise_if_none()


def _check(arguments: argparse.Namespace) -> None:
    if arguments.frames is not None and arguments.frames < 1:
        raise UsageError(f"--frames is {arguments.frames}.", "Use 1 or more.")
    if not 0 <= arguments.frame_rate <= 1000:
        raise UsageError(f"--frame-rate is {arguments.frame_rate:g}.", "Use 0 to 1000.")
    given = {
        **given_settings(arguments, TrackerSettings),
        **given_settings(arguments, FlowSettings),
    }
    unused = sorted(set(given) - set(given_settings(arguments, DetectorSettings)))
    if unused and not arguments.track:
        raise UsageError(f"--{unused[0].replace('_', '-')} is for tracks.", "Add --track.")
    if arguments.upright and not arguments.output:
        raise UsageError("--upright turns only the drawing.", "Add --output.")
    if arguments.output and arguments.bag_out:
        drawn, bag = (user_path(name).resolve() for name in (arguments.output, arguments.bag_out))
        if bag in (drawn, *drawn.parents):
            raise UsageError("--output lies in --bag-out.", "Give the bag a folder of its own.")


def _open_source(arguments: argparse.Namespace, settings: DetectorSettings) -> Source:
    # Unlike Python's default, this removes the unpacked copy of a compressed bag.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        topic = settings.bag_topic or _colour_topic(arguments)
        source = open_source(arguments.source, (), arguments.frame_rate, topic, settings.image_bits)
        if arguments.track or arguments.output:  # A bag is read here, to find its rate.
            source.rate = source.rate or (DEFAULT_RATE if arguments.track else 0.0)
    finally:
        signal.signal(signal.SIGTERM, before)
    if arguments.frame_rate and not (source.is_live or isinstance(source, Pictures)):
        raise UsageError("This input's frames have their own times.", "Leave out --frame-rate.")
    return source


def _colour_topic(arguments: argparse.Namespace) -> str:
    """A bag's depth is an image topic too, but is not the one to detect in."""
    wanted = LocatorSettings.from_mapping(given_settings(arguments, LocatorSettings))
    if not (wanted.depth_topics and is_bag(path := user_path(arguments.source))):
        return ""
    with needing_libraries():
        from trt_detector.cli.detect_positions import colour_topic

    return colour_topic(path, wanted)


def _open_positions(
    arguments: argparse.Namespace,
    detector: DetectorSettings,
    source: Source,
    stack: contextlib.ExitStack,
) -> Positions | None:
    if not (given := given_settings(arguments, LocatorSettings)):
        return None
    with needing_libraries():
        from trt_detector.cli.detect_positions import Positions

    return stack.enter_context(Positions(source, LocatorSettings.from_mapping(given), detector))


def _open_sink(arguments: argparse.Namespace, source: Source) -> Sink:
    check_output(arguments.output, source)
    single_frame = source.length == 1 or arguments.frames == 1
    return Sink(arguments.output, source.rate or _SLIDE_RATE, single_frame)


def _open_bag(name: str) -> ResultsBag:
    with needing_libraries():
        from trt_detector.nodes.messages.results_bag import ResultsBag

    return ResultsBag(name)


def _open_tracks(arguments: argparse.Namespace, detector: DetectorSettings) -> TrackPipeline:
    from trt_detector.pipeline.tracks import TrackPipeline  # SciPy would slow every command.

    flow = {**given_settings(arguments, FlowSettings), "device": flow_device(detector.device)}
    settings = TrackerSettings.from_mapping(given_settings(arguments, TrackerSettings))
    return TrackPipeline(lambda: FlowEstimator(**flow), settings)


def _open_report(arguments: argparse.Namespace, source: Source, detector: Detector) -> Report:
    if arguments.json:
        return JsonReport(detector, arguments.track)
    names = [file.name for file in source.files] if isinstance(source, Pictures) else []
    return TableReport(
        detector, arguments.track, names, bool(given_settings(arguments, LocatorSettings))
    )


class _Reading:
    """Tells of each unreadable part as it is met, and fails once the rest is done."""

    def __init__(self, source: Source, progress: Progress) -> None:
        self._source, self._progress, self._count = source, progress, 0
        self._first: UsageError | None = None

    def frames(self) -> Generator[StampedFrame, None, None]:
        yield from self._source.frames(self._note)

    def _note(self, error: UsageError) -> None:
        self._count += 1
        self._first = self._first or error
        if self._count <= _MOST_FAULTS_SHOWN and self._source.length != 1:
            self._progress.tell(error.cause)

    def raise_if_damaged(self) -> None:
        frames = self._progress.done
        if not frames:
            raise self._first or self._source.nothing_readable()
        if self._first and isinstance(self._source, Pictures):
            share = f"{self._count} of {self._count + frames}"
            raise UsageError(f"{share} pictures could not be read.", "Fix or remove them.")
        if self._first:
            cause = f"Only a part of the input could be read: {frames} frames."
            raise UsageError(cause, self._first.fix)
