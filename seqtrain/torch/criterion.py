"""Any criterion, plug-ins included, as a loss that can be differentiated."""

import math
import os
from collections.abc import Mapping, Sequence
from functools import partial

import torch
from torch import Tensor

from seqtrain.criteria.adapter import as_criterion, is_criterion
from seqtrain.criteria.objective import Objective, Supervisions
from seqtrain.criteria.protocol import Derivative
from seqtrain.criteria.registry import build_terms
from seqtrain.criteria.term import Term
from seqtrain.runtime.device import finite_flags
from seqtrain.supervision.checks import SetUp, check_set_up
from seqtrain.supervision.settings import SupervisionSettings
from seqtrain.supervision.sources import Sources
from seqtrain.torch.autograd import WithGradients, as_numpy, takes_kernels
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.tally import Tally

_ENOUGH_TO_JUDGE = 20  # utterances


class CriterionLoss(torch.nn.Module):
    """`criterion` is what `--criterion` takes, or an object with `prepare` and `compute`.

    The keywords are the flags of `seqtrain derivs`, with `_` for `-`. `labels` and `alignments` may also be mappings
    from keys to integer sequences. `blank` is the column of CTC's blank.
    """

    def __init__(self, criterion: object, *, num_outputs: int, blank: int = 0, **options: object) -> None:
        super().__init__()
        if blank not in range(num_outputs):
            raise InputError(f"blank is {blank}, and there are {num_outputs} columns")
        self._blank = blank
        self._arguments = criterion, num_outputs, blank, options
        self._sources, self._objective = _build(*self._arguments)
        self._tally = Tally(self._sources.settings.max_skipped)
        self._next_check = _ENOUGH_TO_JUDGE

    def __getstate__(self) -> dict[str, object]:
        """Leave out the open files and the locks, which a copy gets anew from the same arguments."""
        return {name: value for name, value in super().__getstate__().items() if name not in ("_sources", "_objective")}

    def __setstate__(self, state: dict[str, object]) -> None:
        super().__setstate__(state)
        self._sources, self._objective = _build(*self._arguments)

    @property
    def skipped(self) -> dict[str, Skip]:
        """The utterances that could not be used, by key."""
        return dict(self._tally.skipped)

    def forward(
        self, scores: Sequence[Tensor] | Tensor, keys: Sequence[str], lengths: Sequence[int] | Tensor | None = None
    ) -> Tensor:
        """Compute the loss of each utterance, from `[T, V]` tensors, or from one `[N, T, V]` tensor and its lengths.

        A skipped utterance has a loss and a gradient of zero. Scores that are not finite give NaN in both.
        """
        columns = self._sources.num_outputs
        if len(scores) != len(keys) or any(x.ndim != 2 or x.shape[1] != columns for x in scores) or not len(keys):
            raise InputError(f"expected a [T, {columns}] matrix of scores for each of {len(keys)} keys")
        frames = [len(x) for x in scores] if lengths is None else torch.as_tensor(lengths).tolist()
        if len(frames) != len(keys) or not all(0 <= n <= len(x) for n, x in zip(frames, scores, strict=True)):
            raise InputError(f"expected {len(keys)} lengths that fit the scores, got {frames}")

        prepared = [
            self._objective.prepare(key, n) if n else Skip("no frames") for key, n in zip(keys, frames, strict=True)
        ]
        unpadded = [x[:n] for x, n in zip(scores, frames, strict=True)]
        if self._blank:
            order = [self._blank, *range(self._blank), *range(self._blank + 1, columns)]
            unpadded = [x[:, order] for x in unpadded]
        losses = WithGradients.apply(partial(self._compute, keys, prepared), False, *unpadded)
        self._check_set_up()
        return losses

    def _compute(
        self, keys: Sequence[str], prepared: list[Supervisions | Skip], scores: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        losses = []
        grads = []
        for key, x, result in zip(keys, scores, self._results(prepared, scores), strict=True):
            if result is None:
                losses.append(math.nan)
                grads.append(torch.full_like(x, math.nan))
            elif isinstance(result, Skip):
                self._tally.skip(key, result)
                losses.append(0.0)
                grads.append(torch.zeros_like(x))
            else:
                self._tally.count(key)
                losses.append(result.loss)
                grads.append(torch.asarray(result.grad, copy=True))  # a plug-in may keep its own
        return torch.tensor(losses, dtype=torch.float64), grads

    def _results(self, prepared: list[Supervisions | Skip], scores: Sequence[Tensor]) -> list[Derivative | Skip | None]:
        """Compute what can be computed. None stands for scores with NaN or +inf."""
        given = [x.detach().float() for x in scores]
        if not takes_kernels(scores[0]):
            given = [as_numpy(x.contiguous()) for x in given]
        is_finite = finite_flags([x.clip(min=0) for x in given])  # -inf masks an output
        usable = {i: each for i, each in enumerate(prepared) if is_finite[i] and not isinstance(each, Skip)}
        results: list[Derivative | Skip | None] = [each if isinstance(each, Skip) else None for each in prepared]
        if usable:
            with torch.autocast(scores[0].device.type, enabled=False):
                computed = self._objective.compute([given[i] for i in usable], list(usable.values()))
            for i, result in zip(usable, computed, strict=True):
                results[i] = result
        return results

    def _check_set_up(self) -> None:
        """Make the checks of `train` on what has been seen, each time that it has doubled."""
        seen = len(self._tally.done) + len(self._tally.skipped)
        if seen >= _ENOUGH_TO_JUDGE:
            self._tally.check(self._sources.settings.criterion)
        if seen >= self._next_check:
            check_set_up(SetUp(self._sources, self._objective, sorted(self._tally.done), "the batches"))
            self._next_check = 2 * seen


def _build(
    criterion: object, num_outputs: int, blank: int, keywords: Mapping[str, object]
) -> tuple[Sources, Objective]:
    plain = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in keywords.items()}
    supervision = {name: value for name, value in plain.items() if name in SupervisionSettings.__struct_fields__}
    options = {name: value for name, value in plain.items() if name not in supervision}
    name = criterion if isinstance(criterion, str) else type(criterion).__name__
    sources = Sources.of(num_outputs, blank, criterion=name, **supervision)
    if isinstance(criterion, str):
        terms = build_terms(sources, {}, options, {})
    elif is_criterion(criterion) and plain.keys() <= {"max_skipped"}:
        terms = [Term(name, 1.0, as_criterion(criterion))]
    else:
        raise InputError("expected a criterion's name and options, or else an object with `prepare` and `compute`")
    return sources, Objective.without_model(terms)
