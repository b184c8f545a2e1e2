"""Hands out engines: from the cache, or built and cached."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from typing import Any

from trt_detector.core.cache import CacheEntry
from trt_detector.core.errors import GpuError
from trt_detector.engines.build import build_engine
from trt_detector.engines.recipe import Recipe
from trt_detector.engines.tensorrt_api import TensorRt

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Loaded:
    engine: Any
    runtime: Any  # must outlive the engine


def deserialize(api: TensorRt, plan: bytes, dla_core: int | None) -> Loaded:
    runtime = api.create("Runtime")
    if dla_core is not None:
        runtime.DLA_core = dla_core  # Once the engine is loaded, this has no effect.
    engine = runtime.deserialize_cuda_engine(plan)
    if engine is None:
        raise GpuError(f"{api.name} cannot load the engine: {api.take_errors()}")
    return Loaded(engine, runtime)


def load_engine(recipe: Recipe) -> Loaded:
    entry = CacheEntry("engines", recipe.identity)
    plan = entry.read()
    if plan is not None:
        try:
            return deserialize(recipe.api, plan, recipe.dla_core)
        except GpuError as error:
            log.warning("The cached engine is built again. %s", error)
            entry.remove()
    plan = entry.read_or_make(lambda: build_engine(recipe))
    return deserialize(recipe.api, plan, recipe.dla_core)
