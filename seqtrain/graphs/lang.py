"""A lang directory: the lexicon, the phones and their topology. `lang.json` is what seqtrain reads back."""

import logging
import os
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from seqtrain import migrations
from seqtrain.graphs.lexicon import Lexicon, read_lexicon
from seqtrain.graphs.phone_set import PhoneSet
from seqtrain.graphs.topology import Context, Topology, TopologyName, Tree
from seqtrain.kaldi.transcripts import END, START
from seqtrain.kaldi.transitions import TransitionModel
from seqtrain.util.array_file import check_version
from seqtrain.util.arrays import Flags, Ints
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import decode, read_text, write_text
from seqtrain.util.guard import Kind, note_input
from seqtrain.util.outputs import together
from seqtrain.util.settings import BelowOne, Settings, convert, from_json
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)

LANG_VERSION = 3
RECORD = "lang.json"
TRANSITION_MODEL = "trans.mdl"
LEXICON = "lexicon.txt"
WORDS = "words.txt"
DECODING_GRAPH = "HCLG.fst"
DENOMINATOR_GRAPH = "den.fst"
GRAPH_LM = "lm.ngrams"  # the model that the decoding graph was built from
EPSILON = "<eps>"
BACKOFF = "#0"
RESERVED = EPSILON, START, END, BACKOFF
USUAL_SILENCE_PROBABILITY = 0.5

_OF_A_LANG = Kind("lang directory")


class Lang(Settings, frozen=True, dict=True, omit_defaults=True):
    """Phone i is `phones[i - 1]`, and word i is the lexicon's ith. `silence` may stand around words."""

    format_version: int
    topology_name: TopologyName
    context: Context
    phones: tuple[str, ...]
    silence: str | None
    silence_probability: BelowOne
    unknown: str | None
    lexicon: Lexicon
    tree: Tree | None = None
    language: str | None = None  # in which new words are pronounced

    def __post_init__(self) -> None:
        used = {phone for variants in self.lexicon.values() for variant in variants for phone in variant or [""]}
        if not self.lexicon or not all(self.lexicon.values()) or (used | {self.silence}) - {*self.phones, None}:
            raise InputError("the lexicon is empty, or has phones that are not listed")
        if self.unknown is not None and self.unknown not in self.lexicon:
            raise InputError(f"the word for unknown words, {self.unknown}, is not in the lexicon")
        self.topology  # noqa: B018, since making it checks it

    @classmethod
    def of(cls, own: PhoneSet, lexicon: Lexicon) -> "Lang":
        shape = own.topology_name, own.context, own.phones, own.silence
        return cls(LANG_VERSION, *shape, USUAL_SILENCE_PROBABILITY, None, lexicon, own.tree)

    @cached_property
    def phone_set(self) -> PhoneSet:
        return PhoneSet(self.topology_name, self.context, self.phones, self.silence, self.tree)

    @property
    def topology(self) -> Topology:
        return self.phone_set.topology

    @cached_property
    def spellings(self) -> dict[str, str]:
        """The lexicon's words, by their normalised form. An older folder may have them in another."""
        exact = {word: word for word in self.lexicon}
        return {form: exact.get(form, word) for word in self.lexicon if (form := normalised(word))}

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

    @cached_property
    def is_pause(self) -> Flags:
        """Say for each transition-id whether it is silence or blank."""
        return np.isin(self.topology.phone_of_id, self.pauses)

    @cached_property
    def phone_started(self) -> Ints:
        """Give for each transition-id the phone of speech that starts with it, or 0."""
        topology = self.topology
        is_forward = np.arange(len(self.is_pause)) % 2 == 0
        return np.where(is_forward & (topology.state_of_id == 0) & ~self.is_pause, topology.phone_of_id, 0).astype(
            np.int32
        )

    def known_words(self, words: list[str], key: str) -> list[str] | Skip:
        """Replace each word that the lexicon lacks by the unknown word. With none, the utterance is skipped."""
        missing = dict.fromkeys(word for word in words if word not in self.spellings)
        if missing and self.unknown is None:
            return Skip("word not in the lexicon", examples(missing))
        if missing:
            log.warning("%s: %s stands for %s", key, self.unknown, examples(missing))
        return [self.spellings.get(word, str(self.unknown)) for word in words]

    def check_covers(self, transcripts: Iterable[list[str]]) -> None:
        """Refuse transcripts of which the unknown word would stand for the most."""
        counts = Counter(word for words in transcripts for word in words)
        missing = [word for word, _ in counts.most_common() if word not in self.spellings]
        lacking = sum(counts[word] for word in missing)
        if self.unknown and 2 * lacking > counts.total():
            raise InputError(
                f"the lexicon lacks {lacking} of its {counts.total()} words: "
                f"it has {examples(missing)}; the lexicon has {examples(self.lexicon)}"
            )

    def with_words(self, more: Lexicon) -> "Lang":
        """Add words after the others, which keep their numbers."""
        return msgspec.structs.replace(self, lexicon=self.lexicon | more)

    def with_tree(self, tree: Tree) -> "Lang":
        return msgspec.structs.replace(self, context="biphone", tree=tree)

    def word_table(self) -> str:
        return _numbered([EPSILON, *self.lexicon, BACKOFF, START, END])

    def check_target(self, folder: Path, keeps_lexicon: bool = False) -> None:
        """Refuse a folder in which `save` would overwrite someone's files, or leave graphs of another lexicon."""

        def holds(*names: str) -> bool:
            return any((folder / name).exists() for name in names)

        if not holds(RECORD) and holds(*([] if keeps_lexicon else [LEXICON]), WORDS, DECODING_GRAPH):
            raise InputError(f"{folder} holds files that seqtrain did not make, and would overwrite; choose another")
        if holds(RECORD) and holds(DECODING_GRAPH, DENOMINATOR_GRAPH) and _parsed(folder / RECORD) != self:
            raise InputError(f"{folder} holds graphs of another lang directory; remove it, or choose another folder")

    @together()
    def save(self, folder: Path, keeps_lexicon: bool = False) -> None:
        """With `keeps_lexicon`, the folder's lexicon.txt is what this was made from, and stays as it was typed."""
        blank = ["<blank>"] if self.topology.blank else []
        write_text(folder / TRANSITION_MODEL, self.topology.transition_model(), _OF_A_LANG)
        if not keeps_lexicon:
            write_text(folder / LEXICON, self._lexicon_text(), _OF_A_LANG)
        write_text(folder / WORDS, self.word_table(), _OF_A_LANG)
        write_text(folder / "phones.txt", _numbered([EPSILON, *self.phones, *blank]), _OF_A_LANG)
        write_text(folder / RECORD, msgspec.json.encode(self).decode() + "\n", _OF_A_LANG)

    def is_listed_in(self, path: Path) -> bool:
        """Say whether a lexicon file has the same words and pronunciations."""
        return read_text(path) == self._lexicon_text() or read_words(path) == self.lexicon

    def _lexicon_text(self) -> str:
        return "".join(f"{word} {' '.join(each)}\n" for word, variants in self.lexicon.items() for each in variants)


def _numbered(symbols: list[str]) -> str:
    return "".join(f"{symbol} {i}\n" for i, symbol in enumerate(symbols))


def read_words(path: Path, needs_phones: bool = True) -> Lexicon:
    return {word: variants for word, variants in read_lexicon(path, needs_phones).items() if word not in RESERVED}


def load_lang(folder: Path) -> Lang:
    if not (folder / RECORD).exists():
        raise InputError(f"{folder} has no {RECORD}; `seqtrain lang` makes such a directory")
    note_input(folder / RECORD)
    return _parsed(folder / RECORD)


def _parsed(record: Path) -> Lang:
    with located(record):
        fields = from_json(decode(record.read_bytes()), dict)
        check_version(fields, LANG_VERSION)
        return convert(migrations.lang_record(fields), Lang)


def phone_set_beside(name: str, transitions: TransitionModel) -> PhoneSet | None:
    """Name the phones of a transition model, if its file lies in the lang directory that it was made for."""
    folder = Path(name).parent
    if not (os.path.isfile(name) and (folder / RECORD).is_file()):  # noqa: PTH113
        return None
    phone_set = load_lang(folder).phone_set
    return phone_set if np.array_equal(phone_set.topology.pdf_of_id, transitions.pdf) else None
