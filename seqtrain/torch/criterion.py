"""Any criterion, plug-ins included, as a loss that can be differentiated."""

import math
import os
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from seqtrain.criteria.objective import Objective, Term
from seqtrain.criteria.registry import build_terms, is_criterion
from seqtrain.data.sources import Outputs, Sources, SupervisionSettings
from seqtrain.torch.autograd import WithGradients, as_numpy, takes_kernels
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.settings import convert
from seqtrain.util.tally import Tally

_ENOUGH_TO_JUDGE = 20  # utterances


class CriterionLoss(torch.nn.Module):
    """`criterion` is what `--criterion` takes, or an object with `prepare` and `compute`.

    The keywords are the flags of `seqtrain derivs`, with `_` for `-`.
    """

    def __init__(self, criterion: Any, *, num_outputs: int, **options: Any) -> None:
        super().__init__()
        options = {
            name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in options.items()
        }
        files = {name: options.pop(name) for name in SupervisionSettings.__struct_fields__ if name in options}
        name = criterion if isinstance(criterion, str) else type(criterion).__name__
        settings = convert(files | {"criterion": name, "num_outputs": num_outputs}, SupervisionSettings)
        self._sources = Sources(settings, Outputs(num_outputs, "num_outputs"))
        self._tally = Tally(settings.max_skipped)
        if isinstance(criterion, str):
            self._on_cpu = Objective(build_terms(self._sources, {}, options, {}))
        elif is_criterion(criterion) and not (options or files.keys() - {"max_skipped"}):
            self._on_cpu = Objective([Term(name, 1.0, criterion)])
        else:
            raise InputError("expected a criterion's name and options, or else an object with `prepare` and `compute`")
        self._is_judged = False

    @property
    def skipped(self) -> dict[str, Skip]:
        """The utterances that could not be used, by key."""
        return dict(self._tally.skipped)

    @cached_property
    def _on_gpu(self) -> Objective:
        from seqtrain.cuda.objective import DeviceObjective

        return DeviceObjective(self._on_cpu.terms)

    def forward(self, scores: Sequence[Tensor] | Tensor, keys: Sequence[str], lengths: Any = None) -> Tensor:
        """The loss of each utterance, from `[T, V]` tensors, or from one `[N, T, V]` tensor and its lengths.

        A skipped utterance has a loss and a gradient of zero. Scores that are not finite give NaN in both.
        """
        columns = self._sources.num_outputs
        if len(scores) != len(keys) or any(x.ndim != 2 or x.shape[1] != columns for x in scores) or not len(keys):
            raise InputError(f"expected a [T, {columns}] matrix of scores for each of {len(keys)} keys")
        frames = [len(x) for x in scores] if lengths is None else torch.as_tensor(lengths).tolist()
        if len(frames) != len(keys) or not all(0 <= n <= len(x) for n, x in zip(frames, scores, strict=True)):
            raise InputError(f"expected {len(keys)} lengths that fit the scores, got {frames}")
        supervisions = [
            self._on_cpu.prepare(key, n) if n else Skip("no frames") for key, n in zip(keys, frames, strict=True)
        ]
        losses = WithGradients.apply(
            partial(self._compute, keys, supervisions), False, *(x[:n] for x, n in zip(scores, frames, strict=True))
        )
        self._judge()
        return losses

    def _compute(
        self, keys: Sequence[str], supervisions: list[Any], scores: Sequence[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        is_finite = torch.stack([x.isfinite().all() for x in scores]).tolist()
        used = [i for i, each in enumerate(supervisions) if is_finite[i] and not isinstance(each, Skip)]
        on_gpu = takes_kernels(scores[0])
        given: list[Any] = [scores[i].detach() if on_gpu else as_numpy(scores[i].float().contiguous()) for i in used]
        objective = self._on_gpu if on_gpu else self._on_cpu
        with torch.autocast(scores[0].device.type, enabled=False):
            results = (
                dict(zip(used, objective.compute(given, [supervisions[i] for i in used]), strict=True)) if used else {}
            )
        losses = []
        grads = []
        for i, (key, x) in enumerate(zip(keys, scores, strict=True)):
            if isinstance(result := results.get(i, supervisions[i]), Skip):
                self._tally.skip(key, result)
            if isinstance(result, Skip) or i not in results:
                losses.append(0.0 if isinstance(result, Skip) else math.nan)
                grads.append(torch.full_like(x, losses[-1]))
            else:
                self._tally.count(key)
                losses.append(result.loss)
                # Copied, because a plug-in may keep its own.
                grads.append(result.grad if on_gpu else torch.tensor(result.grad, device=x.device))
        return torch.tensor(losses, dtype=torch.float64), grads

    def _judge(self) -> None:
        """The checks that `train` makes on its whole corpus, on what has been seen."""
        if len(self._tally.done) + len(self._tally.skipped) >= _ENOUGH_TO_JUDGE:
            self._tally.check(self._sources.settings.criterion)
            self._sources.check_lattices_match()
            self._sources.check_alignments_are_paths()
            if not self._is_judged:
                self._on_cpu.check_set_up(sorted(self._tally.done))
                self._is_judged = True
