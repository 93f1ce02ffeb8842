"""A small attention model, as an example of `--scorer attention:build`."""

import torch
from torch import nn


class Block(nn.Module):
    """Self-attention over the utterance, then a convolution, which also tells the model where its frames lie."""

    def __init__(self, width, heads, dropout):
        super().__init__()
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.convolution = nn.Conv1d(width, width, 9, padding=4, groups=width)
        self.mix = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))
        self.before_attention = nn.LayerNorm(width)
        self.before_convolution = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, x, is_padding):
        y = self.before_attention(x)
        x = x + self.dropout(self.attention(y, y, y, key_padding_mask=is_padding, need_weights=False)[0])
        y = self.before_convolution(x).masked_fill(is_padding[..., None], 0)
        return x + self.dropout(self.mix(self.convolution(y.mT).mT))


class Attention(nn.Module):
    def __init__(self, inputs, outputs, width, layers, heads, dropout):
        super().__init__()
        self.first = nn.Linear(inputs, width)
        self.last = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, outputs))
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(layers))

    def forward(self, features, lengths):
        is_padding = torch.arange(features.shape[1], device=features.device) >= lengths[:, None]
        x = self.first(features)
        for block in self.blocks:
            x = block(x, is_padding)
        return self.last(x)


def build(inputs, outputs, width=96, layers=4, heads=4, dropout=0.1):
    return Attention(inputs, outputs, width, layers, heads, dropout)
