"""Compiling on a second core. numba compiles a kernel at its first call, and one at a time.

So while a first run compiles what it needs now, another process calls what it will need later, on tiny inputs. The
two share the cache.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
import numpy as np

from seqtrain.criteria.protocol import Derivative
from seqtrain.decoding.beam_search import BeamSearch, SearchSettings
from seqtrain.engines.window import Utterance, Window
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.leaky_sum import LeakyGraph
from seqtrain.kernels import panels
from seqtrain.kernels.cache import has_compiled
from seqtrain.kernels.vector import LANES
from seqtrain.runtime.allocator import collect_rarely
from seqtrain.scorers.building import set_precision
from seqtrain.scorers.network import Network
from seqtrain.scorers.precision import Precision, fastest_precision
from seqtrain.scorers.settings import ScorerSettings

_BANDS = 8
_FRAMES = 12


class Rehearsal(msgspec.Struct):
    """Of LF-MMI with a TDNN."""

    has_convolutions: bool
    precision: Precision | None = None  # of training; by default the fastest
    is_of_a_build: bool = False  # which makes graphs before it trains, and recognises afterwards


@contextmanager
def rehearsing(rehearsal: Rehearsal, threads: int) -> Iterator[None]:
    if threads < 2 or has_compiled(panels):
        yield
        return
    command = sys.executable, "-P", "-m", __name__, msgspec.json.encode(rehearsal)
    quiet = subprocess.DEVNULL  # what it fails to compile, the run will
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet) as helper:
        try:
            yield
        finally:
            helper.kill()


def rehearse(rehearsal: Rehearsal) -> None:
    """Keep ahead of the run. `train` compiles the scorer at once, while a build is busy with graphs for as long."""
    channels = (8, 8) if rehearsal.has_convolutions else ()
    settings = ScorerSettings(layers=2, width=LANES, channels=channels, bands=_BANDS)
    precision = rehearsal.precision or fastest_precision(settings, None, learns=True)
    if rehearsal.is_of_a_build:
        _run_scorer(settings, precision, learns=True)
        _run_criterion_and_search()
        _run_scorer(settings, fastest_precision(settings, None, learns=False), learns=False)
    else:
        _run_criterion_and_search()
        _run_scorer(settings, precision, learns=True)


def _run_criterion_and_search() -> None:
    graph = Graph.of(0, [0], [0], [1], [1], [0.0], [0.0])
    scores = np.zeros((_FRAMES, 1), np.float32)
    for count in 1, LANES:
        LeakyGraph(graph, np.ones(1), 0.1).occupancies([scores] * count)
    BeamSearch(graph, np.arange(-1, 1), SearchSettings()).decode(scores)


def _run_scorer(settings: ScorerSettings, precision: Precision, learns: bool) -> None:
    network = Network(settings, 3 * _BANDS, LANES)
    set_precision(network, precision)
    window = Window(network, [Utterance("", np.zeros((_FRAMES, network.inputs), np.float32))], 1, 100 * _FRAMES)
    (scores,) = window.forward(record=learns)
    if learns:
        window.take_derivatives([Derivative(0.0, scores)])
        window.backward()


if __name__ == "__main__":
    collect_rarely()
    rehearse(msgspec.json.decode(sys.argv[1], type=Rehearsal))
