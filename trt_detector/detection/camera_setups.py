"""The settings of the cameras that share one detector."""

from __future__ import annotations

import dataclasses
from typing import Any, Mapping, NamedTuple, Sequence

from trt_detector.core.errors import UsageError, one_line, suggestion
from trt_detector.core.frame import Frame
from trt_detector.core.geometry.view import View
from trt_detector.detection.backend import Job
from trt_detector.detection.selection import Selection
from trt_detector.detection.settings import DetectorSettings
from trt_detector.media.ignore_mask import IgnoreMask, load_mask
from trt_detector.models.labels import loose_name

OwnValues = Mapping[str, Mapping[str, Any]]  # by camera, and then by setting

PER_CAMERA = {entry.name: entry for entry in DetectorSettings.options() if entry.per_camera}


class CameraSetup(NamedTuple):
    """What a backend needs of one camera's settings."""

    view: View
    selection: Selection

    @property
    def limits(self) -> tuple[tuple[int, ...], IgnoreMask | None]:
        return self.view.roi, self.selection.ignore_mask

    def check_fits(self, size_wh: tuple[int, int]) -> None:
        """Raise MisfitError unless the region and the mask suit such a frame."""
        roi, mask = self.limits
        if roi:
            self.view.check(size_wh)
        if mask:
            mask.check_fits(size_wh, roi)

    def job(self, frame: Frame, turn: int = 0) -> Job:
        self.check_fits(frame.size_wh)
        return Job(frame, self.selection, self.view, turn)


class CameraSetups:
    """Each camera's view and selection. An update makes a copy, so no frame sees half of one.

    Attributes:
        settings: The shared ones, which apply unless a frame's camera has its own value.
        own: What each named camera sets itself.
    """

    def __init__(
        self,
        settings: DetectorSettings,
        own: OwnValues,
        labels: Sequence[str],
        masks: Mapping[Any, IgnoreMask | None] = {},
    ) -> None:
        """`masks` are those that need not be read again, by their value of `ignore_mask`."""
        self.settings, self._labels = settings, labels
        self.own: dict[str, dict[str, Any]] = {}
        self._masks: dict[Any, IgnoreMask | None] = {}
        self._setups: dict[str | None, CameraSetup] = {None: self._set_up(settings, masks)}
        for name, values in own.items():
            try:
                self.own[name] = clean = _cleaned(values)
                self._setups[name] = self._set_up(dataclasses.replace(settings, **clean), masks)
            except UsageError as error:
                raise UsageError(f"Camera {name}: {error.cause}", error.fix) from None

    def setup(self, camera: str | None) -> CameraSetup:
        if camera not in self._setups:
            known = list(map(str, self.own))
            raise UsageError(
                f"There is no camera '{one_line(camera, 80)}'.{suggestion(str(camera), known)}",
                f"Name one of {', '.join(known)}." if known else "List it in `cameras`.",
            )
        return self._setups[camera]

    def changed(self, shared: Mapping[str, Any], own: OwnValues) -> CameraSetups:
        """Return a changed copy. A mask that is named is read again: its file may have changed."""
        for name in set(shared) - set(PER_CAMERA):
            DetectorSettings.from_mapping({name: None})  # Raises if the name is unknown.
            raise UsageError(
                f"`{name}` cannot change while running; {', '.join(PER_CAMERA)} can.",
                "Make a new detector with it.",
            )
        for name in checked_own_values(own):
            self.setup(name)  # Raises if the camera is unknown.
        shared = {name: PER_CAMERA[name].default if v is None else v for name, v in shared.items()}
        named = [str(values.get("ignore_mask")) for values in (shared, *own.values())]
        return CameraSetups(
            dataclasses.replace(self.settings, **shared),
            {name: {**values, **own.get(name, {})} for name, values in self.own.items()},
            self._labels,
            {value: mask for value, mask in self._masks.items() if value not in named},
        )

    def _set_up(
        self, settings: DetectorSettings, masks: Mapping[Any, IgnoreMask | None]
    ) -> CameraSetup:
        value = settings.ignore_mask
        if value not in self._masks:
            self._masks[value] = masks.get(value) or load_mask(value)
        return _setup_for(settings, self._labels, self._masks[value])


def checked_own_values(cameras: Any) -> OwnValues:
    if isinstance(cameras, Mapping) and all(isinstance(v, Mapping) for v in cameras.values()):
        return cameras
    raise UsageError(
        "`cameras` is not a dictionary of each camera's settings.",
        'Write it as {"front": {}, "rear": {"rotation": 180}}.',
    )


def _setup_for(
    settings: DetectorSettings, labels: Sequence[str], mask: IgnoreMask | None
) -> CameraSetup:
    wanted = {index for name in settings.classes for index in _class_ids(name, labels, "classes")}
    own: dict[int, float] = {}
    for name, threshold in settings.class_thresholds:
        for index in _class_ids(name, labels, "class_thresholds"):
            if own.setdefault(index, threshold) != threshold:
                raise UsageError(
                    f"`class_thresholds` gives '{labels[index]}' two thresholds.", "Keep one."
                )
    every_class = range(len(labels))
    selection = Selection(
        settings.confidence_threshold,
        settings.nms_threshold,
        settings.max_detections,
        tuple(not wanted or index in wanted for index in every_class),
        tuple(own.get(index, settings.confidence_threshold) for index in every_class if own),
        settings.agnostic_nms,
        mask,
    )
    return CameraSetup(settings.view, selection)


def _class_ids(name: str, labels: Sequence[str], setting: str) -> list[int]:
    """Return the classes that a name or a number in `setting` stands for."""
    for fold in (str, loose_name):
        ids = [index for index, label in enumerate(labels) if fold(label) == fold(name)]
        if ids:
            return ids
    if name.isdecimal() and len(name) < 10 and int(name) < len(labels):
        return [int(name)]
    raise UsageError(
        f"`{setting}` holds '{one_line(name, 80)}', which the model does not know.",
        f"Use one of its labels, or a number below {len(labels)}.{suggestion(name, labels)}",
    )


def _cleaned(values: Mapping[str, Any]) -> dict[str, Any]:
    """Parse one camera's own values. A None is left out, so the shared value applies."""
    for name in set(values) - set(PER_CAMERA):
        raise UsageError(
            f"`{one_line(name, 60)}` is no setting of one camera.{suggestion(name, PER_CAMERA)}",
            f"Use {', '.join(PER_CAMERA)}.",
        )
    return {name: PER_CAMERA[name].parse(v) for name, v in values.items() if v is not None}
