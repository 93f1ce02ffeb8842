"""One utterance's scores, occupancies and derivatives, which training keeps for the report to draw."""

from pathlib import Path

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.engines.window import Scorer, Utterance, Window
from seqtrain.model.model import Model
from seqtrain.runtime.device import on_host
from seqtrain.util.array_file import ArrayFile
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip
from seqtrain.util.settings import Count, Settings

FORMAT_VERSION = 1
EXAMPLE = "example.arrays"

_FILE = ArrayFile("example", FORMAT_VERSION)
_MAX_FRAMES = 600
_MAX_OUTPUTS = 40


class Example(Settings, frozen=True):
    format_version: int
    key: str
    text: str | None
    epoch: Count
    frames: Count  # the first so many
    outputs: list[str]  # those that matter most to it, in the order in which they peak
    pictures: list[str]  # each a [frames, outputs] array; scores first and derivatives last


def save_example(
    folder: Path, model: Model, scorer: Scorer, objective: Objective, utterance: Utterance, text: str | None, epoch: int
) -> None:
    with np.errstate(all="ignore"):
        outputs = on_host(Window(scorer, [utterance], 1, _MAX_FRAMES).forward(record=False)[0])
        if not np.isfinite(outputs).all():
            return
        (result,) = objective.compute([outputs], [utterance.supervision])
    if isinstance(result, Skip):
        return
    scores = model.log_likelihoods(outputs)
    occupancies = objective.occupancies(outputs, utterance.supervision)
    weight = sum((each[:_MAX_FRAMES].max(axis=0) for each in occupancies.values()), np.abs(result.grad).max(axis=0))
    shown = np.argsort(-weight, kind="stable")[:_MAX_OUTPUTS]
    shown = shown[np.argsort(next(iter(occupancies.values()), scores)[:, shown].argmax(axis=0), kind="stable")]
    names = model.output_names()
    pictures = {"scores": scores, **occupancies, "derivatives": result.grad}
    frames = min(len(scores), _MAX_FRAMES)
    header = Example(FORMAT_VERSION, utterance.key, text, epoch, frames, [names[i] for i in shown], list(pictures))
    _FILE.write(
        folder / EXAMPLE, header, {name: each[:frames, shown].astype(np.float32) for name, each in pictures.items()}
    )


def load_example(folder: Path) -> tuple[Example, dict[str, Floats]]:
    with _FILE.read(folder / EXAMPLE) as contents:
        header = contents.header(Example)
        shape = header.frames, len(header.outputs)
        return header, {name: contents.array(name, np.float32, *shape) for name in header.pictures}
