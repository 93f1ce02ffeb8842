"""Whether a model has learnt from the sound. One that is stuck likes another's transcript as well as its own."""

from dataclasses import replace

from seqtrain.engines.engine import Engine
from seqtrain.engines.window import Utterance
from seqtrain.training.windows import Epoch
from seqtrain.util.checksums import checksum

_PAIRS = 10
_FEWEST_PAIRS = 4
_LONGEST = 2000  # frames


def preference_for_own_words(engine: Engine, epoch: Epoch) -> float | None:
    """Measure by how much the loss per frame rises when utterances of like length swap their supervision.

    It is None where too few can swap, as with a criterion whose supervision is tied to the frames.
    """
    lengths = epoch.corpus.lengths
    keys = sorted((key for key in lengths if lengths[key] <= _LONGEST), key=lengths.__getitem__)
    own: list[Utterance] = []
    swapped: list[Utterance] = []
    for place in range(0, len(keys) - 1, max(2, len(keys) // _PAIRS)):
        one, other = (replace(epoch.load(key), count_word_errors=None) for key in keys[place : place + 2])
        if _can_take(one, other, epoch) and _can_take(other, one, epoch) and _differ(one, other):
            own += one, other
            swapped += replace(one, supervisions=other.supervisions), replace(other, supervisions=one.supervisions)
    if len(own) < 2 * _FEWEST_PAIRS:
        return None
    right, wrong = (engine.evaluate(each).totals.means().get("loss") for each in (own, swapped))
    return None if right is None or wrong is None else wrong - right


def _can_take(one: Utterance, other: Utterance, epoch: Epoch) -> bool:
    return epoch.corpus.examples.fits(other.supervisions, len(one.inputs) * epoch.front_end.settings.subsampling)


def _differ(one: Utterance, other: Utterance) -> bool:
    return checksum(one.supervisions) != checksum(other.supervisions)
