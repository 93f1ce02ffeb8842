"""Lattice-free MMI: loss = log denominator - log numerator + output_l2 / 2 * the sum of squared scores."""

import logging
import math
from collections.abc import Sequence

import numpy as np

from seqtrain.criteria.protocol import Derivative
from seqtrain.data.sources import Sources
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import check_trellis, graph_occupancy, has_path
from seqtrain.fsa.leaky_sum import LeakyGraph
from seqtrain.fsa.operations import remove_epsilons
from seqtrain.graphs.chain import initial_distribution, normalization_graph, numerator_graph
from seqtrain.kernels.vector import LANES
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import InputError, Skip, located
from seqtrain.util.settings import NonNegative, Share

log = logging.getLogger(__name__)

UNDERFLOW = Skip("underflow", "the occupancies do not sum to one; raise --leaky-hmm")
_SAMPLE = 50


class LatticeFreeMmi:
    reads = ("den_graph", "num_graphs", "transition_model", "normalization_graph")
    batch_size = LANES
    is_stateless = True

    def __init__(self, sources: Sources, leaky_hmm: Share = 0.1, output_l2: NonNegative = 0.0) -> None:
        sources.require("num_graphs")
        self._sources = sources
        self.output_l2 = output_l2
        settings = sources.settings
        denominator = sources.denominator
        columns = sources.num_outputs
        with located(settings.den_graph):
            _check_labels(denominator, columns)
            if not denominator.label.all():
                raise InputError("a denominator graph cannot have epsilon arcs")
            self._initial = initial_distribution(denominator)
        if denominator.max_label < columns:
            log.warning("%s uses only %d of %d columns", settings.den_graph, denominator.max_label, columns)
        self.leaky_graph = denominator, self._initial, leaky_hmm
        self._denominator = LeakyGraph(*self.leaky_graph)
        self._normalization = None
        if sources.normalization:
            self._normalization = remove_epsilons(sources.normalization)
            with located(settings.normalization_graph):
                _check_labels(self._normalization, columns)
                if not np.isin(self._normalization.label, denominator.label).all():
                    raise InputError(f"it has pdfs that {settings.den_graph} lacks. Are the two from different trees?")
        elif settings.transition_model:
            self._normalization = normalization_graph(denominator, self._initial)

    def prepare(self, key: str, num_frames: int) -> Graph | Skip:
        if isinstance(graph := self._sources.training_graph(key), Skip):
            return graph
        with located(self._sources.table("num_graphs").name, key):
            graph = numerator_graph(graph, self._sources.transitions, self._normalization)
            check_trellis(num_frames, graph.num_states)
        if not np.isfinite(graph.final).any():
            return Skip("empty numerator", self._mismatch("has no path"))
        if not has_path(graph, num_frames):
            return Skip("too few frames", f"the numerator has no path of {num_frames} frames")
        return graph

    def check_set_up(self, keys: Sequence[str]) -> None:
        """Numerators that are taken as they are may be of another tree, and then the loss has no lower bound."""
        if self._normalization is not None:
            return
        allowed = normalization_graph(self._sources.denominator, self._initial)
        graphs = [graph for key in keys[:_SAMPLE] if not isinstance(graph := self._sources.training_graph(key), Skip)]
        strays = sum(not np.isfinite(numerator_graph(graph, None, allowed).final).any() for graph in graphs)
        if strays > len(graphs) / 2:
            found = self._mismatch(f"has no path, in {strays} of its first {len(graphs)} graphs,")
            raise InputError(f"{found}. Transition-ids need --transition-model")

    def _mismatch(self, finding: str) -> str:
        table = self._sources.table("num_graphs").name
        graph = self._sources.settings.den_graph
        return f"{table} {finding} that {graph} allows; they may be of different trees"

    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Graph]) -> list[Derivative | Skip]:
        denominators = self._denominator.occupancies(scores)
        return [
            self._derivative(x, graph, *den) for x, graph, den in zip(scores, supervisions, denominators, strict=True)
        ]

    def occupancies_by_name(self, x: Floats, numerator: Graph) -> dict[str, Floats]:
        ((_, denominator),) = self._denominator.occupancies([x])
        return {"numerator occupancies": graph_occupancy(numerator, x)[1], "denominator occupancies": denominator}

    def _derivative(self, x: Floats, numerator: Graph, log_den: float, den_occupancy: Floats) -> Derivative | Skip:
        log_num, num_occupancy = graph_occupancy(numerator, x)
        if not math.isfinite(log_den - log_num):
            return UNDERFLOW
        loss = log_den - log_num
        grad = np.subtract(den_occupancy, num_occupancy, out=den_occupancy)
        if self.output_l2:
            loss += self.output_l2 / 2 * float(np.einsum("ij,ij", x, x, dtype=np.float64))
            grad += np.multiply(x, self.output_l2, out=num_occupancy)
        return Derivative(loss, grad, {"numerator": log_num, "denominator": log_den})


def _check_labels(graph: Graph, columns: int) -> None:
    if graph.max_label > columns:
        raise InputError(f"its labels reach {graph.max_label}, but they must be pdf + 1, and there are {columns} pdfs")
