"""Runs every check, from the board to the boxes."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Iterator, Mapping

from trt_detector.core.errors import UsageError, one_line
from trt_detector.core.options import Kind, Number, Settings, option
from trt_detector.core.system.board import Board
from trt_detector.detection.detector import Detector
from trt_detector.doctor.accelerators import check_accelerators
from trt_detector.doctor.board import check_board
from trt_detector.doctor.camera import check_camera, check_shared_memory
from trt_detector.doctor.findings import Check, Finding, Verdict
from trt_detector.doctor.lifecycle import check_nodes, suspended_detector
from trt_detector.doctor.locator import check_locator
from trt_detector.doctor.model import check_model
from trt_detector.doctor.observations import SeenSystem
from trt_detector.doctor.report import Report, environment
from trt_detector.doctor.results import check_detections, check_tracks
from trt_detector.doctor.thresholds import check_thresholds
from trt_detector.nodes.parameters.settings import DetectorNodeSettings

_ROS, _SETTINGS, _PAUSED = Check("ROS"), Check("settings"), Check("camera topic")


class Namespace(Kind):
    expects = "a ROS namespace or a node's full name, or empty for any"

    def parse(self, value: Any) -> str:
        if not re.fullmatch(r"/?([A-Za-z_]\w*(/[A-Za-z_]\w*)*/?)?", value, re.A):
            raise ValueError
        return value and "/" + value.strip("/")


@dataclass(frozen=True)
class CheckupSettings(Settings):
    namespace: str = option(
        "", Namespace(), "Which detector to check, if several run.", everyday=True
    )
    duration: float = option(
        3.0, Number(0.1, 600), "Seconds to listen to the camera.", everyday=True
    )
    timeout: float = option(
        8.0,
        Number(0.1, 600),
        "Seconds to wait for a node, an answer or a first message.",
        everyday=True,
    )


def run_checkup(
    how: CheckupSettings, given: Mapping[str, Any], with_ros: bool = True, root: Path = Path("/")
) -> Report:
    """`given` holds the detector's settings, for when no node tells its own."""
    settings = DetectorNodeSettings.from_mapping(given)
    variables = environment()  # before ROS starts, which adds ours
    system, ros = None, _ROS.skipped("The camera and the nodes are not checked.")
    with contextlib.ExitStack() as resources:
        if with_ros:
            system, ros = _observe(how, settings)
        settings, origin = _settings_in_use(system, settings, given)
        board = Board(root)
        local = [*check_board(board), *check_accelerators(settings, board.is_jetson)]
        detector = None
        if system is not None and system.hides_settings and "model" not in given:
            local.append(Check("model").skipped("The node does not tell which. Give `--model`."))
        else:
            model_findings, detector = check_model(settings, resources)
            local += model_findings
        if system and system.detector and system.detector.state in ("active", "inactive"):
            local = [_as_warning(finding) for finding in local]
        findings = [origin, *local, ros]
        if system is not None:
            findings += _check_system(system, settings, detector, root)
    return Report(findings, settings, variables)


def _observe(
    how: CheckupSettings, settings: DetectorNodeSettings
) -> tuple[SeenSystem | None, Finding]:
    with contextlib.ExitStack() as resources:
        try:
            from trt_detector.doctor.probe import Probe

            probe = Probe(resources, how.timeout)
        except ImportError as error:
            return None, _ROS.warning(
                "no_ros",
                f"ROS 2 cannot be imported ({one_line(error, 120)}), so the camera and the nodes "
                "are not checked.",
                "Source ROS's setup.bash, and install the package's dependencies with rosdep.",
            )
        except UsageError as error:
            return None, _ROS.failure("ros_cannot_start", error.cause, error.fix)
        system = probe.find_nodes(how.namespace or None)
        if system.detector is None:
            system.suspended_process = suspended_detector(system.namespace)
        probe.watch(system, _settings_in_use(system, settings, {})[0], how.duration)
    return system, _ROS.ok(f"It runs over {system.middleware}.", middleware=system.middleware)


def _settings_in_use(
    system: SeenSystem | None, flagged: DetectorNodeSettings, given: Mapping[str, Any]
) -> tuple[DetectorNodeSettings, Finding]:
    node = system.detector if system else None
    if node is None or not node.parameters:
        return flagged, _SETTINGS.ok(f"From the {'flags and the ' if given else ''}defaults.")
    names = filter(flagged.find_option, node.parameters)
    try:
        own = DetectorNodeSettings.from_mapping({name: node.parameters[name] for name in names})
    except UsageError as error:
        return flagged, _SETTINGS.warning(
            "foreign_parameters",
            f"The parameters of {node.name} cannot be used here: {error.cause}",
            "Run doctor from the same installation as the node, or give the settings as flags.",
        )
    ignored = [f"`{name}`" for name in given if getattr(own, name) != getattr(flagged, name)]
    note = f", not from the flags for {', '.join(ignored)}" if ignored else ""
    return own, _SETTINGS.ok(f"From the parameters of {node.name}{note}.")


def _as_warning(finding: Finding) -> Finding:
    """Turn a failure in this shell into a warning, since the node did load its model."""
    if finding.verdict is not Verdict.FAILURE:
        return finding
    note = "The node has loaded all the same: it may have another host, folder or environment."
    return dataclasses.replace(
        finding, verdict=Verdict.WARNING, message=f"{finding.message} {note}"
    )


def _check_system(
    system: SeenSystem, settings: DetectorNodeSettings, detector: Detector | None, root: Path
) -> Iterator[Finding]:
    yield check_shared_memory(system.middleware, root)
    for topic, detections in system.paused.items():
        service = f"{detections}/enable"
        yield _PAUSED.skipped(f"{topic} is paused. To resume it, call `{service}` with true.")
    for camera in system.cameras:
        yield from check_camera(camera, system, settings.image_reliability, root)
    yield from check_nodes(system)
    yield from check_detections(system)
    yield from check_thresholds(system, settings, detector)
    yield from check_tracks(system)
    yield from check_locator(system)
