"""Measures the range that INT8 should cover in each tensor."""

from __future__ import annotations

from typing import Iterable

import numpy as np
import onnx
from onnx import helper

from trt_detector.core.errors import InferenceError, ModelError, UsageError, one_line
from trt_detector.models.graph import GraphView, prune, replace_all
from trt_detector.models.precision import FLOAT, to_float32
from trt_detector.models.quantization.sites import int8_convolutions
from trt_detector.models.session import open_session

# A magnitude's bin is the top half of its float32: 128 bins an octave, at any scale, in one pass.
_BINS = 1 << 15
_FINITE_BINS = 0x7F80
_MIDDLES = (np.arange(_FINITE_BINS, dtype=np.uint32) << 16 | 0x8000).view(np.float32)


def measure_ranges(proto: onnx.ModelProto, inputs: Iterable[np.ndarray]) -> dict[str, float]:
    """Return, by tensor, the magnitude that INT8's 127 stands for. `inputs` are preprocessed."""
    proto = to_float32(proto)
    graph = proto.graph
    names = list(dict.fromkeys(node.input[0] for node in int8_convolutions(GraphView(graph))))
    if not names:
        return {}
    replace_all(graph.output, [helper.make_tensor_value_info(name, FLOAT, None) for name in names])
    prune(graph)
    session = open_session(proto)
    counts = np.zeros((len(names), _BINS), np.int64)
    for tensor in inputs:
        try:
            outputs = session.run(names, {graph.input[0].name: tensor})
        except Exception as error:  # Its exception classes have no common base.
            raise InferenceError(f"ONNX Runtime failed: {one_line(error)}") from error
        for histogram, values in zip(counts, outputs):
            histogram += np.bincount(np.abs(values).ravel().view(np.uint32) >> 16, minlength=_BINS)
    if not counts.any():
        raise UsageError("There is no frame to calibrate on. Name pictures, a video or a rosbag.")
    for name, histogram in zip(names, counts):
        if histogram[_FINITE_BINS:].any():
            raise ModelError(
                f"The model's tensor {name} is NaN or infinite on the calibration frames. Check "
                "the model and its preprocessing."
            )
    return {name: _best_range(histogram) for name, histogram in zip(names, counts)}


def _best_range(histogram: np.ndarray) -> float:
    used = np.flatnonzero(histogram)
    magnitudes, counts = _MIDDLES[used].astype(np.float64), histogram[used]
    limits = magnitudes[-1] * 2 ** np.linspace(0, -4, 65)[:, None]
    steps = limits / 127
    errors = np.abs(np.minimum(np.round(magnitudes / steps), 127) * steps - magnitudes)
    return float(limits[np.argmin(errors**2 @ counts), 0])
