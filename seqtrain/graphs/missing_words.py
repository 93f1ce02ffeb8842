"""Words of the transcripts that a lexicon lacks, but that can be spelled without it."""

from collections.abc import Mapping

from seqtrain.graphs.lang import Lang
from seqtrain.graphs.spelling import Speller
from seqtrain.graphs.units import Units


def with_spelled_words(lang: Lang, units: Units | None, text: Mapping[str, list[str]]) -> Lang:
    """Add the words that the lexicon lacks, where the model's units are characters, word pieces or words."""
    missing = sorted({word for words in text.values() for word in words} - lang.spellings.keys())
    if not missing:
        return lang
    speller = units if units and units.kind != "phone" else Speller.like(lang.lexicon, lang.phones)
    if speller is None:
        return lang
    spelled = {word: lang.phone_set.own(pieces) for word in missing if (pieces := speller.spell(word))}
    return lang.with_words({word: [pieces] for word, pieces in spelled.items() if pieces})
