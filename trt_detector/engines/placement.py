"""Where an engine's layers really run, from TensorRT's inspector."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any

from trt_detector.engines.tensorrt_api import TensorRt


@dataclass(frozen=True)
class EnginePlacement:
    dla_pieces: tuple[str, ...]
    gpu_layers: tuple[str, ...]
    reformats: tuple[str, ...]  # GPU kernels that only convert a tensor's format
    is_certain: bool = True  # Names alone may not tell a DLA piece from fused GPU layers.

    def __str__(self) -> str:
        return (
            f"DLA pieces: {len(self.dla_pieces)}, GPU layers: {len(self.gpu_layers)}, "
            f"reformats: {len(self.reformats)}{'' if self.is_certain else ' (uncertain)'}"
        )


def inspect_placement(api: TensorRt, engine: Any) -> EnginePlacement:
    inspector = engine.create_engine_inspector()
    try:
        return read_placement(inspector.get_engine_information(api.trt.LayerInformationFormat.JSON))
    except (ValueError, KeyError, TypeError, AttributeError):  # An engine runs without its report.
        return EnginePlacement((), (), (), is_certain=False)


def read_placement(report: str) -> EnginePlacement:
    """An engine that was built without detailed profiling gives only the layers' names."""
    layers = [
        (layer, "") if isinstance(layer, str) else (layer["Name"], layer.get("LayerType", ""))
        for layer in json.loads(report, strict=False)["Layers"]
    ]
    # Fused GPU layers are called ForeignNode too, but only the DLA's border on "nvm" copies.
    has_dla_copies = any(name.endswith((" to nvm", " from nvm")) for name, _ in layers)
    pieces, on_gpu, reformats = [], [], []
    for name, kind in layers:
        if kind == "DLA" or (not kind and has_dla_copies and name.startswith("{ForeignNode")):
            pieces.append(name)
        elif kind in ("NoOp", "Constant", "signal", "wait") or name.endswith(" finish"):
            continue  # No kernel runs for these.
        elif kind == "Reformat" or name.startswith("Reformatting") or name.endswith(" nvm"):
            reformats.append(name)
        else:
            on_gpu.append(name)
    is_certain = has_dla_copies or all(kind or "ForeignNode" not in name for name, kind in layers)
    return EnginePlacement(tuple(pieces), tuple(on_gpu), tuple(reformats), is_certain)
