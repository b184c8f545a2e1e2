"""Scores any way of detecting on a dataset."""

from __future__ import annotations

from typing import Callable

import numpy as np

from trainer.dataset import Dataset
from trainer.pictures import load
from trt_detector.core.detections import Detections
from trt_detector.evaluation.average_precision import average_precision


def score(detect: Callable[[np.ndarray], Detections], dataset: Dataset) -> dict[str, float]:
    """`detect` takes a BGR picture, and gives class ids that index `dataset.labels`."""
    results = []
    for sample in dataset.samples:
        bgr, truth = load(sample, dataset.labels)
        results.append((detect(bgr), truth))
    by_overlap = [average_precision(results, iou) for iou in np.linspace(0.5, 0.95, 10)]
    return {"ap50": by_overlap[0], "ap": float(np.mean(by_overlap)), "pictures": len(results)}


def summary(figures: dict[str, float]) -> str:
    return "AP50 {ap50:.3f}, AP {ap:.3f}, on {pictures} pictures".format(**figures)
