"""Builds a TensorRT engine from a model."""

from __future__ import annotations

import logging
import time
from typing import Any

from trt_detector.core.cache import CacheEntry
from trt_detector.core.errors import ModelError, one_line
from trt_detector.engines.dla import PLAIN_FORMATS, configure_dla, input_formats, use_native_formats
from trt_detector.engines.precision import check_precision, constrain_precision, typed_model
from trt_detector.engines.recipe import Recipe
from trt_detector.models.shapes import has_varying_tensors

log = logging.getLogger(__name__)


def build_engine(recipe: Recipe) -> bytes:
    check_precision(recipe)
    api, name = recipe.api, recipe.model.name
    target = f"{recipe.options.precision} {'DLA' if recipe.for_dla else 'GPU'} engine"
    log.info("Building the %s for %s with %s. This can take minutes, once.", target, name, api.name)
    start = time.monotonic()
    onnx_bytes = typed_model(recipe).SerializeToString()
    for input_format in input_formats(recipe):
        plan = build_once(recipe, onnx_bytes, input_format)
        if plan:
            log.info("Built it in %.0f s.", time.monotonic() - start)
            return plan
        reason = api.take_errors()
        if input_format != PLAIN_FORMATS:
            log.warning("TensorRT rejected %s input, so another is tried: %s", input_format, reason)
    fix = "Try another `precision`, or set `device` to cpu"
    if recipe.for_dla:
        fix = "See `trt-detector inspect`, and set `allow_gpu_fallback` to true or `device` to gpu"
    elif api.is_rtx and has_varying_tensors(recipe.model.proto):
        fix = "TensorRT-RTX lacks ONNX's NMS: export without it, or install TensorRT"
    raise ModelError(f"{api.name} cannot build the {target} for {name}: {reason} {fix}.")


def build_once(recipe: Recipe, onnx_bytes: bytes, input_format: str) -> bytes:
    """Return the engine, or nothing if TensorRT gives up."""
    api = recipe.api
    api.take_errors()
    builder = api.create("Builder")
    network = api.create_network(builder)
    parser = api.create_parser(network, recipe.for_dla)  # It owns the weights until the build ends.
    if not parser.parse(onnx_bytes):
        reasons = " ".join(parser.get_error(index).desc() for index in range(parser.num_errors))
        raise ModelError(
            f"{api.name} cannot read {recipe.model.name}: {one_line(reasons)} Export it with an "
            "older opset, or set `device` to cpu."
        )

    config = api.create_config(builder, recipe.options.precision, recipe.gpu is not None)
    constrain_precision(recipe, network, config)
    if has_varying_tensors(recipe.model.proto):  # TensorRT 8.5 then insists on a profile.
        image, profile = recipe.model.input, builder.create_optimization_profile()
        profile.set_shape(image.name, image.shape, image.shape, image.shape)
        config.add_optimization_profile(profile)
    if recipe.for_dla:
        configure_dla(recipe, config)
    if input_format != PLAIN_FORMATS:
        use_native_formats(recipe, network, input_format)
        if recipe.for_dla:  # Fail, rather than convert the formats on the GPU unnoticed.
            config.set_flag(api.trt.BuilderFlag.DIRECT_IO)

    timings = CacheEntry("timings", recipe.machine)
    timing_cache = None if api.is_rtx else _attach_timings(config, timings.read() or b"")
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        return b""
    if timing_cache is not None:
        timings.write(bytes(timing_cache.serialize()))
    return bytes(plan)


def _attach_timings(config: Any, stored: bytes) -> Any:
    """Let the builder reuse the layer timings of earlier builds, of any model."""
    for content in (stored, b""):
        cache = config.create_timing_cache(content)
        # The key names the GPU; its clocks, which a power mode changes, need not match.
        if cache is not None and config.set_timing_cache(cache, True):
            return cache
    return None
