"""`seqtrain derivs` and `seqtrain gradcheck`: criteria on score matrices from any toolkit."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

import numpy as np

from seqtrain.criteria.fresh_lattices import FreshLattice
from seqtrain.criteria.gradcheck import gradient_error
from seqtrain.criteria.objective import Objective
from seqtrain.criteria.registry import Options, parse_mixture
from seqtrain.criteria.totals import Totals
from seqtrain.engines.inference import derivatives
from seqtrain.inputs.protocol import unusable
from seqtrain.kaldi.codec import Codec
from seqtrain.kaldi.lattices import LATTICE, from_lattice
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.priors import read_log_priors
from seqtrain.kaldi.sequences import FLOAT, INT_VECTOR
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.writing import write_table
from seqtrain.runtime.job import WHOLE, Job
from seqtrain.supervision.checks import Check, SetUp, check_set_up, lattices_hold_the_alignments
from seqtrain.supervision.outputs import Outputs
from seqtrain.training.request import Request
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.tally import Tally

log = logging.getLogger(__name__)

T = TypeVar("T")

_LARGEST_SCORE = 1e30  # above the 2e19 by which Kaldi switches a pdf off


class _GivenScores:
    """A table of scores, and the objective on them. The first usable matrix says how many outputs there are."""

    def __init__(
        self, rspecifier: str, request: Request, counts: str | None, defaults: Options | None = None, job: Job = WHOLE
    ) -> None:
        config = request.config()
        settings = config.supervision
        parse_mixture(settings.criterion)  # a mistake in it should not wait for a pipe
        self.tally = Tally(settings.max_skipped)
        self._name = rspecifier
        rest = _usable_scores(rspecifier, self.tally, job)
        first = next(rest, None)
        if first is None:
            self.tally.check(f"job {job.number}/{job.count} of {rspecifier}" if job.number else rspecifier)
        assert first is not None
        self.entries = chain([first], rest)

        columns = first[1].shape[1]
        log_priors = read_log_priors(counts, columns) if counts else None
        outputs = Outputs(columns, has_blank=True, log_priors=log_priors, origin=rspecifier)  # it may have one
        self._sources, terms = request.open(config, outputs, defaults=defaults)
        if counts and all(term.criterion.takes_logits for term in terms):
            raise InputError(f"--class-frame-counts does not apply to --criterion {settings.criterion}")
        self.objective = Objective.without_model(terms, log_priors)

    def check_set_up(self, binding: Collection[Check]) -> None:
        """Run the set-up checks.

        Most checks only warn: nothing is trained here, and another toolkit's supervision may be odd on purpose.
        """
        check_set_up(SetUp(self._sources, self.objective, sorted(self.tally.done), self._name), binding)


def _usable_scores(rspecifier: str, tally: Tally, job: Job) -> Iterator[tuple[str, Floats]]:
    first_key = None
    columns = 0
    for key, scores in read_table(rspecifier, MATRIX, job):
        if skip := _unusable(scores):
            tally.skip(key, skip)
            continue
        if first_key is None:
            first_key = key
            columns = scores.shape[1]
        if scores.shape[1] != columns:
            raise InputError(f"{rspecifier}: {key}: {scores.shape[1]} columns, but {first_key} has {columns}")
        yield key, scores.astype(np.float32, copy=False)


def _unusable(scores: Floats) -> Skip | None:
    """Allow -inf, which masks an output, except for all outputs of a frame."""
    if scores.size == 0 or scores.min() > -_LARGEST_SCORE:
        return unusable(scores, "scores", _LARGEST_SCORE)
    is_masked = scores <= -_LARGEST_SCORE
    is_masked[is_masked.all(axis=1)] = False
    return unusable(np.where(is_masked, 0, scores), "scores", _LARGEST_SCORE)


@dataclass(frozen=True)
class SideOutputs:
    """Where to write what comes with the derivatives."""

    losses: str | None = None
    alignments: str | None = None  # that were made on the fly, as are the lattices
    lattices: str | None = None


def write_derivatives(
    rspecifier: str, wspecifier: str, request: Request, others: SideOutputs, counts: str | None, job: Job = WHOLE
) -> None:
    totals = Totals()
    keeps_search = bool(others.alignments or others.lattices)
    with ExitStack() as stack:

        def writer(name: str | None, codec: Codec[T]) -> Callable[[str, T], object]:
            return stack.enter_context(write_table(name, codec)) if name else lambda key, value: None

        write_loss = writer(others.losses, FLOAT)
        write_alignment = writer(others.alignments, INT_VECTOR)
        write_lattice = writer(others.lattices, LATTICE)
        write_grad = stack.enter_context(write_table(wspecifier, MATRIX))
        given = _GivenScores(rspecifier, request, counts, job=job)
        for key, scores, result in derivatives(given.objective, given.entries, given.tally):
            write_grad(key, result.grad)
            write_loss(key, result.loss)
            totals.add(result)
            if keeps_search:
                made = _fresh_lattice(given.objective, key, scores)
                write_alignment(key, made.reference)
                write_lattice(key, from_lattice(made.lattice))
        given.tally.check(rspecifier)
        given.check_set_up(binding=[lattices_hold_the_alignments])
    totals.warn_of_no_rivals()
    log.info("%s, per frame over %d frames: %s", given.objective, totals.frames, totals)
    log.info("%s", given.tally)


def _fresh_lattice(objective: Objective, key: str, scores: Floats) -> FreshLattice:
    """Repeat the search of an utterance that has just been computed, which finds the same again."""
    prepared = objective.prepare(key, len(scores))
    searched = prepared if isinstance(prepared, Skip) else objective.searched(scores, prepared)
    if isinstance(searched, Skip) or not isinstance(searched[0], FreshLattice):
        raise InputError("--write-alignments and --write-lattices are for mmi, smbr and mpfe with --graph")
    return searched[0]


def gradient_errors(rspecifier: str, request: Request, utterances: int) -> Iterator[tuple[str, float]]:
    """Check the first usable utterances. Frame dropping is off unless asked for, since it is inexact on purpose."""
    given = _GivenScores(rspecifier, request, None, {"drop_frames": False})
    rng = np.random.default_rng(0)
    for key, scores in given.entries:
        supervisions = given.objective.prepare(key, len(scores))
        if isinstance(supervisions, Skip):
            given.tally.skip(key, supervisions)
            continue
        error = gradient_error(given.objective, scores, supervisions, rng)
        if isinstance(error, Skip):
            given.tally.skip(key, error)
            continue
        given.tally.count(key)
        yield key, error
        if len(given.tally.done) == utterances:
            break
    else:
        given.tally.check(rspecifier)
    given.check_set_up(binding=[])
