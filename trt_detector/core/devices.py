"""Device names, and the choice that `auto` makes among them."""

from __future__ import annotations

import logging
import re
from dataclasses import dataclass
from typing import Any, Callable, Generic, Sequence, TypeVar

from trt_detector.core.errors import TrtDetectorError
from trt_detector.core.options import Kind, Words

log = logging.getLogger(__name__)

T = TypeVar("T")


class DeviceName(Kind):
    expects = "auto, cpu, gpu, dla:0, dla:1, or dla:0,dla:1"

    def parse(self, value: Any) -> str:
        names = [re.sub(r"[-_:\s]", "", word.lower()) for word in Words("").parse(value)]
        if names in (["auto"], ["cpu"], ["gpu"]):
            return names[0]
        if names == ["cuda"]:
            return "gpu"
        if not names or not all(re.fullmatch(r"dla[0-9]?", name) for name in names):
            raise ValueError
        return ",".join(sorted({f"dla:{name[3:] or 0}" for name in names}))


def dla_cores(device: str) -> list[int]:
    """Return the cores that a clean device name holds: none for `gpu` and `cpu`."""
    return [int(core) for core in re.findall(r"dla:(\d)", device)]


def flow_device(device: str) -> str:
    """Return where the flow runs beside a detector on a clean device name. A DLA cannot run it."""
    return "gpu" if dla_cores(device) else device


@dataclass(frozen=True)
class Opened(Generic[T]):
    device: str
    backend: T
    warnings: tuple[str, ...]  # why each better device on this board was passed over


def open_device(
    asked: str, on_board: Callable[[], Sequence[str]], use: Callable[[str], T]
) -> Opened[T]:
    """Use the named device. `auto` takes the first of `on_board()` that works, else the CPU."""
    if asked != "auto":
        return Opened(asked, use(asked), ())
    warnings: list[str] = []
    for device in on_board():
        try:
            return Opened(device, use(device), tuple(warnings))
        except TrtDetectorError as error:
            warnings.append(f"Not using {device}: {error}")
            log.warning("%s", warnings[-1])
    return Opened("cpu", use("cpu"), tuple(warnings))
