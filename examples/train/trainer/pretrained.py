"""Starts a model from filters whose batch normalisation has been folded away."""

from __future__ import annotations

from functools import partial
from typing import Mapping

import torch
from torch import nn

from trainer.model import Model
from trt_detector.models.darknet.weights import Filters


@torch.no_grad()
def start_from(model: Model, filters: Mapping[int, Filters], images: torch.Tensor) -> None:
    """Take new statistics from `images`, such that each layer computes what its filters did."""
    hooks = []
    for index, (kernel, bias) in filters.items():
        conv, norm, _ = model.blocks[str(index)]
        kernel, bias = (torch.tensor(array, device=images.device) for array in (kernel, bias))
        # Kernels of one length make the learning rate mean the same in every layer.
        lengths = kernel.flatten(1).norm(dim=1).clamp(min=1e-12)
        conv.weight.copy_(kernel / lengths[:, None, None, None])
        hooks.append(norm.register_forward_pre_hook(partial(_unfold, lengths, bias)))
    model.eval()(images)
    for hook in hooks:
        hook.remove()


def _unfold(
    gain: torch.Tensor, bias: torch.Tensor, norm: nn.BatchNorm2d, inputs: tuple[torch.Tensor]
) -> None:
    variance, mean = torch.var_mean(inputs[0], dim=(0, 2, 3))
    norm.running_mean.copy_(mean)
    norm.running_var.copy_(variance)
    norm.weight.copy_(gain * (variance + norm.eps).sqrt())
    norm.bias.copy_(gain * mean + bias)
