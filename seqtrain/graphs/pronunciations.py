"""Pronunciations for the words that a lexicon lists without any."""

import logging
import unicodedata
from collections.abc import Callable

from seqtrain.graphs.espeak import Espeak
from seqtrain.graphs.lexicon import Lexicon
from seqtrain.graphs.respelling import Respeller, Spelling
from seqtrain.util.errors import examples

log = logging.getLogger(__name__)

LETTERS = "letters"  # stands in for a language

Pronouncer = Callable[[str], list[Spelling]]

_EXAMPLES = 5000
_LONGEST_EXAMPLE = 20  # letters
_OWN_PHONES = 0.9  # a lexicon with this share of the pronouncer's phones is taken to be in them


def pronouncer_of(language: str) -> Pronouncer:
    return _in_letters if language == LETTERS else Espeak(language)


def _in_letters(word: str) -> list[Spelling]:
    """An accent is a letter of its own, and so is each part of a Korean syllable."""
    letters = tuple(
        each for each in unicodedata.normalize("NFD", word.lower()) if unicodedata.category(each)[0] in "LMN"
    )
    return [letters] if letters else []


def completed(lexicon: Lexicon, language: str) -> Lexicon:
    """Keep the pronunciations that are given, and make the others in the same phones."""
    pronounce = pronouncer_of(language)
    given = {word: spoken for word, variants in lexicon.items() if (spoken := list(filter(None, variants)))}
    made = {word: pronounce(word) for word in lexicon if word not in given}
    if silent := [word for word, variants in made.items() if not variants]:
        log.warning("%d words have no pronunciation, and are left out: %s", len(silent), examples(silent))
    if made and given and (respell := _respeller(given, made, pronounce)):
        made = {word: list(dict.fromkeys(map(respell, variants))) for word, variants in made.items()}
    if made:
        source = "their letters" if language == LETTERS else "espeak-ng"
        log.info("%d words get their pronunciations from %s", len(made) - len(silent), source)
    return given | {word: variants for word, variants in made.items() if variants}


def _respeller(given: Lexicon, made: Lexicon, pronounce: Pronouncer) -> Respeller | None:
    words = [word for word in given if len(word) <= _LONGEST_EXAMPLE]
    sample = words[:: 1 + len(words) // _EXAMPLES]
    pairs = [(spoken[0], given[word][0]) for word in sample if (spoken := pronounce(word))]
    spellings = [*(symbols for symbols, _ in pairs), *(each for variants in made.values() for each in variants)]
    own = {symbol for symbols in spellings for symbol in symbols}
    is_own = [phone in own for _, phones in pairs for phone in phones]
    return None if sum(is_own) >= _OWN_PHONES * len(is_own) else Respeller(pairs)
