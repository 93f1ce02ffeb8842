"""Pronunciations for words that a lang directory may lack, made as its own were."""

from collections.abc import Iterable

from seqtrain.graphs.lang import Lang
from seqtrain.graphs.lexicon import Lexicon
from seqtrain.graphs.positions import without_position
from seqtrain.graphs.pronunciations import LETTERS, completed
from seqtrain.util.text import plain_words

_EXAMPLES = 2000  # of the lexicon, from which its own phones are learnt


def pronounced(lang: Lang, words: Iterable[str]) -> Lexicon:
    """Look each word up in any case, and make the others. One that cannot be said in the model's phones is left out."""
    folded = {word.casefold(): variants for word, variants in lang.lexicon.items() if word != lang.unknown}
    plain = {word: " ".join(plain_words([word])) for word in words}
    found = {word: folded[key] for word, key in plain.items() if key in folded}
    if missing := [word for word in plain if word not in found]:
        sample = [word for word in list(lang.lexicon)[:: 1 + len(lang.lexicon) // _EXAMPLES] if word != lang.unknown]
        known = {word: [tuple(map(without_position, each)) for each in lang.lexicon[word]] for word in sample}
        spoken = {word: word if word.isalnum() else plain[word] for word in missing}
        made = completed({**{each: [()] for each in spoken.values()}, **known}, lang.language or LETTERS)
        for word, text in spoken.items():
            if variants := list(filter(None, map(lang.phone_set.own, made.get(text, ())))):
                found[word] = variants
    return found
