"""The Conformer (Gulati et al., 2020), with rotary positions and no BatchNorm, so that padding changes no score."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtrain.scorers.settings import CONFORMER_SUBSAMPLING, ScorerSettings

_EXPANSION = 4
_SUBSAMPLING_CHANNELS = 32
_LONGEST_WAVELENGTH = 10_000


class Conformer(nn.Module):
    subsampling = CONFORMER_SUBSAMPLING

    def __init__(self, settings: ScorerSettings, inputs: int, outputs: int) -> None:
        super().__init__()
        width, heads, kernel = settings.conformer_sizes()
        self.front = _ConvolutionalSubsampling(inputs, width, settings.dropout)
        self.layers = nn.ModuleList(_Layer(width, heads, kernel, settings.dropout) for _ in range(settings.depth))
        self.output = nn.Linear(width, outputs)

    def forward(self, x: Tensor, lengths: Tensor) -> Tensor:
        """Map `[N, T, inputs]` to `[N, (T - 7) // 4 + 1, outputs]`."""
        x = self.front(x)
        frames = (lengths - self.subsampling.span) // self.subsampling.stride + 1
        is_real = torch.arange(x.shape[1], device=x.device) < frames[:, None]
        for layer in self.layers:
            x = layer(x, is_real)
        return self.output(x)


class _ConvolutionalSubsampling(nn.Module):
    """Two convolutions of stride 2. Time is not padded, so a real frame never sees past its utterance."""

    def __init__(self, inputs: int, width: int, dropout: float) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, _SUBSAMPLING_CHANNELS, 3, stride=2, padding=(0, 1)),
            nn.ReLU(),
            nn.Conv2d(_SUBSAMPLING_CHANNELS, _SUBSAMPLING_CHANNELS, 3, stride=2, padding=(0, 1)),
            nn.ReLU(),
        )
        bands = -(-inputs // 4)
        self.projection = nn.Sequential(
            nn.Linear(_SUBSAMPLING_CHANNELS * bands, width), nn.LayerNorm(width), nn.Dropout(dropout)
        )

    def forward(self, x: Tensor) -> Tensor:
        maps = self.convolutions(x[:, None])  # [N, channels, T, bands]
        return self.projection(maps.transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int, kernel: int, dropout: float) -> None:
        super().__init__()
        self.first_half = _feed_forward(width)
        self.attention = _Attention(width, heads)
        self.convolution = _Convolution(width, kernel)
        self.second_half = _feed_forward(width)
        self.dropout = nn.Dropout(dropout)
        self.norm = nn.LayerNorm(width)

    def forward(self, x: Tensor, is_real: Tensor) -> Tensor:
        x = x + self.dropout(self.first_half(x)) / 2
        x = x + self.dropout(self.attention(x, is_real))
        x = x + self.dropout(self.convolution(x, is_real))
        x = x + self.dropout(self.second_half(x)) / 2
        return self.norm(x)


def _feed_forward(width: int) -> nn.Module:
    hidden = _EXPANSION * width
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, hidden), nn.SiLU(), nn.Linear(hidden, width))


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self._heads = heads
        self.norm = nn.LayerNorm(width)
        self.input = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tensor, is_real: Tensor) -> Tensor:
        projected = self.input(self.norm(x)).unflatten(2, (3, self._heads, -1))
        query, key, value = projected.permute(2, 0, 3, 1, 4)  # each [N, heads, T, size]
        mixed = functional.scaled_dot_product_attention(_rotated(query), _rotated(key), value, is_real[:, None, None])
        return self.output(mixed.transpose(1, 2).flatten(2))


def _rotated(x: Tensor) -> Tensor:
    """Turn each pair of values by an angle that grows with time, so that products depend on distance alone."""
    first, second = x.chunk(2, -1)
    pairs = first.shape[-1]
    speeds = _LONGEST_WAVELENGTH ** (-torch.arange(pairs, device=x.device) / pairs)
    angles = torch.arange(x.shape[-2], device=x.device)[:, None] * speeds
    cos = angles.cos().to(x.dtype)
    sin = angles.sin().to(x.dtype)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1)


class _Convolution(nn.Module):
    def __init__(self, width: int, kernel: int) -> None:
        super().__init__()
        self.gated = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GLU())
        self.depthwise = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=width)
        self.output = nn.Sequential(nn.LayerNorm(width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, x: Tensor, is_real: Tensor) -> Tensor:
        gated = self.gated(x) * is_real[..., None]
        return self.output(self.depthwise(gated.mT).mT)
