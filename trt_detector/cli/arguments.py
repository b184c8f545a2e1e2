"""Settings as command-line flags."""

from __future__ import annotations

import argparse
from typing import Any, Container

from trt_detector.core.options import Settings


def add_settings(
    parser: argparse.ArgumentParser, settings: type[Settings], skip: Container[str] = ()
) -> None:
    """Add a flag for each setting: `--nms-threshold`, or `--nms_threshold` as in ROS."""
    group = parser.add_argument_group("settings")
    for entry in settings.options():
        if entry.name not in skip:
            flags = dict.fromkeys([f"--{entry.name.replace('_', '-')}", f"--{entry.name}"])
            text = f"{entry.description} Takes {entry.kind.expects}."
            group.add_argument(*flags, metavar="VALUE", help=text)


def given_settings(arguments: argparse.Namespace, settings: type[Settings]) -> dict[str, Any]:
    values = {entry.name: getattr(arguments, entry.name, None) for entry in settings.options()}
    return {name: value for name, value in values.items() if value is not None}
