"""Runs a TensorRT engine on a stream, with buffers that are bound once."""

from __future__ import annotations

import math
from typing import Any

from trt_detector.core.cache import CacheEntry
from trt_detector.core.errors import DeviceUnavailableError, GpuError, ModelError
from trt_detector.core.tensors import TensorSpec
from trt_detector.engines.formats import in_format
from trt_detector.engines.network import DeviceTensor, Network
from trt_detector.engines.placement import inspect_placement
from trt_detector.engines.recipe import Recipe
from trt_detector.engines.store import Loaded
from trt_detector.gpu.stream import Stream
from trt_detector.models.shapes import has_varying_tensors

_LEAST_VARYING_BYTES = 1 << 20


class TensorRtNetwork(Network):
    def __init__(self, recipe: Recipe, loaded: Loaded, stream: Stream) -> None:
        self._api, self._stream = recipe.api, stream
        self._loaded: Loaded | None = loaded
        model, engine = recipe.model, loaded.engine
        self.description = f"{stream.gpu.info.name}, {self._api.name}, {recipe.options.precision}"
        if recipe.for_dla:
            placement = inspect_placement(self._api, engine)
            if not placement.dla_pieces:
                raise DeviceUnavailableError(
                    f"TensorRT put no layer of {model.name} on the DLA. See why with "
                    "`trt-detector inspect`, or set `device` to gpu."
                )
            self.placement = str(placement)

        self._kernel_cache = CacheEntry("runtime", recipe.identity)
        stored_kernels = self._kernel_cache.read() or b""
        self._context, self._compiled_kernels = self._api.create_context(engine, stored_kernels)
        if self._context is None:
            raise GpuError(f"TensorRT cannot start the engine: {self._api.take_errors()}")
        self._kernels_are_stored = bool(stored_kernels)

        self._allocators: list[Any] = []
        image = TensorSpec(model.input.name, model.input.shape, model.input.dtype)
        self.input = self._bind(engine, image, scale=recipe.input_limit / 127)
        self.outputs = {output.name: self._bind(engine, output) for output in model.head.outputs}
        # The DLA cannot be captured, and a size that depends on the data makes TensorRT wait.
        self.capturable = not (recipe.for_dla or has_varying_tensors(model.proto))

    def _bind(self, engine: Any, expected: TensorSpec, scale: float = 1.0) -> DeviceTensor:
        name = expected.name
        dtype = self._api.numpy_dtype(engine.get_tensor_dtype(name))
        spec = TensorSpec(name, tuple(engine.get_tensor_shape(name)), dtype, scale=scale)
        if not (spec.varies or expected.varies) and spec.size != expected.size:
            raise ModelError(f"The engine has {spec} for {expected}. Export the model again.")
        spec = in_format(spec, engine.get_tensor_format(name).name, self._stream.gpu.info)
        tensor = DeviceTensor.allocate(self._stream, spec)
        if spec.varies:
            self._allocators.append(self._allocator_for(tensor))
            bound = self._context.set_output_allocator(name, self._allocators[-1])
        else:
            bound = self._context.set_tensor_address(name, tensor.buffer.address)
        if not bound:
            raise GpuError(f"TensorRT cannot bind {spec}: {self._api.take_errors()}")
        return tensor

    def _allocator_for(self, tensor: DeviceTensor) -> Any:
        stream = self._stream

        def reserve(size: int) -> int:
            if size > tensor.buffer.size or not tensor.buffer.size:
                try:
                    tensor.buffer = stream.allocate(max(2 * size, _LEAST_VARYING_BYTES))
                except GpuError:
                    return 0  # TensorRT then fails the run; an exception cannot pass through it.
            return tensor.buffer.address

        def resized(shape: tuple[int, ...]) -> None:
            tensor.size = math.prod(shape)

        return self._api.output_allocator(reserve, resized)

    def enqueue(self) -> None:
        if not self._context.execute_async_v3(self._stream.address):
            raise GpuError(f"TensorRT failed to run the engine: {self._api.take_errors()}")
        if not self._kernels_are_stored:
            self._kernels_are_stored = True
            if kernels := self._compiled_kernels():
                self._kernel_cache.write(kernels)

    def close(self) -> None:
        # In this order: each needs the next to be alive.
        self._context = None
        self._compiled_kernels = bytes
        self._allocators.clear()
        self._loaded = None
