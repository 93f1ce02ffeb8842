"""Hotwords and a language model as the guide of a search with no graph."""

from collections.abc import Sequence

from seqtrain.decoding.guides import LabelGuide, WordModel, phrases_of
from seqtrain.decoding.letter_trees import keys_of, letters_of
from seqtrain.graphs.units import Units
from seqtrain.kaldi.filenames import FileName
from seqtrain.kaldi.transcripts import sentences
from seqtrain.lm.kneser_ney import estimate
from seqtrain.lm.ngram import NgramModel
from seqtrain.lm.numbered_text import NumberedText
from seqtrain.lm.stored import holds_model, open_lm
from seqtrain.lm.vocabulary import is_special
from seqtrain.search.options import SearchOptions
from seqtrain.search.phrases import Phrase
from seqtrain.supervision.outputs import Outputs
from seqtrain.util.errors import InputError, examples, located

# Chosen on the dev set of speechocean762, with wav2vec2 for CTC and with Parakeet for transducers.
CTC_BONUS = 2.5  # for each letter of a hotword
TRANSDUCER_BONUS = 1.0
CTC_WEIGHTS = {"acoustic_scale": 0.7, "insertion_penalty": 0.0}
TRANSDUCER_WEIGHTS = {"acoustic_scale": 3.0, "insertion_penalty": -4.0}

_ORDER = 3
_LEAST_WRITABLE = 0.5  # of a language model's words


def usual_lm_weights(outputs: Outputs) -> dict[str, float]:
    return dict(TRANSDUCER_WEIGHTS if outputs.joint else CTC_WEIGHTS)


def spelling_units(outputs: Outputs) -> Units:
    if not outputs.spells_labels or outputs.units is None or outputs.units.kind == "phone":
        raise InputError(f"{outputs.origin} does not spell words, so it needs --graph")
    return outputs.units


def label_texts(outputs: Outputs) -> list[str]:
    """Give what each label writes, from the blank on."""
    texts = map(spelling_units(outputs).text_of, range(1, outputs.count))
    return ["", *("" if is_special(text.strip()) else text for text in texts)]


def alphabet_of(outputs: Outputs) -> set[str]:
    return set(letters_of("".join(label_texts(outputs))))


def read_word_model(name: FileName, outputs: Outputs) -> WordModel:
    """Open an n-gram model, or estimate one from plain text."""
    model = WordModel(open_lm(name) if holds_model(name) else _estimated(name))
    alphabet = alphabet_of(outputs)
    foreign = [key for key in model.keys if not alphabet.issuperset(key)]
    if len(foreign) >= _LEAST_WRITABLE * len(model.keys):
        raise InputError(f"{name}: {outputs.origin} cannot write most of its words, such as {examples(foreign)}")
    return model


def _estimated(name: FileName) -> NgramModel:
    lines = (
        keys_of(" ".join(word for word in words if not is_special(word)))
        for words in sentences(name, None, refuses_doubt=False)
    )
    text = NumberedText.of(filter(None, lines))
    with located(name):
        if len(text.vocabulary) <= 2:
            raise InputError("it holds no words")
        return estimate(text.in_vocabulary(text.vocabulary, "<unk>"), _ORDER)[0]


def guide_for(outputs: Outputs, options: SearchOptions, phrases: Sequence[Phrase], lm: WordModel | None) -> LabelGuide:
    """The search leaves the model's own scores as they are, so the language model's are divided by its scale."""
    bonus = TRANSDUCER_BONUS if outputs.joint else CTC_BONUS
    by_weight = sorted(phrases, key=lambda each: each.weight)
    listed = phrases_of({" ".join(each.keys): bonus * each.weight for each in by_weight})
    if lm is None:
        return LabelGuide(label_texts(outputs), listed)
    usual = usual_lm_weights(outputs)
    scale = options.acoustic_scale or usual["acoustic_scale"]
    penalty = usual["insertion_penalty"] if options.insertion_penalty is None else options.insertion_penalty
    return LabelGuide(label_texts(outputs), listed, lm.weighted(1 / scale, -penalty / scale), lm.start)
