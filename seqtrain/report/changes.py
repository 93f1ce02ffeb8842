"""What changed between two runs on one test set."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

from seqtrain.decoding.error_rate import aligned_words
from seqtrain.report.run import Decoding, Run

_UTTERANCES = 5  # that gained most, and as many that lost most
_MAX_COLUMNS = 300
_SIGNIFICANCE = 0.05


class Column(NamedTuple):
    """None stands for no word."""

    reference: str | None
    before: str | None
    after: str | None


class ChangedUtterance(NamedTuple):
    key: str
    errors_before: int
    errors_after: int
    columns: list[Column]
    is_cut: bool


class Change(NamedTuple):
    baseline: Run
    before: Decoding
    run: Run
    after: Decoding
    difference: float  # of the two error rates, in points
    interval: tuple[float, float]
    p_value: float
    better: int  # utterances
    worse: int
    utterances: list[ChangedUtterance]

    @property
    def verdict(self) -> str:
        low, high = self.interval
        if low <= 0 <= high or self.p_value >= _SIGNIFICANCE:
            return "no difference shown"
        return "better" if self.difference < 0 else "worse"


def changes(runs: Sequence[Run]) -> Iterator[Change]:
    """Compare each decoding with the first run's on the same transcripts, and of several with its namesake."""
    for number, run in enumerate(runs):
        for after in run.decodings:
            for baseline in runs[:number]:
                if alike := [each for each in baseline.decodings if each.references == after.references]:
                    before = next((each for each in alike if each.folder == after.folder), alike[0])
                    yield _change(baseline, before, run, after)
                    break


def _change(baseline: Run, before: Decoding, run: Run, after: Decoding) -> Change:
    growth = {key: len(edits) - len(before.rate.edits[key]) for key, edits in sorted(after.rate.edits.items())}
    better = sorted((key for key in growth if growth[key] < 0), key=lambda key: growth[key])
    worse = sorted((key for key in growth if growth[key] > 0), key=lambda key: -growth[key])
    shown = [_utterance(key, before, after) for key in better[:_UTTERANCES] + worse[:_UTTERANCES]]
    return Change(baseline, before, run, after, *after.rate.compared_with(before.rate), len(better), len(worse), shown)


def _utterance(key: str, before: Decoding, after: Decoding) -> ChangedUtterance:
    columns = aligned_columns(after.references[key], before.hypotheses.get(key, ()), after.hypotheses.get(key, ()))
    errors = len(before.rate.edits[key]), len(after.rate.edits[key])
    return ChangedUtterance(key, *errors, columns[:_MAX_COLUMNS], len(columns) > _MAX_COLUMNS)


def aligned_columns(reference: Sequence[str], before: Sequence[str], after: Sequence[str]) -> list[Column]:
    """Align both hypotheses with the reference. Their insertions at one place share columns."""
    columns = []
    sides = _by_reference_word(reference, before), _by_reference_word(reference, after)
    for word, (old_insertions, old), (new_insertions, new) in zip([*reference, None], *sides, strict=True):
        columns += [Column(None, *inserted) for inserted in zip_longest(old_insertions, new_insertions)]
        if word is not None:
            columns.append(Column(word, old, new))
    return columns


def _by_reference_word(reference: Sequence[str], hypothesis: Sequence[str]) -> Iterator[tuple[list[str], str | None]]:
    """Yield the insertions before each word, and what it was heard as. The last insertions come with no word."""
    insertions: list[str] = []
    for said, heard in aligned_words(reference, hypothesis):
        if said is None:
            insertions.append(str(heard))
        else:
            yield insertions, heard
            insertions = []
    yield insertions, None
