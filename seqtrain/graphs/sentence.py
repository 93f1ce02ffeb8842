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

    def around_pause(state: int, is_between_words: bool) -> list[_Way]:
        is_separator = lang.silence == SPACE
        chance = lang.silence_probability if lang.silence else 0.0
        if chance == 0 and not is_separator:
            return [(state, 0.0)]
        after = new_state()
        pause = lang.phone_ids[str(lang.silence)]
        if is_separator:  # at least one between two words, and any number at the ends
            arcs.extend((source, after, pause, 0, 0.0) for source in (state, after))
            return [(after, 0.0)] if is_between_words else [(state, 0.0), (after, 0.0)]
        arcs.append((state, after, pause, 0, math.log(chance)))
        return [(state, math.log(1 - chance)), (after, 0.0)]

    ways_in = around_pause(0, is_between_words=False)
    for place, word in enumerate(words, 1):
        end = new_state()
        for phones in lang.lexicon[word]:
            targets = [*(new_state() for _ in phones[1:]), end]
            first, *others = (lang.phone_ids[phone] for phone in phones)
            arcs += [(source, targets[0], first, lang.word_ids[word], score) for source, score in ways_in]
            arcs += [(targets[i], targets[i + 1], phone, 0, 0.0) for i, phone in enumerate(others)]
        ways_in = around_pause(end, is_between_words=place < len(words))

    final = [-math.inf] * states
    for state, score in ways_in:
        final[state] = score
    source, target, label, output, scores = zip(*arcs, strict=True) if arcs else [()] * 5
    return Graph.of(0, source, target, label, output, scores, final)
