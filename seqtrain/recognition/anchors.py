"""Where what was heard surely agrees with the text: the longest chain of shared runs of words, in the order of both."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

RUN = 4  # words
_MOST_PLACES = 64  # that a run is tried at. A text that says one thing over and over must not take quadratic time.


def anchors(heard: Sequence[str], text: Sequence[str]) -> list[tuple[int, int]]:
    """List the places at which a shared run starts, in `heard` and in `text`. Both rise."""
    ends: list[int] = []  # by length: the earliest place in the text at which such a chain can end
    last_links: list[int] = []
    links: list[tuple[int, int, int]] = []  # the two places, and the link before
    for heard_place, text_place in _shared_runs(heard, text):
        length = bisect_left(ends, text_place)
        if ends[length : length + 1] != [text_place]:
            links.append((heard_place, text_place, last_links[length - 1] if length else -1))
            ends[length : length + 1] = [text_place]
            last_links[length : length + 1] = [len(links) - 1]

    chain = []
    link = last_links[-1] if last_links else -1
    while link >= 0:
        heard_place, text_place, link = links[link]
        chain.append((heard_place, text_place))
    return chain[::-1]


def _shared_runs(heard: Sequence[str], text: Sequence[str]) -> Iterator[tuple[int, int]]:
    """Yield the places of one heard run from the last to the first, so that a rising chain takes at most one."""
    places_of: dict[tuple[str, ...], list[int]] = {}
    for place in range(len(text) - RUN + 1):
        places_of.setdefault(tuple(text[place : place + RUN]), []).append(place)
    for place in range(len(heard) - RUN + 1):
        places = places_of.get(tuple(heard[place : place + RUN]), [])
        first = max(0, bisect_left(places, place * len(text) / len(heard)) - _MOST_PLACES // 2)
        yield from ((place, each) for each in reversed(places[first : first + _MOST_PLACES]))
