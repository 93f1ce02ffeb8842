"""Transcripts that are not of their recordings, told by how far they are from what a model hears."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from seqtrain.decoding.error_rate import word_errors
from seqtrain.util.files import write_text
from seqtrain.util.text import plain_words

log = logging.getLogger(__name__)

Transcripts = Mapping[str, Sequence[str]]

# Two unrelated sentences differ in about three quarters of their letters. A short one may be misheard as a whole.
_WRONG_SHARE = 0.55
_SPARE_LETTERS = 8
_RIGHT_SHARE = 0.15
_FEWEST_RIGHT = 0.6  # of those that are not found wrong. A model that mishears more is no judge.


def faulty_keys(said: Transcripts, heard: Transcripts) -> list[str]:
    faulty = []
    right = 0
    alphabet = {letter for words in said.values() for word in plain_words(words) for letter in word}
    for key, words in heard.items():
        written, found = ("".join(plain_words(each)) for each in (said[key], words))
        if 2 * sum(letter not in alphabet for letter in found) > len(found):
            continue  # a model of many languages has taken an accent for another one
        errors = word_errors(written, found)
        letters = max(len(written), len(found))
        right += errors <= _RIGHT_SHARE * letters
        if errors > _WRONG_SHARE * letters + _SPARE_LETTERS:
            faulty.append(key)
    if right < _FEWEST_RIGHT * (len(heard) - len(faulty)) or 2 * len(faulty) > len(heard):
        log.info(
            "only %d of %d utterances are heard as they are written, so none can be called faulty", right, len(heard)
        )
        return []
    return faulty


def write_faulty(
    path: Path, keys: Sequence[str], places: Mapping[str, str], said: Transcripts, heard: Transcripts
) -> None:
    """Write a line for each, with tabs between its key, its audio, its transcript and what was heard."""
    rows = ((key, places.get(key, ""), " ".join(said[key]), " ".join(heard[key])) for key in keys)
    write_text(path, "".join("\t".join(row) + "\n" for row in rows))
