"""What both forms promise."""

import logging
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import trt_detector
from support.flow_estimators import open_estimator
from support.frames import ALL_ENCODINGS, make_frame
from support.warps import motion, texture, warped
from trt_detector.core.errors import DeviceUnavailableError, FrameError, GpuError, UsageError
from trt_detector.flow import estimator
from trt_detector.flow.estimator import FlowEstimator
from trt_detector.flow.settings import PRESETS

SIZE = (163, 121)


def shifted(shift, size=SIZE):
    return warped(texture(*size), motion(size, shift))[:2]


def typical(field):
    return np.median(field.vectors, axis=(0, 1))


class Promises:
    @pytest.mark.parametrize("preset", PRESETS)
    def test_vectors_point_where_the_picture_went(self, device, preset):
        with open_estimator(device, preset) as flow:
            for shift in [(3, 0), (0, -2), (-0.5, 0.75), (-7, 5)]:
                np.testing.assert_allclose(typical(flow.compute(*shifted(shift))), shift, atol=0.25)

    @pytest.mark.parametrize("step", [1, 2, 3, 4, 7, 16, 64])
    def test_each_vector_is_the_mean_of_its_cell(self, device, step):
        size = (193, 129)
        previous, current, truth = warped(texture(*size), motion(size, degrees=2, zoom=1.03))
        with open_estimator(device, "accurate", flow_step=step) as flow:
            field = flow.compute(previous, current)
        assert (field.step, field.size_wh, field.vectors.dtype) == (step, size, np.float32)
        assert field.vectors.shape == (math.ceil(129 / step), math.ceil(193 / step), 2)
        rows, columns = 129 // step, 193 // step
        cells = truth[: rows * step, : columns * step].reshape(rows, step, columns, step, 2)
        errors = field.vectors[:rows, :columns] - cells.mean(axis=(1, 3))
        assert np.median(np.linalg.norm(errors, axis=2)) < 0.2

    @pytest.mark.parametrize("preset", PRESETS)
    @pytest.mark.parametrize("shape", [(1, 1), (2, 3), (8, 8), (11, 700), (700, 11), (70, 90)])
    def test_flat_tiny_and_saturated_frames_give_finite_vectors(self, device, preset, shape):
        black, white = np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8)
        speckles = np.random.default_rng(0).choice(np.uint8([0, 255]), shape)
        stripes = (np.indices(shape).sum(axis=0) // 3 % 2 * 255).astype(np.uint8)
        with open_estimator(device, preset) as flow:
            assert np.abs(flow.compute(black, black).vectors).max() < 1e-3
            for frame in (white, white, speckles, stripes, 255 - stripes, black):
                dense = flow.advance(frame).dense()
                assert dense.shape == (*shape, 2)
                assert np.isfinite(dense).all()

    def test_a_stream_gives_each_pairs_flow_to_keep(self, device):
        frames = [shifted((x, 0))[1] for x in (0, 1, 4, 2)]
        with open_estimator(device) as flow:
            first, *streamed = [flow.advance(frame) for frame in frames]
            pairs = [flow.compute(*pair) for pair in zip(frames, frames[1:])]
        assert first is None
        np.testing.assert_allclose([typical(field)[0] for field in streamed], [1, 3, -2], atol=0.15)
        for one, other in zip(streamed, pairs):
            np.testing.assert_array_equal(one.vectors, other.vectors)

    def test_the_caller_may_reuse_a_frames_memory(self, device):
        buffer, current = (frame[:, :, 0].copy() for frame in shifted((2, 1)))
        with open_estimator(device) as flow:
            flow.advance(buffer)
            buffer[:] = current
            np.testing.assert_allclose(typical(flow.advance(buffer)), (2, 1), atol=0.15)

    def test_a_reset_or_a_new_resolution_starts_afresh(self, device):
        previous, current = shifted((2, 1))
        with open_estimator(device) as flow:
            expected = flow.compute(previous, current).vectors
            flow.reset()
            assert flow.advance(previous) is None
            assert flow.advance(current[:20, :30]) is None
            assert flow.advance(previous[:20, :30]).size_wh == (30, 20)
            assert flow.advance(previous) is None
            np.testing.assert_array_equal(flow.advance(current).vectors, expected)

    def test_it_can_be_used_and_closed_on_another_thread(self, device):
        flow = open_estimator(device)
        with ThreadPoolExecutor(1) as worker:
            field = worker.submit(flow.compute, *shifted((2, 1))).result()
            worker.submit(flow.close).result()
        np.testing.assert_allclose(typical(field), (2, 1), atol=0.15)
        flow.close()
        with pytest.raises(UsageError, match="closed"):
            flow.advance(texture(8, 8))


class TestOnTheGpu(Promises):
    @pytest.fixture
    def device(self, gpu):
        return gpu


class TestOnTheCpu(Promises):
    @pytest.fixture
    def device(self):
        return None

    def test_every_encoding_gives_about_the_same_flow(self):
        pair = shifted((-2, 1.5))
        with FlowEstimator("cpu") as flow:
            for encoding in ALL_ENCODINGS:
                field = flow.compute(*(make_frame(image, encoding, 3) for image in pair))
                np.testing.assert_allclose(typical(field), (-2, 1.5), atol=0.15, err_msg=encoding)


def test_a_bad_frame_is_refused_and_the_previous_one_is_kept():
    previous, current = shifted((2, 1))
    with trt_detector.FlowEstimator("cpu") as flow:
        flow.advance(previous)
        with pytest.raises(FrameError, match="163x121 and 163x50"):
            flow.compute(previous, current[:50])
        with pytest.raises(FrameError, match="NoneType"):
            flow.advance(None)
        assert isinstance(flow.advance(current), trt_detector.FlowField)


@pytest.mark.parametrize(
    "setting", [{"device": "dla:0"}, {"preset": "slow"}, {"flow_step": 0}, {"flow_step": 65}]
)
def test_a_bad_setting_is_named(setting):
    with pytest.raises(UsageError, match=next(iter(setting))):
        FlowEstimator(**setting)


def test_auto_takes_the_cpu_without_a_gpu_and_says_so(monkeypatch, caplog):
    monkeypatch.setattr(estimator, "gpu_is_present", lambda _: False)
    with caplog.at_level(logging.INFO), FlowEstimator() as flow:
        assert (flow.device, flow.warnings) == ("cpu", ())
    assert "DIS (fast) on the CPU" in caplog.text


def test_auto_takes_a_gpu_only_if_it_can_run_the_kernels(emulated_gpu, monkeypatch):
    monkeypatch.setattr(estimator, "gpu_is_present", lambda _: True)
    monkeypatch.setattr(estimator, "open_gpu", lambda _: emulated_gpu)
    with FlowEstimator() as flow:
        assert (flow.device, flow.warnings) == ("gpu", ())
        assert emulated_gpu.info.name in flow.description

    def refuse(_):
        raise GpuError("The compiler is too old.")

    monkeypatch.setattr(emulated_gpu, "compile", refuse)
    with FlowEstimator() as flow:
        assert (flow.device, flow.warnings) == ("cpu", ("Not using gpu: The compiler is too old.",))
    assert emulated_gpu.live == 0


def test_a_gpu_asked_for_by_name_is_never_replaced(monkeypatch):
    def refuse(_):
        raise DeviceUnavailableError("No GPU can be used.")

    monkeypatch.setattr(estimator, "open_gpu", refuse)
    with pytest.raises(DeviceUnavailableError):
        FlowEstimator("gpu")
