"""The kernels of the beam search. A token is the best path into one state of the graph at one time.

A frame's work follows its tokens, and never the size of the graph:

1. The tokens within the cutoff propose a move along each of their arcs. That loop has no branch on the scores.
2. The moves near the best one make the next tokens, which then move along epsilon arcs.
3. Each token's best move is recorded as a link, and for a lattice so are its rivals.
"""

import math
from typing import NamedTuple

import numpy as np

from seqtrain.decoding.search_graph import Arcs
from seqtrain.kernels.jit import helper, inline, kernel, loop_kernel
from seqtrain.kernels.vector import prefetch
from seqtrain.util.arrays import Floats, Ints

NO_FRAME = -1  # of a link along an epsilon arc, and of the step into the start state

# The deficit is how much worse a link is than the best one into its target. It is zero for that one alone.
LINK = np.dtype(
    [("source", np.uint32), ("target", np.uint32), ("arc", np.uint32), ("frame", np.int32), ("deficit", np.float32)],
    align=True,
)
_MOVE = np.dtype([("score", np.float64), ("source", np.uint32), ("arc", np.uint32)], align=True)

_FULL = -1
_AHEAD = 12  # steps of a loop, in which memory can arrive
_BEAM_MARGIN = 0.5  # as in Kaldi
_LEAST_DEFICIT = 1e-30


class Pruning(NamedTuple):
    beam: float
    min_active: int  # tokens that survive at each time, whatever the beam
    max_active: int
    lattice_beam: float  # 0 keeps no rivals


class Tokens(NamedTuple):
    state: Ints
    score: Floats

    @classmethod
    def empty(cls, size: int) -> "Tokens":
        return cls(np.zeros(size + _AHEAD, np.uint32), np.zeros(size + _AHEAD))


class Room(NamedTuple):
    """What one frame works in."""

    slot_of: Ints  # by state: its new token's place, plus one. It is all zeros between frames.
    moves: np.ndarray
    reached: Ints  # by move: first the state, and then its token's place
    new: Tokens
    best_move: Ints  # by new token
    waiting: Ints  # new tokens

    @classmethod
    def of(cls, states: int, size: int) -> "Room":
        reached, best_move, waiting = np.zeros((3, size + _AHEAD), np.uint32)
        return cls(np.zeros(states, np.uint32), np.empty(size, _MOVE), reached, Tokens.empty(size), best_move, waiting)


class Position(NamedTuple):
    frame: int  # the next one
    links: int
    first_token: int  # the number of the first of the current tokens
    tokens: int


@kernel
def advance(
    arcs: Arcs, x: Floats, is_end: bool, pruning: Pruning, room: Room, tokens: Tokens, links: np.ndarray, at: Position
) -> tuple[int, int, int, int]:
    """Pass the tokens through the frames of `x`, and stop early if the room or the links are too small for one.

    `x` holds scaled scores from the frame `at.frame` on. Its row for NO_FRAME is not read.
    """
    for row in range(len(x)):
        if at.links + len(room.moves) > len(links):
            break
        cutoff, beam = _cutoff(tokens.score[: at.tokens], pruning)
        if is_end and row == len(x) - 1:
            beam = math.inf  # or no final state might be left
        if at.frame == NO_FRAME:
            emitting, floor = _propose_start(arcs, room)
        else:
            emitting, floor = _propose(arcs, x[row], tokens, at.tokens, cutoff, beam, room)
        if emitting == _FULL:
            break
        emitting, count = _make_tokens(room, emitting, floor)
        moves, count = _follow_epsilons(arcs, room, emitting, count, floor)
        for slot in range(count):
            room.slot_of[room.new.state[slot]] = 0
        if moves == _FULL:
            break
        linked = _record(arcs, room, emitting, moves, pruning.lattice_beam, links, at)
        for slot in range(count):
            tokens.state[slot] = room.new.state[slot]
            tokens.score[slot] = room.new.score[slot]
        at = Position(at.frame + 1, linked, at.first_token + at.tokens, count)
    return at.frame, at.links, at.first_token, at.tokens


@loop_kernel
def _count_from(scores: Floats, cutoff: float) -> int:
    kept = 0
    for i in range(len(scores)):
        kept += scores[i] >= cutoff
    return kept


@helper
def _cutoff(scores: Floats, pruning: Pruning) -> tuple[float, float]:
    """Find the lowest score that survives: by the beam, unless that keeps too many tokens or too few.

    Also return the beam that this comes to, which bounds the next moves.
    """
    if len(scores) <= min(pruning.min_active, pruning.max_active):
        return -math.inf, math.inf
    best = -math.inf
    low = math.inf
    for i in range(len(scores)):
        best = scores[i] if scores[i] > best else best
        low = scores[i] if scores[i] < low else low
    in_beam = _count_from(scores, best - pruning.beam)
    wanted = min(max(in_beam, pruning.min_active), pruning.max_active)
    if wanted == in_beam:
        return best - pruning.beam, pruning.beam
    high = best
    for _ in range(30):
        middle = (low + high) / 2
        kept = _count_from(scores, middle)
        low, high = (middle, high) if kept >= wanted else (low, middle)
        if kept == wanted:
            break
    return low, best - low + _BEAM_MARGIN


@inline
def _propose_start(arcs: Arcs, room: Room) -> tuple[int, float]:
    move = room.moves[0]
    move.score = 0.0
    move.source = 0
    move.arc = len(arcs.table) - 1
    room.reached[0] = arcs.table[-1].target
    return 1, -math.inf


@helper
def _propose(
    arcs: Arcs, x: Floats, tokens: Tokens, count: int, cutoff: float, beam: float, room: Room
) -> tuple[int, float]:
    """List the moves that take a frame. Return their number, and the score below which none is worth a token."""
    first, table = arcs
    moves = room.moves
    reached = room.reached
    survivors = room.waiting
    alive = 0
    for slot in range(count):
        survivors[np.uint64(alive)] = slot
        alive += tokens.score[slot] >= cutoff
    survivors[alive : alive + _AHEAD] = 0

    best = -math.inf
    found = 0
    for i in range(alive):
        prefetch(table, first[2 * tokens.state[survivors[i + _AHEAD]] + 1])
        slot = survivors[i]
        run = 2 * tokens.state[slot] + 1
        if found + (np.int64(first[run + 1]) - first[run]) > len(moves):
            return _FULL, 0.0
        floor = best - beam
        before = tokens.score[slot]
        for a in range(first[run], first[run + 1]):
            score = before + table[a].score + x[table[a].column]
            move = moves[np.uint64(found)]
            move.score = score
            move.source = slot
            move.arc = a
            reached[np.uint64(found)] = table[a].target
            found += score > floor
            best = score if score > best else best
    return found, best - beam


@helper
def _make_tokens(room: Room, proposed: int, floor: float) -> tuple[int, int]:
    """Keep the moves above the floor, and give each state that they reach a token. Count both."""
    moves = room.moves
    reached = room.reached
    slot_of = room.slot_of
    state_of, score_of = room.new
    best_move = room.best_move
    kept = 0
    for m in range(proposed):
        is_kept = moves[m].score > floor
        moves[np.uint64(kept)] = moves[m]
        reached[np.uint64(kept)] = reached[m]
        kept += is_kept

    count = 0
    for m in range(kept):
        prefetch(slot_of, reached[m + _AHEAD])
        state = reached[m]
        is_new = slot_of[state] == 0
        score_of[np.uint64(count)] = -math.inf
        slot = np.uint32(slot_of[state] - 1 + is_new * (count + 1))
        count += is_new
        slot_of[state] = slot + 1
        state_of[slot] = state
        reached[m] = slot
        is_better = moves[m].score > score_of[slot]
        best_move[slot] += is_better * (m - best_move[slot])
        score_of[slot] = max(score_of[slot], moves[m].score)
    return kept, count


@helper
def _follow_epsilons(arcs: Arcs, room: Room, found: int, count: int, floor: float) -> tuple[int, int]:
    """Move the new tokens along epsilon arcs, which form no cycle. Count all the moves, and all the tokens."""
    first, table = arcs
    moves = room.moves
    slot_of = room.slot_of
    state_of, score_of = room.new
    queue = room.waiting
    queued = 0
    for i in range(count):
        prefetch(first, 2 * state_of[i + _AHEAD])
        queue[np.uint64(queued)] = i
        queued += first[2 * state_of[i]] < first[2 * state_of[i] + 1]

    done = 0
    while done < queued:
        prefetch(table, first[2 * state_of[queue[min(done + _AHEAD, queued - 1)]]])
        source = queue[done]
        done += 1
        for a in range(first[2 * state_of[source]], first[2 * state_of[source] + 1]):
            score = score_of[source] + table[a].score
            if score <= floor:
                continue
            if found == len(moves):
                return _FULL, count
            state = table[a].target
            if slot_of[state] == 0:
                state_of[count] = state
                score_of[count] = -math.inf
                count += 1
                slot_of[state] = count
            slot = np.uint32(slot_of[state] - 1)
            moves[found].score = score
            moves[found].source = source
            moves[found].arc = a
            room.reached[found] = slot
            if score > score_of[slot]:
                score_of[slot] = score
                room.best_move[slot] = found
                queue[queued] = slot
                queued += first[2 * state] < first[2 * state + 1]
            found += 1
    return found, count


@helper
def _record(
    arcs: Arcs, room: Room, emitting: int, found: int, lattice_beam: float, links: np.ndarray, at: Position
) -> int:
    """Append the moves that are worth keeping to the links, and count those."""
    moves = room.moves
    score_of = room.new.score
    first_new = at.first_token + at.tokens
    linked = at.links
    for m in range(found):
        slot = room.reached[m]
        is_best = room.best_move[slot] == m
        deficit = max(score_of[slot] - moves[m].score, _LEAST_DEFICIT)
        is_kept = is_best | (deficit <= lattice_beam)
        link = links[np.uint64(linked)]
        link.target = first_new + slot
        link.arc = moves[m].arc
        link.deficit = deficit * (not is_best)
        if m < emitting:
            link.source = at.first_token + moves[m].source
            link.frame = at.frame
        else:
            link.source = first_new + moves[m].source
            link.frame = NO_FRAME
            # A token that was improved after it had moved has moved again.
            is_current = moves[m].score == score_of[moves[m].source] + arcs.table[moves[m].arc].score
            is_kept = is_best | (is_kept & is_current)
        linked += is_kept
    return linked
