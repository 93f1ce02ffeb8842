"""Pronunciation lexicons, in Kaldi's and CMUdict's forms."""

import re
from pathlib import Path

from seqtrain.util.errors import InputError, Skip
from seqtrain.util.files import read_text, rows

Lexicon = dict[str, list[tuple[str, ...]]]  # each word's pronunciations, in the order of the file


def read_lexicon(path: Path | str, needs_phones: bool = True) -> Lexicon:
    """Read a lexicon.

    `WORD(2)` is another pronunciation of WORD. The probabilities of a `lexiconp.txt` are passed over.
    """
    entries = [(number, row) for number, row in rows(read_text(path)) if not row[0].startswith(";;;")]
    if not entries:
        raise InputError(f"{path}: the lexicon is empty")
    weighted = all(len(row) > 2 and re.fullmatch(r"1|[01]?\.[0-9]*|[0-9.]+e-[0-9]+", row[1]) for _, row in entries)
    lexicon: Lexicon = {}
    for number, (word, *phones) in entries:
        if needs_phones and not phones:
            raise InputError(f"{path}: line {number}: {word} has no phones")
        known = lexicon.setdefault(re.sub(r"(?<=.)\([0-9]+\)$", "", word), [])
        if tuple(phones[weighted:]) not in known:
            known.append(tuple(phones[weighted:]))
    return lexicon


def pronounce(words: list[str], lexicon: Lexicon) -> list[str] | Skip:
    """Spell words as phones, by each word's first pronunciation."""
    for word in words:
        if word not in lexicon:
            return Skip("word not in the lexicon", word)
    return [phone for word in words for phone in lexicon[word][0]]
