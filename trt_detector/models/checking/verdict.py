"""Decides how a model is read: the head, its form and the pixels. The verdict is cached."""

from __future__ import annotations

import contextlib
import dataclasses
import json
from dataclasses import dataclass
from typing import Any, Sequence

import numpy as np
import onnx

from trt_detector.core.cache import CacheEntry, sha256
from trt_detector.core.detections import Detections
from trt_detector.core.errors import DeviceUnavailableError, ModelError
from trt_detector.models.anchors import SET_THE_ANCHORS
from trt_detector.models.checking.anchors import check_anchors
from trt_detector.models.checking.forms import possible_forms
from trt_detector.models.checking.pixels import Pixels
from trt_detector.models.checking.probe import Probe
from trt_detector.models.checking.queries import detr_verdict
from trt_detector.models.checking.sense import (
    Reading,
    favours_first_class,
    judge_boxes,
    score_fault,
)
from trt_detector.models.checking.tail import Tensors, best_box, candidates
from trt_detector.models.checking.task_values import further_fault
from trt_detector.models.heads import (
    HEADS,
    Head,
    Layout,
    choose_head,
    fitting_heads,
    make_head,
    preferred_heads,
    unsettled_error,
)
from trt_detector.models.heads.decoded.final_boxes import EndToEnd, FinalBoxes
from trt_detector.models.heads.decoded.table import Table
from trt_detector.models.heads.detrs.base import DetrHead
from trt_detector.models.heads.stock import StockHead
from trt_detector.models.heads.tasks import SET_THE_TASK
from trt_detector.models.labels import check_order, coco_labels, holds_coco_names
from trt_detector.models.onnx.precision import to_float32
from trt_detector.models.onnx.session import Watcher
from trt_detector.models.onnx.shapes import ImageInput
from trt_detector.models.options import ModelOptions
from trt_detector.models.preprocessing import Preprocessing

# Raise it whenever the same model would be judged differently.
FORMAT_VERSION = 4


def checked_options(
    proto: onnx.ModelProto, image: ImageInput, layout: Layout, options: ModelOptions
) -> ModelOptions:
    """Return `options` with what the probes add, or raise if no reading makes sense.

    A head that the user wrote is trusted, and so is a model that ONNX Runtime cannot run.
    """
    preferred = preferred_heads(layout, options.head)
    if not fitting_heads(layout) or not all(issubclass(kind, StockHead) for kind in preferred):
        return options
    for kind in preferred:  # The limits on size come before any run.
        make_head(kind, layout)
    made_from = {
        "format": FORMAT_VERSION,
        "model": sha256(proto.SerializeToString(deterministic=True)),
        "options": {
            **options.values_for(ModelOptions),
            "labels": sha256(repr(options.labels).encode()),
        },
        "heads": sorted(HEADS),
    }
    try:
        verdict = CacheEntry("checks", made_from).read_or_make(
            lambda: json.dumps(_verdict(proto, image, layout, options)).encode()
        )
    except DeviceUnavailableError:  # TensorRT can run it without ONNX Runtime.
        return options
    return dataclasses.replace(options, **json.loads(verdict))


def check_assumed_anchors(
    proto: onnx.ModelProto, image: ImageInput, head: Head, how: Preprocessing
) -> None:
    """Run `check_anchors` on the CPU, unless the same model has passed it before."""

    def check() -> bytes:
        try:
            run = Watcher(to_float32(proto), [output.name for output in head.outputs])
        except ModelError:
            raise ModelError(
                "Its raw outputs do not say their anchors, and ONNX Runtime cannot run it to "
                "confirm the standard ones.",
                SET_THE_ANCHORS,
            ) from None

        def find(bgr: np.ndarray) -> Detections:
            pixels = bgr[..., ::-1] if how.channel_order == "rgb" else bgr
            scaled = (pixels - np.array(how.pixel_mean)) / how.pixel_std
            return candidates(head, run(image.from_nchw(scaled.transpose(2, 0, 1)[None])))

        check_anchors(head, find)
        return b"{}"

    model = sha256(proto.SerializeToString(deterministic=True))
    reading = sha256(repr((head.stored_options(), how)).encode())
    made_from = {"format": FORMAT_VERSION, "model": model, "anchors": reading}
    with contextlib.suppress(DeviceUnavailableError):
        CacheEntry("checks", made_from).read_or_make(check)


@np.errstate(all="ignore")  # A wrong reading may overflow.
def _verdict(
    proto: onnx.ModelProto, image: ImageInput, layout: Layout, options: ModelOptions
) -> dict[str, Any]:
    """Return the options that read the model rightly."""
    if any(issubclass(kind, DetrHead) for kind in preferred_heads(layout, options.head)):
        return detr_verdict(proto, image, choose_head(layout, options.head), options)
    try:
        probe = Probe(proto, image)
        pixels = Pixels(probe, layout)
    except ModelError:  # ONNX Runtime cannot run it, as with a plugin.
        return {}
    judge = _Judge(probe, pixels, layout, options)
    chosen = judge.choose()
    head = chosen.head
    if not options.pixel_std:
        pixels.refuse_unknown_scaling(head)
    if isinstance(head, FinalBoxes):
        _check_label_count(head, probe, layout)
    # A model without names has COCO's, unless it was trained on them in another order.
    could_move_names = "names" not in layout.metadata and holds_coco_names(options.labels)
    if could_move_names and favours_first_class(head, judge.sample_for(head)):
        check_order(options.labels, coco_labels())
    how = options.overriding(pixels.wanted_by(head))
    verdict = {**dataclasses.asdict(how), **dataclasses.asdict(head.form), "task": options.task}
    if not head.keypoints:  # A shape that was tried may have given none.
        verdict["keypoint_shape"] = options.keypoint_shape
    if options.task == "auto" and chosen.is_proven and not options.keypoint_shape:
        verdict["task"] = head.task
    # Unless the verdict names the head, the shapes choose it again.
    names_head = chosen.is_proven or len(preferred_heads(layout, options.head)) > 1
    return {**verdict, "head": head.name} if names_head else verdict


@dataclass(frozen=True)
class _Judge:
    probe: Probe
    pixels: Pixels
    layout: Layout
    options: ModelOptions

    def choose(self) -> Reading:
        layout, asked = self.layout, self.options.head
        kinds = preferred_heads(layout, asked)
        preferred = [self._read_as(kind) for kind in kinds]
        sound = [reading for reading in preferred if not reading.fault]
        only = sound[0].head if len(sound) == 1 else None
        fits_hint = only is not None and _hint(only, layout) in (0, only.class_count)
        if fits_hint or (sound and asked != "auto"):
            return sound[0]

        others = []
        for kind in fitting_heads(layout):
            if kind not in kinds and not self._could_pass_wrongly(kind):
                with contextlib.suppress(ModelError):  # It does not fit after all.
                    others.append(self._read_as(kind))
        proven = [reading for reading in others if reading.is_proven]
        eligible = sound + [each for each in proven if asked == "auto" and _is_settled(each.head)]
        # A row of one head can pass for another's with a class more or less.
        hinted = [each for each in eligible if each.head.class_count == _hint(each.head, layout)]
        best = [each for each in hinted if each in sound] or hinted or sound or eligible
        if len(best) == 1:
            return best[0]

        # Where the tail cannot be probed, a head passes by showing no fault.
        passing = proven if self.probe.rising else [r for r in others if not r.fault]
        names = [reading.head.name for reading in best or passing]
        if best or not preferred:
            raise unsettled_error(layout, asked, names)
        raise self._senseless_error(preferred[0], names)

    def sample_for(self, head: Head) -> Tensors:
        """Return what the model gives for the pixels that it would get with this head."""
        return self.probe.sample(self.options.overriding(self.pixels.wanted_by(head)))

    def _could_pass_wrongly(self, kind: type[Head]) -> bool:
        """The probes cannot tell a class number from a score, nor see that NMS is still due."""
        if issubclass(kind, Table):
            return self.layout.picks_classes
        return kind is EndToEnd and not kind.is_likely(self.layout, kind.select(self.layout))

    def _read_as(self, kind: type[Head]) -> Reading:
        """Return the form of this head that makes the most sense."""
        probe, head = self.probe, make_head(kind, self.layout)
        sample = self.sample_for(head)
        variants = [head]
        if isinstance(head, StockHead):
            forms = possible_forms(head, probe, sample, self.layout)
            variants = [make_head(kind, dataclasses.replace(self.layout, form=f)) for f in forms]
        if fault := score_fault(variants[0], probe, sample):
            return Reading(head, fault)
        readings = []
        for variant in variants:
            reading = judge_boxes(variant, probe, sample)
            if reading.fault:
                readings.append(reading)
            elif fault := further_fault(variant, probe, sample):
                readings.insert(0, Reading(variant, fault))  # It came the nearest.
            else:
                return reading
        return readings[0]

    def _senseless_error(self, reading: Reading, passing: Sequence[str]) -> ModelError:
        if isinstance(reading.head, Table) and reading.head.refusal:  # The graph shows the cause.
            return reading.head.refusal
        fix = f"Export it again with its usual head. {SET_THE_TASK}"
        if reading.head.task != "detect":
            fix = (
                "Set `task` and `keypoint_shape` to fit it (detect leaves masks and keypoints "
                "out), or export it again with its usual head."
            )
        if passing:
            fix = f"Set `head` to {' or '.join(passing)}, if it is that."
        elif self.probe.is_tail_quantised:
            fix = "Use its float export, or quantise it without the layers after its last Conv."
        found = f"Its outputs ({self.layout.shapes}) make no sense as `{reading.head.name}`"
        return ModelError(f"{found}: {reading.fault}.", fix)


def _hint(head: Head, layout: Layout) -> int:
    return layout.class_count_beside(head.further_count if isinstance(head, StockHead) else 0)


def _is_settled(head: Head) -> bool:
    return isinstance(head, StockHead) and head.is_settled_by_probes


def _check_label_count(head: FinalBoxes, probe: Probe, layout: Layout) -> None:
    """Final boxes do not show how many classes there are, but the last class can be asked for."""
    for tensors in probe.rising[-1:]:
        for class_id in best_box(head, tensors).class_ids:
            count = int(class_id) + 1
            is_exact = count == _hint(head, layout)
            if count > head.class_count or (is_exact and count != head.class_count):
                raise ModelError(
                    f"It gives {count} classes, but there are {head.class_count} names.",
                    "Set `labels` to the names that it was trained with.",
                )
