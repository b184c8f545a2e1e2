"""A Darknet network as a PyTorch module."""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_weights

from trt_detector.models.darknet.layers import IMAGE, Convolution, MaxPool, Route, Upsample
from trt_detector.models.darknet.network import Network
from trt_detector.models.darknet.weights import Filters

_RARE_LOGIT = -4.5  # Nearly every slot is background, so objectness starts near 1%.


class Model(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network
        self.blocks = nn.ModuleDict(
            {
                str(index): _block(layer)
                for index, layer in network.layers.items()
                if isinstance(layer, Convolution)
            }
        )
        for head in network.heads:
            last = self.blocks[str(head.sources[0])][0]
            nn.init.normal_(last.weight, std=0.003)
            nn.init.zeros_(last.bias)
            last.bias.data[4 :: 5 + network.class_count] = _RARE_LOGIT

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        """(B, RGB, H, W) from 0 to 1, to (B, slots, 5 + classes) logits."""
        maps = {IMAGE: images}
        for index, layer in self.network.layers.items():
            inputs = [maps[source] for source in layer.sources]
            if isinstance(layer, Convolution):
                maps[index] = self.blocks[str(index)](*inputs)
            elif isinstance(layer, MaxPool):
                maps[index] = functional.max_pool2d(*inputs, layer.size, layer.stride)
            elif isinstance(layer, Upsample):
                maps[index] = functional.interpolate(*inputs, scale_factor=layer.factor)
            elif isinstance(layer, Route):
                parts = [part.chunk(layer.groups, dim=1)[layer.group_id] for part in inputs]
                maps[index] = torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]
        levels = [
            maps[head.sources[0]].unflatten(1, (-1, 5 + head.class_count)).permute(0, 1, 3, 4, 2)
            for head in self.network.heads
        ]
        return torch.cat([level.flatten(1, 3) for level in levels], dim=1)

    @torch.no_grad()
    def filters(self) -> dict[int, Filters]:
        """Return each convolution, with its batch normalisation folded in."""
        filters = {}
        for index, (conv, *rest) in self.blocks.items():
            pair = conv.weight, conv.bias
            if rest:
                norm = rest[0]
                statistics = norm.running_mean, norm.running_var, norm.eps
                pair = fuse_conv_bn_weights(*pair, *statistics, norm.weight, norm.bias)
            filters[int(index)] = Filters(*(p.detach().cpu().contiguous().numpy() for p in pair))
        return filters


def _block(layer: Convolution) -> nn.Sequential:
    filters, channels, size, _ = layer.kernel_shape
    conv = nn.Conv2d(
        channels, filters, size, layer.stride, layer.padding, bias=not layer.batch_normalize
    )
    if not layer.batch_normalize:
        return nn.Sequential(conv)
    return nn.Sequential(conv, nn.BatchNorm2d(filters), nn.LeakyReLU(0.1, inplace=True))
