"""Detection on the GPU or DLA: one upload, then one chain from raw bytes to final boxes."""

from __future__ import annotations

import contextlib
from typing import Callable

from trt_detector.core.detections import Detections
from trt_detector.core.errors import GpuError
from trt_detector.core.frame import Frame
from trt_detector.core.placement import Placement
from trt_detector.detection.backend import Backend
from trt_detector.detection.cuda_preprocess import CudaPreprocess
from trt_detector.detection.cuda_selection import CudaSelection
from trt_detector.detection.selection import Selection
from trt_detector.engines.network import Network
from trt_detector.gpu.binding import Gpu
from trt_detector.gpu.stream import Chain, Stream
from trt_detector.imaging.upload import FrameReader, Uploads
from trt_detector.models.model import Model


class CudaBackend(Backend):
    def __init__(
        self,
        model: Model,
        gpu: Gpu,
        open_network: Callable[[Stream], Network],
        uploads: Uploads | None = None,
    ) -> None:
        self.model, self._gpu = model, gpu
        with gpu.current(), contextlib.ExitStack() as resources:
            self._stream = stream = resources.enter_context(Stream(gpu))
            self._reader = resources.enter_context(FrameReader(stream, uploads))
            self.network = network = resources.enter_context(open_network(stream))
            resources.callback(self._drain)
            self.placement = network.placement
            self._preprocess = CudaPreprocess(
                stream, self._reader.view, network.input, model.input, model.preprocessing
            )
            outputs = [network.outputs[output.name] for output in model.head.outputs]
            self._selection = CudaSelection(stream, model.head, outputs)
            steps = [self._preprocess.enqueue, network.enqueue, *self._selection.steps]
            self.chain = Chain(stream, steps, network.capturable)
            self._resources = resources.pop_all()

    @property
    def description(self) -> str:
        graph = ", one CUDA graph" if self.chain.is_graph else ""
        return f"{self.network.description}, {self._gpu.binding}{graph}"

    def run(self, frame: Frame, where: Placement, selection: Selection) -> Detections:
        with self._gpu.current(), self._reader.showing(frame):
            try:
                self._preprocess.place(where)
                self._selection.configure(selection)
                self.chain.enqueue()
            finally:
                self._stream.synchronize()
        return self._selection.result()

    def _drain(self) -> None:
        with contextlib.suppress(GpuError):
            self._stream.synchronize()

    def close(self) -> None:
        with self._gpu.current():
            self._resources.close()
