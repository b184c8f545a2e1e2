"""What was seen of a ROS system. It is plain data, so judging it needs no ROS."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from trt_detector.core.errors import FrameError
from trt_detector.core.frame import Frame
from trt_detector.pipeline.monitoring.missing_frames import missing_frames
from trt_detector.pipeline.monitoring.status import NodeStatus


@dataclass
class SeenOutput:
    """A node's `detections` or `tracks` for one camera."""

    topic: str
    camera: str
    times: list[float] = field(default_factory=list)  # of the messages' arrivals
    boxes: int = 0
    best_score: float = 0
    unmatched_subscribers: list[str] = field(default_factory=list)


@dataclass
class SeenNode:
    name: str  # with its namespace
    copies: int = 1  # how many nodes have this name
    state: str | None = None  # None if it does not answer
    parameters: dict[str, Any] = field(default_factory=dict)
    status: NodeStatus = field(default_factory=NodeStatus)
    outputs: list[SeenOutput] = field(default_factory=list)  # none unless it is active

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def namespace(self) -> str:
        return self.name.rpartition("/")[0] or "/"


@dataclass
class Arrivals:
    """What one subscription to a camera got."""

    times: list[float] = field(default_factory=list)
    frame_ids: list[str] = field(default_factory=list)
    stamps_ns: list[int] = field(default_factory=list)
    lost: int = 0  # as DDS counts them


@dataclass
class SeenCamera:
    topic: str
    publishers: list[str] = field(default_factory=list)  # of images
    other_types: list[str] = field(default_factory=list)
    all_reliable: bool = False
    best_effort: Arrivals = field(default_factory=Arrivals)
    reliable: Arrivals = field(default_factory=Arrivals)
    seconds: float = 0  # how long it was watched
    dds_counts_loss: bool = True  # Only Fast DDS does, for best-effort frames.
    dropped_packets: int = 0  # by the kernel, of all that this process got meanwhile
    encoding: str = ""
    frame_bytes: int = 0
    frames: list[Frame] = field(default_factory=list)  # the first and the last, if they can be read
    frame_error: FrameError | None = None
    given: str = "image_raw"  # as it stands in `image_topics`

    @property
    def received(self) -> Arrivals:
        """The subscription that got more."""
        return max(self.best_effort, self.reliable, key=lambda each: len(each.times))

    @property
    def sent(self) -> int:
        lost = self.best_effort.lost
        if not (self.dds_counts_loss or self.reliable.times):
            lost = max(lost, missing_frames(self.best_effort.stamps_ns))
        return max(len(self.reliable.times), len(self.best_effort.times) + lost)


@dataclass
class SeenSystem:
    middleware: str
    namespace: str | None  # the one that was asked for
    detector: SeenNode | None = None
    flow: SeenNode | None = None
    locator: SeenNode | None = None
    other_detectors: list[str] = field(default_factory=list)
    suspended_process: int = 0  # the id of a detector's, if no node was found
    cameras: list[SeenCamera] = field(default_factory=list)
    # Those of `image_topics` that are paused, and so not in `cameras`, with their `detections`.
    paused: dict[str, str] = field(default_factory=dict)
    image_topics: list[str] = field(default_factory=list)  # all that have a publisher

    @property
    def hides_settings(self) -> bool:
        """Whether there is a detector whose settings could not be read."""
        if self.detector is not None:
            return not self.detector.parameters
        return bool(self.suspended_process or self.other_detectors)

    def detections_for(self, camera: str) -> SeenOutput | None:
        outputs = self.detector.outputs if self.detector else []
        return next((output for output in outputs if output.camera == camera), None)
