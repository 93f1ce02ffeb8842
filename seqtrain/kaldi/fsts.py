"""FSTs with standard arcs: decoding, numerator and denominator graphs."""

from functools import partial

import numpy as np

from seqtrain.fsa.graph import Graph
from seqtrain.kaldi.arc_list import FINAL, ArcList
from seqtrain.kaldi.codec import Codec
from seqtrain.kaldi.filenames import FileName
from seqtrain.kaldi.openfst_binary import MAGIC, STANDARD, pass_over_binary, read_binary, write_binary
from seqtrain.kaldi.openfst_text import read_text, write_text
from seqtrain.kaldi.source import BINARY, Source
from seqtrain.kaldi.tables import read_object
from seqtrain.util.errors import InputError, located


def is_binary(source: Source) -> bool:
    if not source.peek(1):
        raise InputError("cut short: there is no FST")
    return source.accept(BINARY) or source.peek(1) == MAGIC[:1]


def _read(source: Source, is_bare: bool = False) -> ArcList:
    return read_binary(source, STANDARD)[0] if is_binary(source) else read_text(source, lattice=False, is_bare=is_bare)


FST: Codec[ArcList] = Codec(
    "fst",
    _read,
    partial(write_binary, kind=STANDARD),
    partial(write_text, lattice=False),
    is_fst=True,
    pass_over=lambda source: pass_over_binary(source, STANDARD) if is_binary(source) else _read(source),
    read_bare=partial(_read, is_bare=True),
)


def to_graph(arcs: ArcList) -> Graph:
    """Turn costs into scores. An FST with no start state becomes a graph of one state and no path."""
    if not (arcs.costs > -np.inf).all():
        raise InputError("a cost is NaN or -inf")
    if arcs.start < 0:
        return Graph.of(0, [], [], [], [], [], [-np.inf])
    score = -arcs.costs[:, 0]
    is_final = arcs.target == FINAL
    final = np.full(arcs.num_states, -np.inf)
    final[arcs.source[is_final]] = score[is_final]
    kept = ~is_final & (score > -np.inf)
    source, target, label, word = (each[kept] for each in (arcs.source, arcs.target, arcs.input, arcs.output))
    return Graph.of(arcs.start, source, target, label, word, score[kept], final)


def from_graph(graph: Graph) -> ArcList:
    finals = np.flatnonzero(graph.final > -np.inf).astype(np.int32)
    none = np.zeros_like(finals)
    source = np.r_[graph.source, finals]
    target = np.r_[graph.target, none + FINAL]
    costs = 0 - np.r_[graph.score, graph.final[finals]].astype(np.float32)[:, None]
    labels = np.r_[graph.label, none]
    words = np.r_[graph.word, none]
    return ArcList(graph.start, graph.num_states, source, target, labels, words, costs, 0 * source, none[:0])


def read_graph(name: FileName) -> Graph:
    arcs = read_object(name, FST)
    with located(name):
        graph = to_graph(arcs)
        if graph.num_arcs == 0:
            raise InputError("the graph has no arcs")
    return graph
