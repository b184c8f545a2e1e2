"""Class names: from a file, from the model, or COCO's."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

import yaml

from trt_detector.core.errors import ModelError, one_line
from trt_detector.core.files import read_text

_NUMBERED_LINE = re.compile(r"(\d+)(?:\s*[:,;.]\s*|\s+)(\S.*)")


def coco_labels() -> tuple[str, ...]:
    return tuple(Path(__file__).with_name("coco.txt").read_text("utf-8").splitlines())


def default_labels(count: int) -> tuple[str, ...]:
    return coco_labels() if count == 80 else tuple(map(str, range(count)))


def read_labels(path: str) -> tuple[str, ...]:
    """Read one name a line, or the `names` of a dataset's YAML or JSON file."""
    text = read_text(path, "labels")
    if Path(path).suffix.lower() in (".yaml", ".yml", ".json"):
        names = _from_yaml(text, path)
    else:
        names = _from_lines(text)
    if not names:
        raise ModelError(f"The labels file {path} has no names. Write one class name a line.")
    return names


def names_in_order(names: Any, origin: str) -> tuple[str, ...]:
    """Clean a list of names, or a mapping from 0, 1, 2… to names."""
    if isinstance(names, dict):
        by_text = {str(key).strip(): name for key, name in names.items()}
        if set(by_text) != set(map(str, range(len(names)))):
            raise ModelError(f"The names in {origin} must be numbered from 0 without a gap.")
        names = [by_text[str(index)] for index in range(len(names))]
    if not isinstance(names, (list, tuple)) or not all(isinstance(n, (str, int)) for n in names):
        raise ModelError(f"The names in {origin} must be a list, or a mapping from 0, 1, 2...")
    # ROS strings must be UTF-8 without NUL.
    return tuple(re.sub("[\0\ud800-\udfff]", "?", str(name)).strip() for name in names)


def _from_lines(text: str) -> tuple[str, ...]:
    lines = [re.sub(r"(^|\s)#(\s.*|$)|^\s*#.*", "", line).strip() for line in text.split("\n")]
    lines = [line for line in lines if line]
    numbered = [match for match in map(_NUMBERED_LINE.fullmatch, lines) if match]
    if [match[1] for match in numbered] == [str(index) for index in range(len(lines))]:
        lines = [match[2] for match in numbered]
    return tuple(re.sub(r"""^(["'])(.*)\1,?$""", r"\2", line) for line in lines)


def _from_yaml(text: str, path: str) -> tuple[str, ...]:
    try:
        # BaseLoader keeps every scalar a string: a class may be called "no" or "007".
        document = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise ModelError(f"The labels file {path} is not valid YAML: {one_line(error)}") from None
    if isinstance(document, dict) and "0" not in document:
        if "names" not in document:
            raise ModelError(f"The labels file {path} has no `names` key. Add the classes there.")
        document = document["names"]
    return names_in_order(document or [], path)
