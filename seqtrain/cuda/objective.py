"""The objective on tensors that stay on the GPU. Supervision is read on the host, by the criteria themselves."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtrain.criteria.ce import CrossEntropy
from seqtrain.criteria.ctc import Ctc
from seqtrain.criteria.lattice import Mmi, Mpfe, Smbr
from seqtrain.criteria.lfmmi import UNDERFLOW, LatticeFreeMmi
from seqtrain.criteria.objective import NOT_FINITE, Objective, Term
from seqtrain.criteria.protocol import Derivative
from seqtrain.cuda.ctc import ctc
from seqtrain.cuda.elements import Elements
from seqtrain.cuda.graph_sum import graph_occupancies
from seqtrain.cuda.launch import beside
from seqtrain.cuda.leaky_sum import LeakyGraph
from seqtrain.cuda.softmax import cross_entropy
from seqtrain.runtime.device import on_host
from seqtrain.util.arrays import Floats, Ints, offsets_of
from seqtrain.util.errors import Skip

Figures = tuple[float, Mapping[str, float]] | Skip  # an utterance's loss and statistics
Batch = tuple[list[Figures], Tensor]  # and the gradient of all utterances, end to end


@dataclass(frozen=True)
class DeviceObjective(Objective):
    _denominators: dict[tuple[int, torch.device], LeakyGraph] = field(default_factory=dict)

    def _term(self, term: Term, scores: Sequence[Any], supervisions: list[Any]) -> list[Derivative | Skip]:
        x = torch.cat(list(scores)).float()
        frames = np.array([len(each) for each in scores])
        normalises = not term.takes_logits and self.log_priors is not None
        given = x.log_softmax(1) - beside(x, self.log_priors, np.float32) if normalises else x
        # By exact type, since a subclass may compute something else.
        by_type = {
            CrossEntropy: _ce,
            Ctc: _ctc,
            LatticeFreeMmi: self._lfmmi,
            Mmi: _lattice,
            Smbr: _lattice,
            Mpfe: _lattice,
        }
        figures, grad = by_type.get(type(term.criterion), _by_host)(term, given, frames, supervisions)
        if normalises and not getattr(term.criterion, "ignores_frame_offsets", False):
            grad -= x.softmax(1) * grad.sum(1, keepdim=True)
        results: list[Derivative | Skip] = []
        for own, rows, is_finite in zip(
            figures, grad.split(frames.tolist()), _by_utterance(grad.isfinite().all(1), frames), strict=True
        ):
            if not isinstance(own, Skip) and not (is_finite.all() and math.isfinite(own[0])):
                own = Skip(NOT_FINITE, term.name)
            results.append(own if isinstance(own, Skip) else Derivative(own[0], rows, own[1]))
        return results

    def _lfmmi(self, term: Term, x: Tensor, frames: Ints, numerators: list[Any]) -> Batch:
        criterion: Any = term.criterion
        if (place := (id(criterion), x.device)) not in self._denominators:
            self._denominators[place] = LeakyGraph(x, *criterion.leaky_graph)
        log_den, grad = self._denominators[place].occupancies(x, frames)
        log_num, occupancy = graph_occupancies(x, frames, numerators)
        grad.sub_(occupancy).add_(x, alpha=criterion.output_l2)
        squares = _by_utterance(x.square().sum(1, dtype=torch.float64), frames)
        return [
            (den - num + criterion.output_l2 / 2 * float(square.sum()), {"numerator": num, "denominator": den})
            if math.isfinite(den - num)
            else UNDERFLOW
            for den, num, square in zip(log_den.tolist(), log_num.tolist(), squares, strict=True)
        ], grad


def _by_utterance(values: Tensor, lengths: Ints) -> list[Floats]:
    return np.split(on_host(values), offsets_of(lengths)[1:-1])


def _ce(term: Term, x: Tensor, frames: Ints, alignments: list[Any]) -> Batch:
    nll, is_mistake, grad = cross_entropy(x, np.concatenate(alignments))
    pairs = zip(_by_utterance(nll, frames), _by_utterance(~is_mistake, frames), strict=True)
    return [(float(losses.sum()), {"accuracy": float(correct.sum())}) for losses, correct in pairs], grad


def _ctc(term: Term, x: Tensor, frames: Ints, labels: list[Any]) -> Batch:
    losses, grad = ctc(x, offsets_of(frames)[:-1], 1, frames, labels, 0)
    return [Skip("no path") if loss == math.inf else (loss, {}) for loss in losses.tolist()], grad


def _lattice(term: Term, x: Tensor, frames: Ints, lattices: list[Any]) -> Batch:
    """Only the scores that the lattices touch come to the host, and only their derivatives go back."""
    criterion: Any = term.criterion
    pairs = [each.pairs + np.array([row, 0]) for each, row in zip(lattices, offsets_of(frames), strict=False)]
    elements = Elements(np.concatenate(pairs), x)
    grad = torch.zeros_like(x)
    values = _by_utterance(elements.lookup(x), np.array([len(each) for each in pairs]))
    results = [criterion.on_pairs(own.astype(float), each) for own, each in zip(values, lattices, strict=True)]
    elements.add(grad, beside(x, np.concatenate([each.grad for each in results]), np.float32), criterion.acoustic_scale)
    return [(each.loss, each.stats) for each in results], grad


def _by_host(term: Term, x: Tensor, frames: Ints, supervisions: list[Any]) -> Batch:
    """A plug-in gets numpy arrays, as on the CPU."""
    scores = _by_utterance(x, frames)
    results = Objective([Term(term.name, 1.0, term.criterion)]).compute(scores, [[each] for each in supervisions])
    grads = [
        np.zeros_like(own) if isinstance(each, Skip) else each.grad for each, own in zip(results, scores, strict=True)
    ]
    figures = [each if isinstance(each, Skip) else (each.loss, each.stats) for each in results]
    return list(figures), beside(x, np.concatenate(grads), np.float32)
