"""Losses and statistics, added up over utterances."""

import logging
from dataclasses import dataclass, field

from seqtrain.criteria.protocol import Derivative, ErrorCount

log = logging.getLogger(__name__)

# The endings of the names of statistics that are not per frame, and of the counts that they are divided by.
WORD_ERRORS = "word errors"
WORDS = "reference words"
NO_RIVAL = "utterances with no rival"
UTTERANCES = "searched utterances"
_BASES = {WORD_ERRORS: WORDS, NO_RIVAL: UTTERANCES}


@dataclass
class Totals:
    frames: int = 0
    sums: dict[str, float] = field(default_factory=dict)

    def add(self, derivative: Derivative) -> None:
        self.join(Totals(len(derivative.grad), {"loss": derivative.loss, **derivative.stats}))

    def join(self, other: "Totals") -> None:
        self.frames += other.frames
        for name, more in other.sums.items():
            self.sums[name] = self.sums.get(name, 0.0) + more

    def means(self) -> dict[str, float]:
        """Divide each sum by the frames, or else by the words or the utterances that it is a share of."""
        shown = (name for name in self.sums if not name.endswith((WORDS, UTTERANCES)))
        return {name: self.sums[name] / max(self._base(name) or self.frames, 1) for name in shown}

    @property
    def word_errors(self) -> ErrorCount | None:
        """The errors of the best paths, where a criterion has searched."""
        errors = self._sum_ending(f"best path {WORD_ERRORS}")
        words = self._sum_ending(WORDS)
        return ErrorCount("word", round(errors), round(words)) if words else None

    def warn_of_no_rivals(self) -> None:
        alone = self._sum_ending(NO_RIVAL)
        searched = self._sum_ending(UTTERANCES)
        if alone > searched / 2:
            log.warning(
                "%d of %d utterances have no rival, and teach little: the model knows them by heart. "
                "Use other data, more dropout and masks, or a lower --acoustic-scale",
                alone,
                searched,
            )

    def _sum_ending(self, ending: str) -> float:
        """Find a sum by the end of its name, since a weighted sum puts its criterion's name in front."""
        return next((total for name, total in self.sums.items() if name.endswith(ending)), 0.0)

    def _base(self, name: str) -> float:
        return next((self._sum_ending(base) for ending, base in _BASES.items() if name.endswith(ending)), 0.0)

    def _shown(self, name: str, mean: float) -> str:
        if name.endswith("frames") or (name.endswith(NO_RIVAL) and self._base(name)):
            return f"{name} {self.sums[name]:.0f} ({mean:.2%})"
        return f"{name} {mean:.2%}" if self._base(name) else f"{name} {mean:.6g}"

    def __str__(self) -> str:
        return ", ".join(self._shown(name, mean) for name, mean in self.means().items()) or "no frames"
