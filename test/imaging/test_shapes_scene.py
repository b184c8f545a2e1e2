import numpy as np
import pytest

from trt_detector.imaging.scenes import SHAPE_LABELS, SHAPES, Scene


@pytest.mark.parametrize("seed", range(12))
def test_a_box_is_exactly_its_objects_pixels(seed):
    view = Scene(SHAPES, seed, (322, 241), objects=1).view(17 * seed)
    y, x = np.nonzero(np.ptp(view.bgr, axis=2))  # Only the background is grey.
    assert view.objects.xyxy.tolist() == [[x.min(), y.min(), x.max() + 1, y.max() + 1]]


@pytest.mark.parametrize("seed", range(3))
def test_the_flow_carries_the_pixels_and_the_boxes(seed):
    scene = Scene(SHAPES, seed, (322, 241))
    before, after = scene.view(4), scene.view(5, flow_step=1)
    np.testing.assert_array_equal(scene.picture(5), after.bgr)
    assert set(after.objects.class_ids) == set(range(len(SHAPE_LABELS)))

    shifts = after.flow.vectors.astype(int)
    y, x = np.indices(shifts.shape[:2])
    moved = after.bgr[(y + shifts[..., 1]).clip(0, 240), (x + shifts[..., 0]).clip(0, 321)]
    assert (moved == before.bgr).all(axis=2).mean() > 0.95  # The rest is covered, or has left.
    assert shifts[np.ptp(before.bgr, axis=2) == 0].any(axis=1).all()  # the background
    on_objects = {*map(tuple, shifts[np.ptp(before.bgr, axis=2) > 0])}
    assert on_objects == {*map(tuple, (after.objects.xyxy - before.objects.xyxy)[:, :2])}
