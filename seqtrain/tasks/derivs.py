"""`seqtrain derivs` and `seqtrain gradcheck`: criteria on score matrices from any toolkit."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import chain, islice
from typing import Any

import numpy as np

from seqtrain.criteria.gradcheck import gradient_error
from seqtrain.criteria.objective import Objective, Totals
from seqtrain.criteria.registry import parse_mixture
from seqtrain.data.feature_reader import unusable
from seqtrain.data.sources import Outputs, Sources
from seqtrain.engines.inference import derivatives
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.priors import read_log_priors
from seqtrain.kaldi.sequences import FLOAT
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.writing import write_table
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.training.config import Request
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

Scored = Iterator[tuple[str, Floats]]

_LARGEST_SCORE = 1e30  # above the 2e19 by which Kaldi switches a pdf off


def _usable_scores(rspecifier: str, tally: Tally, job: Job) -> Scored:
    first: tuple[str, int] | None = None
    for key, scores in read_table(rspecifier, MATRIX, job):
        if skip := unusable(scores, "scores", _LARGEST_SCORE):
            tally.skip(key, skip)
            continue
        first = first or (key, scores.shape[1])
        if scores.shape[1] != first[1]:
            raise InputError(f"{rspecifier}: {key}: {scores.shape[1]} columns, but {first[0]} has {first[1]}")
        yield key, scores.astype(np.float32, copy=False)


def _open(
    rspecifier: str, request: Request, counts: str | None, defaults: Mapping[str, Any] | None = None, job: Job = WHOLE
) -> tuple[Scored, Sources, Objective, Tally]:
    """The first usable matrix says how many outputs there are."""
    settings = request.config().supervision
    parse_mixture(settings.criterion)
    tally = Tally(settings.max_skipped)
    scored = _usable_scores(rspecifier, tally, job)
    if not (first := list(islice(scored, 1))):
        tally.check(f"job {job.number}/{job.count} of {rspecifier}" if job.number else rspecifier)
    outputs = Outputs(first[0][1].shape[1], rspecifier)
    sources, terms = request.open(outputs, defaults=defaults)
    if counts and all(term.takes_logits for term in terms):
        raise InputError(f"--class-frame-counts does not apply to --criterion {settings.criterion}")
    objective = Objective(terms, read_log_priors(counts, outputs.count) if counts else None)
    return chain(first, scored), sources, objective, tally


def write_derivatives(
    rspecifier: str,
    wspecifier: str,
    request: Request,
    losses: str | None = None,
    counts: str | None = None,
    job: Job = WHOLE,
) -> None:
    totals = Totals()
    with ExitStack() as stack:
        write_loss = stack.enter_context(write_table(losses, FLOAT)) if losses else None
        write_grad = stack.enter_context(write_table(wspecifier, MATRIX))
        scored, sources, objective, tally = _open(rspecifier, request, counts, job=job)
        for key, _, result in derivatives(objective, scored, tally):
            write_grad(key, result.grad)
            if write_loss:
                write_loss(key, result.loss)
            totals.add(result)
        tally.check(rspecifier)
        sources.check_lattices_match()
    log.info("%s, per frame over %d frames: %s", objective, totals.frames, totals)
    log.info("%s", tally)


def gradient_errors(rspecifier: str, request: Request, utterances: int) -> Iterator[tuple[str, float]]:
    """For the first usable utterances. Frame dropping is off unless asked for, since it is inexact on purpose."""
    scored, _, objective, tally = _open(rspecifier, request, None, {"drop_frames": False})
    rng = np.random.default_rng(0)
    for key, scores in scored:
        supervision = objective.prepare(key, len(scores))
        error = supervision if isinstance(supervision, Skip) else gradient_error(objective, scores, supervision, rng)
        if isinstance(error, Skip):
            tally.skip(key, error)
            continue
        tally.count(key)
        yield key, error
        if len(tally.done) == utterances:
            return
    tally.check(rspecifier)
