"""What a benchmark sweeps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Sequence

from trt_detector.core.devices import DeviceName
from trt_detector.core.errors import UsageError
from trt_detector.core.options import (
    Choice,
    Integer,
    Kind,
    Number,
    Settings,
    Size,
    Text,
    Words,
    option,
)
from trt_detector.engines.build.batches import MAX_BATCH

PARTS = ("detector", "flow", "both", "candidates", "ros")


class Several(Words):
    """A list of one kind's values. Within a value, + stands for a comma: `dla:0+dla:1`."""

    def __init__(self, kind: Kind, expects: str = "", may_be_empty: bool = False) -> None:
        super().__init__(f"a list, each {expects or kind.expects}")
        self._kind, self._may_be_empty = kind, may_be_empty

    def parse(self, value: Any) -> tuple[Any, ...]:
        if not isinstance(value, tuple):
            value = [word.replace("+", ",") for word in super().parse(value)]
        values = tuple(dict.fromkeys(map(self._kind.parse, value)))
        if () in values or not (values or self._may_be_empty):
            raise ValueError
        return values

    def plain(self, value: Sequence[Any]) -> str:
        return super().plain([self._kind.plain(each) for each in value])


@dataclass(frozen=True)
class BenchSettings(Settings):
    video: str = option(
        "scene",
        Text("a video, a bag, a camera or a folder of pictures"),
        "Where the frames come from.",
        everyday=True,
    )
    parts: tuple[str, ...] = option(
        (),
        Several(Choice(*PARTS), may_be_empty=True),
        "What to measure. By default all but candidates, and ros only where it is installed.",
        everyday=True,
    )
    devices: tuple[str, ...] = option(
        (),
        Several(DeviceName(), "cpu, gpu, dla:0, dla:1 or dla:0+dla:1", may_be_empty=True),
        "By default all that this board has. ros, both and candidates take the first.",
        everyday=True,
    )
    precisions: tuple[str, ...] = option(
        ("fp16",),
        Several(Choice("fp32", "fp16", "int8")),
        "Each needs an engine of its own.",
        everyday=True,
    )
    batches: tuple[int, ...] = option(
        (1,), Several(Integer(1, MAX_BATCH)), "Frames in one call, on the GPU."
    )
    streams: tuple[int, ...] = option(
        (1, 2), Several(Integer(1, 16)), "Detectors that work at once, on the GPU or the DLA."
    )
    sizes: tuple[tuple[int, int], ...] = option(
        ((1280, 720),),
        Several(Size(32, 8192), "WIDTHxHEIGHT"),
        "The frames' sizes. With `video` and a view or an ignore mask, by default its own.",
        everyday=True,
    )
    cameras: tuple[int, ...] = option(
        (1,), Several(Integer(1, 32)), "Cameras on one detector node, over ROS.", everyday=True
    )
    rate: float = option(30.0, Number(1, 1000), "Each camera's frames a second.")
    seconds: float = option(
        3.0, Number(0.01, 3600), "How long each row is measured.", everyday=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if "auto" in self.devices:
            raise UsageError(
                "--devices takes devices by name.", "Leave it out to measure them all."
            )
