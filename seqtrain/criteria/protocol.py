"""What a criterion is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Generic, TypeVar

from seqtrain.runtime.device import Array, Tensor, on_host
from seqtrain.supervision.options import FILE_OPTIONS
from seqtrain.supervision.outputs import Outputs
from seqtrain.transducer.joint import Joint, JointGradient
from seqtrain.transducer.settings import JointSettings
from seqtrain.util.arrays import Floats, read_only
from seqtrain.util.errors import Skip
from seqtrain.util.settings import Table

FLAT_START: Table = {"features": {"subsampling": 3}, "training": {"epochs": 40}}
REFINING: Table = {"optimiser": {"learning_rate": 3e-4}, "training": {"epochs": 4}}

Supervision = TypeVar("Supervision")  # one utterance's: whatever `prepare` hands to `compute`


@dataclass(frozen=True, eq=False)
class Derivative:
    """One utterance's result.

    `loss` is minimised, and summed over frames. `grad` is its gradient with respect to the `[T, V]` scores that were
    handed in, acoustic scale included. `stats` are sums over frames too; they are added up and logged per frame.
    """

    loss: float
    grad: Array
    stats: Mapping[str, float] = field(default_factory=dict)
    joint: tuple[JointGradient, ...] = ()  # of a transducer


@dataclass(frozen=True)
class ErrorCount:
    """How many of so many words, characters, phones, labels or frames the best guess has wrong."""

    unit: str
    errors: int
    total: int

    def __add__(self, other: "ErrorCount") -> "ErrorCount":
        return ErrorCount(self.unit, self.errors + other.errors, self.total + other.total)

    @property
    def percent(self) -> float:
        return 100 * self.errors / max(self.total, 1)


@dataclass(frozen=True)
class TrainingData:
    """What a run is about to teach its outputs."""

    has_labels: bool
    has_alignments: bool
    starts_at_random: bool  # the output layer does
    frame_seconds: float
    count_priors: Callable[[], Floats]  # gives the log of each pdf's share of the aligned frames


class Criterion(ABC, Generic[Supervision]):
    """A loss over whole utterances. docs/plugins.md shows how to write one."""

    takes_logits: bool = False  # it normalises the scores itself; otherwise it gets log-likelihoods
    ignores_frame_offsets: bool = False  # a constant added to a frame changes nothing, so log-softmax may be left out
    is_stateless: bool = False  # supervisions may be kept, and calls may overlap; otherwise one lock guards them all
    batch_size: int = 1  # how many utterances a call of `compute` needs to be efficient
    reads: tuple[str, ...] = FILE_OPTIONS  # the options of supervision that apply to it
    acoustic_scale: float | None = None  # that a model should be decoded with, after training with it
    head_columns: int = 0  # with some, it gets a head of its own as logits, and no other columns
    takes_joint: bool = False  # it reads a transducer's vectors; others get a head of their own there
    refines: ClassVar[bool] = False  # it cannot start from random weights
    aligns_itself: ClassVar[bool] = False  # so by default its utterances are made longer and shorter
    training_defaults: ClassVar[Table] = {}  # shaped like the TOML file

    @abstractmethod
    def prepare(self, key: str, num_frames: int) -> Supervision | Skip:
        """Read and check one utterance's supervision."""

    @abstractmethod
    def compute(self, scores: Sequence[Floats], supervisions: Sequence[Supervision]) -> Sequence[Derivative | Skip]:
        """Compute each utterance's loss and gradient from its read-only float32 `[T, V]` scores."""

    def compute_on_gpu(
        self, scores: Sequence[Tensor], supervisions: Sequence[Supervision]
    ) -> Sequence[Derivative | Skip]:
        """Do the same on PyTorch's tensors. By default the scores are copied to the host, for `compute`."""
        return self.compute([read_only(on_host(x)) for x in scores], supervisions)

    def outputs_after(self, before: Outputs, data: TrainingData) -> Outputs:
        """Say what the outputs mean after training with this as the main criterion. By default its attributes tell."""
        after = replace(before, softmax=before.softmax or self.takes_logits)
        if self.takes_logits and "labels" in self.reads and data.has_labels:
            after = before.as_ctc()
        elif "alignments" in self.reads and data.has_alignments and (self.takes_logits or data.starts_at_random):
            after = before.as_posteriors(data.count_priors(), data.frame_seconds)
        return replace(after, acoustic_scale=float(self.acoustic_scale or after.acoustic_scale))

    def new_joint(self) -> JointSettings | None:
        """Shape the joint that a new model needs, if it is to be a transducer."""
        return None

    def use_joint(self, joint: Joint) -> None:
        """Take the joint of the model whose scores will come. Only a criterion that `takes_joint` is given it."""

    def check_set_up(self, keys: Sequence[str]) -> None:
        """Raise ValueError for a fault that shows only across utterances. `keys` are those that can be used."""

    def fits(self, supervision: Supervision, num_frames: int) -> bool:
        """Say whether it also serves for the same words in so many frames. If not, their timing is never changed."""
        return False

    def reference_occupancies(self, scores: Floats, supervision: Supervision) -> Floats | None:
        """Align the supervision with any `[T, V]` log-likelihoods. A criterion that can gets a guided start."""
        return None

    def occupancies_by_name(self, scores: Floats, supervision: Supervision) -> dict[str, Floats]:
        """Return `[T, V]` pictures of what the criterion compares, for the report."""
        return {}

    def count_errors(self, scores: Floats, supervision: Supervision) -> ErrorCount | None:
        """Count the errors of the best guess, if that needs no search. Validation reports their rate."""
        return None

    def __init_subclass__(cls) -> None:
        """Drop what a parent offers in place of a method, or builds on it, where a subclass has changed that method."""
        super().__init_subclass__()
        on_prepare = [("prepare", name) for name in ("count_errors", "fits", "reference_occupancies")]
        for changed, dependent in ("compute", "compute_on_gpu"), *on_prepare:
            nearest = next(vars(each) for each in cls.__mro__ if {changed, dependent} & vars(each).keys())
            if dependent not in nearest:
                setattr(cls, dependent, getattr(Criterion, dependent))
