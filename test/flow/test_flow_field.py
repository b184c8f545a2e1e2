import numpy as np
import pytest

from trt_detector.core.flow_field import FlowField, grid_shape


@pytest.mark.parametrize("step", [1, 2, 3, 8])
def test_dense_puts_each_vector_at_its_cells_centre(step):
    rows, columns = grid_shape((37, 26), step)
    y, x = (np.indices((rows, columns)) + 0.5) * step - 0.5
    dense = FlowField(np.dstack([x, y]).astype(np.float32), step, (37, 26)).dense()
    assert (dense.shape, dense.dtype) == ((26, 37, 2), np.float32)
    pixel_y, pixel_x = np.indices((26, 37))
    np.testing.assert_allclose(dense[:, :, 0], np.clip(pixel_x, x.min(), x.max()), atol=1e-4)
    np.testing.assert_allclose(dense[:, :, 1], np.clip(pixel_y, y.min(), y.max()), atol=1e-4)


def test_one_cell_fills_a_frame_smaller_than_itself():
    dense = FlowField(np.float32([[[1, -2]]]), 64, (3, 2)).dense()
    assert dense.tolist() == [[[1, -2]] * 3] * 2
