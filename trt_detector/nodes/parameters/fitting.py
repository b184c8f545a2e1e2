"""Checks a live `roi` or `ignore_mask` against the frames that have come."""

from __future__ import annotations

import contextlib
from typing import Any, Collection, Mapping

from trt_detector.core.errors import FrameError, UsageError
from trt_detector.core.geometry.view import View
from trt_detector.media.ignore_mask import load_mask


def check_fit(settings: Any, names: Collection[str], sizes: Mapping[str, tuple[int, int]]) -> None:
    """Refuse those of `names` that do not suit a camera's last frame. `sizes` are by topic.

    A camera that they do not reach is not checked, so its wrong value blocks no other change.
    """
    for camera in settings.image_topics:
        reaching, in_force = settings.reaching(camera, names), settings.for_camera(camera)
        mask = load_mask(in_force.ignore_mask) if "ignore_mask" in reaching else None
        if "roi" in reaching and not mask:
            with contextlib.suppress(UsageError):  # The file of the mask in force may be gone.
                mask = load_mask(in_force.ignore_mask)
        try:
            if "roi" in reaching and camera in sizes:
                View(roi=in_force.roi).check(sizes[camera])
            if mask and camera in sizes:
                mask.check_fits(sizes[camera], in_force.roi)
        except FrameError as error:
            raise UsageError(f"{camera}: {error.cause}", error.fix) from None
