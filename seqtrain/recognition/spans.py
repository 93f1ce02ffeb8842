"""Searching a long recording a span at a time. Each span starts in the longest pause near the end of the one before."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from seqtrain.recognition.words import Found
from seqtrain.util.arrays import Floats

Search: TypeAlias = Callable[[Floats], list[Found]]  # of [T, V] log-likelihoods

_SPAN_SECONDS = 55
_UNSETTLED_SECONDS = 2  # at a span's end, where the search must guess how the speech goes on


def in_spans(search: Search, pieces: Iterable[Floats], frame_seconds: float) -> Iterator[Found]:
    waiting = None
    offset = 0
    for piece in pieces:
        if waiting is not None and len(waiting) * frame_seconds >= _SPAN_SECONDS:
            words = search(waiting)
            cut = best_cut(words, 2 * len(waiting) // 3, len(waiting) - round(_UNSETTLED_SECONDS / frame_seconds))
            yield from (word.shifted(offset) for word in words if word.end <= cut)
            waiting = waiting[cut:]
            offset += cut
        waiting = piece if waiting is None else np.concatenate([waiting, piece])
    if waiting is not None:
        yield from (word.shifted(offset) for word in search(waiting))


def best_cut(words: Sequence[Found], earliest: int, latest: int) -> int:
    """Find the middle of the longest pause between these two frames."""
    starts = [earliest, *(max(earliest, word.end) for word in words)]
    ends = [*(min(latest, word.start) for word in words), latest]
    start, end = max(zip(starts, ends, strict=True), key=lambda pause: pause[1] - pause[0])
    return (start + end) // 2 if start <= end else latest
