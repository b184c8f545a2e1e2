"""Hands out engines: from the cache, or built, checked and cached."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any, Callable

from trt_detector.core.cache import CacheEntry, sha256
from trt_detector.core.errors import GpuError, ModelError
from trt_detector.engines.batches import SINGLE
from trt_detector.engines.build import build_engine
from trt_detector.engines.calibration import export_scales
from trt_detector.engines.placement import EnginePlacement, inspect_placement
from trt_detector.engines.plugins import load_plugins
from trt_detector.engines.recipe import Recipe
from trt_detector.engines.tensorrt_api import TensorRt
from trt_detector.models.batching import make_batchable

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LoadedEngine:
    api: TensorRt
    engine: Any
    runtime: Any  # must outlive the engine
    digest: str
    placement: EnginePlacement


def deserialize(api: TensorRt, plan: bytes, dla_core: int | None = None) -> LoadedEngine:
    runtime = api.create("Runtime")
    if dla_core is not None:
        runtime.DLA_core = dla_core  # Once the engine is loaded, this has no effect.
    api.take_errors()
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise GpuError(f"{api.name} cannot load the engine: {api.take_errors()}")
    return LoadedEngine(api, engine, runtime, sha256(plan), inspect_placement(api, engine))


def engine_entry(recipe: Recipe) -> CacheEntry:
    return CacheEntry("engines", recipe.identity)


def built_entry(recipe: Recipe) -> CacheEntry | None:
    """Return the whole entry that the recipe leads to, if there is one."""
    if (entry := engine_entry(recipe)).read() is not None:
        return entry
    if recipe.profiles == SINGLE or recipe.options.batch:
        return None
    try:
        make_batchable(recipe.model)
    except ModelError:  # Its frames go through the single-picture engine in turn.
        return built_entry(recipe.for_one_picture())
    return None


def load_engine(recipe: Recipe, check: Callable[[LoadedEngine], str]) -> LoadedEngine:
    """`check` sees each new engine before it is cached. It returns its figures, or raises."""
    load_plugins(recipe.api, recipe.options.plugins)
    entry, about, made = engine_entry(recipe), {"model": recipe.model.name}, []

    def make() -> bytes:
        plan = build_engine(recipe)
        made.append(deserialize(recipe.api, plan, recipe.dla_core))
        about["verified"] = check(made[0])
        return plan

    def read() -> LoadedEngine:
        plan = entry.read_or_make(
            make, about=about, waiting=lambda: log.info("Another process is building this engine.")
        )
        return made[0] if made else deserialize(recipe.api, plan, recipe.dla_core)

    was_cached = entry.path.exists()
    try:
        loaded = read()
    except GpuError as error:
        if made or not was_cached:
            raise
        log.warning("The cached engine is built again. %s", error)
        plan = make()  # The old one stays until then: the fault may be a passing lack of memory.
        entry.write(plan, about=about)
        loaded = made[0]
    export_scales(recipe)
    return loaded
