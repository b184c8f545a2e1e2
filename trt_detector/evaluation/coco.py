"""Scores a detector against a dataset's labels, as COCO does."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any, Callable, Iterable, Sequence

import numpy as np

from trt_detector.core.detections import Detections
from trt_detector.core.errors import UsageError, one_line
from trt_detector.core.geometry.boxes import iou_matrix
from trt_detector.detection.detector import Detector
from trt_detector.evaluation.coco_dataset import CocoDataset, Dataset, LabelledImage
from trt_detector.evaluation.measures import (
    KeypointMeasure,
    MaskMeasure,
    Measure,
    OrientedMeasure,
    Precision,
)
from trt_detector.evaluation.view_limits import out_of_view
from trt_detector.media.pictures import read_frame
from trt_detector.models.labels import are_numbers, loose_name

# AP needs the whole precision-recall curve, so it is scored far below a working threshold.
SCORING_SETTINGS = {"confidence_threshold": 0.001, "nms_threshold": 0.6, "max_detections": 100}
_CONFIDENT = 0.25  # Only such boxes count as evidence that the labels were misread.
_ENOUGH_OBJECTS = 10  # Fewer may be the model's own mistakes.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Score(Precision):
    """The upright boxes' figures, and those of all else that both the model and the labels have."""

    images: int
    detections: int
    classes: int  # that the mean is taken over
    masks: Precision | None = None
    keypoints: Precision | None = None
    oriented: Precision | None = None


def score(
    detector: Detector,
    dataset: Dataset,
    progress: Callable[[Any], Iterable[Any]] = iter,
) -> Score:
    """Make the detector with `SCORING_SETTINGS` for figures that compare with published ones.

    The mean is over the labelled classes that the detector reports, and the objects in its view.
    """
    if isinstance(dataset, CocoDataset):
        dataset.check_boxes()
    categories, scored = _match_classes(detector, dataset)
    of_boxes = Measure(dataset, scored)
    others = [kind(dataset, scored) for kind in (MaskMeasure, KeypointMeasure, OrientedMeasure)]
    pairs: list[tuple[int, str]] = []
    unscaled_pairs = confident = 0
    for image_id, image in enumerate(progress(dataset.images)):
        frame = read_frame(dataset.folder / image.name)
        scale, found = _scale_to_labels(image, frame.size_wh), detector.detect(frame)
        image = _as_viewed(image, detector, frame.size_wh, scale)
        pairs += _overlapping(found, scale, image)
        unscaled_pairs += len(_overlapping(found, np.ones(2), image))
        found = found[np.array([name in scored for name in categories])[found.class_ids]]
        confident += int((found.scores > _CONFIDENT).sum())
        names = [categories[class_id] for class_id in found.class_ids]
        for measure in (of_boxes, *others):
            measure.add(image_id, image, found, names, scale)
    if unscaled_pairs > 2 * len(pairs):
        raise UsageError(
            f"{dataset.path} states other sizes than the pictures have, yet its boxes fit the "
            "pictures as they are.",
            "Correct each image's `width` and `height`.",
        )
    to_find = [each["category_id"] for each in of_boxes.labelled if not each["iscrowd"]]
    if not to_find:
        raise UsageError(
            f"No labelled object of {dataset.path} is in view.", "Check `roi` and `ignore_mask`."
        )
    _check_overlap(len(pairs), min(confident, len(to_find)), dataset)
    _check_class_order(pairs, detector.labels, categories, dataset)

    further: dict[str, Any] = {}
    for measure in others:
        if measure.is_given and measure.is_labelled:
            further[measure.name] = measure.precision()
        elif measure.is_given:
            log.warning("Only boxes are scored: %s has no %s.", dataset.path, measure.needs)
    counts = len(dataset.images), len(of_boxes.found), len(set(to_find))
    boxes = of_boxes.precision()
    return Score(boxes.ap, boxes.ap50, boxes.ap75, *counts, **further)


def _match_classes(detector: Detector, dataset: Dataset) -> tuple[list[str], dict[str, int]]:
    """Return each class's category, or "" if it has none; and a number for each one to score."""
    labels, in_order = detector.labels, dataset.categories
    used = {box.category for image in dataset.images for box in image.boxes if not box.is_crowd}
    if len(in_order) == len(labels) + 1 and in_order[0] not in used:
        in_order = in_order[1:]  # a background or parent category
    by_name = {loose_name(name): name for name in sorted(dataset.categories, key=used.__contains__)}
    named = [by_name.get(loose_name(label), "") for label in labels]
    no_clash = all(name in ("", other) for name, other in zip(named, in_order))
    if len(in_order) == len(labels) and (no_clash or (are_numbers(labels) and not all(named))):
        named = in_order
    if not dataset.has_names:
        named = [str(index) for index in range(len(labels))]
        if beyond := sorted(used - set(named)):
            raise UsageError(
                f"{dataset.path} has class {beyond[0]}, but the model's end at {named[-1]}.",
                "Put the dataset's names in a data.yaml or classes.txt beside it.",
            )

    reported = [index for index, wanted in enumerate(detector.selection.wanted) if wanted]
    scored = used & {named[index] for index in reported}
    unknown = sorted(used - set(named))
    if unknown and not all(named[index] for index in reported):
        # Both sides have names left over, which may be one class spelled in two ways.
        raise UsageError(
            f"The model has no class for the dataset's {one_line(', '.join(unknown), 100)}.",
            "Set `labels` to names that match, or name the classes to score with `classes`.",
        )
    if not scored:
        raise UsageError(
            f"{dataset.path} has no labelled box of the classes that are reported.",
            "Check `classes` and the file.",
        )
    if len(scored) < len(used):
        log.info("Scoring %d of the dataset's %d labelled classes.", len(scored), len(used))
    return named, {name: number for number, name in enumerate(sorted(scored))}


def _scale_to_labels(image: LabelledImage, size_wh: tuple[int, int]) -> np.ndarray:
    """Return the factors for x and y, for a picture that was resized after it was labelled."""
    across, down = np.divide(image.stated_wh or size_wh, size_wh)
    if abs(across / down - 1) > 0.01 + 1 / min(size_wh):  # It may have been cropped or turned.
        raise UsageError(
            "{} is {}x{}, but its labels are for {}x{}.".format(
                image.name, *size_wh, *image.stated_wh
            ),
            "Use the pictures that were labelled; an EXIF tag may have turned this one.",
        )
    return np.array([across, down])


def _as_viewed(
    image: LabelledImage, detector: Detector, size_wh: tuple[int, int], scale: np.ndarray
) -> LabelledImage:
    """An object that lies mostly outside `roi`, or under the `ignore_mask`, counts neither way."""
    xyxy = _corners(image) / np.tile(scale, 2)
    hidden = out_of_view(xyxy, detector.settings.roi, detector.selection.ignore_mask, size_wh)
    boxes = [box._replace(is_crowd=True) if out else box for box, out in zip(image.boxes, hidden)]
    return LabelledImage(image.name, image.stated_wh or size_wh, boxes)


def _corners(image: LabelledImage) -> np.ndarray:
    xywh = np.reshape([box.xywh for box in image.boxes], (-1, 4))
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])


def _overlapping(
    found: Detections, scale: np.ndarray, image: LabelledImage
) -> list[tuple[int, str]]:
    """Pair each labelled box's category with the class of the best confident box that covers it."""
    boxes = found[found.scores > _CONFIDENT]
    xyxy = _corners(image)
    return [
        (int(boxes.class_ids[covers.argmax()]), box.category)
        for box, covers in zip(image.boxes, iou_matrix(xyxy, boxes.xyxy * [*scale, *scale]) >= 0.5)
        if covers.any()
    ]


def _check_overlap(overlapping: int, possible: int, dataset: Dataset) -> None:
    """Refuse if the model is sure of many objects, and hardly any lies where a label does."""
    if possible >= _ENOUGH_OBJECTS and overlapping < 0.2 * possible:
        raise UsageError(
            f"The boxes in {dataset.path} do not lie where the model's confident boxes do: "
            f"{overlapping} overlap, of a possible {possible}.",
            "Check whether `image_id` is off by one, whether the pictures were resized, and that "
            "each `bbox` is left, top, width and height. Then look at the model's with `detect`.",
        )


def _check_class_order(
    pairs: list[tuple[int, str]], labels: Sequence[str], named: list[str], dataset: Dataset
) -> None:
    """Refuse if the model finds the objects, but nearly all of them under other names."""
    pairs = [(class_id, name) for class_id, name in pairs if named[class_id]]
    wrong = [(class_id, name) for class_id, name in pairs if named[class_id] != name]
    is_telling = len(pairs) >= _ENOUGH_OBJECTS or len({class_id for class_id, _ in pairs}) > 1
    if is_telling and len(wrong) > 0.8 * len(pairs):
        class_id, name = wrong[0]
        raise UsageError(
            f"The classes of {dataset.path} are out of step with the model's: it finds "
            f"'{labels[class_id]}' where the file says '{name}', and so on for {len(wrong)} of "
            f"{len(pairs)} objects.",
            "Check whether `category_id` is off by one, or set `labels` to the dataset's names in "
            "the model's order.",
        )
