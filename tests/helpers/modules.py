"""PyTorch modules that tests name as scorers."""

import torch
from torch import nn


class Normed(nn.Module):
    """With running statistics, a frozen parameter and a mask of -inf."""

    def __init__(self, inputs, outputs, dropout):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(inputs, 6), nn.BatchNorm1d(6), nn.Dropout(dropout), nn.Linear(6, outputs))
        self.gain = nn.Parameter(1 + torch.rand(()), requires_grad=False)
        self.register_buffer("floor", torch.full((outputs,), -torch.inf))

    def forward(self, x):
        return torch.maximum(self.gain * self.layers(x.flatten(0, 1)), self.floor).view(*x.shape[:2], -1)


def normed(inputs, outputs, dropout=0.0):
    return Normed(inputs, outputs, dropout)


def too_narrow(inputs, outputs):
    return nn.Linear(inputs, outputs - 1)


class Masked(nn.Linear):
    """Each frame also sees the mean of its utterance, which padding would change."""

    def forward(self, x, lengths):
        return super().forward(x + x.sum(1, keepdim=True) / lengths[:, None, None])


def compiled(inputs, outputs):
    return torch.compile(Masked(inputs, outputs), backend="eager")


def parallel(inputs, outputs):
    return nn.DataParallel(Masked(inputs, outputs))
