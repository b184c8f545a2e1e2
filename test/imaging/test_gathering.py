"""Rows copied on several threads."""

import os
import threading

import numpy as np
import pytest

from trt_detector.imaging.gathering import Gatherer


def helpers():
    return [each for each in threading.enumerate() if each.name.startswith("gathering")]


@pytest.mark.parametrize("cores", [1, 2, 4, 64])
def test_the_rows_are_the_same_on_any_number_of_cores(monkeypatch, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(cores))
    random, others = np.random.default_rng(cores), helpers()
    table = random.integers(0, 256, (1080, 5761), np.uint8)
    with Gatherer() as gatherer:
        for count in [1, 2, 832, *random.integers(1, 1080, 20)]:
            indices = np.sort(random.integers(0, 1080, count))
            out = np.zeros((count, table.shape[1]), np.uint8)
            gatherer.gather(table, indices, out)
            assert np.array_equal(out, table[indices])
        assert (helpers() != others) == (cores >= 4)
    assert helpers() == others
