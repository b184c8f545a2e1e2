"""What the scripts' command lines share."""

from __future__ import annotations

import argparse
import logging
import sys
from typing import Callable

from trt_detector.core.errors import TrtDetectorError, exit_status


def between(kind: type, low: float, high: float) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not low <= (value := kind(text)) <= high:
            raise argparse.ArgumentTypeError(f"{text} is not from {low:g} to {high:g}")
        return value

    return number


def add_dataset_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", help="a folder labelled in VOC or YOLO form, or a COCO .json file")
    parser.add_argument("--list", default="", help="a file that lists the pictures to take")
    parser.add_argument("--labels", default="", help="a file of class names, one a line, or YAML")


def run(main: Callable[[], int]) -> None:
    logging.basicConfig(format="%(message)s")
    for name in ("trainer", "__main__"):
        logging.getLogger(name).setLevel(logging.INFO)
    try:
        sys.exit(main())
    except TrtDetectorError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(exit_status(error))
    except KeyboardInterrupt:
        sys.exit(130)
