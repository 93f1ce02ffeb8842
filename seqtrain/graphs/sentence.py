"""One transcript as a transducer from phones to words, with no epsilon arcs."""

import math
from collections.abc import Sequence

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.phone_set import SPACE

_Way = tuple[int, float]  # a state, and the score of going on from there


def sentence_graph(lang: Lang, words: Sequence[str]) -> Graph:
    """Allow each word's pronunciations, and the pauses around them. A word's label is on its first phone."""
    arcs: list[tuple[int, int, int, int, float]] = []  # source, target, phone, word, score
    states = 1

    def new_state() -> int:
        nonlocal states
        states += 1
        return states - 1

    def around_pause(state: int, chance: float) -> list[_Way]:
        ways = [(state, math.log(1 - chance))] if chance < 1 else []
        if chance > 0:
            ways.append((new_state(), 0.0))
            arcs.append((state, ways[-1][0], lang.phone_ids[str(lang.silence)], 0, math.log(chance)))
        return ways

    between = at_the_ends = lang.silence_probability if lang.silence else 0.0
    if lang.silence == SPACE:  # characters have one between every two words, and none at the ends
        between = 1.0
        at_the_ends = 0.0

    ways_in = around_pause(0, at_the_ends)
    for place, word in enumerate(words, 1):
        end = new_state()
        for phones in lang.lexicon[word]:
            targets = [*(new_state() for _ in phones[1:]), end]
            first, *others = (lang.phone_ids[phone] for phone in phones)
            arcs += [(source, targets[0], first, lang.word_ids[word], score) for source, score in ways_in]
            arcs += [(targets[i], targets[i + 1], phone, 0, 0.0) for i, phone in enumerate(others)]
        ways_in = around_pause(end, between if place < len(words) else at_the_ends)

    final = [-math.inf] * states
    for state, score in ways_in:
        final[state] = score
    source, target, label, output, scores = zip(*arcs, strict=True) if arcs else [()] * 5
    return Graph.of(0, source, target, label, output, scores, final)
