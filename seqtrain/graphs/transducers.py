"""The lexicon as a transducer."""

import math
from collections import Counter

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import Lang
from seqtrain.graphs.phone_set import SPACE

_Arc = tuple[int, int, int, int, float]  # source, target, phone, word, score
_START, _BETWEEN_WORDS, _BEFORE_SILENCE, _AFTER_SILENCE = range(4)


def _graph(arcs: list[_Arc], final: list[float]) -> Graph:
    source, target, label, word, score = zip(*arcs, strict=True)
    return Graph.of(0, source, target, label, word, score, final)


def lexicon_transducer(lang: Lang, disambiguate: bool) -> Graph:
    """Build a transducer from phones to words.

    With `disambiguate` it can be determinised with an LM, thanks to labels past the phones.
    """
    backoff_label, silence_label, first_mark = (len(lang.phones) + i for i in (1, 2, 3))
    if lang.silence == SPACE:  # characters have one between every two words, and none at the ends
        entrances = [(_BETWEEN_WORDS, 0.0)]
        exits = [(_BEFORE_SILENCE, 0.0)]
        finals = [_START, _BEFORE_SILENCE]
    else:
        p = lang.silence_probability if lang.silence else 0.0
        entrances = exits = [(_BETWEEN_WORDS, math.log(1 - p)), *([(_BEFORE_SILENCE, math.log(p))] if p else [])]
        finals = [_BETWEEN_WORDS]

    arcs: list[_Arc] = [(_START, state, 0, 0, score) for state, score in entrances]
    if lang.silence:
        arcs.append((_BEFORE_SILENCE, _AFTER_SILENCE, lang.phone_ids[lang.silence], 0, 0))
        arcs.append((_AFTER_SILENCE, _BETWEEN_WORDS, silence_label * disambiguate, 0, 0))
    if disambiguate:
        arcs += [(state, state, backoff_label, len(lang.lexicon) + 1, 0) for state in {_BETWEEN_WORDS, *finals}]

    # A pronunciation that two words share, or that starts another, ends in a label of its own.
    entries = [(word, each) for word, variants in lang.lexicon.items() for each in variants]
    prefixes = Counter(phones[:end] for _, phones in entries for end in range(1, len(phones) + 1))
    marked = Counter[tuple[str, ...]]()
    states = _AFTER_SILENCE + 1
    for word, phones in entries:
        labels = [lang.phone_ids[phone] for phone in phones]
        if disambiguate and prefixes[phones] > 1:
            labels.append(first_mark + marked[phones])
            marked[phones] += 1
        state = _BETWEEN_WORDS
        output = lang.word_ids[word]
        for label in labels[:-1]:
            arcs.append((state, states, label, output, 0))
            state = states
            output = 0
            states += 1
        arcs += [(state, target, labels[-1], output, score) for target, score in exits]
    return _graph(arcs, [0 if state in finals else -math.inf for state in range(states)])
