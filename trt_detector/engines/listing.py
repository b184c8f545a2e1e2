"""The list of engines to build: config/engines.yaml, or the user's own."""

from __future__ import annotations

from typing import Any

import yaml

from trt_detector.core.errors import UsageError, one_line, suggestion
from trt_detector.core.files import read_text, user_path

FORMAT_VERSION = 1
_KEYS = ("format", "engines")
_PATHS = ("model", "labels", "calibration", "calibration_cache", "verify_frames")


def read_engine_list(name: str) -> list[dict[str, Any]]:
    """Return each engine's settings. A relative path is looked for beside the list first."""
    try:
        document = yaml.safe_load(read_text(name, "engine list").expandtabs(2))
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise UsageError(f"{name} is not valid YAML: {one_line(error)}") from None
    for key in document if isinstance(document, dict) else ():
        if key not in _KEYS:
            raise UsageError(f"{name} has an unknown key `{key}`.{suggestion(str(key), _KEYS)}")
    if not isinstance(document, dict) or "engines" not in document:
        raise UsageError(f"{name} lists no engines. Write `engines:`, then `- model: FILE`.")
    if str(document.get("format", FORMAT_VERSION)) not in (f"{FORMAT_VERSION}", "1.0"):
        raise UsageError(f"{name} has format {document['format']}. Upgrade trt_detector.")

    entries = document["engines"] or []
    engines = []
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        entry = {"model": entry} if isinstance(entry, str) else entry
        if not isinstance(entry, dict) or not entry.get("model"):
            raise UsageError(f"Engine {number} in {name} has no model. Write `- model: FILE`.")
        engines.append({str(key): _resolved(name, key, value) for key, value in entry.items()})
    return engines


def _resolved(list_name: str, key: str, value: Any) -> Any:
    if key == "plugins" and isinstance(value, list):
        return [_resolved(list_name, key, each) for each in value]
    if key in (*_PATHS, "plugins", "output") and isinstance(value, str) and value:
        beside = user_path(list_name).parent / user_path(value)
        if key == "output" or beside.exists():
            return str(beside)
    return value
