"""The n-gram model of phones behind LF-MMI's denominator. It is smoothed, so it allows any transcript.

A denominator graph can have no back-off arcs, since every arc must take a frame. So after one phone, every phone has
an arc of its own. A longer history has arcs only for what was seen after it, and the choice to back off from it is
made on the way in: each arc into it has a twin, which leads to the state of its last phone alone.

The weights are Witten and Bell's: a history passes on the share of its events that were the first of their kind.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.lang import Lang
from seqtrain.kaldi.transcripts import END, START

_History = tuple[str, ...]


def phone_model(lang: Lang, transcripts: Iterable[list[str]], order: int, draws: int) -> Graph:
    """Estimate an acceptor of phones, from `draws` spoken forms of each transcript."""
    rng = np.random.default_rng(0)
    forms = (form for words in transcripts for form in _spoken_forms(lang, words, draws, rng))
    followers = _count_followers(forms, order)
    symbols = [*lang.phones, END]

    def left_over(history: _History) -> float:
        seen = followers[history]
        return len(seen) / (len(seen) + seen.total() / draws) if seen else 1.0

    def smoothed(history: _History, lower: dict[str, float]) -> dict[str, float]:
        seen = followers[history]
        share = left_over(history)
        total = max(seen.total(), 1)
        return {symbol: (1 - share) * seen[symbol] / total + share * lower[symbol] for symbol in symbols}

    unigram = smoothed((), dict.fromkeys(symbols, 1 / len(symbols)))
    probabilities: dict[_History, dict[str, float]] = {(): unigram}
    if order > 1:
        probabilities = {(last,): smoothed((last,), unigram) for last in (START, *lang.phones)}
        if lang.phone_set.has_positions:
            probabilities = _possible_in_words(probabilities, lang)
    for history, seen in followers.items():
        if len(history) > 1:
            total = seen.total()
            probabilities[history] = {symbol: count / total for symbol, count in seen.items()}

    def successors(history: _History, phone: str) -> Iterator[tuple[_History, float]]:
        longest = (*history, phone)[len(history) + 1 == order :]
        if len(longest) > 1 and longest in probabilities:
            yield longest, 1 - left_over(longest)
            yield longest[-1:], left_over(longest)
        else:
            yield longest[-1:], 1.0

    state_of = {history: state for state, history in enumerate(probabilities)}
    arcs = [
        (state_of[history], state_of[after], lang.phone_ids[phone], math.log(probability * share))
        for history, row in probabilities.items()
        for phone, probability in row.items()
        if phone != END
        for after, share in successors(history, phone)
    ]
    source, target, label, score = zip(*arcs, strict=True)
    final = [math.log(row[END]) if END in row else -math.inf for row in probabilities.values()]
    return Graph.of(0, source, target, label, label, score, final)


def _possible_in_words(bigrams: dict[_History, dict[str, float]], lang: Lang) -> dict[_History, dict[str, float]]:
    """Drop the pairs that the phones' positions rule out, which are half of all, and share out their probability."""
    spellings = [phones for variants in lang.lexicon.values() for phones in variants]
    can_start = {lang.silence, END, *(phones[0] for phones in spellings)}
    can_end = {lang.silence, START, *(phones[-1] for phones in spellings)}
    can_follow = {phone for phones in spellings for phone in phones[1:]}
    can_go_on = {phone for phones in spellings for phone in phones[:-1]}
    possible = {}
    for history, row in bigrams.items():
        (last,) = history
        allowed = {END, *(can_start if last in can_end else ()), *(can_follow if last in can_go_on else ())}
        kept = {symbol: share for symbol, share in row.items() if symbol in allowed}
        total = sum(kept.values())
        possible[history] = {symbol: share / total for symbol, share in kept.items()}
    return possible


def _count_followers(forms: Iterable[list[str]], order: int) -> dict[_History, Counter[str]]:
    """Count what follows each history, of every length below `order`."""
    ngrams = Counter[_History]()
    for form in forms:
        phones = (START, *form, END)
        ngrams.update(phones[max(0, end - order) : end] for end in range(2, len(phones) + 1))
    followers: dict[_History, Counter[str]] = defaultdict(Counter)
    for ngram, count in ngrams.items():
        for start in range(len(ngram)):
            followers[ngram[start:-1]][ngram[-1]] += count
    return followers


def _spoken_forms(lang: Lang, words: list[str], draws: int, rng: np.random.Generator) -> Iterator[list[str]]:
    """Spell the words with pronunciations and silences drawn at random.

    The first draw has no silence, and the second all.
    """
    for draw in range(draws):
        chance = (0.0, 1.0, lang.silence_probability)[min(draw, 2)] if lang.silence_probability else 0.0
        pauses = [[lang.silence] if lang.silence and pause else [] for pause in rng.random(len(words) + 1) < chance]
        phones = pauses[0]
        for word, pause in zip(words, pauses[1:], strict=True):
            phones += [*lang.lexicon[word][rng.integers(len(lang.lexicon[word]))], *pause]
        yield phones
