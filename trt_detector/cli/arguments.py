"""Settings as command-line flags."""

from __future__ import annotations

import argparse
import dataclasses
import functools
from typing import Any, Container, Mapping

from trt_detector.core.options import Flag, Settings
from trt_detector.core.reporting.help_text import describe_option


def add_settings(
    parser: argparse.ArgumentParser,
    settings: type[Settings],
    skip: Container[str] = (),
    defaults: Mapping[str, Any] | None = None,
    everyday: Container[str] = (),
) -> None:
    """Add a flag for each setting: `--nms-threshold`, or `--nms_threshold` as in ROS.

    One that takes true or false may stand alone, for true.
    `defaults` are shown in the help, for a command that has other defaults than the settings.
    `everyday` names settings that this command lists among its first.
    """
    for entry in settings.options():
        if entry.name in skip:
            continue
        shown = dataclasses.replace(entry, default=(defaults or {}).get(entry.name, entry.default))
        group = parser if entry.everyday or entry.name in everyday else _more_settings(parser)
        text = describe_option(shown).replace("%", "%%")
        alone: dict[str, Any] = {"nargs": "?", "const": "true"} if type(entry.kind) is Flag else {}
        group.add_argument(f"--{entry.name.replace('_', '-')}", metavar="VALUE", help=text, **alone)
        if "_" in entry.name:
            group.add_argument(f"--{entry.name}", help=argparse.SUPPRESS, **alone)


@functools.lru_cache(maxsize=1)
def _more_settings(parser: argparse.ArgumentParser) -> Any:
    """Return the one group that ends a command's help."""
    return parser.add_argument_group("more settings")


def given_settings(arguments: argparse.Namespace, settings: type[Settings]) -> dict[str, Any]:
    values = {entry.name: getattr(arguments, entry.name, None) for entry in settings.options()}
    return {name: value for name, value in values.items() if value is not None}
