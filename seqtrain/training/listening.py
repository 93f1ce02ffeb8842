"""Whether a model has learnt from the sound. One that is stuck likes another's transcript as well as its own."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import fmean

from seqtrain.engines.engine import Engine
from seqtrain.engines.window import Utterance
from seqtrain.training.windows import Epoch
from seqtrain.util.checksums import checksum

_PAIRS = 20
_FEWEST_PAIRS = 8
_CLEAR_RISE = 0.1  # for each frame. On AN4 a stuck run has 0.02, and a sound one over 0.5.
_NEARLY_ALL = 0.9
_LONGEST = 2000  # frames


def is_stuck(engine: Engine, epoch: Epoch) -> bool:
    """Say whether the loss hardly rises, and not even always, when utterances of like length swap their supervision.

    Where too few can swap, as with supervision that is tied to the frames, the answer is no.
    """
    rises = [rise for pair in _pairs(epoch) if (rise := _rise_of_loss(engine, *pair)) is not None]
    if len(rises) < _FEWEST_PAIRS:
        return False
    return fmean(rises) < _CLEAR_RISE and fmean(rise > 0 for rise in rises) < _NEARLY_ALL


def _pairs(epoch: Epoch) -> Iterator[tuple[Utterance, Utterance]]:
    lengths = epoch.corpus.lengths
    keys = sorted((key for key in lengths if lengths[key] <= _LONGEST), key=lengths.__getitem__)
    for place in range(0, len(keys) - 1, max(2, len(keys) // _PAIRS)):
        one, other = (replace(epoch.load(key), count_word_errors=None) for key in keys[place : place + 2])
        if _can_take(one, other, epoch) and _can_take(other, one, epoch) and _differ(one, other):
            yield one, other


def _rise_of_loss(engine: Engine, one: Utterance, other: Utterance) -> float | None:
    swapped = replace(one, supervisions=other.supervisions), replace(other, supervisions=one.supervisions)
    right, wrong = (engine.evaluate(pair).totals.means().get("loss") for pair in ((one, other), swapped))
    return None if right is None or wrong is None else wrong - right


def _can_take(one: Utterance, other: Utterance, epoch: Epoch) -> bool:
    return epoch.corpus.examples.fits(other.supervisions, len(one.inputs) * epoch.front_end.settings.subsampling)


def _differ(one: Utterance, other: Utterance) -> bool:
    return checksum(one.supervisions) != checksum(other.supervisions)
