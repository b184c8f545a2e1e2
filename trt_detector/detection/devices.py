"""Opens a model on the device that the settings name, or tells where it would run."""

from __future__ import annotations

import contextlib
import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Sequence

from trt_detector.core.devices import Loss, Opened, dla_cores, open_first
from trt_detector.core.errors import TrtDetectorError, UsageError
from trt_detector.core.system.board import board_has_dla
from trt_detector.detection.cpu import CpuBackend
from trt_detector.detection.engine_backends import backend_for, load_engine_file
from trt_detector.detection.engine_candidates import EngineCandidate, engine_candidates
from trt_detector.detection.lanes import Lanes
from trt_detector.detection.settings import DetectorSettings
from trt_detector.detection.verify.engine_check import EngineCheck
from trt_detector.detection.verify.plausibility import check_plausible, revealing
from trt_detector.engines.build.builder import check_buildable
from trt_detector.engines.build.calibration import export_scales
from trt_detector.engines.build.recipe import Recipe
from trt_detector.engines.store import (
    LoadedEngine,
    StoredEngine,
    deserialize,
    engine_entry,
    load_engine,
    raise_if_refused,
)
from trt_detector.engines.tensorrt_api import load_tensorrt
from trt_detector.gpu.discovery import gpu_is_present, open_gpu
from trt_detector.imaging.upload import Uploads
from trt_detector.models.model import Model
from trt_detector.models.onnx.detr import WHY_NOT_THE_DLA, is_detr
from trt_detector.models.onnx.graph import GraphView

log = logging.getLogger(__name__)

_GPU_LANES = 4
_LANES_A_DLA_CORE = 2  # One frame runs there while the next is uploaded and preprocessed.


@dataclass(frozen=True)
class EngineStatus:
    device: str
    path: Path | None  # the cache entry; None on the CPU
    is_built: bool
    losses: tuple[Loss, ...]


def open_backends(
    model: Model, settings: DetectorSettings, uploads: Uploads | None = None, cameras: int = 1
) -> Opened[Lanes]:
    """Return warmed-up lanes on the first device that works."""

    def use(candidate: EngineCandidate) -> tuple[Lanes, tuple[TrtDetectorError, ...]]:
        if candidate.recipe is None:
            return Lanes([lambda: CpuBackend(model, settings.onnx_providers)]), ()
        _heed_refusal(candidate.recipe, settings)
        check = EngineCheck(candidate.recipe, model, settings)
        _, lanes = _start_engine(candidate.device, check, uploads, cameras)
        try:
            export_scales(candidate.recipe)
        except UsageError as error:  # A good engine is not given up over this.
            log.warning("%s", error)
        return lanes, check.doubts

    won = open_first(engine_candidates(model, settings, _devices(model, settings), cameras), use)
    lanes, doubts = won.value
    return Opened(won.device, lanes, won.losses, doubts)


def build_ahead(
    model: Model, settings: DetectorSettings, cameras: int, force: bool
) -> Opened[StoredEngine]:
    """Make the engine that `open_backends` will take. It retries the DLA, and never takes the CPU.

    The engine is run once, which compiles our kernels too.
    """

    def use(candidate: EngineCandidate) -> StoredEngine:
        assert candidate.recipe is not None
        if not (force or candidate.recipe.for_dla):
            _heed_refusal(candidate.recipe, settings)
        check = EngineCheck(candidate.recipe, model, settings)
        engine, lanes = _start_engine(candidate.device, check, None, cameras, force)
        lanes.close()
        return engine

    devices = [device for device in _devices(model, settings) if device != "cpu"] or ["gpu"]
    return open_first(engine_candidates(model, settings, devices, cameras), use)


def engine_status(model: Model, settings: DetectorSettings, cameras: int = 1) -> EngineStatus:
    """Tell which device the settings lead to, and whether its engine is built. Builds nothing."""

    def look(candidate: EngineCandidate) -> tuple[Path | None, bool]:
        if candidate.recipe is None:
            return None, True
        _heed_refusal(candidate.recipe, settings)
        entry = engine_entry(candidate.recipe)
        if not (is_built := entry.read() is not None):
            check_buildable(candidate.recipe)
        return entry.path, is_built

    won = open_first(engine_candidates(model, settings, _devices(model, settings), cameras), look)
    return EngineStatus(won.device, *won.value, won.losses)


def open_engine_file(
    settings: DetectorSettings, uploads: Uploads | None = None, cameras: int = 1
) -> Opened[Lanes]:
    device, model, engines = load_engine_file(settings)
    if settings.verify:
        with backend_for(engines[0], revealing(model), settings) as trial:
            check_plausible(model, trial, not (model.proto.metadata_props or settings.pixel_std))
    return Opened(device, _lanes(engines, model, settings, uploads, cameras))


def all_devices(settings: DetectorSettings) -> list[str]:
    """Return each of the board's DLA cores, its GPU and the CPU, usable or not."""
    if not gpu_is_present(settings.cuda_binding):
        return ["cpu"]
    cores = int(board_has_dla())
    with contextlib.suppress(TrtDetectorError), open_gpu(settings.cuda_binding).current():
        cores = load_tensorrt().dla_core_count() or cores
    return [*(f"dla:{core}" for core in range(cores)), "gpu", "cpu"]


def _devices(model: Model, settings: DetectorSettings) -> list[str]:
    if settings.onnx_providers:
        if settings.device not in ("auto", "cpu"):
            raise UsageError(
                f"`onnx_providers` runs ONNX Runtime, but {settings.device} runs TensorRT.",
                "Set `device` to cpu, or leave `onnx_providers` empty.",
            )
        return ["cpu"]
    if settings.device != "auto":
        return [settings.device]
    devices = [device for device in all_devices(settings) if device in ("dla:0", "gpu", "cpu")]
    if "dla:0" in devices and is_detr(GraphView(model.proto.graph)):
        log.info("%s is a DETR, so it runs on the GPU: %s", model.name, WHY_NOT_THE_DLA)
        devices.remove("dla:0")
    return devices


def _heed_refusal(recipe: Recipe, settings: DetectorSettings) -> None:
    """A build that has failed is repeated only if the user named its core or its batch."""
    is_asked_for = settings.device != "auto" if recipe.for_dla else bool(settings.batch)
    if not is_asked_for:
        raise_if_refused(recipe)


def _start_engine(
    device: str, check: EngineCheck, uploads: Uploads | None, cameras: int, rebuild: bool = False
) -> tuple[StoredEngine, Lanes]:
    recipe = check.recipe
    assert recipe.gpu is not None
    with recipe.gpu.current():
        stored, loaded = load_engine(recipe, check, rebuild)
        others = [deserialize(recipe.api, stored.plan, core) for core in dla_cores(device)[1:]]
    return stored, _lanes([loaded, *others], recipe.model, check.settings, uploads, cameras)


def _lanes(
    engines: Sequence[LoadedEngine],
    model: Model,
    settings: DetectorSettings,
    uploads: Uploads | None,
    cameras: int,
) -> Lanes:
    units = [functools.partial(backend_for, each, model, settings, uploads) for each in engines]
    return Lanes(units, _LANES_A_DLA_CORE if engines[0].on_dla else _GPU_LANES, cameras)
