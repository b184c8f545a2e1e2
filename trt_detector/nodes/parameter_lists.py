"""Quotes the lists that ROS would refuse or misread: `[1.05, 1]`, `[cat, 2]`, `[yes, no]`."""

from __future__ import annotations

import json
import re
from typing import Any, Iterator

import yaml

_WHOLE = re.compile(r"0|-?[1-9][0-9]*")
_DECIMAL = re.compile(r"-?[0-9]*\.[0-9]+|-?[0-9]+\.")
_NAME_LISTS = ("labels", "classes")  # where 1.10 is not 1.1


def quote_lists(text: str) -> str:
    """`text` is valid YAML. Every setting takes strings; a list of like numbers stays as it is."""
    pieces, end = [], 0
    for key, items in _lists(text):
        numbers = [_WHOLE] if key in _NAME_LISTS else [_WHOLE, _DECIMAL]
        if any(all(_is_bare(item) and n.fullmatch(item.value) for item in items) for n in numbers):
            continue
        for item in filter(_is_bare, items):
            pieces += [
                text[end : item.start_mark.index],
                json.dumps(item.value, ensure_ascii=False),
            ]
            end = item.end_mark.index
    return "".join([*pieces, text[end:]])


def _lists(text: str) -> Iterator[tuple[str, list[Any]]]:
    """Yield the key and the scalar events of each list that holds nothing else."""
    key = ""
    items: list[Any] | None = None
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.ScalarEvent):
            if items is None:
                key = event.value
            else:
                items.append(event)
            continue
        if isinstance(event, yaml.SequenceEndEvent) and items:
            yield key, items
        items = [] if isinstance(event, yaml.SequenceStartEvent) else None


def _is_bare(item: Any) -> bool:
    return bool(item.value) and not (item.style or item.tag or item.anchor)
