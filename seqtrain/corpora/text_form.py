"""The form into which transcripts, and all text that must match them, are put."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from seqtrain.corpora.numbers import spelled_out
from seqtrain.util.errors import InputError
from seqtrain.util.text import has_two_kinds_of_i, in_case, normalised, usual_case, without_punctuation, words_of

_TAG = re.compile(r"</?\w+>|\[[\w-]+\]")  # as GigaSpeech's <COMMA>, or [noise]
_LANGUAGE = re.compile(r"([a-z]{2,3})([-_]\w+)*", re.IGNORECASE)
_TURKIC = "tr", "az", "crh", "gag"


@dataclass(frozen=True)
class TextForm:
    case: str | None = None  # upper, lower, or usual for the one that most letters have
    strips_punctuation: bool = False
    language: str | None = None  # whose rules of case apply, and in which numbers are spelled out
    is_turkic: bool = False

    def __post_init__(self) -> None:
        if self.language and not _LANGUAGE.fullmatch(self.language):
            raise InputError(f"--language {self.language}: expected a code such as en-us or de")

    def settled_by(self, texts: Collection[str]) -> "TextForm":
        """Let a corpus decide what is left open."""
        is_turkic = (
            re.split("[-_]", self.language.lower())[0] in _TURKIC if self.language else has_two_kinds_of_i(texts)
        )
        return replace(self, case=usual_case(texts) if self.case == "usual" else self.case, is_turkic=is_turkic)

    def __call__(self, text: str) -> str:
        text = normalised(text)
        if self.strips_punctuation:
            text = _TAG.sub(" ", text)
        if self.language:
            text = spelled_out(text, self.language)
        if self.strips_punctuation:
            text = without_punctuation(text)
        return " ".join(words_of(in_case(text, self.case, self.is_turkic)))
