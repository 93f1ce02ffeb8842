"""A lang directory: the lexicon, the phones and their topology. `lang.json` is what seqtrain reads back."""

import logging
from functools import cached_property
from pathlib import Path
from typing import Literal

import msgspec

from seqtrain.graphs.lexicon import Lexicon
from seqtrain.graphs.topology import Context, Topology, TopologyName
from seqtrain.graphs.units import Units
from seqtrain.lm.ngram import END, START
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import read_text, write_text
from seqtrain.util.settings import BelowOne, Settings, from_json

log = logging.getLogger(__name__)

RECORD = "lang.json"
TRANSITION_MODEL = "trans.mdl"
WORDS = "words.txt"
DECODING_GRAPH = "HCLG.fst"
EPSILON = "<eps>"
BACKOFF = "#0"
SPACE = "<space>"


class Lang(Settings, frozen=True, dict=True):
    """Phone i is `phones[i - 1]`, and word i is the lexicon's ith. `silence` may stand around words."""

    format_version: Literal[1]
    topology_name: TopologyName
    context: Context
    phones: tuple[str, ...]
    silence: str | None
    silence_probability: BelowOne
    unknown: str | None
    lexicon: Lexicon

    def __post_init__(self) -> None:
        used = {phone for variants in self.lexicon.values() for variant in variants for phone in variant or [""]}
        if not self.lexicon or not all(self.lexicon.values()) or (used | {self.silence}) - {*self.phones, None}:
            raise InputError("the lexicon is empty, or has phones that are not listed")
        if self.unknown is not None and self.unknown not in self.lexicon:
            raise InputError(f"the word for unknown words, {self.unknown}, is not in the lexicon")

    @cached_property
    def topology(self) -> Topology:
        return Topology(self.topology_name, self.context, len(self.phones))

    @cached_property
    def phone_ids(self) -> dict[str, int]:
        return {phone: i for i, phone in enumerate(self.phones, 1)}

    @cached_property
    def word_ids(self) -> dict[str, int]:
        return {word: i for i, word in enumerate(self.lexicon, 1)}

    @property
    def pauses(self) -> list[int]:
        """The phones that are no speech: silence, and blank."""
        return [phone for phone in (self.phone_ids.get(self.silence or ""), self.topology.blank) if phone]

    def known_words(self, words: list[str], key: str) -> list[str] | Skip:
        """Replace each word that the lexicon lacks by the unknown word. With none, the utterance is skipped."""
        missing = [word for word in words if word not in self.lexicon]
        if missing and self.unknown is None:
            return Skip("word not in the lexicon", examples(dict.fromkeys(missing)))
        if missing:
            log.warning("%s: %s stands for %s", key, self.unknown, examples(dict.fromkeys(missing)))
        return [word if word in self.lexicon else str(self.unknown) for word in words]

    def word_table(self) -> str:
        return _numbered([EPSILON, *self.lexicon, BACKOFF, START, END])

    def save(self, folder: Path) -> None:
        lines = (f"{word} {' '.join(variant)}\n" for word, variants in self.lexicon.items() for variant in variants)
        write_text(folder / TRANSITION_MODEL, self.topology.transition_model())
        write_text(folder / "lexicon.txt", "".join(lines))
        write_text(folder / WORDS, self.word_table())
        blank = ["<blank>"] if self.topology.blank else []
        write_text(folder / "phones.txt", _numbered([EPSILON, *self.phones, *blank]))
        write_text(folder / RECORD, msgspec.json.encode(self).decode() + "\n")


def _numbered(symbols: list[str]) -> str:
    return "".join(f"{symbol} {i}\n" for i, symbol in enumerate(symbols))


def load_lang(folder: Path) -> Lang:
    if not (folder / RECORD).exists():
        raise InputError(f"{folder} has no {RECORD}; `seqtrain lang` makes such a directory")
    text = read_text(folder / RECORD)
    with located(folder / RECORD):
        return from_json(text, Lang)


def unit_names(units: Units) -> tuple[str, ...]:
    return tuple(SPACE if symbol == " " else symbol for symbol in units.symbols)


def spelled_in(units: Units, lexicon: Lexicon) -> Lexicon:
    """Keep the words that a CTC model can output, in its units."""
    known = set(units.symbols)
    spelled = {}
    for word, variants in lexicon.items():
        candidates = variants if units.kind == "phone" else [tuple(word) if units.kind == "char" else (word,)]
        if kept := [variant for variant in candidates if known.issuperset(variant)]:
            spelled[word] = kept
    if lost := [word for word in lexicon if word not in spelled]:
        log.warning("%d words cannot be spelled in the model's units, and are left out: %s", len(lost), examples(lost))
    return spelled
