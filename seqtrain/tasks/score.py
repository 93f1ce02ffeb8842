"""`seqtrain score`."""

import logging
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from seqtrain.decoding.error_rate import ErrorRate, error_rate
from seqtrain.graphs.lexicon import pronounce, read_lexicon
from seqtrain.graphs.phone_set import SPACE
from seqtrain.kaldi.data_dir import utterances_by_speaker
from seqtrain.kaldi.filenames import FileName
from seqtrain.kaldi.specifiers import parse_read
from seqtrain.kaldi.transcripts import Transcripts, read_transcripts, text_file
from seqtrain.util.errors import InputError, Skip, examples, located
from seqtrain.util.files import read_keyed_lines
from seqtrain.util.text import is_unspaced, normalised, without_punctuation

log = logging.getLogger(__name__)

_CONFUSIONS = 10
_SUSPICIOUS_CASE_ERRORS = 0.1  # of all errors


def read_text_table(name: FileName) -> Transcripts:
    """Read transcripts from a file, a folder with a `text`, or a specifier. Their keys are normalised too."""
    transcripts = read_transcripts(parse_read(text_file(name)).name)
    return {normalised(key): words for key, words in transcripts.items()}


class References:
    """With a lexicon, hypotheses are phones and the reference is spelled as phones too."""

    def __init__(
        self,
        reference: FileName,
        ignored: Collection[str] = (),
        lexicon: Path | None = None,
        characters: bool = False,
        fold_case: bool = False,
        strips_punctuation: bool = False,
    ) -> None:
        if lexicon and characters:
            raise InputError("give either --lexicon or --cer")
        self._name = reference
        self._characters = characters
        self._fold_case = fold_case
        self._strips_punctuation = strips_punctuation
        self._ignored = {self._folded(normalised(word)) for word in ignored}
        references = read_text_table(reference)
        if lexicon:
            references = self._as_phones(references, lexicon)
        self._references = self._symbols(references)

    def rate(self, hypothesis: FileName) -> ErrorRate:
        hypotheses = self._symbols(read_text_table(hypothesis))
        with located(f"{self._name} against {hypothesis}"):
            rate = error_rate(self._references, hypotheses, "CER" if self._characters else "WER")
        _warn_of_case(rate)
        return rate

    def by_speaker(self, rate: ErrorRate, utt2spk: Path | None) -> dict[str, ErrorRate]:
        """Split the errors by speaker.

        By default they come from the `utt2spk` beside the reference, if there is one.
        """
        reference = Path(self._name)
        path = utt2spk or (reference if reference.is_dir() else reference.parent) / "utt2spk"
        lines = read_keyed_lines(path) if utt2spk or path.is_file() else {}
        speakers = {normalised(key): speaker for key, speaker in lines.items()}
        if missing := [key for key in rate.lengths if key not in speakers]:
            if utt2spk:
                raise InputError(f"{path}: no speaker for {examples(missing)}")
            return {}
        spoken = utterances_by_speaker({key: speakers[key] for key in rate.lengths})
        return {speaker: rate.of(keys) for speaker, keys in spoken.items()}

    def _folded(self, word: str) -> str:
        return word.casefold() if self._fold_case else word

    def _as_phones(self, references: Transcripts, lexicon: Path) -> Transcripts:
        pronunciations = {self._folded(word): variants for word, variants in read_lexicon(lexicon).items()}
        spelled = {}
        for key, words in references.items():
            if isinstance(phones := pronounce(self._counted(words), pronunciations), Skip):
                raise InputError(f"{self._name}: {key}: {phones.detail} is not in {lexicon}")
            spelled[key] = phones
        return spelled

    def _counted(self, words: list[str]) -> list[str]:
        kept = [word for word in map(self._folded, words) if word not in self._ignored]
        return without_punctuation(" ".join(kept)).split() if self._strips_punctuation else kept

    def _symbols(self, transcripts: Transcripts) -> Transcripts:
        counted = {key: self._counted(words) for key, words in transcripts.items()}
        return {key: _characters_of(words) for key, words in counted.items()} if self._characters else counted


def _characters_of(words: list[str]) -> list[str]:
    """Split words into characters. A space counts as one, except beside a script that is written without them."""
    characters = list(words[0]) if words else []
    for before, word in pairwise(words):
        if not (is_unspaced(before[-1]) or is_unspaced(word[0])):
            characters.append(SPACE)
        characters += word
    return characters


def _warn_of_case(rate: ErrorRate) -> None:
    substitutions = ((said, heard, count) for (said, heard), count in rate.confusions.items() if said and heard)
    of_case = sum(count for said, heard, count in substitutions if said.casefold() == heard.casefold())
    if of_case > _SUSPICIOUS_CASE_ERRORS * rate.errors:
        log.warning("%d of %d errors are only of letter case; --fold-case would not count them", of_case, rate.errors)


class Section(NamedTuple):
    """One part of the result, for JSON and for people."""

    facts: dict[str, object]
    lines: list[str]


def summary_of(rate: ErrorRate) -> Section:
    return Section({**_figures(rate), "missing_sentences": rate.missing}, [str(rate)])


def details_of(rate: ErrorRate, speakers: dict[str, ErrorRate]) -> Section:
    low, high = rate.interval()
    confusions = rate.confusions.most_common(_CONFUSIONS)
    facts: dict[str, object] = {
        "interval": (low, high),
        "speakers": {name: _figures(each) for name, each in speakers.items()},
        "confusions": [{"reference": said, "hypothesis": heard, "count": count} for (said, heard), count in confusions],
    }
    lines = [
        f"95% interval: {low:.2f} to {high:.2f}",
        *(f"speaker {name}: {each}" for name, each in speakers.items()),
        *(f"{count} x {said or '*'} -> {heard or '*'}" for (said, heard), count in confusions),
    ]
    return Section(facts, lines)


def comparison(rate: ErrorRate, other: ErrorRate) -> Section:
    difference, (low, high), p_value = rate.compared_with(other)
    facts = {**_figures(other), "difference": difference, "interval": (low, high), "p_value": p_value}
    line = f"against {other.percent:.2f}: {difference:+.2f}, 95% interval {low:+.2f} to {high:+.2f}, p = {p_value:.4f}"
    return Section({"against": facts}, [line])


def _figures(rate: ErrorRate) -> dict[str, object]:
    return {
        rate.name.lower(): rate.percent,
        "errors": rate.errors,
        "words": rate.words,
        **rate.kinds,
        "sentences": len(rate.lengths),
        "wrong_sentences": sum(1 for edits in rate.edits.values() if edits),
    }
