"""Errors, counted as Kaldi's compute-wer counts them, and how sure such a count is."""

import logging
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, examples, located

log = logging.getLogger(__name__)

Transcripts = Mapping[str, Sequence[str]]
Edit = tuple[str | None, str | None]  # reference and hypothesis; None on one side for an insertion or a deletion

MAX_CELLS = 1 << 31  # reference length times hypothesis length, at a byte each
_REPLICATES = 10_000
_INSERT, _DELETE, _PAIR = range(3)


@dataclass(frozen=True)
class ErrorRate:
    lengths: dict[str, int]  # of each reference
    edits: dict[str, list[Edit]]
    missing: int = 0  # utterances with no hypothesis
    name: str = "WER"

    @property
    def words(self) -> int:
        return sum(self.lengths.values())

    @property
    def errors(self) -> int:
        return sum(map(len, self.edits.values()))

    @property
    def percent(self) -> float:
        return 100 * self.errors / max(self.words, 1)

    @property
    def confusions(self) -> Counter[Edit]:
        return Counter(edit for edits in self.edits.values() for edit in edits)

    @property
    def kinds(self) -> dict[str, int]:
        insertions, deletions = (sum(n for edit, n in self.confusions.items() if edit[side] is None) for side in (0, 1))
        return {"insertions": insertions, "deletions": deletions, "substitutions": self.errors - insertions - deletions}

    def of(self, keys: Collection[str]) -> "ErrorRate":
        return ErrorRate(
            {key: self.lengths[key] for key in keys}, {key: self.edits[key] for key in keys}, name=self.name
        )

    def __str__(self) -> str:
        kinds = ", ".join(f"{count} {kind[:3]}" for kind, count in self.kinds.items())
        return f"%{self.name} {self.percent:.2f} [ {self.errors} / {self.words}, {kinds} ]"

    def _counts(self) -> Ints:
        return np.array([len(self.edits[key]) for key in sorted(self.lengths)])

    def _bootstrap(self, counts: Ints) -> tuple[float, float]:
        """Estimate a 95% interval of `counts` as a percentage of the words, by resampling utterances."""
        rng = np.random.default_rng(0)
        lengths = np.array([self.lengths[key] for key in sorted(self.lengths)])
        draws = (rng.integers(len(counts), size=len(counts)) for _ in range(_REPLICATES))
        low, high = np.percentile([100 * counts[i].sum() / max(lengths[i].sum(), 1) for i in draws], [2.5, 97.5])
        return float(low), float(high)

    def interval(self) -> tuple[float, float]:
        return self._bootstrap(self._counts())

    def compared_with(self, other: "ErrorRate") -> tuple[float, tuple[float, float], float]:
        """Return this rate minus the other's, its interval, and a two-sided p-value from a permutation test."""
        differences = self._counts() - other._counts()
        rng = np.random.default_rng(0)
        differing = differences[differences != 0]
        swapped: Floats = np.array([differing @ rng.choice([-1, 1], len(differing)) for _ in range(_REPLICATES)])
        p_value = (1 + np.count_nonzero(np.abs(swapped) >= abs(differences.sum()))) / (1 + _REPLICATES)
        return self.percent - other.percent, self._bootstrap(differences), float(p_value)


def error_rate(references: Transcripts, hypotheses: Transcripts, name: str = "WER") -> ErrorRate:
    """Align each hypothesis with its reference.

    A missing hypothesis counts as an empty one, so skipping an utterance never helps.
    """
    if not references.keys() & hypotheses.keys():
        raise InputError(
            f"no key matches: the references have {examples(references)}; the hypotheses, {examples(hypotheses)}"
        )
    if not any(references.values()):
        raise InputError("the references hold no words")
    if missing := [key for key in references if key not in hypotheses]:
        log.warning("%d utterances have no hypothesis, and count as deletions: %s", len(missing), examples(missing))
    if extra := [key for key in hypotheses if key not in references]:
        log.warning("%d hypotheses have no reference, and are left out: %s", len(extra), examples(extra))
    edits = {}
    for key, reference in references.items():
        with located(key):
            pairs = aligned_words(reference, hypotheses.get(key, ()))
        edits[key] = [(said, heard) for said, heard in pairs if said != heard]
    return ErrorRate({key: len(words) for key, words in references.items()}, edits, len(missing), name)


def aligned_words(reference: Sequence[str], hypothesis: Sequence[str]) -> list[Edit]:
    """Pair the words by a cheapest alignment, right ones included."""
    r = len(reference)
    h = len(hypothesis)
    if r * h > MAX_CELLS:
        raise InputError(f"{r:,} by {h:,} symbols is too long to align; the limit is {MAX_CELLS:,} pairs")
    moves = _moves(*_numbered(reference, hypothesis))
    pairs = []
    while r or h:
        move = moves[h, r]
        r = r - int(move != _INSERT)
        h = h - int(move != _DELETE)
        pairs.append((None if move == _INSERT else reference[r], None if move == _DELETE else hypothesis[h]))
    return pairs[::-1]


def word_errors(reference: Sequence[Hashable], hypothesis: Sequence[Hashable]) -> int:
    return edit_distance(*_numbered(reference, hypothesis))


def edit_distance(reference: Ints, hypothesis: Ints) -> int:
    """Count the fewest insertions, deletions and substitutions between two sequences, in linear memory."""
    return _distance(np.asarray(reference, np.int64), np.asarray(hypothesis, np.int64))


def _numbered(*sequences: Sequence[Hashable]) -> list[Ints]:
    ids: dict[Hashable, int] = {}
    return [np.array([ids.setdefault(word, len(ids)) for word in each], np.int64) for each in sequences]


@kernel
def _distance(ref: Ints, hyp: Ints) -> int:
    errors = np.arange(len(ref) + 1)  # between each prefix of the reference and the hypothesis so far
    for h in range(len(hyp)):
        diagonal = errors[0]
        errors[0] = h + 1
        for r in range(len(ref)):
            paired = diagonal + (hyp[h] != ref[r])
            diagonal = errors[r + 1]
            errors[r + 1] = min(paired, diagonal + 1, errors[r] + 1)
    return errors[-1]


@kernel
def _moves(ref: Ints, hyp: Ints) -> Ints:
    """Find the last move of the cheapest way to each pair of prefixes.

    Ties go to insertion, then deletion, as in Kaldi.
    """
    moves = np.full((len(hyp) + 1, len(ref) + 1), _DELETE, np.uint8)
    errors = np.arange(len(ref) + 1)
    for h in range(1, len(hyp) + 1):
        diagonal = errors[0]
        errors[0] = h
        moves[h, 0] = _INSERT
        for r in range(1, len(ref) + 1):
            inserted = errors[r] + 1
            deleted = errors[r - 1] + 1
            paired = diagonal + (hyp[h - 1] != ref[r - 1])
            diagonal = errors[r]
            errors[r] = min(inserted, deleted, paired)
            other_move = _DELETE if errors[r] == deleted else _PAIR
            moves[h, r] = _INSERT if errors[r] == inserted else other_move
    return moves
