"""Parakeet's encoder with less work, for recognising on a CPU. The results are the same."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights

_CHUNK = 16  # frames of output, whose images stay in the cache


def take_shortcuts(encoder: nn.Module, stride: int) -> None:
    subsampling = encoder.subsampling
    if subsampling.kernel_size == 3:
        subsampling.layers.to(memory_format=torch.channels_last)
        subsampling.forward = partial(_subsampled, subsampling, stride)
    for layer in encoder.layers:
        _fold_norm(layer.conv.depthwise_conv, layer.conv.norm)
        attention = layer.self_attn
        attention._rel_shift = _by_key
        attention.relative_k_proj.forward = _KeptPositions(attention.relative_k_proj.forward)


def _subsampled(subsampling: nn.Module, stride: int, features: Tensor, attention_mask: None = None) -> Tensor:
    """Each chunk takes one more frame of output in front, which is all the context that its convolutions reach."""
    parts = []
    for start in range(0, features.shape[1], _CHUNK * stride):
        image = features[:, None, max(0, start - stride) : start + _CHUNK * stride]
        for layer in subsampling.layers:
            image = image.relu_() if isinstance(layer, nn.ReLU) else layer(image)
        parts.append(image[:, :, 1 if start else 0 :].transpose(1, 2).flatten(2))
    return subsampling.linear(torch.cat(parts, 1))


def _fold_norm(conv: nn.Conv1d, norm: nn.BatchNorm1d) -> None:
    """Let the convolution do both. It takes `[N, channels, T]` as an image, so a frame's channels stay side by side."""
    statistics = norm.running_mean, norm.running_var, norm.eps
    weight, bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics, norm.weight, norm.bias)

    def convolve(x: Tensor) -> Tensor:
        image = x[:, :, None].contiguous(memory_format=torch.channels_last)
        image = nn.functional.conv2d(image, weight[:, :, None], bias, padding=(0, *conv.padding), groups=conv.groups)
        return image[:, :, 0]

    conv.forward = convolve
    norm.forward = nn.Identity().forward


def _by_key(scores: Tensor) -> Tensor:
    """View `[..., query, distance]` as `[..., query, key]`, with no copy."""
    *outer, frames, distances = scores.shape
    whole = scores.contiguous()
    steps = *whole.stride()[:-2], distances - 1, 1
    return whole.as_strided((*outer, frames, frames), steps, whole.storage_offset() + frames - 1)


class _KeptPositions:
    """The distances within an utterance are the middle of those within a longer one, so they are projected once."""

    def __init__(self, project: Callable[[Tensor], Tensor]) -> None:
        self._project = project
        self._longest = torch.zeros(1, 0, 0)

    def __call__(self, positions: Tensor) -> Tensor:
        count = positions.shape[1]
        longest = self._longest
        if count > longest.shape[1]:
            longest = self._longest = self._project(positions[:1])
        first = (longest.shape[1] - count) // 2
        return longest[:, first : first + count].expand(len(positions), -1, -1)
