"""An n-gram model as an acceptor of words: a state for each history, with an epsilon arc on which it backs off."""

import logging
import math
from collections.abc import Iterable

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import Lang
from seqtrain.kaldi.transcripts import END
from seqtrain.kernels.arc_table import ArcColumns, add_arc, columns_of, new_table
from seqtrain.kernels.jit import kernel
from seqtrain.kernels.ngrams import EMPTY, Ngrams, first_after, useful_history
from seqtrain.lm.ngram import NgramModel
from seqtrain.lm.vocabulary import check_same_vocabulary
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import InputError, examples

log = logging.getLogger(__name__)

_LN10 = math.log(10)


def compare_vocabularies(model: NgramModel, lang: Lang) -> None:
    """Refuse an LM of another language or spelling, and warn of the words that only one of the two has."""
    words = model.words
    check_same_vocabulary("the LM", words, "the lexicon", lang.spellings)
    if missing := [word for word in words if word not in lang.spellings]:
        _check_case(model, lang, missing)
        log.warning("%d words of the LM are not in the lexicon, and are left out: %s", len(missing), examples(missing))
    if unused := [word for word in lang.spellings if word not in model.word_ids]:
        log.warning(
            "%d words of the lexicon are not in the LM, and cannot be decoded: %s", len(unused), examples(unused)
        )


def _check_case(model: NgramModel, lang: Lang, missing: list[str]) -> None:
    """Refuse an LM that has the lexicon's words, but gives most of its probability to the same in another case."""

    def probability_of(words: Iterable[str]) -> float:
        unigrams = [1 + model.word_ids[word] for word in words if word in model.word_ids]
        return float(np.sum(10.0 ** model.ngrams.probability[unigrams]))

    folded = {word.casefold() for word in lang.spellings}
    in_other_case = [word for word in missing if word.casefold() in folded]
    if probability_of(in_other_case) > probability_of(lang.spellings):
        samples = f"the LM favours {examples(in_other_case)}; the lexicon has {examples(lang.spellings)}"
        raise InputError(f"the words differ in letter case: {samples}")


def grammar(model: NgramModel, lang: Lang) -> Graph:
    """Build the acceptor, in the lexicon's word numbers. The LM's other words are left out."""
    ids = np.array([lang.word_ids.get(lang.spellings.get(word, ""), 0) for word in model.vocabulary])
    columns, final = _walk(model.ngrams, model.start, model.word_ids[END], ids)
    return Graph.of(0, *columns, final)


@kernel
def _walk(ngrams: Ngrams, start: int, end: int, ids: Ints) -> tuple[ArcColumns, Floats]:
    """Visit the histories that can be reached. Those that no n-gram follows are passed through."""
    arcs = new_table()
    histories = [start]
    state_of = np.full(len(ngrams.backoff), -1, np.int32)
    state_of[start] = 0
    final = []

    def link(source: int, ngram: int, word: int, log10: float) -> None:
        after, penalty = useful_history(ngrams, ngram)
        if state_of[after] < 0:
            state_of[after] = len(histories)
            histories.append(after)
        add_arc(arcs, source, state_of[after], word, word, (log10 + penalty) * _LN10)

    for state, history in enumerate(histories):  # grows as it is read
        final.append(-math.inf)
        if history != EMPTY:
            link(state, ngrams.shorter[history], 0, ngrams.backoff[history])
        for ngram in range(first_after(ngrams, history, 0), first_after(ngrams, history, ngrams.num_words)):
            word = ngrams.key[ngram] % ngrams.num_words
            if word == end:
                final[state] = ngrams.probability[ngram] * _LN10
            elif ids[word]:
                link(state, ngram, ids[word], ngrams.probability[ngram])
    return columns_of(arcs), np.array(final)
