"""The weighted sum of criteria that a run minimises."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import TypeAlias

from seqtrain.criteria.protocol import Derivative, ErrorCount
from seqtrain.criteria.term import Term
from seqtrain.kernels.softmax import log_softmax, through_log_softmax
from seqtrain.runtime.device import Array
from seqtrain.supervision.outputs import OtherOutputs, Outputs
from seqtrain.transducer.joint import Joint, JointGradient
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip

Supervisions: TypeAlias = list[object]  # one utterance's, for each term


def head_columns(term: Term, outputs: Outputs) -> int:
    """Count the columns of a term's own head. Beside a transducer, one such as CTC needs a column for each label."""
    if outputs.joint and not term.criterion.takes_joint:
        return term.criterion.head_columns or outputs.count
    return term.criterion.head_columns


@dataclass(frozen=True)
class Objective:
    """The first term is the main one. `outputs` says which columns each reads, and how they are normalised."""

    terms: list[Term]
    outputs: Outputs

    @classmethod
    def of_model(cls, terms: list[Term], outputs: Outputs, joint: Joint | None) -> "Objective":
        """Check that the outputs have what each term reads, and hand a transducer's joint to those that take it."""
        objective = cls(terms, outputs)
        if outputs.joint and not terms[0].criterion.takes_joint:
            own = outputs.joint.criterion
            raise OtherOutputs(f"{outputs.origin} is a transducer, so the first criterion must be {own} or mwer")
        for term in terms:
            objective.columns_of(term)
            if joint and term.criterion.takes_joint:
                term.criterion.use_joint(joint)
        return objective

    @classmethod
    def without_model(cls, terms: list[Term], log_priors: Floats | None = None) -> "Objective":
        """Take the scores for logits if there are priors, or if the main criterion does, as training would."""
        are_logits = log_priors is not None or terms[0].criterion.takes_logits
        return cls(terms, Outputs(0, are_logits, log_priors=log_priors, origin="a matrix of scores"))

    @property
    def is_stateless(self) -> bool:
        return all(term.criterion.is_stateless for term in self.terms)

    @property
    def batch_size(self) -> int:
        """How many utterances it takes to keep the criteria efficient."""
        return max(term.criterion.batch_size for term in self.terms)

    def prepare(self, key: str, num_frames: int) -> Supervisions | Skip:
        supervisions = []
        for term in self.terms:
            supervision = term.prepare(key, num_frames)
            if isinstance(supervision, Skip):
                return supervision
            supervisions.append(supervision)
        return supervisions

    def searched(self, scores: Floats, supervisions: Supervisions) -> Supervisions | Skip:
        """Run each criterion's search on these scores. With the result, `compute` searches no more."""
        pairs = zip(self.terms, supervisions, strict=True)
        found = [term.searched(self._as_taken_by(term, scores), supervision) for term, supervision in pairs]
        return next((each for each in found if isinstance(each, Skip)), found)

    def fits(self, supervisions: Supervisions, num_frames: int) -> bool:
        """Say whether every term takes the same words in so many frames."""
        return all(term.fits(each, num_frames) for term, each in zip(self.terms, supervisions, strict=True))

    def check_set_up(self, keys: Sequence[str]) -> None:
        for term in self.terms:
            term.check_set_up(keys)

    def compute(self, scores: Sequence[Array], supervisions: Sequence[Supervisions]) -> list[Derivative | Skip]:
        """Compute each utterance's loss and its gradient with respect to the `[T, V]` scores, on their device."""
        by_term = [
            self._compute_term(term, scores, [each[index] for each in supervisions])
            for index, term in enumerate(self.terms)
        ]
        return [self._weighted_sum(parts) for parts in zip(*by_term, strict=True)]

    def occupancies(self, scores: Floats, supervisions: Supervisions) -> dict[str, Floats]:
        """Return what the main criterion compares, by name."""
        main = self.terms[0]
        return main.occupancies(self._as_taken_by(main, scores), supervisions[0])

    def count_errors(self, scores: Floats, supervisions: Supervisions) -> ErrorCount | None:
        """Count errors with the first criterion that can."""
        for term, supervision in zip(self.terms, supervisions, strict=True):
            if count := term.count_errors(self._as_taken_by(term, scores), supervision):
                return count
        return None

    def columns_of(self, term: Term) -> slice | None:
        """Find the columns that a term reads, unless those are all that there are."""
        if own := head_columns(term, self.outputs):
            return self.outputs.head(term.name, own)
        return slice(self.outputs.columns) if self.outputs.heads else None

    def _as_taken_by(self, term: Term, outputs: Array) -> Array:
        criterion = term.criterion
        if columns := self.columns_of(term):
            outputs = outputs[:, columns] + 0  # a contiguous copy, on any device
        if criterion.takes_logits or criterion.head_columns:
            return outputs
        normalise = self.outputs.less_priors if criterion.ignores_frame_offsets else self.outputs.log_likelihoods
        return normalise(outputs)

    def _compute_term(self, term: Term, scores: Sequence[Array], supervisions: list[object]) -> list[Derivative | Skip]:
        results = term.compute([self._as_taken_by(term, x) for x in scores], supervisions)
        return [
            result if isinstance(result, Skip) else replace(result, grad=self._to_outputs(term, result.grad, x))
            for result, x in zip(results, scores, strict=True)
        ]

    def _to_outputs(self, term: Term, grad: Array, outputs: Array) -> Array:
        """Take a term's gradient back through `_as_taken_by`."""
        criterion = term.criterion
        columns = self.columns_of(term)
        if self.outputs.softmax and not (
            criterion.takes_logits or criterion.head_columns or criterion.ignores_frame_offsets
        ):
            grad = through_log_softmax(grad, log_softmax(outputs[:, columns or slice(None)]))
        if columns is None:
            return grad
        whole = 0 * outputs
        whole[:, columns] = grad
        return whole

    def _weighted_sum(self, parts: Sequence[Derivative | Skip]) -> Derivative | Skip:
        if len(parts) == 1 and self.terms[0].weight == 1:
            return parts[0]
        loss = 0.0
        grads = []
        stats: dict[str, float] = {}
        joint: list[JointGradient] = []
        for term, part in zip(self.terms, parts, strict=True):
            if isinstance(part, Skip):
                return part
            loss += term.weight * part.loss
            grads.append(term.weight * part.grad)
            joint += (replace(each, weight=term.weight) for each in part.joint)
            stats[f"{term.name} loss"] = part.loss
            stats |= {f"{term.name} {name}": value for name, value in part.stats.items()}
        return Derivative(loss, reduce(operator.add, grads), stats, tuple(joint))

    def __str__(self) -> str:
        return " + ".join(map(str, self.terms))
