"""Tables, JSON and progress for the terminal."""

from __future__ import annotations

import json
import sys
from typing import Any, Collection, Iterator, Sequence, TypeVar

T = TypeVar("T")


def print_json(report: Any) -> None:
    print(json.dumps(report, indent=2))


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    print(format_table(header, rows))


def format_table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join(
        "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in cells
    )


def with_progress(items: Collection[T]) -> Iterator[T]:
    """Count the items on a terminal's standard error as they are taken."""
    shown = sys.stderr.isatty()
    for number, item in enumerate(items, 1):
        if shown:
            print(f"\r{number}/{len(items)}", end="", file=sys.stderr, flush=True)
        yield item
    if shown:
        print("\r\033[K", end="", file=sys.stderr)
