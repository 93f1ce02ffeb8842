"""The links between the tokens of one search. Dead ones are dropped as it goes, and settled ones are handed on.

So the memory follows the paths that are still in doubt, and not the length of the audio.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from seqtrain.decoding.search_graph import SearchGraph
from seqtrain.decoding.token_passing import LINK, NO_FRAME, Progress, Pruning, Room, Tokens, advance
from seqtrain.kernels.jit import inline, kernel
from seqtrain.runtime.threads import stop_if_unwanted
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

MAX_LINKS = 50_000_000  # that are in doubt at once

_FIRST_ROOM = 1 << 12  # moves in a frame
_ROOMS_OF_LINKS = 8
_FRAMES_AT_ONCE = 256  # Ctrl-C acts only between kernels
_SLACK = 1e-4  # for the rounding of regrets


class Piece(NamedTuple):
    """A stretch of the search. Every path goes through its first token, and through one of its `ends`."""

    links: np.ndarray
    ends: np.ndarray  # tokens, the best first
    ending: Floats  # the score of stopping at each


class Trellis:
    def __init__(self, graph: SearchGraph, pruning: Pruning) -> None:
        self.score = -math.inf  # of the best path, once the search is over
        self.is_final = False
        self._graph = graph
        self._pruning = pruning
        self._beam = pruning.lattice_beam and pruning.lattice_beam + _SLACK
        self._room = Room.of(len(graph.final), _FIRST_ROOM)
        self._tokens = Tokens.empty(_FIRST_ROOM)
        self._links = np.empty(_ROOMS_OF_LINKS * _FIRST_ROOM, LINK)
        self._at = Progress(NO_FRAME, 0, 0, 1)

    def search(self, scores: Floats, scale: float, shortest_piece: int) -> Iterator[Piece | Skip]:
        """Search all frames, and yield the pieces in order. A Skip ends them."""
        frames = len(scores)
        cut_at = 0
        while self._at.frame < frames:
            stop_if_unwanted()
            self._advance(scores, scale)
            if self._at.tokens == 0:
                yield Skip("no path", f"the graph has none of {frames} frames")
                return
            if self._at.frame == frames:
                break
            self._prune(np.zeros(self._at.tokens, np.float32))
            if self._at.links > MAX_LINKS:
                yield Skip("too long to search", f"over {MAX_LINKS:,} steps are in doubt at once; cut it into segments")
                return
            cut = _last_bottleneck(self._links[: self._at.links])
            if cut and self._links[cut]["frame"] >= cut_at + shortest_piece:
                cut_at = self._links[cut]["frame"]
                yield self._take(cut)
        yield self._last_piece()

    def _advance(self, scores: Floats, scale: float) -> None:
        at = self._at
        size = 2 * at.links + _ROOMS_OF_LINKS * len(self._room.moves)  # twice, so that pruning stays linear
        if len(self._links) < size:
            self._links = _grown(self._links[: at.links], size + size // 4)
        stop = min(at.frame + _FRAMES_AT_ONCE, len(scores)) if at.frame != NO_FRAME else 0
        x = scores[at.frame : stop] * scale if stop else np.zeros((1, 1))
        x = np.ascontiguousarray(x, np.float32)
        work = self._room, self._tokens, self._links
        self._at = Progress(*advance(self._graph.arcs, x, stop == len(scores), self._pruning, *work, at))
        if self._at.frame == at.frame:
            self._room = Room.of(len(self._graph.final), 2 * len(self._room.moves))
            self._tokens = Tokens(*(_grown(each, len(self._room.reached)) for each in self._tokens))

    def _prune(self, regrets: Floats) -> None:
        at = self._at
        links, tokens = _prune(self._links[: at.links], at.first_token, regrets, float(self._beam))
        self._at = at._replace(links=links, first_token=tokens)

    def _take(self, count: int) -> Piece:
        piece = Piece(self._links[:count].copy(), self._links["source"][[count]], np.zeros(1))
        left = self._at.links - count
        self._links[:left] = self._links[count : self._at.links]
        self._at = self._at._replace(links=left)
        return piece

    def _last_piece(self) -> Piece:
        count = self._at.tokens
        ending = self._graph.final[self._tokens.state[:count]]
        self.is_final = bool(ending.max() > -math.inf)
        if not self.is_final:
            ending = np.zeros(count)
        totals = self._tokens.score[:count] + ending
        self.score = float(totals.max())
        ranked = np.argsort(-totals, kind="stable")
        ends = ranked[: np.count_nonzero(totals >= self.score - self._beam) if self._beam else 1]
        regrets = np.full(count, np.inf, np.float32)
        regrets[ends] = self.score - totals[ends]
        self._prune(regrets)
        return Piece(self._links[: self._at.links], self._at.first_token + ends, ending[ends])


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


@inline
def _relax(links: np.ndarray, i: int, regret: Floats) -> bool:
    through = links[i].regret + regret[links[i].target]
    if through < regret[links[i].source]:
        regret[links[i].source] = through
        return True
    return False


@kernel
def _prune(links: np.ndarray, first_token: int, last_regrets: Floats, beam: float) -> tuple[int, int]:
    """Keep the links of paths that are within the beam of the best path to one of the current tokens.

    The earlier tokens that are left get new numbers, and the current ones follow them. Count the links, and those.
    """
    regret = np.full(first_token + len(last_regrets), np.inf, np.float32)
    for slot in range(len(last_regrets)):
        regret[first_token + slot] = last_regrets[slot]
    end = len(links)
    while end:
        if links[end - 1].frame != NO_FRAME:
            end -= 1
            _relax(links, end, regret)
            continue
        changed = True
        start = end
        while changed:  # a frame's epsilon links are in no order, so repeat until they settle
            changed = False
            start = end
            while start and links[start - 1].frame == NO_FRAME:
                start -= 1
                changed |= _relax(links, start, regret)
        end = start

    number = np.empty(len(regret), np.uint32)
    alive = 0
    for token in range(len(regret)):
        number[token] = alive
        alive += regret[token] <= beam or token >= first_token
    kept = 0
    for i in range(len(links)):
        if links[i].regret + regret[links[i].target] <= beam:
            links[kept] = links[i]
            links[kept].source = number[links[kept].source]
            links[kept].target = number[links[kept].target]
            kept += 1
    return kept, alive - len(last_regrets)


@kernel
def _last_bottleneck(links: np.ndarray) -> int:
    """Find the first link of the last frame whose links all leave one token, or else 0."""
    end = len(links)
    while end:
        last = links[end - 1]
        is_narrow = last.frame != NO_FRAME
        while end and links[end - 1].frame == last.frame:
            end -= 1
            is_narrow &= links[end].source == last.source
        if is_narrow:
            return end
    return 0


@kernel
def best_arcs(links: np.ndarray, end: int) -> np.ndarray:
    """List the graph's arcs on the best path through a piece, up to the token `end`."""
    tokens = end + 1
    for link in links:
        tokens = max(tokens, link.target + 1)
    way_in = np.full(tokens, -1, np.int32)
    for i in range(len(links)):
        if links[i].regret == 0:
            way_in[links[i].target] = i
    arcs = []
    while way_in[end] >= 0:
        arcs.append(links[way_in[end]].arc)
        end = links[way_in[end]].source
    return np.array(arcs[::-1], np.uint32)
