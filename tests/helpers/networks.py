"""Small built-in scorers, and one window's gradient."""

import numpy as np

from seqtrain import Derivative
from seqtrain.engines.window import Utterance, Window
from seqtrain.scorers.network import Network
from seqtrain.scorers.settings import ScorerSettings

NAMES = ["dnn", "tdnn", "lstm", "blstm"]


INPUTS = 5
OUTPUTS = 3
LENGTHS = [23, 1, 9, 40, 16, 2]


def network(name, dtype=np.float64, **settings):
    scorer = Network(ScorerSettings(name, **{"layers": 3, "width": 19, "dropout": 0.2, **settings}), INPUTS, OUTPUTS)
    scorer.randomise(0)
    return Network(scorer.settings, INPUTS, OUTPUTS, scorer.weights.astype(dtype))


def utterances(dtype=np.float64, dropout=True):
    rng = np.random.default_rng(1)
    features = [rng.normal(size=(length, INPUTS)).astype(dtype) for length in LENGTHS]
    return [Utterance(f"u{i}", x, noise_key=1000 * i if dropout else None) for i, x in enumerate(features)]


def whole_utterance_loss(scores):
    """Each frame's gradient depends on all the others, as a sequence criterion's does."""
    total = np.sin(scores).sum()
    return Derivative(total**2 / 2, total * np.cos(scores))


def step(scorer, batch, streams=3, chunk_frames=7):
    window = Window(scorer, batch, streams, chunk_frames)
    results = [whole_utterance_loss(x) for x in window.forward(record=True)]
    window.take_derivatives(results)
    scorer.gradient[:] = 0
    window.backward()
    return sum(result.loss for result in results), scorer.gradient.copy()
