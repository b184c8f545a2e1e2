"""Gives a network the precision that was asked for, with or without strong typing."""

from __future__ import annotations

from typing import Any

import onnx

from trt_detector.core.errors import UsageError
from trt_detector.engines.recipe import Recipe
from trt_detector.models.graph import GraphView
from trt_detector.models.precision import to_float16, to_float32, with_float16_ends


def check_precision(recipe: Recipe) -> None:
    precision, api = recipe.options.precision, recipe.api
    quantised = _has(recipe, "DequantizeLinear")
    if recipe.for_dla and precision == "fp32":
        raise UsageError(
            "The DLA has no fp32. Set `precision` to fp16 or int8, or `device` to gpu."
        )
    if quantised and not api.is_strongly_typed:
        if recipe.for_dla:
            raise UsageError(
                f"With {api.name} the DLA takes no Q/DQ model. Use the float model, with "
                "`calibration_cache` for int8."
            )
        if precision != "int8":
            raise UsageError("The model is quantised (Q/DQ). Set `precision` to int8.")
    if precision == "int8" and not quantised:
        if api.is_strongly_typed:
            raise UsageError(
                f"{api.name} runs int8 only from a Q/DQ model. Quantise the model, or set "
                "`precision` to fp16."
            )
        if not recipe.calibration:
            raise UsageError("int8 needs scales. Set `calibration_cache`, or `precision` to fp16.")


def typed_model(recipe: Recipe) -> onnx.ModelProto:
    """Return the ONNX model to parse."""
    proto = recipe.model.proto
    if not recipe.api.is_strongly_typed or recipe.options.precision == "fp32":
        return to_float32(proto)
    proto = to_float16(proto)
    # A cast at either end would be a layer on the GPU.
    return with_float16_ends(proto) if recipe.for_dla else proto


def constrain_precision(recipe: Recipe, network: Any, config: Any) -> None:
    """Without strong typing, keep the builder from lowering what must stay precise."""
    trt = recipe.api.trt
    if recipe.api.is_strongly_typed or recipe.options.precision == "fp32":
        return
    if recipe.calibration:
        config.int8_calibrator = _stored_scales(trt, recipe.calibration)
    convolutions, tail = _last_layers(trt, network)
    pinned = [(layer, trt.DataType.HALF) for layer in convolutions if recipe.calibration]
    if _has(recipe, "NonMaxSuppression"):  # It shifts boxes by their class, past half's precision.
        sums = [layer for layer in tail if layer.type == trt.LayerType.ELEMENTWISE]
        floats = [layer for layer in sums if layer.get_output(0).dtype == trt.DataType.FLOAT]
        pinned += [(layer, trt.DataType.FLOAT) for layer in floats]
    for layer, dtype in pinned:
        layer.precision = dtype
        if not layer.get_output(0).is_network_output:
            layer.set_output_type(0, dtype)
    if pinned:
        config.set_flag(trt.BuilderFlag.PREFER_PRECISION_CONSTRAINTS)


def _has(recipe: Recipe, op_type: str) -> bool:
    return op_type in GraphView(recipe.model.proto.graph).op_types


def _last_layers(trt: Any, network: Any) -> tuple[list[Any], list[Any]]:
    """Return the convolutions that feed no other, and the other layers that feed none."""
    feeds_a_convolution: set[str] = set()
    convolutions: list[Any] = []
    others: list[Any] = []
    for layer in map(network.get_layer, reversed(range(network.num_layers))):
        is_convolution = layer.type == trt.LayerType.CONVOLUTION
        outputs = {layer.get_output(index).name for index in range(layer.num_outputs)}
        is_last = not outputs & feeds_a_convolution
        if is_last:
            (convolutions if is_convolution else others).append(layer)
        if is_convolution or not is_last:
            inputs = map(layer.get_input, range(layer.num_inputs))
            feeds_a_convolution.update(tensor.name for tensor in inputs if tensor is not None)
    return convolutions, others


def _stored_scales(trt: Any, cache: bytes) -> Any:
    class StoredScales(trt.IInt8EntropyCalibrator2):
        def get_batch_size(self) -> int:
            return 1

        def get_batch(self, names: list[str]) -> None:
            return None

        def read_calibration_cache(self) -> bytes:
            return cache

        def write_calibration_cache(self, cache: Any) -> None:
            pass

    return StoredScales()
