"""Losses and statistics, added up over utterances."""

from dataclasses import dataclass, field

from seqtrain.criteria.protocol import Derivative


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

    def per_frame(self) -> dict[str, float]:
        return {name: total / self.frames for name, total in self.sums.items()}

    def _shown(self, name: str, mean: float) -> str:
        if name.endswith("frames"):
            return f"{name} {self.sums[name]:.0f} ({mean:.2%})"
        return f"{name} {mean:.6g}"

    def __str__(self) -> str:
        return ", ".join(self._shown(name, mean) for name, mean in self.per_frame().items()) or "no frames"
