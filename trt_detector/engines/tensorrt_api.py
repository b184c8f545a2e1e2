"""TensorRT 8.5, 10, 11 and TensorRT-RTX behind one face. Every version difference is here."""

from __future__ import annotations

import collections
import functools
import importlib
import logging
import os
from typing import Any, Callable

import numpy as np

from trt_detector.core.errors import DeviceUnavailableError, GpuError, UsageError, one_line

log = logging.getLogger(__name__)

_MODULES = ("tensorrt", "tensorrt_rtx")
# TensorRT 8.5's own table needs np.bool, which NumPy 1.24 lacks.
_DTYPES = {"FLOAT": "f4", "HALF": "f2", "INT8": "i1", "UINT8": "u1", "INT32": "i4", "INT64": "i8"}


@functools.lru_cache(maxsize=None)
def load_tensorrt() -> TensorRt:
    """Import TensorRT, else TensorRT-RTX. TRT_DETECTOR_TENSORRT names the one to use."""
    chosen = os.environ.get("TRT_DETECTOR_TENSORRT")
    if chosen and chosen not in _MODULES:
        raise UsageError(f"TRT_DETECTOR_TENSORRT is '{chosen}': use {' or '.join(_MODULES)}.")
    reasons = []
    for name in [chosen] if chosen else _MODULES:
        try:
            return TensorRt(importlib.import_module(name))
        except (ImportError, OSError) as error:
            reasons.append(one_line(error, 120))
    fix = "Install it (on a Jetson: `sudo apt install python3-libnvinfer`)"
    if any("libnvdla" in reason for reason in reasons):
        fix = "Run `sudo apt install nvidia-l4t-dla-compiler`"
    raise DeviceUnavailableError(
        f"TensorRT cannot be imported ({'; '.join(reasons)}). {fix}, or set `device` to cpu."
    )


class TensorRt:
    def __init__(self, module: Any) -> None:
        self.trt = module
        self.is_rtx = module.__name__ == "tensorrt_rtx"
        self.name = f"TensorRT{'-RTX' if self.is_rtx else ''} {module.__version__}"
        self.version = tuple(int(part) for part in module.__version__.split(".")[:2])
        if not self.is_rtx and self.version < (8, 5):
            raise DeviceUnavailableError(
                f"{self.name} is too old. Install 8.5 (JetPack 5.1) or newer."
            )
        # Whether the ONNX types set the precision, in place of builder flags.
        self.is_strongly_typed = self.is_rtx or self.version >= (11, 0)
        self._errors: collections.deque[str] = collections.deque(maxlen=3)
        self.logger = _make_logger(module, self._errors.append)
        if not self.is_rtx:
            module.init_libnvinfer_plugins(self.logger, "")

    def take_errors(self) -> str:
        """Return, once, what TensorRT logged: its calls only return None or False."""
        errors = list(self._errors)
        self._errors.clear()
        return one_line(" ".join(errors), 600) or "TensorRT gave no reason."

    def create(self, class_name: str) -> Any:
        """Make a Builder or a Runtime."""
        try:
            return getattr(self.trt, class_name)(self.logger)
        except TypeError:  # pybind11's word for a null pointer
            raise GpuError(f"{self.name} cannot start: {self.take_errors()}") from None

    def dla_core_count(self) -> int:
        return 0 if self.is_rtx else self.create("Runtime").num_DLA_cores

    def create_network(self, builder: Any) -> Any:
        flags = self.trt.NetworkDefinitionCreationFlag
        if self.is_strongly_typed:
            return builder.create_network(1 << int(flags.STRONGLY_TYPED))
        return builder.create_network(1 << int(flags.EXPLICIT_BATCH) if self.version < (10,) else 0)

    def create_parser(self, network: Any, for_dla: bool) -> Any:
        parser = self.trt.OnnxParser(network, self.logger)
        adjust = getattr(getattr(self.trt, "OnnxParserFlag", None), "ADJUST_FOR_DLA", None)
        if for_dla and adjust is not None:
            parser.set_flag(adjust)
        return parser

    def create_config(self, builder: Any, precision: str, has_gpu: bool) -> Any:
        trt, config = self.trt, builder.create_builder_config()
        config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # for the inspector
        if self.is_rtx:
            if has_gpu:  # Its default list of GPUs leaves out data-centre ones.
                config.num_compute_capabilities = 1
                config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)
        elif not self.is_strongly_typed:
            # These libraries cost build time and hundreds of megabytes, and no YOLO needs them.
            sources = config.get_tactic_sources()
            for library in ("CUBLAS", "CUBLAS_LT", "CUDNN"):
                sources &= ~(1 << int(getattr(trt.TacticSource, library)))
            config.set_tactic_sources(sources)
            if precision != "fp32":
                config.set_flag(trt.BuilderFlag.FP16)
            if precision == "int8":
                config.set_flag(trt.BuilderFlag.INT8)
        return config

    def create_context(self, engine: Any, kernels: bytes) -> tuple[Any, Callable[[], bytes]]:
        """TensorRT-RTX compiles kernels here. The call returns them, to pass in the next time."""
        if not self.is_rtx:
            return engine.create_execution_context(), bytes
        config = engine.create_runtime_config()
        cache = config.create_runtime_cache()
        if kernels:
            cache.deserialize(kernels)
        config.set_runtime_cache(cache)
        kept_alive = (config, cache)
        return engine.create_execution_context(config), lambda: bytes(kept_alive[1].serialize())

    def output_allocator(
        self, reserve: Callable[[int], int], resized: Callable[[tuple[int, ...]], None]
    ) -> Any:
        """Serve an output whose size depends on the data: `reserve(bytes)` returns its address."""
        base = self.trt.IOutputAllocator

        class Allocator(base):  # type: ignore[misc, valid-type]
            def reallocate_output(self, name: str, memory: int, size: int, alignment: int) -> int:
                return reserve(size)

            def reallocate_output_async(self, name: str, memory: int, size: int, *_: int) -> int:
                return reserve(size)

            def notify_shape(self, name: str, shape: Any) -> None:
                resized(tuple(shape))

        return Allocator()

    @staticmethod
    def numpy_dtype(dtype: Any) -> np.dtype:
        if dtype.name not in _DTYPES:
            raise UsageError(f"The engine has a {dtype.name} tensor. Export the model as float32.")
        return np.dtype(_DTYPES[dtype.name])


def _make_logger(trt: Any, remember: Callable[[str], None]) -> Any:
    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            log.debug("%s", message)
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                remember(message)

    return Logger()
