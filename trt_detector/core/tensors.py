"""A network's input or output, and how it lies in memory."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

VARYING = -1  # a dimension that depends on the picture


@dataclass(frozen=True)
class TensorSpec:
    """By default the tensor is a plain row-major array.

    Otherwise it is NCHW, and element (c, y, x) is stored at
    `((c // lanes * H + y) * row_pitch + x) * lanes + c % lanes`. That covers channels-last, and
    every format of the DLA.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    lanes: int = 1  # channels stored side by side
    row_pitch: int = 0  # pixels from one row to the next; 0 for no padding
    scale: float = 1.0  # what one step of an int8 element is worth

    def __str__(self) -> str:
        sides = ",".join("K" if side == VARYING else str(side) for side in self.shape)
        return f"{self.name} [{sides}]"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def varies(self) -> bool:
        return VARYING in self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_plain(self) -> bool:
        return self.lanes == 1 and self.row_pitch in (0, *self.shape[-1:])

    @property
    def stored_bytes(self) -> int:
        if self.is_plain:
            return self.size * self.dtype.itemsize
        batch, channels, height, width = self.shape
        channels += -channels % self.lanes
        return batch * channels * height * (self.row_pitch or width) * self.dtype.itemsize
