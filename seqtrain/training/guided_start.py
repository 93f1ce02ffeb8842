"""A start that cannot stick: a new network first learns the alignments of one Gaussian for each output.

From random weights, a network can settle on alignments that mean nothing, and then learns to confirm them. Gaussians
with one shared covariance are too simple for that. EM takes them from no alignment to a rough one in a few seconds.
"""

import logging
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.criteria.protocol import Criterion, Derivative
from seqtrain.criteria.term import Term
from seqtrain.engines.loading import open_engine
from seqtrain.engines.settings import OptimiserSettings
from seqtrain.engines.window import Utterance
from seqtrain.kernels.softmax import log_softmax
from seqtrain.runtime.ranks import Ranks
from seqtrain.streams.plan import plan_epoch
from seqtrain.streams.subsampling import NO_SUBSAMPLING
from seqtrain.training.preparation import Prepared
from seqtrain.util.arrays import Floats

log = logging.getLogger(__name__)

_SAMPLED_FRAMES = 40_000
_SAMPLED_SCORES = 1 << 25  # frames times outputs
_DIMENSIONS = 30
_ROUNDS = 10
_PRIOR_FRAMES = 10  # at the mean of all, which keep a rare output from fitting a few frames of its own
_PIECE_FRAMES = 100
_WINDOW_PIECES = 6
_PASSES = 2


def guide(run: Prepared, threads: int) -> None:
    """Train the run's scorer a little, if its criterion can align and it has a score for each frame of features."""
    model = run.model
    if model.front_end.settings.takes_waveform or model.scorer.subsampling != NO_SUBSAMPLING:
        return
    sample = _sample(run)
    if sample and (occupancies := gaussian_alignments(run.objective.terms[0], sample, model.outputs.count)):
        log.info("starting from the alignments of %d utterances by one Gaussian for each output", len(sample))
        _imitate(run, sample, occupancies, threads)


def _sample(run: Prepared) -> list[Utterance]:
    """Choose utterances at random from the shorter half, whose alignments are less in doubt."""
    lengths = run.corpus.lengths
    room = min(_SAMPLED_FRAMES, _SAMPLED_SCORES // run.model.outputs.count)
    keys = sorted(lengths, key=lengths.__getitem__)
    rng = np.random.default_rng(run.config.training.seed)
    half = len(keys) // 2
    sample = []
    for index in chain(rng.permutation(half), range(half, len(keys))):
        if lengths[keys[index]] > room:
            break
        features, frames, supervisions = run.corpus.example(keys[index])
        sample.append(Utterance(keys[index], run.model.front_end.inputs(features), supervisions))
        room -= frames
    return sample


def gaussian_alignments(term: Term, sample: Sequence[Utterance], outputs: int) -> list[Floats] | None:
    """Give each utterance's `[frames, outputs]` occupancies. The first round takes all alignments for equal."""
    points = _principal_components(np.concatenate([each.inputs for each in sample]))
    starts = np.cumsum([len(each.inputs) for each in sample])[:-1]
    scores = np.zeros((len(points), outputs), np.float32)
    occupancies: list[Floats] = []
    for _ in range(_ROUNDS):
        if occupancies:
            scores = _log_likelihoods(points, np.concatenate(occupancies))
        pairs = zip(np.split(scores, starts), sample, strict=True)
        found = [term.reference_occupancies(own, each.supervisions[0]) for own, each in pairs]
        occupancies = [each for each in found if each is not None]
        if len(occupancies) < len(sample):
            return None
    return occupancies


def _principal_components(inputs: Floats) -> Floats:
    """Project on the widest directions, with zero mean and unit variance."""
    centred = inputs - inputs.mean(axis=0)
    variances, directions = np.linalg.eigh((centred.T @ centred).astype(float) / len(centred))
    scales = np.maximum(variances[-_DIMENSIONS:], 1e-6) ** -0.5
    return centred @ (directions[:, -_DIMENSIONS:] * scales).astype(np.float32)


def _log_likelihoods(points: Floats, occupancies: Floats) -> Floats:
    """Fit the Gaussians, and score the points. What all outputs share in a frame is left out."""
    sums = (occupancies.T @ points).astype(float)
    means = sums / (occupancies.sum(axis=0)[:, None] + _PRIOR_FRAMES)
    within = 1.01 * np.eye(points.shape[1]) - sums.T @ means / len(points)
    slopes = np.linalg.solve(within, means.T)
    offsets = np.einsum("ij,ji->i", means, slopes) / 2
    return points @ slopes.astype(np.float32) - offsets.astype(np.float32)


class _Imitation(Criterion[Floats]):
    """Cross-entropy against given occupancies."""

    takes_logits = True
    is_stateless = True

    def prepare(self, key: str, num_frames: int) -> Floats:
        raise NotImplementedError("the occupancies come with the utterances")

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Floats]) -> list[Derivative]:
        pairs = zip(map(log_softmax, scores), supervisions, strict=True)
        return [Derivative(-float(np.vdot(wanted, logs)), np.exp(logs) - wanted) for logs, wanted in pairs]


def _imitate(run: Prepared, sample: Sequence[Utterance], occupancies: Sequence[Floats], threads: int) -> None:
    """Learn from short pieces, which gives many updates for little speech."""
    pieces = [
        Utterance(each.key, each.inputs[start : start + _PIECE_FRAMES], [wanted[start : start + _PIECE_FRAMES]])
        for each, wanted in zip(sample, occupancies, strict=True)
        for start in range(0, len(wanted), _PIECE_FRAMES)
    ]
    lengths = [len(each.inputs) for each in pieces]
    plans = (plan_epoch(lengths, _WINDOW_PIECES, _WINDOW_PIECES * _PIECE_FRAMES, 0, epoch) for epoch in range(_PASSES))
    windows = list(chain(*plans))
    settings = replace(
        run.config.engine_settings(1, threads, run.groups),
        optimiser=OptimiserSettings(),
        utterances=_WINDOW_PIECES,
        updates_by_chunk=False,
    )
    criterion: Criterion[Any] = _Imitation()
    with open_engine(
        run.model.scorer, Objective([Term("guide", 1.0, criterion)], run.model.outputs), settings
    ) as engine:
        for number, members in enumerate(windows):
            engine.step([pieces[i] for i in members], (number + 0.5) / len(windows), Ranks())
