"""A network that runs on a CUDA stream, as the detector sees it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Mapping

from trt_detector.core.closing import Closing
from trt_detector.core.tensors import TensorSpec
from trt_detector.gpu.stream import Buffer, Stream


@dataclass
class DeviceTensor:
    """If `spec.varies`, each run of the network may change `buffer` and `size`."""

    spec: TensorSpec
    buffer: Buffer
    size: int  # elements

    @classmethod
    def allocate(cls, stream: Stream, spec: TensorSpec) -> DeviceTensor:
        if spec.varies:
            return cls(spec, stream.allocate(0), 0)
        return cls(spec, stream.allocate(spec.stored_bytes), spec.size)


class Network(Closing):
    description: str
    placement = ""  # for a DLA engine: which layers really run where
    input: DeviceTensor
    outputs: Mapping[str, DeviceTensor]
    capturable: bool  # whether `enqueue` can be recorded in a CUDA graph

    def enqueue(self) -> None:
        """Run the network on the stream that it was opened with, or raise `GpuError`."""
        raise NotImplementedError
