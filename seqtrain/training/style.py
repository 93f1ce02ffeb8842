"""A model's own case and punctuation, put on the true words. Transcripts with neither would teach it to drop them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from seqtrain.decoding.error_rate import aligned_words
from seqtrain.graphs.units import Units
from seqtrain.util.text import without_punctuation

_MARKS = frozenset(".,?!\u3002\uff0c\u0964")  # those that no plain transcript has, unlike hyphens and apostrophes
_SENTENCE_ENDS = frozenset(".?!\u3002\u0964")
_RARELY = 0.05  # of the transcripts


class Lacks(NamedTuple):
    """What a model writes, and its transcripts do not have."""

    case: bool
    punctuation: bool

    @classmethod
    def of(cls, units: Units, transcripts: Iterable[Sequence[str]]) -> "Lacks":
        texts = [" ".join(words) for words in transcripts if words]
        written = "".join(
            text for label in range(1, len(units.symbols) + 1) if "<" not in (text := units.text_of(label))
        )
        few = _RARELY * len(texts)
        return cls(
            case=_has_both_cases(written) and sum(map(_has_both_cases, texts)) <= few,
            punctuation=_has_marks(written) and sum(map(_has_marks, texts)) <= few,
        )

    def __str__(self) -> str:
        return " and ".join(name for name in self._fields if getattr(self, name))


def _has_both_cases(text: str) -> bool:
    return text != text.lower() and text != text.upper()


def _has_marks(text: str) -> bool:
    return not _MARKS.isdisjoint(text)


class _Word(NamedTuple):
    before: str
    letters: str
    after: str

    @classmethod
    def of(cls, word: str) -> "_Word":
        places = [place for place, char in enumerate(word) if unicodedata.category(char)[0] != "P"] or [0, -1]
        return cls(word[: places[0]], word[places[0] : places[-1] + 1], word[places[-1] + 1 :])

    @property
    def key(self) -> str:
        return without_punctuation(self.letters).casefold()

    @property
    def ends_sentence(self) -> bool:
        return not _SENTENCE_ENDS.isdisjoint(self.after)


class Stylist:
    """It learns from all that the model has heard how it spells each word, and how it starts and ends an utterance."""

    def __init__(self, lacks: Lacks, heard: Iterable[Sequence[str]]) -> None:
        self._lacks = lacks
        self._spellings: Mapping[str, Counter[str]] = defaultdict(Counter)
        endings = Counter[str]()
        starts = Counter[bool]()
        for words in filter(None, map(_words, heard)):
            for previous, word in pairwise(words):
                if not previous.ends_sentence:
                    self._spellings[word.key][word.letters] += 1
            starts[words[0].letters[0].isupper()] += 1
            endings[words[-1].after] += 1
        self._starts_with_a_capital = starts[True] > starts[False]
        self._usual_ending = max(endings, key=endings.__getitem__, default="")

    def styled(self, truth: Sequence[str], heard: Sequence[str]) -> list[str]:
        """A word that the model got right takes its spelling and its marks. The last takes the utterance's ending."""
        own = list(map(_Word.of, truth))
        guesses = _words(heard)
        result: list[_Word] = []
        for place, (word, guess) in enumerate(zip(own, _partners(own, guesses), strict=True)):
            is_right = guess is not None and guess.key == word.key
            if self._lacks.case:
                starts_sentence = not result or result[-1].ends_sentence
                word = word._replace(letters=self._in_case(word, guess, starts_sentence))
            if self._lacks.punctuation and guess and is_right:
                word = word._replace(after=word.after or "".join(char for char in guess.after if char in _MARKS))
            if self._lacks.punctuation and place == len(own) - 1:
                word = word._replace(after=guesses[-1].after if guesses else self._usual_ending)
            result.append(word)
        return list(map("".join, result))

    def _in_case(self, word: _Word, guess: _Word | None, starts_sentence: bool) -> str:
        usual = self._spellings.get(word.key)
        candidates = [guess.letters] if guess and not guess.letters.istitle() else []
        candidates += [spelling for spelling, _ in usual.most_common()] if usual else []
        candidates += [word.letters.capitalize()] if guess and guess.letters.istitle() and not starts_sentence else []
        letters = next((each for each in candidates if each.lower() == word.letters.lower()), word.letters.lower())
        return letters[:1].upper() + letters[1:] if starts_sentence and self._starts_with_a_capital else letters


def _words(heard: Sequence[str]) -> list[_Word]:
    return [word for word in map(_Word.of, heard) if word.letters]


def _partners(own: Sequence[_Word], guesses: Sequence[_Word]) -> list[_Word | None]:
    """Find the heard word that each true one is aligned with."""
    remaining = iter(guesses)
    pairs = aligned_words([each.key for each in own], [each.key for each in guesses])
    matched = [(said, None if heard is None else next(remaining)) for said, heard in pairs]
    return [guess for said, guess in matched if said is not None]
