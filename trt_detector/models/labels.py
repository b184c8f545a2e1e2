"""Class names: from a file, from the model, or COCO's."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from trt_detector.core.errors import ModelError, UsageError, nearest
from trt_detector.core.files import read_text
from trt_detector.core.limits import MAX_CLASSES
from trt_detector.core.yaml_files import parse_yaml

_NUMBERED_LINE = re.compile(r"(\d+)(?:\s*[:,;.]\s*|\s+)(\S.*)")
_COMMENT = re.compile(r"^#.*|\s#(\s.*|$)")
_QUOTED = re.compile(r"""(["'])(.*)\1,?""")
_NOT_FOR_ROS = re.compile("[\0\ud800-\udfff]")  # Its strings are UTF-8 without NUL.
_INVISIBLE = str.maketrans({"\xa0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


def coco_labels() -> tuple[str, ...]:
    return tuple(Path(__file__).with_name("coco.txt").read_text("utf-8").splitlines())


def default_labels(count: int) -> tuple[str, ...]:
    return coco_labels() if count == 80 else tuple(map(str, range(count)))


def read_labels(path: str) -> tuple[str, ...]:
    """Read one name a line, or the `names` of a dataset's YAML or JSON file."""
    text = read_text(path, "labels")
    is_structured = Path(path).suffix.lower() in (".yaml", ".yml", ".json")
    names = names_in_order(_from_yaml(text, path) if is_structured else _from_lines(text), path)
    if not names:
        raise ModelError(f"The labels file {path} has no names. Write one class name a line.")
    return names


def names_in_order(names: Any, origin: str) -> tuple[str, ...]:
    """Clean a list of names, or a mapping from 0, 1, 2… to names. A blank one gets its number."""
    if isinstance(names, dict) and all(map(_is_word, names)):
        by_text = {str(key).strip(): name for key, name in names.items()}
        for number in map(str, range(len(names))):
            if number not in by_text:
                raise ModelError(
                    f"The names in {origin} must be numbered from 0 without a gap, but {number} "
                    "is missing."
                )
        names = [by_text[str(index)] for index in range(len(names))]
    if not isinstance(names, (list, tuple)) or not all(map(_is_word, names)):
        raise ModelError(f"The names in {origin} must be a list, or a mapping from 0, 1, 2...")
    if len(names) > MAX_CLASSES:
        raise ModelError(f"The names in {origin} are over the limit of {MAX_CLASSES} classes.")
    return tuple(
        _NOT_FOR_ROS.sub("?", "" if name is None else str(name)).translate(_INVISIBLE).strip()
        or str(index)
        for index, name in enumerate(names)
    )


def _is_word(value: Any) -> bool:
    if isinstance(value, int):
        return value.bit_length() <= 64  # Python refuses to print a huge one.
    return value is None or isinstance(value, str)


def _from_lines(text: str) -> list[str]:
    lines = (line.strip() for line in text.translate(_INVISIBLE).split("\n"))
    names = list(filter(None, (_COMMENT.sub("", line).strip() for line in lines)))
    numbered = [match for match in map(_NUMBERED_LINE.fullmatch, names[:MAX_CLASSES]) if match]
    if len(numbered) == len(names) and all(m[1] == str(at) for at, m in enumerate(numbered)):
        names = [match[2] for match in numbered]
    return [match[2] if (match := _QUOTED.fullmatch(name)) else name for name in names]


def _from_yaml(text: str, path: str) -> Any:
    try:  # YAML is nearly a superset, but would split an emoji's escape in two.
        document = json.loads(text, parse_float=str, parse_int=str)
    except (ValueError, RecursionError):
        try:  # Untyped, since a class may be called "null".
            document = parse_yaml(text, f"The labels file {path}", typed=False)
        except UsageError as error:
            raise ModelError(str(error)) from None
    if isinstance(document, dict) and "names" in document:
        document = document["names"]
    elif isinstance(document, dict) and not all(map(str.isdecimal, document)):
        near = nearest("names", document)
        fix = f"It has `{near}`. Did you mean 'names'?" if near else "Add the classes there."
        raise ModelError(f"The labels file {path} has no `names` key. {fix}")
    return document or []
