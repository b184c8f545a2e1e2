"""Score a model against COCO-format labels."""

from __future__ import annotations

import argparse
import dataclasses

from trt_detector.cli.arguments import add_settings, given_settings
from trt_detector.cli.output import print_json, print_table, with_progress
from trt_detector.detection.detector import Detector
from trt_detector.detection.settings import DetectorSettings
from trt_detector.evaluation.coco import SCORING_SETTINGS, CocoDataset, score


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument(
        "data", metavar="DATA", help="a COCO JSON file, or the folder that holds it"
    )
    parser.add_argument("--images", default="", help="the pictures' folder, if it is not found")
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    add_settings(parser, DetectorSettings, skip=["model"])


def run(arguments: argparse.Namespace) -> None:
    dataset = CocoDataset(arguments.data, arguments.images)
    with Detector(
        **{**SCORING_SETTINGS, **given_settings(arguments, DetectorSettings)}
    ) as detector:
        result = score(detector, dataset, with_progress)
    if arguments.json:
        about = {"model": detector.model.name, "device": detector.device}
        print_json({**about, **dataclasses.asdict(result)})
    else:
        figures = [f"{value:.3f}" for value in (result.ap, result.ap50, result.ap75)]
        print_table(
            ["device", "images", "AP", "AP50", "AP75"], [[detector.device, result.images, *figures]]
        )
