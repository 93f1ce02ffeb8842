"""TensorBoard's events, with each epoch's figures."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType

from seqtrain.training.metrics import EpochMetrics
from seqtrain.util.extras import from_extra

EVENTS = "tensorboard"


def tensorboard_library() -> ModuleType:
    return from_extra("tensorboard", "tensorboardX")


class Events:
    """A resumed run writes all its epochs again, and TensorBoard drops what an earlier start wrote."""

    def __init__(self, folder: Path) -> None:
        # An absolute path, since the library takes some prefixes for cloud storage.
        self._writer = tensorboard_library().SummaryWriter(str((folder / EVENTS).absolute()), purge_step=0)
        self._written = 0

    def write(self, history: Sequence[EpochMetrics]) -> None:
        for metrics in history[self._written :]:
            for name, value in _scalars(metrics):
                self._writer.add_scalar(name.replace(" ", "_"), value, metrics.epoch)
        self._written = len(history)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


def _scalars(metrics: EpochMetrics) -> Iterator[tuple[str, float]]:
    yield from ((f"train/{name}", value) for name, value in metrics.train.items())
    yield from ((f"valid/{name}", value) for name, value in metrics.valid.items())
    if metrics.valid_error_rate is not None:
        yield f"valid/{metrics.valid_error_unit} error rate", metrics.valid_error_rate
    yield "learning rate", metrics.learning_rate
    yield "frames per second", metrics.frames_per_second
