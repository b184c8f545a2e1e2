"""Rows copied on two threads."""

import os
import subprocess
import sys
import threading

import numpy as np
import pytest

from support.data import REPOSITORY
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


def test_a_thread_that_outlives_the_main_one_still_gets_its_rows():
    program = """
import os, threading, numpy as np
from trt_detector.imaging.gathering import Gatherer
os.sched_getaffinity = lambda pid: range(8)
def late():
    threading.main_thread().join()
    table, out = np.ones((900, 6000), np.uint8), np.zeros((900, 6000), np.uint8)
    Gatherer().gather(table, np.arange(900), out)
    print(out.all())
threading.Thread(target=late).start()
"""
    ended = subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY, capture_output=True)
    assert ended.stdout.strip() == b"True", ended.stderr
