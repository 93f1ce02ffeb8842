"""What a build is given. All of it is checked before the folder is touched."""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from seqtrain.corpora.text_form import TextForm
from seqtrain.graphs.lang import read_words
from seqtrain.graphs.lexicon import Lexicon
from seqtrain.graphs.pronunciations import LETTERS, pronouncer_of
from seqtrain.lm.stored import open_lm
from seqtrain.lm.vocabulary import check_same_vocabulary, is_special
from seqtrain.tasks.build.start import Start, checksum_of_teacher
from seqtrain.tasks.data import import_corpus
from seqtrain.training.request import Request
from seqtrain.util.errors import InputError, examples, flag, located
from seqtrain.util.text import plain_words, with_plain_apostrophes

FEWEST_UTTERANCES = 10
_MOST_LETTERS = 150


@dataclass(frozen=True)
class BuildOptions:
    language: str | None = None
    lm_text: Path | None = None
    lm: Path | None = None
    lexicon: Path | None = None
    quick: bool = False
    config: Path | None = None
    threads: int = 1
    restart: bool = False
    init: Path | None = None
    cuda: bool = False
    teacher: Path | None = None


class BuildInputs:
    def __init__(self, sources: Sequence[Path], target: Path, options: BuildOptions) -> None:
        _check_files(options)
        self.sources = sources
        self.options = options
        self.language = options.language or LETTERS
        if not options.init:
            pronouncer_of(self.language)
        self.settings = Request.read(options.config, {})
        is_plain = options.init is None  # a pretrained model may learn the corpus's case and punctuation
        form = TextForm("usual" if is_plain else None, is_plain, None if self.language == LETTERS else self.language)
        self.lists, self.form = import_corpus(sources, target, form, needs_text=not options.teacher)
        self.transcripts = self.lists.keyed.get("text", {})
        self.words = sorted({word for text in self.transcripts.values() for word in text.split()})
        self._check_corpus()
        self._teacher = checksum_of_teacher(options.teacher) if options.teacher else None
        if options.lm:
            self.check_shares_words(options.lm, open_lm(options.lm).words)
        if options.lexicon:
            self.check_shares_words(options.lexicon, self._lexicon)

    @cached_property
    def start(self) -> Start:
        assert self.options.init is not None
        return Start.of(self.options.init, self.transcripts.values())

    @property
    def given_epochs(self) -> int | None:
        return self.settings.given.get("training", {}).get("epochs")

    def check_shares_words(self, name: Path, words: Iterable[str]) -> None:
        if self.words:
            check_same_vocabulary(str(name), list(map(_folded, words)), "the corpus", plain_words(self.words))

    def lexicon_text(self, words: Iterable[str]) -> str:
        """List words for `seqtrain lang`, with the given pronunciations in whatever case those have them."""
        spoken = (word for word in words if not is_special(word))
        lines = (" ".join([word, *phones]) for word in spoken for phones in self._lexicon.get(_folded(word), [()]))
        return "".join(f"{line}\n" for line in lines)

    @cached_property
    def of_the_network(self) -> dict[str, str]:
        """Describe what training depends on."""
        sizes = [_size_of(place) for place in self.lists.keyed.get("wav.scp", {}).values()]
        return {
            "the corpus": _digest([self.lists.keyed, sizes]),
            "--language": self.language,
            "--lexicon": _digest(self.lexicon_text(self.words)) if self.options.lexicon else "",
            "--quick": str(self.options.quick),
            "--config": _digest(self.settings.given),
            **({"--init": self.start.checksum} if self.options.init else {}),
            **({"--teacher": self._teacher} if self._teacher else {}),
        }

    @cached_property
    def of_the_graph(self) -> dict[str, str]:
        """Describe what only the later stages depend on."""
        files = {name: getattr(self.options, name) for name in ("lm_text", "lm", "lexicon")}
        return {flag(name): _digest_of_file(path) for name, path in files.items() if path}

    @cached_property
    def _lexicon(self) -> Lexicon:
        folded: Lexicon = {}
        for word, variants in read_words(self.options.lexicon).items() if self.options.lexicon else ():
            folded[_folded(word)] = list(dict.fromkeys([*folded.get(_folded(word), []), *variants]))
        return folded

    def _check_corpus(self) -> None:
        name = examples(self.sources)
        count = sum(bool(self.transcripts.get(key)) for key in self.lists.keys)
        if self.options.teacher and "wav.scp" not in self.lists.keyed:
            raise InputError(f"{name} has only features, and --teacher needs the audio")
        if count < FEWEST_UTTERANCES and not (self.options.teacher or (self.options.init and count)):
            advice = "For audio with none, or for a few long recordings, give a pretrained model as --teacher"
            raise InputError(
                f"{name}: {count} utterances have a transcript, and a build needs {FEWEST_UTTERANCES}. {advice}"
            )
        if self.language == LETTERS and not (self.options.lexicon or self.options.init):
            spell = pronouncer_of(LETTERS)
            letters = {letter for word in self.words for spelling in spell(word) for letter in spelling}
            if len(letters) > _MOST_LETTERS:
                raise InputError(f"{name}: {len(letters)} letters are too many to stand for sounds; give --language")


def _check_files(options: BuildOptions) -> None:
    if options.lm and options.lm_text:
        raise InputError("give either --lm-text, to make a language model, or an --lm that is ready")
    if options.init and options.lexicon:
        raise InputError("a pretrained model spells its words, so --lexicon does not go with --init")
    for name in "lm_text", "lm", "lexicon":
        if (path := getattr(options, name)) and not path.is_file():
            raise InputError(f"{flag(name)} {path}: no such file")


def _folded(word: str) -> str:
    return with_plain_apostrophes(word).casefold()


def _size_of(place: str) -> int:
    return Path(place).stat().st_size if os.path.isfile(place) else 0  # noqa: PTH113


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]


def _digest_of_file(path: Path) -> str:
    with located(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
