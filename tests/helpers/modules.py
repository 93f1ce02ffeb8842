"""PyTorch modules that tests name as scorers."""

from pathlib import Path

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


class Spectral(nn.Module):
    """It takes a waveform, and gives a frame every 20 ms."""

    subsampling = 320, 400

    def __init__(self, outputs):
        super().__init__()
        self.hidden = nn.Conv1d(50, 32, 5, padding=2)
        self.dropout = nn.Dropout(0.1)
        self.output = nn.Linear(32, outputs)

    def forward(self, x, lengths):
        spectrum = torch.fft.rfft(x[..., 0].unfold(1, 400, 320)).abs()
        bands = spectrum[..., :100].unflatten(2, (50, 2)).sum(3).log1p() - 2
        is_real = torch.arange(bands.shape[1]) * 320 + 400 <= lengths[:, None]
        return self.output(self.dropout(self.hidden((bands * is_real[..., None]).mT).mT.relu()))


def spectral(inputs, outputs, output_names=None):
    spectral.output_names = output_names
    return Spectral(outputs)


def undeclared(inputs, outputs):
    module = Spectral(outputs)
    module.subsampling = None
    return module


class Greedy(Masked):
    """It fails as a GPU does when it is given more than two utterances, once the file `crowded` exists."""

    calls = 0

    def forward(self, x, lengths):
        self.calls += 1
        if len(x) > 2 and self.calls > 8 and Path("crowded").exists():
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return super().forward(x, lengths)


def greedy(inputs, outputs):
    return Greedy(inputs, outputs)
