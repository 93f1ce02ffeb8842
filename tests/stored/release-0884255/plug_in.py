"""A criterion and a scorer, written as the manual of release 0884255 describes them. This file never changes."""

import numpy as np

from seqtrain import Derivative, Skip


class Squares:
    """Pulls the score of the aligned pdf towards `aim`, and the others towards zero."""

    takes_logits = True

    def __init__(self, sources, aim: float = 1.0):
        self.sources = sources
        self.aim = aim

    def prepare(self, key, num_frames):
        if key == "s0-u03":
            return Skip("unlucky", key)
        return self.sources.alignment(key, num_frames)

    def compute(self, scores, supervisions):
        return [self.derivative(x, pdfs) for x, pdfs in zip(scores, supervisions, strict=True)]

    def derivative(self, x, pdfs):
        error = x - self.aim * np.eye(self.sources.num_outputs)[pdfs]
        return Derivative((error**2).sum(), 2 * error, {"distance": np.abs(error).sum()})


def normed(inputs, outputs, width):
    from torch import nn

    class Normed(nn.Sequential):
        def forward(self, features, lengths):
            return super().forward(features.flatten(0, 1)).unflatten(0, features.shape[:2])

    return Normed(
        nn.Linear(inputs, width, bias=False), nn.BatchNorm1d(width), nn.Dropout(0.2), nn.Linear(width, outputs)
    )
