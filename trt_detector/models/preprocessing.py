"""How a model wants its picture."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Preprocessing:
    """The network gets `(pixel - pixel_mean) / pixel_std`, per channel in `channel_order`."""

    resize: str = "letterbox"
    channel_order: str = "rgb"
    pixel_mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    pixel_std: tuple[float, ...] = (255.0, 255.0, 255.0)
    pad_value: int = 114

    @property
    def largest_magnitude(self) -> float:
        """In the network's input. It is what 127 stands for if that input is int8."""
        channels = zip(self.pixel_mean, self.pixel_std)
        return max(abs(pixel - mean) / std for mean, std in channels for pixel in (0, 255))
