"""Lattice-free MMI: loss = log denominator - log numerator + output_l2 / 2 * the sum of squared scores."""

import logging
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from seqtrain.criteria.protocol import FLAT_START, Criterion, Derivative
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import add_occupancy, check_trellis, graph_occupancy, has_path
from seqtrain.fsa.leaky_sum import LeakyGraph
from seqtrain.fsa.operations import remove_epsilons
from seqtrain.graphs.chain import initial_distribution, normalization_graph, numerator_graph
from seqtrain.kernels.vector import LANES
from seqtrain.runtime.device import Array, Device, Tensor
from seqtrain.supervision.options import GRAPH_OPTIONS
from seqtrain.supervision.sources import Sources
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.settings import NonNegative, Share, merged

if TYPE_CHECKING:
    from seqtrain.cuda.leaky_sum import GpuLeakyGraph

log = logging.getLogger(__name__)

_UNDERFLOW = Skip("underflow", "the occupancies do not sum to one; raise --leaky-hmm")
_SAMPLED_NUMERATORS = 50


class LatticeFreeMmi(Criterion[Graph]):
    """An utterance's supervision is its numerator graph."""

    reads = ("den_graph", "num_graphs", "normalization_graph", *GRAPH_OPTIONS)
    batch_size = LANES
    is_stateless = True
    acoustic_scale = 1.0
    aligns_itself = True
    training_defaults = merged(FLAT_START, {"training": {"guided_start": True}})

    def __init__(self, sources: Sources, leaky_hmm: Share = 0.1, output_l2: NonNegative = 0.0) -> None:
        self._numerators_name = "the transcript" if sources.builds_numerators else sources.num_graphs_table.name
        self.output_l2 = output_l2
        self._sources = sources
        self._leak = leaky_hmm
        self._initial = _checked_initial_distribution(sources)
        self._denominator = LeakyGraph(sources.denominator, self._initial, leaky_hmm)
        self._denominators_on_gpus: dict[Device, GpuLeakyGraph] = {}
        self._normalization = _normalization(sources, self._initial)

    def prepare(self, key: str, num_frames: int) -> Graph | Skip:
        graph = self._sources.training_graph(key)
        if isinstance(graph, Skip):
            return graph
        with located(self._numerators_name, key):
            numerator = numerator_graph(graph, self._sources.transitions, self._normalization)
            check_trellis(num_frames, numerator.num_states)
        if _is_empty(numerator):
            return Skip("empty numerator", self._mismatch("has no path"))
        if not has_path(numerator, num_frames):
            return Skip("too few frames", f"the numerator has no path of {num_frames} frames")
        return numerator

    def check_set_up(self, keys: Sequence[str]) -> None:
        """Refuse numerators of another tree, with which the loss has no lower bound. `prepare` finds weighted ones."""
        if self._normalization is not None:
            return
        allowed = normalization_graph(self._sources.denominator, self._initial)
        sample = map(self._sources.training_graph, keys[:_SAMPLED_NUMERATORS])
        graphs = [graph for graph in sample if not isinstance(graph, Skip)]
        strays = sum(_is_empty(numerator_graph(graph, None, allowed)) for graph in graphs)
        if strays > len(graphs) / 2:
            found = self._mismatch(f"has no path, in {strays} of its first {len(graphs)} graphs,")
            raise InputError(f"{found}. Transition-ids need --transition-model")

    def _mismatch(self, finding: str) -> str:
        denominator = self._sources.require("den_graph")
        return f"{self._numerators_name} {finding} that {denominator} allows; they may be of different trees"

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Graph]) -> list[Derivative | Skip]:
        results = []
        denominators = self._denominator.occupancies(scores)
        for x, numerator, (log_den, grad) in zip(scores, supervisions, denominators, strict=True):
            log_num = add_occupancy(numerator, x, grad, -1.0)
            squares = 0.0
            if self.output_l2:
                squares = float(np.einsum("ij,ij", x, x, dtype=np.float64))
                grad += np.float32(self.output_l2) * x
            results.append(self._result(log_den, log_num, squares, grad))
        return results

    def compute_on_gpu(self, scores: Sequence[Tensor], supervisions: Sequence[Graph]) -> list[Derivative | Skip]:
        from seqtrain.cuda import graph_sum, leaky_sum
        from seqtrain.cuda.batch import Batch

        batch = Batch.of(scores)
        x = batch.scores
        if x.device not in self._denominators_on_gpus:
            graph = leaky_sum.GpuLeakyGraph(x, self._sources.denominator, self._initial, self._leak)
            self._denominators_on_gpus[x.device] = graph
        log_den, grad = self._denominators_on_gpus[x.device].occupancies(x, batch.frames)
        log_num, num_occupancy = graph_sum.graph_occupancies(x, batch.frames, supervisions)
        grad.sub_(num_occupancy).add_(x, alpha=self.output_l2)
        squares = batch.sums(x.square().sum(1))
        return list(map(self._result, log_den.tolist(), log_num.tolist(), squares, batch.split(grad)))

    def _result(self, log_den: float, log_num: float, squares: float, grad: Array) -> Derivative | Skip:
        if not math.isfinite(log_den - log_num):
            return _UNDERFLOW
        loss = log_den - log_num + self.output_l2 / 2 * squares
        return Derivative(loss, grad, {"numerator": log_num, "denominator": log_den})

    def fits(self, supervision: Graph, num_frames: int) -> bool:
        return has_path(supervision, num_frames)

    def reference_occupancies(self, scores: Floats, supervision: Graph) -> Floats:
        return graph_occupancy(supervision, scores)[1]

    def occupancies_by_name(self, scores: Floats, supervision: Graph) -> dict[str, Floats]:
        _, numerator = graph_occupancy(supervision, scores)
        ((_, denominator),) = self._denominator.occupancies([scores])
        return {"numerator occupancies": numerator, "denominator occupancies": denominator}


def _checked_initial_distribution(sources: Sources) -> Floats:
    name = sources.require("den_graph")
    denominator = sources.denominator
    columns = sources.num_outputs
    with located(name):
        _check_labels(denominator, columns)
        if not denominator.label.all():
            raise InputError("a denominator graph cannot have epsilon arcs")
        initial = initial_distribution(denominator)
    if denominator.max_label < columns:
        log.warning("%s uses only %d of %d columns", name, denominator.max_label, columns)
    return initial


def _normalization(sources: Sources, initial: Floats) -> Graph | None:
    """Choose what weights the numerators: the given graph, or for training graphs one made from the denominator."""
    settings = sources.settings
    if sources.normalization is None:
        return normalization_graph(sources.denominator, initial) if sources.transitions else None
    graph = remove_epsilons(sources.normalization)
    with located(settings.normalization_graph):
        _check_labels(graph, sources.num_outputs)
        if not np.isin(graph.label, sources.denominator.label).all():
            name = sources.require("den_graph")
            raise InputError(f"it has pdfs that {name} lacks. Are the two from different trees?")
    return graph


def _is_empty(graph: Graph) -> bool:
    return not np.isfinite(graph.final).any()


def _check_labels(graph: Graph, columns: int) -> None:
    if graph.max_label > columns:
        raise InputError(f"its labels reach {graph.max_label}, but they must be pdf + 1, and there are {columns} pdfs")
