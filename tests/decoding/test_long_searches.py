"""Searches that outgrow their first buffers, and lattices that are made in pieces."""

import threading
import time
import tracemalloc
from itertools import islice

import numpy as np
import pytest

from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.decoding.greedy import greedy_labels
from seqtrain.decoding.lattice_paths import best_sequences
from seqtrain.decoding.token_passing import advance
from seqtrain.fsa.graph import Graph
from seqtrain.graphs.expansion import expand
from seqtrain.graphs.topology import Topology
from seqtrain.runtime.threads import map_in_order
from tests.decoding.test_lattices import lattice_paths, random_search


def word_loop(words):
    labels = np.arange(1, words + 1)
    topology = Topology("ctc", "monophone", words)
    return expand(Graph.of(0, 0 * labels, 0 * labels, labels, labels, 0 * labels, [0]), topology), topology.pdf_of_id


def speech(frames, words):
    """Unclear frames, with a clear blank now and then."""
    scores = 3 * np.random.default_rng(0).standard_normal((frames, words + 1), np.float32)
    scores[::7, 0] += 40
    return scores


@pytest.mark.parametrize("seed", range(20))
def test_the_result_does_not_depend_on_the_buffers(seed, monkeypatch):
    graph, x, best = random_search(seed)
    monkeypatch.setattr("seqtrain.decoding.trellis._FIRST_ROOM", 1)
    monkeypatch.setattr("seqtrain.decoding.trellis._FRAMES_AT_ONCE", 1)
    monkeypatch.setattr("seqtrain.decoding.beam_search.LATTICE_PIECE", 1)
    search = BeamSearch(graph, np.arange(-1, 3), SearchSettings(0.5, 1e3, 100, 0.0, 2.0))
    top = max(best.values())
    for found in search.decode(x), search.decode(x, lattice=True):
        assert found.score == pytest.approx(top, abs=1e-5) == best[tuple(found.words)]
    scores = {}
    for words, _, graph_score, acoustic in lattice_paths(found.lattice):
        scores[words] = max(scores.get(words, -np.inf), graph_score + 0.5 * acoustic)
    wanted = {words: score for words, score in best.items() if score > top - 2}
    assert {words: scores[words] for words in wanted} == pytest.approx(wanted, abs=1e-5)


def test_a_lattice_in_pieces_has_the_word_sequences_of_one_made_whole(monkeypatch):
    scores = speech(120, 6)
    search = BeamSearch(*word_loop(6), SearchSettings(lattice_beam=1.0))
    whole = search.decode(scores, lattice=True).lattice
    monkeypatch.setattr("seqtrain.decoding.trellis._FRAMES_AT_ONCE", 10)
    monkeypatch.setattr("seqtrain.decoding.beam_search.LATTICE_PIECE", 20)
    pieces = search.decode(scores, lattice=True).lattice
    expected, found = (dict(islice(best_sequences(each, each.scores(1.0)), 50)) for each in (whole, pieces))
    assert found == pytest.approx(expected, abs=1e-4) and len(found) == 50
    assert pieces.num_frames == 120 == pieces.frame.max() + 1 and pieces.num_states != whole.num_states


def test_a_long_lattice_is_as_deep_as_its_parts(monkeypatch):
    monkeypatch.setattr("seqtrain.fsa.determinise._MAX_NODES", 200_000)
    search = BeamSearch(*word_loop(6), SearchSettings(lattice_beam=3.0))
    part = speech(700, 6)
    short, long = (search.decode(np.tile(part, (copies, 1)), lattice=True) for copies in (1, 30))
    assert long.lattice_beam == 3.0 and long.lattice.depth == pytest.approx(short.lattice.depth, rel=0.1)
    monkeypatch.setattr("seqtrain.decoding.beam_search.LATTICE_PIECE", 10**6)
    assert search.decode(np.tile(part, (30, 1)), lattice=True).lattice_beam < 3.0


def test_the_memory_of_a_search_does_not_follow_its_tokens_over_time():
    search = BeamSearch(*word_loop(100), SearchSettings(beam=30.0))
    scores = speech(20_000, 100)
    search.decode(scores[:10])
    tracemalloc.start()
    words = search.decode(scores).words
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert words == greedy_labels(scores).tolist()
    assert peak < 8e6  # a link for each of the two million tokens would take 40 MB


def test_a_search_in_a_thread_stops_when_its_caller_is_interrupted(monkeypatch):
    search = BeamSearch(*word_loop(3), SearchSettings())
    has_started = threading.Event()
    steps = []

    def slow_advance(*arguments):
        has_started.set()
        steps.append(time.sleep(0.01))
        return advance(*arguments)

    def utterances():
        yield speech(256_000, 3)
        has_started.wait()
        raise KeyboardInterrupt

    monkeypatch.setattr("seqtrain.decoding.trellis.advance", slow_advance)
    with pytest.raises(KeyboardInterrupt):
        list(map_in_order(search.decode, utterances(), 2))
    assert 0 < len(steps) < 500  # the whole search has a thousand
