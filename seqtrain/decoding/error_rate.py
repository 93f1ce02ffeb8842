"""Word errors, counted as Kaldi's compute-wer counts them."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from seqtrain.arrays import Ints
from seqtrain.errors import InputError, examples
from seqtrain.kernels.jit import kernel

log = logging.getLogger(__name__)

Transcripts = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class ErrorRate:
    words: int
    insertions: int
    deletions: int
    substitutions: int
    sentences: int
    wrong_sentences: int
    missing_sentences: int

    @property
    def errors(self) -> int:
        return self.insertions + self.deletions + self.substitutions

    @property
    def percent(self) -> float:
        return 100 * self.errors / self.words

    def __str__(self) -> str:
        kinds = f"{self.insertions} ins, {self.deletions} del, {self.substitutions} sub"
        return f"%WER {self.percent:.2f} [ {self.errors} / {self.words}, {kinds} ]"


def error_rate(references: Transcripts, hypotheses: Transcripts) -> ErrorRate:
    """A missing hypothesis counts as an empty one, so skipping an utterance never helps."""
    if not references.keys() & hypotheses.keys():
        raise InputError(
            f"no key matches: the references have {examples(references)}; the hypotheses, {examples(hypotheses)}"
        )
    words = sum(map(len, references.values()))
    if words == 0:
        raise InputError("the references hold no words")
    if missing := [key for key in references if key not in hypotheses]:
        log.warning("%d utterances have no hypothesis, and count as deletions: %s", len(missing), examples(missing))
    if extra := [key for key in hypotheses if key not in references]:
        log.warning("%d hypotheses have no reference, and are left out: %s", len(extra), examples(extra))
    counts = np.array([edits(reference, hypotheses.get(key, ())) for key, reference in references.items()])
    insertions, deletions, substitutions = counts.sum(axis=0).tolist()
    wrong = int(counts.any(axis=1).sum())
    return ErrorRate(words, insertions, deletions, substitutions, len(references), wrong, len(missing))


def edits(reference: Sequence[str], hypothesis: Sequence[str]) -> tuple[int, int, int]:
    """The insertions, deletions and substitutions of a cheapest alignment."""
    ids: dict[str, int] = {}
    ref, hyp = (
        np.array([ids.setdefault(word, len(ids)) for word in each], np.int64) for each in (reference, hypothesis)
    )
    errors, insertions = _align(ref, hyp)
    deletions = insertions + len(ref) - len(hyp)
    return insertions, deletions, errors - insertions - deletions


@kernel
def _align(ref: Ints, hyp: Ints) -> tuple[int, int]:
    """Ties go to an insertion, then a deletion, as in Kaldi."""
    errors, insertions = np.arange(len(ref) + 1), np.zeros(len(ref) + 1, np.int64)
    for word in hyp:
        diagonal = errors[0], insertions[0]
        errors[0] += 1
        insertions[0] += 1
        for r in range(1, len(ref) + 1):
            best = errors[r] + 1, insertions[r] + 1
            if errors[r - 1] + 1 < best[0]:
                best = errors[r - 1] + 1, insertions[r - 1]
            if diagonal[0] + (word != ref[r - 1]) < best[0]:
                best = diagonal[0] + (word != ref[r - 1]), diagonal[1]
            diagonal = errors[r], insertions[r]
            errors[r], insertions[r] = best
    return errors[-1], insertions[-1]
