"""One utterance's scores, occupancies and derivatives, which training keeps for the report to draw."""

from pathlib import Path

import numpy as np

from seqtrain.engines.inference import score_utterances
from seqtrain.training.preparation import Prepared
from seqtrain.training.windows import Epoch
from seqtrain.util.array_file import ArrayFile
from seqtrain.util.arrays import Floats, Ints
from seqtrain.util.errors import Skip
from seqtrain.util.guard import WORKING
from seqtrain.util.settings import Count, Settings

FORMAT_VERSION = 1
PICTURES = "example.arrays"

_FILE = ArrayFile("example", FORMAT_VERSION)
_LONGEST_UTTERANCE = 10_000  # frames
_MAX_FRAMES = 600
_MAX_OUTPUTS = 40


class Caption(Settings, frozen=True):
    format_version: int
    key: str
    text: str | None
    epoch: Count
    frames: Count  # the first so many
    outputs: list[str]  # those that matter most to it, in the order in which they peak
    pictures: list[str]  # each a [frames, outputs] array; scores first and derivatives last


def save_pictures(folder: Path, run: Prepared, validation: Epoch, epoch: int) -> None:
    """Keep the pictures of the middle utterance by length, of those that cost little."""
    model = run.model
    objective = run.objective
    corpus = validation.corpus
    by_length = sorted((length, key) for key, length in corpus.lengths.items() if length <= _LONGEST_UTTERANCE)
    if not by_length or model.outputs.joint:  # a transducer has no scores by frame
        return
    _, key = by_length[len(by_length) // 2]
    utterance = validation.load(key)
    (outputs,) = score_utterances(model.scorer, [utterance])
    if not np.isfinite(outputs).all():
        return
    with np.errstate(all="ignore"):
        (result,) = objective.compute([outputs], [utterance.supervisions])
    if isinstance(result, Skip):
        return

    scores = model.outputs.log_likelihoods(outputs)
    occupancies = objective.occupancies(outputs, utterance.supervisions)
    shown = _telling_outputs(scores, list(occupancies.values()), result.grad[:, : model.outputs.count])
    pictures = {"scores": scores, **occupancies, "derivatives": result.grad}
    names = run.output_names
    frames = min(len(scores), _MAX_FRAMES)
    caption = Caption(
        FORMAT_VERSION, key, corpus.transcript(key), epoch, frames, [names[i] for i in shown], [*pictures]
    )
    arrays = {name: picture[:frames, shown].astype(np.float32) for name, picture in pictures.items()}
    _FILE.write(folder / PICTURES, WORKING, caption, arrays)


def _telling_outputs(scores: Floats, occupancies: list[Floats], grad: Floats) -> Ints:
    """Choose the columns with the highest occupancies and derivatives, and order them by when they peak."""
    weight = np.abs(grad).max(axis=0) + sum(each[:_MAX_FRAMES].max(axis=0) for each in occupancies)
    chosen = np.argsort(-weight, kind="stable")[:_MAX_OUTPUTS]
    guide = occupancies[0] if occupancies else scores
    return chosen[np.argsort(guide[:, chosen].argmax(axis=0), kind="stable")]


def load_pictures(folder: Path) -> tuple[Caption, dict[str, Floats]]:
    with _FILE.read(folder / PICTURES) as contents:
        caption = contents.header(Caption)
        shape = caption.frames, len(caption.outputs)
        return caption, {name: contents.array(name, np.float32, *shape) for name in caption.pictures}
