"""Opens a `FlowEstimator` on a given `Gpu`, such as the emulated one, or on the CPU."""

from unittest import mock

from trt_detector.flow import estimator


def open_estimator(gpu, preset="fast", **settings):
    if gpu is None:
        return estimator.FlowEstimator("cpu", preset, **settings)
    with mock.patch.object(estimator, "open_gpu", return_value=gpu):
        return estimator.FlowEstimator("gpu", preset, **settings)
