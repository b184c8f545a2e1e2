"""Measure speed, CPU, memory and power on this board, beside the usual Python pipeline."""

from __future__ import annotations

import argparse
import dataclasses
import json
import logging
import os
from pathlib import Path
from typing import Mapping, Sequence

from trt_detector.bench import report
from trt_detector.bench.advice import parameter_file
from trt_detector.bench.hardware import describe_hardware, usable_gpu
from trt_detector.bench.results import Result
from trt_detector.bench.settings import BenchSettings
from trt_detector.bench.sweep import cases_of, own_size, run_cases
from trt_detector.cli.arguments import add_settings, given_settings
from trt_detector.cli.output import format_table, print_json
from trt_detector.core.errors import TrtDetectorError, UsageError
from trt_detector.core.files import save_as, user_path
from trt_detector.core.geometry.view import WHOLE
from trt_detector.core.reporting.urls import without_secrets
from trt_detector.detection.settings import DetectorSettings
from trt_detector.engines.engine_files import is_engine_file
from trt_detector.flow.settings import FlowSettings
from trt_detector.media.outputs import writing

log = logging.getLogger(__name__)

_SWEPT = ("device", "precision", "batch")
_FILES = ("bench.json", "bench.txt", "bench.png", "bench.yaml")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", nargs="?", help="by default yolov4-tiny")
    parser.add_argument(
        "-o",
        "--output",
        default="bench",
        metavar="FOLDER",
        help="for the table, JSON, plot and parameter file",
    )
    parser.add_argument("--json", action="store_true", help="print JSON, not a table")
    add_settings(parser, BenchSettings)
    add_settings(parser, DetectorSettings, skip=["model", *_SWEPT])
    add_settings(parser, FlowSettings, skip=[entry.name for entry in DetectorSettings.options()])


def run(arguments: argparse.Namespace) -> None:
    settings = BenchSettings.from_mapping(given_settings(arguments, BenchSettings))
    for_detector = given_settings(arguments, DetectorSettings)
    for_flow = given_settings(arguments, FlowSettings)
    detector = DetectorSettings.from_mapping(for_detector)
    FlowSettings.from_mapping(for_flow)
    if is_engine_file(detector.model) and arguments.precisions is not None:
        raise UsageError("An engine's precision is fixed.", "For --precisions, use its ONNX file.")
    if detector.calibrates_on_camera and "int8" in settings.precisions:
        raise UsageError(
            "Only a running detector node gathers frames from its camera.",
            "Set --calibration to a recording, such as that of --video.",
        )
    if arguments.video and not arguments.sizes and (detector.view != WHOLE or detector.ignore_mask):
        # A view is in the camera's own pixels, so resized frames would show another one.
        settings = dataclasses.replace(settings, sizes=(own_size(settings.video, detector),))
    cases, gpu = list(cases_of(settings, detector)), usable_gpu(detector.cuda_binding)
    model, frames = map(without_secrets, (detector.model, settings.video))
    about = {"model": Path(model).name, "frames": frames, **describe_hardware(gpu)}
    if detector.onnx_providers:  # Rows that say "cpu" may then run anywhere.
        about["onnx_providers"] = ", ".join(name for name, _ in detector.onnx_providers)
    folder = user_path(arguments.output)
    _prepare(folder)
    json_file, text_file, plot_file, yaml_file = (folder / name for name in _FILES)

    results: list[Result] = []
    advice = ""
    for rows in run_cases(cases, settings, for_detector, for_flow, gpu):
        results += rows
        advice = parameter_file(results, for_detector)
        for outdated in (plot_file, yaml_file):  # They would not match these figures.
            outdated.unlink(missing_ok=True)
        # After each case, so that Ctrl-C loses nothing.
        save_as(json_file, json.dumps(report.as_json(about, results, advice)).encode())
        save_as(text_file, _text(about, results, advice).encode())
        if advice:
            save_as(yaml_file, advice.encode())
    if arguments.json:
        print_json(report.as_json(about, results, advice))
    else:
        print(_text(about, results, advice), end="")
    if all(result.error for result in results):
        raise TrtDetectorError("Nothing could be measured.", results[0].error)
    try:
        save_as(plot_file, report.plot(about, results))
    except ImportError:
        log.warning("The plot needs matplotlib: `sudo apt install python3-matplotlib`.")
    log.info("The results are in %s.", folder)


def _prepare(folder: Path) -> None:
    """Refuse now, and not once a case has been measured."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise UsageError(f"Cannot write to {folder}.", "Set --output.")
    for name in _FILES:
        if os.path.lexists(folder / name) and not _is_from_an_earlier_run(folder / name):
            raise UsageError(
                f"{folder / name} is not as an earlier benchmark left it, so it is not replaced.",
                "Move it away, or set --output.",
            )


def _is_from_an_earlier_run(path: Path) -> bool:
    try:
        about, results, advice = report.from_json(
            json.loads(path.with_suffix(".json").read_bytes())
        )
        text = advice if path.suffix == ".yaml" else _text(about, results, advice)
        content = path.read_bytes()
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return False
    if path.suffix == ".png":
        return b"matplotlib" in content.lower()  # A picture editor drops the maker's name.
    return path.suffix == ".json" or content == text.encode()


def _text(about: Mapping[str, str], results: Sequence[Result], advice: str) -> str:
    facts = "".join(f"{name}: {value}\n" for name, value in about.items())
    ending = f"\n# bench.yaml, for `params_file:=`\n{advice}" if advice else ""
    return f"{facts}\n{format_table(*report.table(results))}\n{ending}"
