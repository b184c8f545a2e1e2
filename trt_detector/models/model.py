"""Works out what a model file is: its input, head, preprocessing and labels."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
from dataclasses import dataclass
from typing import Sequence

import numpy as np
import onnx

from trt_detector.core.errors import ModelError, about_model
from trt_detector.core.reporting.urls import without_secrets
from trt_detector.core.tensors import VARYING, TensorSpec
from trt_detector.models.batching.conversion import unfix_batch
from trt_detector.models.checking.anchors import has_unchecked_anchors
from trt_detector.models.checking.verdict import check_assumed_anchors, checked_options
from trt_detector.models.fetching.sources import read_model
from trt_detector.models.heads import Head, Layout, choose_head, preferred_heads
from trt_detector.models.heads.base import Form
from trt_detector.models.heads.decoded.final_boxes import FinalBoxes
from trt_detector.models.heads.tasks import refuse_unknown_task
from trt_detector.models.labels import (
    check_order,
    default_labels,
    listed_names,
    names_in_order,
    read_labels,
)
from trt_detector.models.onnx.detr import fold_size_inputs
from trt_detector.models.onnx.graph import GraphView, prune
from trt_detector.models.onnx.memory import check_output_sizes
from trt_detector.models.onnx.nms_plugin import remove_nms_plugin
from trt_detector.models.onnx.precision import set_input_type
from trt_detector.models.onnx.reading import literal, metadata_of, rf_detr_classes
from trt_detector.models.onnx.repair import repair
from trt_detector.models.onnx.shapes import ImageInput, declared_batch, pin_shapes
from trt_detector.models.onnx.tracing import picture_nodes
from trt_detector.models.options import ModelOptions
from trt_detector.models.preprocessing import RAW_PIXELS, Preprocessing
from trt_detector.models.stored import overridden, stored_options

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Model:
    name: str
    proto: onnx.ModelProto  # batch 1, one input size, and only the outputs that the head reads
    input: ImageInput
    head: Head
    preprocessing: Preprocessing
    labels: tuple[str, ...]
    has_dynamic_batch: bool = False  # in the file; `proto` is pinned all the same

    def as_options(self) -> ModelOptions:
        """Return the options that read this model's outputs as they are read now."""
        how = dataclasses.asdict(self.preprocessing)
        return ModelOptions(labels=self.labels, **self.head.stored_options(), **how)


def load_model(path: str, options: ModelOptions | None = None) -> Model:
    """`path` is an ONNX or Darknet file, an http(s) URL or a known name."""
    proto = read_model(str(path), options or ModelOptions())
    return describe_model(proto, without_secrets(str(path)), options)


def describe_model(proto: onnx.ModelProto, name: str, options: ModelOptions | None = None) -> Model:
    """Take over `proto`, which is changed in place."""
    with about_model(name):
        return _describe(proto, name, options or ModelOptions())


def describe_interface(
    empty: onnx.ModelProto,
    name: str,
    image: ImageInput,
    outputs: Sequence[TensorSpec],
    options: ModelOptions,
) -> Model:
    """Describe an engine file, which shows its input and outputs, and metadata, but no graph."""
    with about_model(name):
        options, origin = _with_names(empty, options, stored_options(empty))
        layout = _layout(empty, image, outputs, options)
        refuse_unknown_task(layout)
        return _model(empty, name, image, layout, options, origin)


def _describe(proto: onnx.ModelProto, name: str, given: ModelOptions) -> Model:
    repairs = repair(proto)
    fold_size_inputs(proto)
    stored = stored_options(proto)
    options, origin = _with_names(proto, given, stored)
    if options.head == "auto" and remove_nms_plugin(proto):
        options = dataclasses.replace(options, head="boxes_scores")
    batch = declared_batch(proto)
    if batch > 1:
        _drop_constant_outputs(proto)
        unfix_batch(proto, repairs, options.input_size, batch)
    image, outputs = pin_shapes(proto, repairs, options.input_size)
    if repairs.was_broken:
        log.warning("Repaired %s on loading: %s.", name, "; ".join(repairs.lines()))

    layout = _layout(proto, image, outputs, options)
    if not preferred_heads(layout, options.head):  # A head may read a constant, such as priors.
        kept = _drop_constant_outputs(proto)
        outputs = tuple(output for output in outputs if output.name in kept)
        layout = _layout(proto, image, outputs, options)
    refuse_unknown_task(layout)
    if stored.head == "auto" or stored.head != options.head:  # A stored reading was checked.
        options = checked_options(proto, image, layout, options)
        layout = _layout(proto, image, outputs, options)
    model = _model(proto, name, image, layout, options, origin)
    prune(proto.graph, [output.name for output in model.head.outputs])
    if has_unchecked_anchors(model.head, proto):
        check_assumed_anchors(proto, image, model.head, model.preprocessing)

    if options.input_type != "auto":
        image = dataclasses.replace(image, dtype=np.dtype(options.input_type))
        set_input_type(proto, image.dtype)
    how = model.preprocessing
    if image.dtype == np.uint8 and (any(how.pixel_mean) or how.pixel_std != RAW_PIXELS.pixel_std):
        raise ModelError(
            "A uint8 input cannot hold scaled pixels.",
            "Set `input_type` to a float type, or `pixel_mean` to 0 and `pixel_std` to 1.",
        )
    return dataclasses.replace(model, input=image, has_dynamic_batch=batch == VARYING)


def _drop_constant_outputs(proto: onnx.ModelProto) -> list[str]:
    """Keep the outputs that depend on the picture, if there are any, and return their names."""
    variable = {name for node in picture_nodes(proto.graph)[0] for name in node.output}
    names = [value.name for value in proto.graph.output]
    kept = [name for name in names if name in variable] or names
    prune(proto.graph, kept)
    return kept


def _own_names(proto: onnx.ModelProto) -> tuple[str, ...]:
    metadata = metadata_of(proto)
    names = literal(metadata.get("names")) or list(rf_detr_classes(metadata).values())
    return names_in_order(names or [], "its metadata (set `labels` instead)")


def _with_names(
    proto: onnx.ModelProto, given: ModelOptions, stored: ModelOptions
) -> tuple[ModelOptions, str]:
    """Return all options, with the names themselves as `labels`, and where those are from."""
    options = overridden(stored, given)
    stated, origin = options.labels, "`labels`"
    if not stated:
        labels, origin = _own_names(proto), "its metadata"
    elif isinstance(stated, str) and not listed_names(stated):
        labels, origin = read_labels(stated), stated
    else:
        labels = names_in_order(listed_names(stated) if isinstance(stated, str) else stated, origin)
    if given.labels:
        own = stored.labels
        with contextlib.suppress(ModelError):  # `labels` is the remedy for unreadable names.
            own = _own_names(proto) or own
        check_order(labels, own)
    return dataclasses.replace(options, labels=labels), origin


def _layout(
    proto: onnx.ModelProto, image: ImageInput, outputs: Sequence[TensorSpec], options: ModelOptions
) -> Layout:
    check_output_sizes(outputs, image.size_wh[0] * image.size_wh[1])
    if options.keypoint_shape and options.task == "auto":
        options = dataclasses.replace(options, task="pose")
    return Layout(
        input_wh=image.size_wh,
        outputs=tuple(outputs),
        graph=GraphView(proto.graph),
        metadata=metadata_of(proto),
        label_count=len(options.labels),
        anchors=options.anchors,
        scale_xy=options.scale_xy,
        strides=options.strides,
        form=Form(
            **{field.name: getattr(options, field.name) for field in dataclasses.fields(Form)}
        ),
    )


def _model(
    proto: onnx.ModelProto,
    name: str,
    image: ImageInput,
    layout: Layout,
    options: ModelOptions,
    labels_origin: str,
) -> Model:
    head = choose_head(layout, options.head)
    count = head.class_count
    if isinstance(head, FinalBoxes) and count != layout.class_count_beside(head.further_count):
        # Its outputs do not show the count, so it took that of the labels.
        names = literal(layout.metadata.get("names"))
        count = (len(names) if isinstance(names, (dict, list, tuple)) else 0) or count
    if options.labels and len(options.labels) != count:
        raise ModelError(
            f"Its outputs ({layout.shapes}) hold {count} classes as `{head.name}`, but there are "
            f"{len(options.labels)} names in {labels_origin}.",
            "Set `labels` to the right file, or `head`, `task` or `class_columns` to the right "
            "layout. To report only some classes, set `classes`.",
        )
    usual = head.preprocessing
    if image.dtype == np.uint8:  # Such a model scales its own pixels.
        usual = dataclasses.replace(usual, pixel_std=RAW_PIXELS.pixel_std)
    labels = tuple(options.labels) or default_labels(count)
    return Model(name, proto, image, head, options.overriding(usual), labels)
