"""The board, its JetPack and its power mode, read from files under `root`."""

from __future__ import annotations

import math
import platform
import re
from pathlib import Path
from typing import Iterator

from trt_detector.doctor.findings import Check, Finding

_BOARD, _JETPACK, _POWER = Check("board"), Check("JetPack"), Check("power mode")

# No file states the JetPack version: it follows from the release of Jetson Linux (L4T).
_JETPACK_OF_RELEASE = {
    "35.1.0": "5.0.2",
    "35.2.1": "5.1",
    "35.3.1": "5.1.1",
    "35.4.1": "5.1.2",
    "35.5.0": "5.1.3",
    "35.6.0": "5.1.4",
    "35.6.1": "5.1.5",
    "36.3.0": "6.0",
    "36.4.0": "6.1",
    "36.4.3": "6.2",
    "36.4.4": "6.2.1",
    "36.5.0": "6.2.2",
    "38.2.0": "7.0",
    "38.4.0": "7.1",
    "39.2.0": "7.2",
    "39.2.1": "7.2.1",
}
_JETPACK_OF_SERIES = {32: "4.x", 34: "5.0", 35: "5.x", 36: "6.x", 38: "7.x", 39: "7.x"}
_OLDEST_RELEASE = (35, 2)  # the first with TensorRT 8.5


def read_fact(root: Path, name: str) -> str:
    """Return a system file's text, or nothing if it cannot be read."""
    try:
        return (root / name).read_text("utf-8", "replace").strip("\0 \n")
    except OSError:
        return ""


def is_jetson(root: Path) -> bool:
    # A container gets the release file, but often no device tree.
    named = re.search("Jetson|Orin|Xavier", read_fact(root, "proc/device-tree/model"), re.I)
    return bool(named or read_fact(root, "etc/nv_tegra_release"))


def check_board(root: Path) -> Iterator[Finding]:
    model = read_fact(root, "proc/device-tree/model")
    if is_jetson(root):
        yield _BOARD.ok(model or "A Jetson that does not tell its model, as in a container.")
        yield _check_jetpack(root)
        yield _check_power_mode(root)
    else:
        yield _BOARD.ok(f"{model or platform.machine()}, not a Jetson.")
        yield _JETPACK.skipped("Only a Jetson has it.")
        yield _POWER.skipped("Only a Jetson has one.")


def _check_jetpack(root: Path) -> Finding:
    text = read_fact(root, "etc/nv_tegra_release")
    match = re.search(r"R(\d+) \(release\), REVISION: (\d+)\.(\d+)", text)
    if not match:
        return _JETPACK.warning(
            "jetpack_unknown",
            "/etc/nv_tegra_release is missing, or names no release.",
            "Install JetPack. Start a container with `--runtime nvidia`.",
        )
    release = ".".join(match.groups())
    jetpack = _JETPACK_OF_RELEASE.get(release) or _JETPACK_OF_SERIES.get(int(match[1]))
    name = f"JetPack {jetpack or 'of an unknown version'} (Jetson Linux {release})"
    if (int(match[1]), int(match[2])) < _OLDEST_RELEASE:
        return _JETPACK.warning(
            "jetpack_too_old",
            f"{name} has no TensorRT 8.5, so only the CPU can be used.",
            "Install JetPack 5.1 or newer, which needs a Xavier or a later board.",
        )
    return _JETPACK.ok(f"{name}.", jetpack=jetpack, l4t=release)


def _check_power_mode(root: Path) -> Finding:
    status = re.search(r"pmode:(\d+)", read_fact(root, "var/lib/nvpmodel/status"))
    configuration = read_fact(root, "etc/nvpmodel.conf")
    listed = re.findall(r"^\s*<\s*POWER_MODEL\s+ID=(\d+)\s+NAME=([^\s>]+)", configuration, re.M)
    modes = {int(number): name for number, name in listed}
    if not status or int(status[1]) not in modes:
        return _POWER.skipped("nvpmodel's files do not tell it. Run `nvpmodel -q` on the host.")
    current = int(status[1])
    name = f"{modes[current]} (mode {current})"
    best = max(modes, key=lambda number: (_watts(modes[number]), modes[number]))
    if 0 < _watts(modes[current]) < _watts(modes[best]):
        return _POWER.warning(
            "low_power_mode",
            f"{name} holds the clocks below those of {modes[best]}.",
            f"If the power supply and the cooling allow it, run `sudo nvpmodel -m {best}`.",
            modes=modes,
        )
    return _POWER.ok(f"{name}.", modes=modes)


def _watts(mode: str) -> float:
    """Return a mode's power budget, or 0 if its name does not tell."""
    stated = re.search(r"(\d+)W", mode)
    return math.inf if "MAXN" in mode else int(stated[1]) if stated else 0
