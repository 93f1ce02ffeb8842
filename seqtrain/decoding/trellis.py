"""The links between the tokens of one search. Dead ones are dropped as it goes, and settled ones are handed on.

So the memory follows the paths that are still in doubt, and not the length of the audio.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from seqtrain.decoding.search_graph import SearchGraph
from seqtrain.decoding.token_passing import LINK, NO_FRAME, Position, Pruning, Room, Tokens, advance
from seqtrain.kernels.jit import inline, kernel
from seqtrain.runtime.threads import stop_if_unwanted
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

MAX_LINKS = 50_000_000  # that are in doubt at once

PIECES_IN_DOUBT = 8  # after so many, a search settles the older half

_FIRST_ROOM = 1 << 12  # moves in a frame
_ROOMS_OF_LINKS = 8
_FRAMES_AT_ONCE = 256  # Ctrl-C acts only between kernels
_SLACK = 1e-4  # for the rounding of scores


class Piece(NamedTuple):
    """A stretch of the search. Every path goes through its first token, and through one of its `ends`."""

    links: np.ndarray
    ends: np.ndarray  # tokens, the best first
    ending: Floats  # the score of stopping at each

    def best_arcs(self) -> np.ndarray:
        """List the graph's arcs on its best path."""
        return _best_arcs(self.links, int(self.ends[0]))


class Trellis:
    """No piece but the last is under `shortest_piece` frames. With 0, each is as short as it can be."""

    def __init__(self, graph: SearchGraph, pruning: Pruning, shortest_piece: int) -> None:
        self.score = -math.inf  # of the best path, once the search is over
        self.is_final = False
        self._graph = graph
        self._pruning = pruning
        self._shortest_piece = shortest_piece
        self._patience = PIECES_IN_DOUBT * shortest_piece or math.inf
        self._cut_at = 0
        self._step = min(_FRAMES_AT_ONCE, shortest_piece) or _FRAMES_AT_ONCE
        self._beam = pruning.lattice_beam and pruning.lattice_beam + _SLACK
        self._room = Room.of(len(graph.final), _FIRST_ROOM)
        self._tokens = Tokens.empty(_FIRST_ROOM)
        self._links = np.empty(_ROOMS_OF_LINKS * _FIRST_ROOM, LINK)
        self._at = Position(NO_FRAME, 0, 0, 1)

    def __copy__(self) -> "Trellis":
        """The copy goes on by itself, but not at the same time, since both work in one room."""
        twin = object.__new__(Trellis)
        vars(twin).update(vars(self), _tokens=deepcopy(self._tokens), _links=self._links[: self._at.links].copy())
        return twin

    def search(self, scores: Floats, scale: float, is_end: bool = True) -> Iterator[Piece | Skip]:
        """Search the next frames, and yield the pieces that are settled. A Skip ends them."""
        first = max(0, self._at.frame)
        frames = first + len(scores)
        while self._at.frame < frames:
            stop_if_unwanted()
            self._advance(scores[max(0, self._at.frame - first) :], scale, is_end)
            if self._at.tokens == 0:
                yield Skip("no path", f"the graph has none of {frames} frames")
                return
            if is_end and self._at.frame == frames:
                yield self._last_piece()
                return
            may_cut = self._at.frame % self._step == 0  # so the pieces do not depend on how the scores arrive
            if may_cut and self._at.frame > self._cut_at + self._patience:
                at = self._at
                _narrow(
                    self._links[: at.links],
                    at.first_token,
                    self._tokens.score[: at.tokens],
                    (self._cut_at + at.frame) // 2,
                )
            self._prune(np.zeros(self._at.tokens, np.float32))
            if self._at.links > MAX_LINKS:
                yield Skip("too long to search", f"over {MAX_LINKS:,} steps are in doubt at once; cut it into segments")
                return
            cut = _last_bottleneck(self._links[: self._at.links]) if may_cut else 0
            if cut and self._links[cut]["frame"] >= self._cut_at + self._shortest_piece:
                self._cut_at = self._links[cut]["frame"]
                yield self._take(cut)

    def _advance(self, scores: Floats, scale: float, is_end: bool) -> None:
        at = self._at
        size = 2 * at.links + _ROOMS_OF_LINKS * len(self._room.moves)  # twice, so that pruning stays linear
        if len(self._links) < size:
            self._links = _grown(self._links[: at.links], size + size // 4)
        stop = min(self._step - at.frame % self._step, len(scores)) if at.frame != NO_FRAME else 0
        x = np.ascontiguousarray(scores[:stop] * scale if stop else np.zeros((1, 1)), np.float32)
        work = self._room, self._tokens, self._links
        self._at = Position(*advance(self._graph.arcs, x, is_end and stop == len(scores), self._pruning, *work, at))
        if self._at.frame == at.frame:
            self._room = Room.of(len(self._graph.final), 2 * len(self._room.moves))
            self._tokens = Tokens(*(_grown(each, len(self._room.reached)) for each in self._tokens))

    def _prune(self, deficits: Floats) -> None:
        at = self._at
        links, tokens = _prune(self._links[: at.links], at.first_token, deficits, float(self._beam))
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
        deficits = np.full(count, np.inf, np.float32)
        deficits[ends] = self.score - totals[ends]
        self._prune(deficits)
        return Piece(self._links[: self._at.links], self._at.first_token + ends, ending[ends])


def _grown(array: np.ndarray, size: int) -> np.ndarray:
    larger = np.empty(size, array.dtype)
    larger[: len(array)] = array
    return larger


@inline
def _relax(links: np.ndarray, i: int, deficit: Floats) -> bool:
    through = links[i].deficit + deficit[links[i].target]
    if through < deficit[links[i].source]:
        deficit[links[i].source] = through
        return True
    return False


@kernel
def _prune(links: np.ndarray, first_token: int, last_deficits: Floats, beam: float) -> tuple[int, int]:
    """Keep the links of paths that are within the beam of the best path to one of the current tokens.

    The earlier tokens that are left get new numbers, and the current ones follow them. Count the links, and those.
    """
    deficit = np.full(first_token + len(last_deficits), np.inf, np.float32)
    for slot in range(len(last_deficits)):
        deficit[first_token + slot] = last_deficits[slot]
    end = len(links)
    while end:
        if links[end - 1].frame != NO_FRAME:
            end -= 1
            _relax(links, end, deficit)
            continue
        changed = True
        start = end
        while changed:  # a frame's epsilon links are in no order, so repeat until they settle
            changed = False
            start = end
            while start and links[start - 1].frame == NO_FRAME:
                start -= 1
                changed |= _relax(links, start, deficit)
        end = start

    number = np.empty(len(deficit), np.uint32)
    alive = 0
    for token in range(len(deficit)):
        number[token] = alive
        alive += deficit[token] <= beam or token >= first_token
    kept = 0
    for i in range(len(links)):
        if links[i].deficit + deficit[links[i].target] <= beam:
            links[kept] = links[i]
            links[kept].source = number[links[kept].source]
            links[kept].target = number[links[kept].target]
            kept += 1
    return kept, alive - len(last_deficits)


@kernel
def _narrow(links: np.ndarray, first_token: int, scores: Floats, frame: int) -> None:
    """Rule out what leaves this frame from another token than the best path does. Mostly that is only rivals."""
    through = first_token + np.argmax(scores)
    for link in links[::-1]:
        if link.target == through and link.deficit == 0:
            through = link.source
            if link.frame == frame:
                break
    is_lost = np.zeros(first_token + len(scores), np.bool_)
    for link in links:
        if is_lost[link.source] or (link.frame == frame and link.source != through):
            is_lost[link.target] |= link.deficit == 0
            link.deficit = np.inf
    for link in links:
        if is_lost[link.source] or is_lost[link.target]:
            link.deficit = np.inf
    scores[is_lost[first_token:]] = -np.inf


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
def _best_arcs(links: np.ndarray, end: int) -> np.ndarray:
    tokens = end + 1
    for link in links:
        tokens = max(tokens, link.target + 1)
    way_in = np.full(tokens, -1, np.int32)
    for i in range(len(links)):
        if links[i].deficit == 0:
            way_in[links[i].target] = i
    arcs = []
    while way_in[end] >= 0:
        arcs.append(links[way_in[end]].arc)
        end = links[way_in[end]].source
    return np.array(arcs[::-1], np.uint32)
