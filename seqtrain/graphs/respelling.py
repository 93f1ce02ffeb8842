"""Writing letters, or espeak-ng's phones, in the phones of a lexicon, as the words that it has show.

Each symbol stands for none, one or two of those phones. EM finds which, and a symbol then takes what it most often
stood for between the same neighbours.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

Spelling = tuple[str, ...]
_Link = tuple[str, Spelling]  # a symbol, and the phones that it stands for

_ROUNDS = 3
_FIRST_WEIGHTS = 0.05, 1.0, 0.05  # by the number of phones
_CONTEXTS = (2, 2), (1, 2), (1, 1), (0, 1), (1, 0), (0, 0)  # symbols to the left and to the right, widest first


class Respeller:
    def __init__(self, examples: Sequence[tuple[Spelling, Spelling]]) -> None:
        """Learn from pairs of symbols and phones."""
        usable = [(symbols, phones) for symbols, phones in examples if len(phones) <= 2 * len(symbols)]
        weights: Mapping[_Link, float] | None = None
        for _ in range(_ROUNDS):
            counts = Counter[_Link]()
            for symbols, phones in usable:
                for place, start, stop, posterior in _links(symbols, phones, weights):
                    counts[symbols[place], phones[start:stop]] += posterior  # type: ignore[assignment]
            weights = _shares(counts)

        self._choices: dict[object, Counter[Spelling]] = defaultdict(Counter)
        for symbols, phones in usable:
            for place, start, stop, posterior in _links(symbols, phones, weights):
                for context in _contexts(symbols, place) if posterior > 0.5 else ():
                    self._choices[context][phones[start:stop]] += 1

    def __call__(self, symbols: Spelling) -> Spelling:
        """A symbol that no example has stays as it is."""
        phones: list[str] = []
        for place, symbol in enumerate(symbols):
            seen = next(filter(None, map(self._choices.get, _contexts(symbols, place))), None)
            phones += seen.most_common(1)[0][0] if seen else [symbol]
        return tuple(phones) or symbols


def _contexts(symbols: Spelling, place: int) -> list[tuple[Spelling, Spelling]]:
    padded = ("", "", *symbols, "", "")
    own = place + 2
    return [(padded[own - left : own], padded[own : own + 1 + right]) for left, right in _CONTEXTS]


def _shares(counts: Counter[_Link]) -> dict[_Link, float]:
    totals = Counter[str]()
    for (symbol, _), count in counts.items():
        totals[symbol] += count
    return {link: count / totals[link[0]] for link, count in counts.items() if count}


def _links(
    symbols: Spelling, phones: Spelling, weights: Mapping[_Link, float] | None
) -> Iterator[tuple[int, int, int, float]]:
    """Yield each symbol's place, with each stretch of phones that it may stand for, and the posterior of that."""
    arcs = [
        (
            place,
            start,
            stop,
            _FIRST_WEIGHTS[stop - start] if weights is None else weights.get((symbol, phones[start:stop]), 0.0),
        )
        for place, symbol in enumerate(symbols)
        for start in range(min(2 * place, len(phones)) + 1)
        for stop in range(start, min(start + 2, len(phones)) + 1)
    ]
    alpha = defaultdict(float, {(0, 0): 1.0})
    beta = defaultdict(float, {(len(symbols), len(phones)): 1.0})
    for place, start, stop, weight in arcs:
        alpha[place + 1, stop] += alpha[place, start] * weight
    for place, start, stop, weight in reversed(arcs):
        beta[place, start] += weight * beta[place + 1, stop]
    if total := beta[0, 0]:
        for place, start, stop, weight in arcs:
            yield place, start, stop, alpha[place, start] * weight * beta[place + 1, stop] / total
