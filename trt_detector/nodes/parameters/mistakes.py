"""Finds the settings that ROS would ignore or misread without a word.

One that is surely meant for this node is an error. One that may be another node's is a warning.
"""

from __future__ import annotations

from collections import Counter
from typing import Any, Collection, Iterator, Sequence

from trt_detector.core.errors import UsageError, nearest, one_line
from trt_detector.nodes.parameters.files import Assignment
from trt_detector.nodes.parameters.image_topics import camera_option
from trt_detector.nodes.parameters.settings import all_options

# `ros2 param dump` writes these beside ours.
_ROS_OWN = ("use_sim_time", "start_type_description_service", "qos_overrides")
_NAMES_OF_NO_NODE = ("trt_detector", "detector_and_flow")  # the package, and an executable
# What other detectors call our parameters. People write these from habit, in any section.
_OTHER_NAMES = {
    "confidence_threshold": ("conf", "conf_thres", "conf_threshold", "score_threshold"),
    "nms_threshold": ("iou", "iou_thres", "iou_threshold"),
    "max_detections": ("max_det",),
    "input_size": ("imgsz",),
    "rotation": ("rotate",),
}
# The parameters that people write as a YAML map, which ROS takes for several parameters.
_EXAMPLES = {"class_thresholds": '"person:0.2,car:0.6"', "roi": "[X, Y, WIDTH, HEIGHT]"}


def did_you_mean(name: str, known: Collection[str]) -> str:
    """Return a question if `name` is a typo of a known name, or another detector's word for one."""
    camera, _, last = name.rpartition(".")
    if camera and camera_option(own := f"{camera}.{_meant(last, known)}", all_options()):
        return f" Did you mean '{own}'?"
    return f" Did you mean '{meant}'?" if (meant := _meant(name, known)) else ""


def _meant(name: str, known: Collection[str]) -> str:
    synonyms = (ours for ours in known if name in _OTHER_NAMES.get(ours, ()))
    return nearest(name, known) or next(synonyms, "")


def no_such_parameter(name: str, known: Collection[str]) -> str:
    return f"There is no parameter `{one_line(name, 60)}`.{hint_for(name, known)}"


def hint_for(name: str, known: Collection[str]) -> str:
    """Return what to say of an unknown name that seems meant for us, and otherwise nothing."""
    if whole := _as_a_map(name, known)[1]:
        return f" ROS has no maps, so write `{whole}: {_EXAMPLES[whole]}`."
    if (last := name.rpartition(".")[2]) in known:
        return f" All cameras share `{last}`."
    return did_you_mean(name, known)


def _as_a_map(name: str, known: Collection[str]) -> tuple[str, str]:
    """If it is an entry of a YAML map under one of our parameters, return the camera and that."""
    camera, _, whole = name.rpartition(".")[0].rpartition(".")
    return (camera, whole) if whole in _EXAMPLES and whole in known else ("", "")


def check_names(
    given: Sequence[Assignment],
    node: str,
    known: Collection[str],
    is_launched: bool,
    cameras: Collection[str] = (),
) -> list[str]:
    """Return the warnings for the node of this full name, or raise.

    If our launch file started it, each `-p` is a parent's SetParameter, which goes to all nodes.
    """
    reaching = [each for each in given if each.reaches(node)]
    warnings = [*_unknown_names(reaching, node, known, is_launched, cameras)]
    counts = Counter(each[:3] for each in reaching if each.file and each.name in known)
    warnings += [
        f"A section of {file} sets `{name}` more than once. The last value is used."
        for (file, _, name), count in counts.items()
        if count > 1
    ]
    # Where it has a section of its own, any other is for another node.
    if not any(each.file and each.names(node) for each in reaching):
        ours = [each for each in given if each.name in known or did_you_mean(each.name, known)]
        warnings += _near_misses(ours, node)
    return list(dict.fromkeys(warnings))


def _unknown_names(
    reaching: Sequence[Assignment],
    node: str,
    known: Collection[str],
    is_launched: bool,
    cameras: Collection[str],
) -> Iterator[str]:
    of_any_node = all_options()
    for each in reaching:
        if each.name in known or each.name.partition(".")[0] in _ROS_OWN:
            continue
        is_for_a_camera = each.name.rpartition(".")[0] in cameras
        owner, whole = _as_a_map(each.name, known)
        if each.name in of_any_node or camera_option(each.name, of_any_node):
            if each.names(node):  # as when a launch file gives all our nodes one dictionary
                yield f"`{each.name}` is another node's parameter, and has no effect on {node}."
        elif (whole and owner in ("", *cameras)) or (
            is_for_a_camera and did_you_mean(each.name, known)
        ):
            raise UsageError(
                f"{_place(each)} would have no effect. {no_such_parameter(each.name, known)}",
                "Correct or remove it.",
            )
        elif each.names(node):
            raise UsageError(
                f"{_place(each)} sets a parameter that {node} does not have. "
                f"{no_such_parameter(each.name, known)}",
                "Correct or remove it; the node's `--help` lists its parameters.",
            )
        else:  # `left.device` may be the parameter of that camera's driver.
            hint = (hint_for if is_for_a_camera else did_you_mean)(each.name, known)
            if hint or not (each.file or is_launched):
                yield no_such_parameter(each.name, known)


def _near_misses(given: Sequence[Assignment], node: str) -> Iterator[str]:
    """Find the sections that seem meant for the node, but do not reach it."""
    namespace, _, own = node.rpartition("/")
    for each in (each for each in given if not each.reaches(node)):
        folder, _, last = each.nodes.rpartition("/")
        missed = f"{_place(each)} does not reach {node}."
        if each.nodes == f"/{own}":
            raise UsageError(
                f"{missed} ROS takes a bare name to be outside every namespace.",
                f"Call it `/**/{own}`, or add a section `{node}` for this node.",
            )
        is_near = nearest(last, [own]) or f"{last}_node" == own or last in _NAMES_OF_NO_NODE
        if is_near and folder in ("", namespace, "/**"):
            yield f"{missed} Did you mean '/**/{own}'?"


def check_labels(given: Sequence[Assignment], labels: Any) -> None:
    """ROS reads [yes, no] as booleans, and [010, 1.10] as numbers that are spelt otherwise."""
    lists = (each.value for each in given if each.name == "labels")
    typed = [value for value in lists if isinstance(value, list)]
    if typed and isinstance(labels, Sequence) and labels and not isinstance(labels[0], str):
        names = [str(item) for item in labels]
        if names not in typed:
            raise UsageError(
                f"ROS reads `labels` as [{one_line(', '.join(names), 80)}].",
                "Put each name in quotes.",
            )


def _place(given: Assignment) -> str:
    nodes = given.nodes if "*" in given.nodes else given.nodes.lstrip("/")
    return f"The section `{nodes}` of {given.file}" if given.file else f"`-p {nodes}:{given.name}`"
